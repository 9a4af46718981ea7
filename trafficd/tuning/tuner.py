"""The search for settings: sensitivity, then a colony over what is left, then a check against the defaults."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.hmm.symbols import STREAMS
from trafficd.records import Array
from trafficd.training.examples import Examples
from trafficd.tuning import colony
from trafficd.tuning.trials import Trials

CODEBOOKS = (1, 0.5, 2)  # times the given size
FINALISTS = 3
PILOT_FLOWS, GROWTH = 2000, 0.8  # training takes time as about this power of its flows
TRAINING_SHARE = 0.1  # of the budget, for each model
INSENSITIVE = 0.25  # a feature that earns less than this share of its cost is dropped unsearched
ALWAYS = 2  # the first feature of so many units is never dropped
PATIENCE = 400  # paths in a row that bring nothing better


class Candidate(NamedTuple):
    settings: TrainingSettings
    features: int  # counting a unit's direction as one
    accuracy: float


@dataclass
class Outcome:
    chosen: Candidate
    given: Candidate
    trained_on: int
    checked_on: int
    insensitive: int = 0
    tried: int = 0


def count_features(settings: TrainingSettings) -> int:
    every = range(1, settings.length + 1)
    return len(every) + sum(len(set(every) & set(settings.positions.get(name, every))) for name in settings.features)


class Tuner:
    def __init__(
        self, given: TrainingSettings, cost: float, deadline: float, tell: Callable[[str], object] = lambda _: None
    ) -> None:
        """`cost` is the accuracy that a feature must earn, and `deadline` is by `time.monotonic`."""
        self._given, self._cost, self._deadline, self._tell = given, cost, deadline, tell
        self._rng = np.random.default_rng(given.seed)

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def tune(self, examples: Examples, search: colony.Search = colony.forage) -> Outcome:
        self._trials = trials = Trials(examples, self._rng)
        self._flows = min(PILOT_FLOWS, trials.available)
        while True:  # with as many flows as time allows
            model = self._train(self._given, "the starting settings")
            growth = (max(TRAINING_SHARE * self._left, 0) / self._training_time) ** (1 / GROWTH)
            if growth < 2 or self._flows == trials.available:
                break
            self._flows = min(int(self._flows * growth), trials.available)
        given = Candidate(self._given, count_features(self._given), trials.check(model))
        outcome = Outcome(given, given, self._flows, len(trials.checked))
        if self._left < 2 * self._training_time:
            return outcome

        models = {self._given.codewords: (self._given, model)}
        for scale in CODEBOOKS[1:]:
            codewords, exact = round(self._given.codewords * scale), round(self._given.exact_sizes * scale)
            if 2 <= codewords <= 1024 and self._left > (FINALISTS + 2.5) * self._training_time:
                settings = replace(self._given, codewords=codewords, exact_sizes=min(exact, 20_000))
                models[codewords] = settings, self._train(settings, f"a codebook of {codewords}")
        for settings in self._explore(list(models.values()), search, outcome):
            if self._left < self._training_time:
                break
            found = Candidate(settings, count_features(settings), trials.check(self._train(settings, "a finalist")))
            if found.accuracy >= given.accuracy and self._worth(found) > self._worth(outcome.chosen):
                outcome.chosen = found
        return outcome

    def _worth(self, candidate: Candidate) -> float:
        return candidate.accuracy - self._cost * candidate.features

    def _train(self, settings: TrainingSettings, what: str) -> Model:
        self._tell(f"Training {what} on {self._flows:,} flows")
        start = time.monotonic()
        model = self._trials.train(settings, self._flows)
        self._training_time = time.monotonic() - start
        return model

    def _sensitivity(self, model: Model) -> Array:
        """[position, stream]: what is lost when that feature alone is hidden."""
        self._tell("Measuring each feature's sensitivity")
        heeded = model.codebook.heeded & (model.codebook.features > 0)
        whole, losses = self._trials.try_subset(model, len(heeded), heeded).sureness, np.full(heeded.shape, -np.inf)
        for position, stream in np.argwhere(heeded):
            hidden = heeded.copy()
            hidden[position, stream] = False
            losses[position, stream] = whole - self._trials.try_subset(model, len(heeded), hidden).sureness
        return losses

    def _explore(
        self, models: list[tuple[TrainingSettings, Model]], search: colony.Search, outcome: Outcome
    ) -> list[TrainingSettings]:
        """The finalists: the best score that lost no accuracy, the most accurate, and the best score of all."""
        first, longest = models[0][1], self._given.length
        sensitivity, fixed = self._sensitivity(first), np.zeros((longest, STREAMS), bool)
        fixed[:ALWAYS, 0] = True
        free = (sensitivity > INSENSITIVE * self._cost) & ~fixed
        outcome.insensitive = int((np.isfinite(sensitivity) & ~free & ~fixed).sum())
        tried: dict[tuple[int, int, bytes], Candidate] = {}

        def score(path: colony.Path) -> float:
            (settings, model), length, heeded = models[path[0]], ALWAYS + path[1], fixed.copy()
            heeded[free], heeded[length:] = path[2:], False
            if (key := (path[0], length, heeded.tobytes())) not in tried:
                settings, accuracy = (
                    _narrowed(settings, length, heeded),
                    self._trials.try_subset(model, length, heeded).accuracy,
                )
                tried[key] = Candidate(settings, count_features(settings), accuracy)
            return self._worth(tried[key])

        worth_keeping = np.clip(sensitivity[free] / max(self._cost, 1e-6), 0.5, 9)
        appeal = [np.ones(len(models)), np.arange(ALWAYS, longest + 1.0), *(np.array([1, x]) for x in worth_keeping)]
        best, stale = score((0, longest - ALWAYS, *[1] * len(worth_keeping))), 0
        reserve = min(FINALISTS * 1.15 * self._training_time, self._left * 0.75)
        for path in search(appeal, score, self._rng):
            best, stale = max(best, score(path)), 0 if score(path) > best else stale + 1
            self._tell(f"Searching: {len(tried):,} subsets, best score {best:.4f}")
            if stale == PATIENCE or self._left < reserve:
                break
        outcome.tried, ranked = len(tried), sorted(tried.values(), key=self._worth, reverse=True)
        usual = self._trials.try_subset(first, longest, first.codebook.heeded).accuracy
        highest = max(candidate.accuracy for candidate in ranked)
        finalists: list[TrainingSettings] = []
        for least in (min(usual, highest), highest, 0):
            settings = next(candidate.settings for candidate in ranked if candidate.accuracy >= least)
            finalists += [] if settings in finalists else [settings]
        return finalists


def _narrowed(settings: TrainingSettings, length: int, heeded: Array) -> TrainingSettings:
    positions = {
        name: tuple((np.flatnonzero(column) + 1).tolist())
        for name, column in zip(settings.features, heeded.T, strict=False)
        if column.any()
    }
    partial = {name: places for name, places in positions.items() if len(places) < length}
    return replace(settings, length=length, features=tuple(positions), positions=partial)
