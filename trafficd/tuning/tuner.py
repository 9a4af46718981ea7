"""The search for settings: sensitivity, then a colony over what is left, then a check against the defaults."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.training.examples import Examples
from trafficd.tuning import colony
from trafficd.tuning.space import Candidate, Models, Space, count_features
from trafficd.tuning.trials import Trials

CODEBOOKS = (1, 0.5, 2)  # times the given size
FINALISTS = 3
PILOT_FLOWS, GROWTH = 2000, 0.8  # training takes time as about this power of its flows
TRAINING_SHARE = 0.1  # of the budget, for each model
PATIENCE = 400  # paths in a row that bring nothing better


@dataclass
class Outcome:
    chosen: Candidate
    given: Candidate
    trained_on: int
    checked_on: int
    insensitive: int = 0
    tried: int = 0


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
            if found.accuracy >= given.accuracy and found.worth(self._cost) > outcome.chosen.worth(self._cost):
                outcome.chosen = found
        return outcome

    def _train(self, settings: TrainingSettings, what: str) -> Model:
        self._tell(f"Training {what} on {self._flows:,} flows")
        start = time.monotonic()
        model = self._trials.train(settings, self._flows)
        self._training_time = time.monotonic() - start
        return model

    def _explore(self, models: Models, search: colony.Search, outcome: Outcome) -> list[TrainingSettings]:
        """Returns the finalists, and notes in the outcome how much was searched."""
        self._tell("Measuring each feature's sensitivity")
        space = Space(self._trials, models, self._cost)
        best, stale = space.score(space.everything), 0
        reserve = min(FINALISTS * 1.15 * self._training_time, self._left * 0.75)
        for path in search(space.appeal, space.score, self._rng):
            best, stale = max(best, space.score(path)), 0 if space.score(path) > best else stale + 1
            self._tell(f"Searching: {len(space.tried):,} subsets, best score {best:.4f}")
            if stale == PATIENCE or self._left < reserve:
                break
        outcome.insensitive, outcome.tried = space.insensitive, len(space.tried)
        return space.finalists()
