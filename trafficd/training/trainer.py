"""From examples to a model. The whole recipe is first tried on part of them, to calibrate on the rest."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from trafficd.classify.codebook import Codebook
from trafficd.classify.model import MAX_CLASSES, Model
from trafficd.config import TrainingSettings
from trafficd.files import InputError
from trafficd.hmm import discriminative, fitting, mixture
from trafficd.hmm.bank import MAX_CELLS, MAX_PROFILES, Bank
from trafficd.hmm.profile import Profile
from trafficd.hmm.symbols import STREAMS, Alphabet, Symbols
from trafficd.records import OTHER, Array
from trafficd.training import calibration
from trafficd.training.calibration import CASCADES, COEFFICIENTS, LEAST_CONFIDENCE, UNIT_WEIGHT, HeldOut
from trafficd.training.examples import Examples
from trafficd.training.quantizer import fit_codebook, streams_of

log = logging.getLogger(__name__)

FOLDS = 4
ENOUGH_HELD_OUT = 6000  # flows; large data needs only a sample of one fold
THIN_FLOWS, THIN_GROUPS = 10, 3

Mixtures = list[list[tuple[float, Profile]]]
Progress = Callable[[float], None]


def train(examples: Examples, settings: TrainingSettings, progress: Progress = lambda _: None) -> Model:
    """`progress` hears of each share of the work done."""
    course = Course.of(examples, settings)
    splits = course.splits()
    stride = 1 / (len(splits) + 1)
    weights = np.append(course.codebook.features > 0, True) * 0.3
    coefficients = np.tile(COEFFICIENTS, (len(course.names), 1))
    min_confidence, cascade = LEAST_CONFIDENCE, CASCADES[-1]
    if splits:
        held = [course.held_out(out) for _, out in splits]
        banks = [course.bank(course.mixtures(seen, lambda done: progress(done * stride))) for seen, _ in splits]
        weights = calibration.fit_weights(banks, held, course.codebook.features > 0)
        models = [course.model(bank, weights, seen) for bank, (seen, _) in zip(banks, splits, strict=True)]
        coefficients, min_confidence = calibration.fit_confidence(models, held, settings.rejection)
        models = [replace(model, coefficients=coefficients, min_confidence=min_confidence) for model in models]
        cascade = calibration.fit_cascade(models, held)
        del banks, models
    everything = np.arange(len(examples))
    model = course.model(course.bank(course.mixtures(everything, lambda done: progress(done * stride))), weights, everything)
    history = _history(examples, settings, weights)
    return replace(model, coefficients=coefficients, min_confidence=min_confidence, cascade=cascade, training=history)


def warn_of_thin_classes(examples: Examples) -> None:
    census = _census(examples)
    if few := [name for name, count in census.items() if count["flows"] < THIN_FLOWS]:
        log.warning("too thin to trust, with under %d flows: %s", THIN_FLOWS, ", ".join(few))
    if few := [name for name, count in census.items() if count["groups"] < THIN_GROUPS and name not in few]:
        log.warning("from under %d captures, so confidence may be too high elsewhere: %s", THIN_GROUPS, ", ".join(few))


@dataclass(frozen=True)
class Course:
    """The examples, made ready to learn from."""

    examples: Examples
    settings: TrainingSettings
    names: list[str]
    classes: Array  # `other` is the last
    weights: Array  # each group weighs one within its class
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
        weights = examples.weights
        balanced = weights / np.sqrt(np.bincount(classes, weights))[classes]
        balanced /= balanced.mean()
        codebook, alphabet = fit_codebook(examples, balanced, settings)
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
        # Flows of one group are not independent, so all of them together count for as much as their groups.
        weights = self.balanced[chosen] * max(self.weights.mean(), min(1, 200 / len(self.weights)))
        return HeldOut(self.examples.sequences.take(chosen), self.symbols.take(chosen), self.classes[chosen], weights)

    def mixtures(self, chosen: Array, progress: Progress) -> Mixtures:
        settings, mixtures = self.settings, []
        prior = fitting.GAPPED if settings.gapped else fitting.UNGAPPED
        for c, most in enumerate(self._allowances(chosen)):
            mine = chosen[self.classes[chosen] == c]
            symbols, weights, profiles = self.symbols.take(mine), self.weights[mine], []
            for members in mixture.cluster(symbols, weights, self.alphabet, most, self.rng) if len(mine) else []:
                sample = fitting.Sample(symbols.take(members), weights[members], self.alphabet, prior)
                profiles.append((weights[members].sum() / weights.sum(), fitting.fit(sample, settings.length, settings.surgery)))
                progress(len(members) / len(chosen))
            mixtures.append(profiles)
        return mixtures

    def _allowances(self, chosen: Array) -> Array:
        """The most profiles for each class: one, and a share of the rest that grows with its data."""
        count = len(self.names) + 1
        flows = np.bincount(self.classes[chosen], minlength=count)
        need = np.sqrt(flows * np.bincount(self.classes[chosen], self.weights[chosen], count)) ** 0.7
        budget = min(self.settings.max_profiles, MAX_PROFILES, MAX_CELLS // (len(self.alphabet) * self.settings.length))
        allowances: Array = 1 + (max(budget - count, 0) * need / need.sum()).astype(int)
        return allowances

    def bank(self, mixtures: Mixtures) -> Bank:
        return Bank.of(mixtures, self.settings.length, UNIT_WEIGHT)

    def model(self, bank: Bank, weights: Array, chosen: Array) -> Model:
        """The bank reweighted and sharpened, with a default calibration."""
        bank = bank.scaled(weights[streams_of(self.alphabet)] / UNIT_WEIGHT, weights[STREAMS] / UNIT_WEIGHT)
        rates, rounds = np.sqrt(weights[:STREAMS] / weights[:STREAMS].max()), self.settings.discriminative_rounds
        symbols = self.symbols.take(chosen)
        discriminative.sharpen(bank, symbols, self.classes[chosen], self.balanced[chosen], rates, rounds, self.rng)
        coefficients = np.tile(COEFFICIENTS, (len(self.names), 1))
        cap = self.settings.packet_cap
        return Model(self.names, self.codebook, bank, cap, CASCADES[-1], coefficients, LEAST_CONFIDENCE, {})


def _census(examples: Examples) -> dict[str, dict[str, int]]:
    names, classes = np.unique(examples.labels, return_inverse=True)
    counts = zip(names.tolist(), np.bincount(classes), np.bincount(classes, examples.weights), strict=True)
    return {name: {"flows": int(flows), "groups": round(groups)} for name, flows, groups in counts}


def _history(examples: Examples, settings: TrainingSettings, weights: Array) -> dict[str, Any]:
    return {
        "trafficd": version("trafficd"),
        "date": datetime.now(UTC).date().isoformat(),
        "settings": msgspec.to_builtins(settings),
        "weights": dict(zip(settings.features, weights.tolist(), strict=False)) | {"transitions": float(weights[-1])},
        "examples": _census(examples),
    }
