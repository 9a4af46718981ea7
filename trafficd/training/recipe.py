"""The training set, and the steps that turn some of its flows into a model.

The constants here were chosen by trial, on the data that `docs/classifier.md` describes. Each says what it trades.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trafficd.classify.codebook import Codebook
from trafficd.classify.model import MAX_CLASSES, Model
from trafficd.config import TrainingSettings
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.hmm import fitting
from trafficd.hmm.bank import MAX_EMISSIONS, MAX_PROFILES, Bank, Component
from trafficd.hmm.discriminative import LabelledSymbols, MmiSettings, train_mmi
from trafficd.hmm.mixture import split_class
from trafficd.hmm.symbols import CHANNELS, Alphabet, Symbols
from trafficd.protocols import OTHER
from trafficd.training.calibration import CASCADES, FITTING_WEIGHT, LOWEST_THRESHOLD, PRIOR_COEFFICIENTS, HeldOut
from trafficd.training.examples import Examples
from trafficd.training.quantizer import channels_of, fit_codebook

FOLDS = 3  # for calibration. Each costs a training, and with two the trial models would see only half the data
ENOUGH_HELD_OUT = 6000  # flows, for the few numbers that calibration fits; large data needs only a part of one fold
MIN_HELD_OUT_WEIGHT = 200  # or with a few large groups, the calibration could never leave its prior

# Each power lies between 0, at which all count the same, and 1, at which each counts by its size.
GROUP_POWER = 0.3  # a group of n flows weighs n to this power, so that a chatty capture cannot become its class
CLASS_POWER = 0.5  # a class's pull in discriminative training is its weight to this power, so that rare ones count
PRIOR_POWER = 0.5  # and so is its prior, before that
PROFILE_POWER = 0.7  # and its share of the profiles is its need to this power

PROFILES_PER_ROOT_FLOW = 6  # with more, profiles have too few flows each and learn them by heart
# Little data leaves room between narrow profiles. So under this many flows, one profile in so many is fitted to a
# coarser split of its class, at a fraction of the prior.
BROAD_UNDER_FLOWS, BROAD_EVERY, BROAD_SHARE = 20_000, 12, 0.1
LENGTH_COUNT = 0.3  # a pseudocount of usual lengths, for profiles of few flows
LENGTH_FLOOR = 0.03  # the least odds of a length, so that a flow cut short loses at most 3.5 nats
GAP_COST = 3.0  # nats; with cheap gaps, a wrong profile can match by skipping what it dislikes
MAX_UPDATES = 1_500_000  # flows times rounds of discriminative training; it bounds the time on large data
JITTER, JITTER_FLOWS = 0.5, 7000  # past so many flows the jitter falls, since real ones then cover the neighbours

Progress = Callable[[float], None]  # hears of each share of the work done


@dataclass(frozen=True)
class TrainingSet:
    """Examples made ready to learn from. Its methods take the indices of the flows that they may use."""

    examples: Examples
    settings: TrainingSettings
    names: list[str]  # of the classes, without `other`
    classes: Array  # by flow; `other` is the last
    weights: Array  # by flow, with large groups scaled down
    balanced: Array  # the same, with large classes scaled down too, and a mean of one
    codebook: Codebook
    alphabet: Alphabet
    symbols: Symbols
    rng: np.random.Generator

    @staticmethod
    def of(examples: Examples, settings: TrainingSettings) -> "TrainingSet":
        """Weigh the examples, fit the codebook and encode them."""
        names = sorted(set(examples.labels.tolist()) - {OTHER})
        if not 1 <= len(names) <= MAX_CLASSES:
            raise InputError("the labels", f"they name {len(names)} classes; a model takes 1 to {MAX_CLASSES}")
        classes = np.where(examples.labels == OTHER, len(names), np.searchsorted(names, examples.labels))
        examples = replace(examples, sequences=examples.sequences.cut(settings.packet_cap))
        weights = examples.weights ** (1 - GROUP_POWER)
        balanced = _balance_classes(weights, classes)
        balanced /= balanced.mean()
        codebook, alphabet = fit_codebook(examples, balanced, settings)
        if (len(names) + 1) * len(alphabet) * settings.length > MAX_EMISSIONS:
            raise InputError("training", "the model would be too large; lower `exact_sizes` or `length`")
        symbols = codebook.encode(examples.sequences, settings.length)
        rng = np.random.default_rng(settings.seed)
        return TrainingSet(examples, settings, names, classes, weights, balanced, codebook, alphabet, symbols, rng)

    def splits(self) -> list[tuple[Array, Array]]:
        """Flows to learn from and flows to check on, apart by group unless a class has only one."""
        folds = self.examples.folds(FOLDS, self.rng)
        for c in np.unique(self.classes):
            mine = self.classes == c
            if mine.sum() == 1:
                folds[mine] = FOLDS  # never held out
            elif len(np.unique(folds[mine])) == 1:
                folds[mine] = self.rng.permutation(mine.sum()) % FOLDS
        splits: list[tuple[Array, Array]] = []
        for fold in range(FOLDS):
            seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            if len(unseen) and sum(len(held) for _, held in splits) < ENOUGH_HELD_OUT:
                splits.append((seen, self.rng.permutation(unseen)[:ENOUGH_HELD_OUT]))
        return splits

    def held_out(self, chosen: Array) -> HeldOut:
        """Flows of one group are not independent evidence, so here each group counts about once."""
        by_group = self.examples.weights
        weights = _balance_classes(by_group, self.classes)
        weights *= max(by_group.sum(), min(len(weights), MIN_HELD_OUT_WEIGHT)) / weights.sum()
        sequences = self.examples.sequences.take(chosen)
        return HeldOut(sequences, self.symbols.take(chosen), self.classes[chosen], weights[chosen])

    def fit_bank(self, chosen: Array, progress: Progress) -> Bank:
        """A mixture of profiles for each class, by maximum likelihood."""
        mixtures = []
        for c, max_profiles in enumerate(self._profiles_by_class(chosen)):
            mine = chosen[self.classes[chosen] == c]
            mixtures.append(list(self._fit_mixture(mine, max_profiles)) if len(mine) else [])
            progress(len(mine) / len(chosen))
        return Bank.of(mixtures, self.settings.length, FITTING_WEIGHT)

    def _profiles_by_class(self, chosen: Array) -> Array:
        """The most profiles for each class: one, and a share of the rest that grows with its data."""
        classes = len(self.names) + 1
        room = MAX_EMISSIONS // (len(self.alphabet) * self.settings.length)
        budget = min(self.settings.max_profiles, MAX_PROFILES, room, PROFILES_PER_ROOT_FLOW * math.sqrt(len(chosen)))
        need = np.bincount(self.classes[chosen], np.sqrt(self.weights[chosen]), classes) ** PROFILE_POWER
        return np.asarray(1 + (max(budget - classes, 0) * need / need.sum()).astype(int))

    def _fit_mixture(self, mine: Array, max_profiles: int) -> Iterator[Component]:
        """The narrow profiles of one class, and then the broad ones."""
        symbols, weights, settings = self.symbols.take(mine), self.weights[mine], self.settings
        pseudocounts = fitting.GAPPED_PRIOR if settings.gapped else fitting.UNGAPPED_PRIOR
        class_prior = (weights.sum() / self.weights.sum()) ** PRIOR_POWER
        broad = 0
        if len(self.classes) < BROAD_UNDER_FLOWS:
            broad = round(max_profiles / BROAD_EVERY + 0.3)  # from three profiles on, one is broad
        for count, share in ((max_profiles - broad, 1.0), (broad, BROAD_SHARE)):
            if count == 0:
                continue
            for members in split_class(symbols, weights, self.alphabet, count, self.rng):
                given = fitting.FitInput(symbols.take(members), weights[members], self.alphabet, pseudocounts)
                prior = share * weights[members].sum() / weights.sum() * class_prior
                yield Component(prior, fitting.fit(given, settings.length, settings.surgery), self._length_odds(given))

    def _length_odds(self, given: fitting.FitInput) -> Array:
        """[n]: how much likelier these sequences are to have n symbols than all are."""
        counts = np.bincount(given.symbols.lengths, given.weights, self.settings.length + 1)
        odds: Array = (counts / self._usual_lengths + LENGTH_COUNT) / (counts.sum() + LENGTH_COUNT)
        return (1 - LENGTH_FLOOR) * odds + LENGTH_FLOOR

    @cached_property
    def _usual_lengths(self) -> Array:
        counts: Array = np.bincount(self.symbols.lengths, self.balanced, self.settings.length + 1) + 1
        return counts / float(counts.sum())

    def make_model(self, bank: Bank, weights: Array, chosen: Array) -> Model:
        """The bank with the weights from `fit_weights`, trained discriminatively, and with a default calibration."""
        by_channel, of_transitions = weights[:CHANNELS], weights[CHANNELS]
        by_codeword = weights[channels_of(self.alphabet)]
        bank = bank.reweighted(by_codeword / FITTING_WEIGHT, of_transitions / FITTING_WEIGHT, GAP_COST)
        mmi = MmiSettings(
            rounds=min(self.settings.discriminative_rounds, math.ceil(MAX_UPDATES / len(chosen))),
            rates=np.sqrt(by_channel / by_channel.max()),
            jitter=JITTER * min(1, JITTER_FLOWS / len(chosen)),
        )
        flows = LabelledSymbols(self.symbols.take(chosen), self.classes[chosen], self.balanced[chosen])
        train_mmi(bank, self.alphabet, flows, mmi, self.rng)
        return Model(
            classes=self.names,
            codebook=self.codebook,
            bank=bank,
            packet_cap=self.settings.packet_cap,
            cascade=CASCADES[-1],
            coefficients=np.tile(PRIOR_COEFFICIENTS, (len(self.names), 1)),
            min_confidence=LOWEST_THRESHOLD,
            training={},
        )


def _balance_classes(weights: Array, classes: Array) -> Array:
    """The weights of flows, scaled so that each class's total is raised to `CLASS_POWER`."""
    return np.asarray(weights * np.bincount(classes, weights)[classes] ** (CLASS_POWER - 1))
