"""Examples made ready to learn from, and the steps that turn some of them into a model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trafficd.classify.codebook import Codebook
from trafficd.classify.model import MAX_CLASSES, Model
from trafficd.config import TrainingSettings
from trafficd.files import InputError
from trafficd.hmm import discriminative, fitting, mixture
from trafficd.hmm.bank import MAX_CELLS, MAX_PROFILES, Bank, Member
from trafficd.hmm.symbols import STREAMS, Alphabet, Symbols
from trafficd.records import OTHER, Array
from trafficd.training.calibration import CASCADES, COEFFICIENTS, LEAST_CONFIDENCE, UNIT_WEIGHT, HeldOut
from trafficd.training.examples import Examples
from trafficd.training.quantizer import fit_codebook, streams_of

FOLDS = 3
ENOUGH_HELD_OUT = 6000  # flows; large data needs only a sample of one fold

GROUP_POWER = 0.3  # a group of n flows weighs n to this power, so that a chatty capture cannot become its class
CLASS_POWER = 0.5  # a class's pull in discriminative training is its weight to this power
PRIOR_POWER = 0.5  # and so is its prior, before that
PROFILES_PER_ROOT_FLOW = 6
BROAD_EVERY, BROAD_SHARE, BROAD_FLOWS = 12, 0.1, 20_000  # with fewer flows, broad profiles fill between the narrow
LENGTH_COUNT, LENGTH_FLOOR = 0.3, 0.03  # smoothing of a profile's sequence lengths
GAP_COST = 3.0  # nats; with cheap gaps, a wrong profile can match by skipping what it dislikes
MOST_UPDATES = 1_500_000
JITTER, JITTER_FLOWS = 0.5, 7000  # with more flows than this, there is less need of jitter

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Course:
    examples: Examples
    settings: TrainingSettings
    names: list[str]
    classes: Array  # `other` is the last
    weights: Array
    balanced: Array  # the same, with large classes scaled down and a mean of one
    codebook: Codebook
    alphabet: Alphabet
    symbols: Symbols
    rng: np.random.Generator

    @staticmethod
    def of(examples: Examples, settings: TrainingSettings) -> "Course":
        names = sorted(set(examples.labels.tolist()) - {OTHER})
        if not 1 <= len(names) <= MAX_CLASSES:
            raise InputError("the labels", f"they name {len(names)} classes; a model takes 1 to {MAX_CLASSES}")
        classes = np.where(examples.labels == OTHER, len(names), np.searchsorted(names, examples.labels))
        examples = replace(examples, sequences=examples.sequences.cut(settings.packet_cap))
        weights = examples.weights ** (1 - GROUP_POWER)
        balanced = weights * np.bincount(classes, weights)[classes] ** (CLASS_POWER - 1)
        balanced /= balanced.mean()
        codebook, alphabet = fit_codebook(examples, balanced, settings)
        if (len(names) + 1) * len(alphabet) * settings.length > MAX_CELLS:
            raise InputError("training", "the model would be too large; lower `exact_sizes` or `length`")
        symbols = codebook.encode(examples.sequences, settings.length)
        rng = np.random.default_rng(settings.seed)
        return Course(examples, settings, names, classes, weights, balanced, codebook, alphabet, symbols, rng)

    def splits(self) -> list[tuple[Array, Array]]:
        """Flows to learn from and flows to check on, apart by group unless a class has only one."""
        folds = self.examples.folds(FOLDS, self.rng)
        for c in np.unique(self.classes):
            mine = self.classes == c
            if len(np.unique(folds[mine])) == 1:
                folds[mine] = self.rng.permutation(mine.sum()) % FOLDS if mine.sum() > 1 else FOLDS
        splits: list[tuple[Array, Array]] = []
        for fold in range(FOLDS):
            seen, out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            if len(out) and sum(len(out) for _, out in splits) < ENOUGH_HELD_OUT:
                splits.append((seen, self.rng.permutation(out)[:ENOUGH_HELD_OUT]))
        return splits

    def held_out(self, chosen: Array) -> HeldOut:
        """Flows of one group are not independent evidence, so here each group counts once."""
        weights = self.examples.weights
        weights = weights * np.bincount(self.classes, weights)[self.classes] ** (CLASS_POWER - 1)
        weights *= max(self.examples.weights.sum(), min(len(weights), 200)) / weights.sum()
        return HeldOut(
            self.examples.sequences.take(chosen), self.symbols.take(chosen), self.classes[chosen], weights[chosen]
        )

    def bank(self, chosen: Array, progress: Progress) -> Bank:
        mixtures = []
        for c, most in enumerate(self._allowances(chosen)):
            mine = chosen[self.classes[chosen] == c]
            mixtures.append(list(self._mixture(mine, most)) if len(mine) else [])
            progress(len(mine) / len(chosen))
        return Bank.of(mixtures, self.settings.length, UNIT_WEIGHT)

    def _allowances(self, chosen: Array) -> Array:
        """The most profiles for each class: one, and a share of the rest that grows with its data."""
        count, room = len(self.names) + 1, MAX_CELLS // (len(self.alphabet) * self.settings.length)
        budget = min(self.settings.max_profiles, MAX_PROFILES, room, PROFILES_PER_ROOT_FLOW * math.sqrt(len(chosen)))
        need = np.bincount(self.classes[chosen], np.sqrt(self.weights[chosen]), count) ** 0.7
        allowances: Array = 1 + (max(budget - count, 0) * need / need.sum()).astype(int)
        return allowances

    def _mixture(self, mine: Array, most: int) -> Iterator[Member]:
        symbols, weights, settings = self.symbols.take(mine), self.weights[mine], self.settings
        prior, broad = fitting.GAPPED if settings.gapped else fitting.UNGAPPED, round(most / BROAD_EVERY + 0.3)
        broad = broad if len(self.classes) < BROAD_FLOWS else 0
        for count, share in ((most - broad, 1.0), (broad, BROAD_SHARE)):
            for members in mixture.cluster(symbols, weights, self.alphabet, count, self.rng) if count else []:
                sample = fitting.Sample(symbols.take(members), weights[members], self.alphabet, prior)
                weight = (
                    share * weights[members].sum() / weights.sum() * (weights.sum() / self.weights.sum()) ** PRIOR_POWER
                )
                yield Member(weight, fitting.fit(sample, settings.length, settings.surgery), self._stops(sample))

    def _stops(self, sample: fitting.Sample) -> Array:
        counts = np.bincount(sample.symbols.lengths, sample.weights, self.settings.length + 1)
        odds: Array = (counts / self._usual_lengths + LENGTH_COUNT) / (counts.sum() + LENGTH_COUNT)
        return (1 - LENGTH_FLOOR) * odds + LENGTH_FLOOR

    @cached_property
    def _usual_lengths(self) -> Array:
        counts: Array = np.bincount(self.symbols.lengths, self.balanced, self.settings.length + 1) + 1
        return counts / float(counts.sum())

    def model(self, bank: Bank, weights: Array, chosen: Array) -> Model:
        """The bank reweighted and sharpened, with a default calibration."""
        bank = bank.scaled(weights[streams_of(self.alphabet)] / UNIT_WEIGHT, weights[STREAMS] / UNIT_WEIGHT, GAP_COST)
        plan = discriminative.Plan(
            rounds=min(self.settings.discriminative_rounds, math.ceil(MOST_UPDATES / len(chosen))),
            rates=np.sqrt(weights[:STREAMS] / weights[:STREAMS].max()),
            jitter=JITTER * min(1, JITTER_FLOWS / len(chosen)),
        )
        lessons = discriminative.Lessons(self.symbols.take(chosen), self.classes[chosen], self.balanced[chosen])
        discriminative.sharpen(bank, self.alphabet, lessons, plan, self.rng)
        coefficients, cap = np.tile(COEFFICIENTS, (len(self.names), 1)), self.settings.packet_cap
        return Model(self.names, self.codebook, bank, cap, CASCADES[-1], coefficients, LEAST_CONFIDENCE, {})
