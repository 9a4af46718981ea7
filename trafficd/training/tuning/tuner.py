"""The search for settings: sensitivity, then a colony over what is left, then a check against the starting ones."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from trafficd.classify.submodel import Submodel
from trafficd.config import MAX_CODEWORDS, MAX_EXACT_SIZES, TrainingSettings
from trafficd.training.examples import Examples
from trafficd.training.tuning import colony
from trafficd.training.tuning.space import Candidate, Models, SearchSpace, count_features
from trafficd.training.tuning.trials import Trials

CODEBOOK_SCALES = (0.5, 2)  # that are tried beside the given size; finer steps would be lost in the noise
FINALISTS = 3  # see `SearchSpace.finalists`
PILOT_FLOWS = 2000  # for the first training, which takes seconds and shows how fast the machine is
TIME_POWER = 0.8  # training takes time as about this power of its flows
TRAINING_SHARE = 0.1  # of the budget, for each model. With three codebooks and three finalists, 40% is left to search
TIME_MARGIN = 1.15  # on the time kept for the finalists, which must also be checked
MAX_RESERVE = 0.75  # of the time left, so that there is always some search
PATIENCE = 400  # solutions in a row that bring nothing better: fifty rounds, by when the colony has long settled


@dataclass
class Outcome:
    """What `tune` reports."""

    chosen: Candidate  # the same object as `given`, if nothing better was found
    given: Candidate
    trained_on: int  # flows
    checked_on: int
    insensitive: int = 0  # features that were dropped unsearched
    tried: int = 0  # subsets


class Tuner:
    """One search, within a budget of time."""

    def __init__(
        self, given: TrainingSettings, cost: float, deadline: float, tell: Callable[[str], object] = lambda _: None
    ) -> None:
        """`cost` is the accuracy that a feature must earn, `deadline` is by `time.monotonic`, and `tell` gets news."""
        self._given = given
        self._cost = cost
        self._deadline = deadline
        self._tell = tell
        self._rng = np.random.default_rng(given.seed)
        self._flows = 0  # that each model is trained on
        self._training_time = 0.0  # seconds that the latest took

    def tune(self, examples: Examples, strategy: colony.Strategy = colony.search) -> Outcome:
        """A finalist is chosen only if it is no less accurate than the given settings on the check, and scores more."""
        trials = Trials(examples, self._rng)
        model = self._train_starting_model(trials)
        given = Candidate(self._given, count_features(self._given), trials.check(model))
        outcome = Outcome(given, given, self._flows, len(trials.checked))
        if not self._has_time_for(2):
            return outcome

        models = self._with_other_codebooks(trials, model)
        for settings in self._explore(trials, models, strategy, outcome):
            if not self._has_time_for(1):
                break
            accuracy = trials.check(self._train(trials, settings, "a finalist"))
            found = Candidate(settings, count_features(settings), accuracy)
            if found.accuracy >= given.accuracy and found.net_score(self._cost) > outcome.chosen.net_score(self._cost):
                outcome.chosen = found
        return outcome

    @property
    def _time_left(self) -> float:
        return self._deadline - time.monotonic()

    def _has_time_for(self, trainings: float) -> bool:
        return self._time_left >= trainings * self._training_time

    def _train(self, trials: Trials, settings: TrainingSettings, what: str) -> Submodel:
        self._tell(f"Training {what} on {self._flows:,} flows")
        start = time.monotonic()
        model = trials.train(settings, self._flows)
        self._training_time = time.monotonic() - start
        return model

    def _train_starting_model(self, trials: Trials) -> Submodel:
        """Again on more flows, for as long as there is time for twice as many. That settles how many all models get."""
        self._flows = min(PILOT_FLOWS, len(trials.training))
        while True:
            model = self._train(trials, self._given, "the starting settings")
            growth = (max(TRAINING_SHARE * self._time_left, 0) / self._training_time) ** (1 / TIME_POWER)
            if growth < 2 or self._flows == len(trials.training):
                return model
            self._flows = min(int(self._flows * growth), len(trials.training))

    def _with_other_codebooks(self, trials: Trials, starting: Submodel) -> Models:
        """Each is trained only if that leaves time for the finalists, and for a search as long as a training or two."""
        models = [(self._given, starting)]
        for scale in CODEBOOK_SCALES:
            codewords = round(self._given.codewords * scale)
            if 2 <= codewords <= MAX_CODEWORDS and self._has_time_for(FINALISTS + 2.5):
                exact_sizes = min(round(self._given.exact_sizes * scale), MAX_EXACT_SIZES)
                settings = replace(self._given, codewords=codewords, exact_sizes=exact_sizes)
                models.append((settings, self._train(trials, settings, f"a codebook of {codewords}")))
        return models

    def _explore(
        self, trials: Trials, models: Models, strategy: colony.Strategy, outcome: Outcome
    ) -> list[TrainingSettings]:
        """Returns the finalists, and notes in the outcome how much was searched."""
        self._tell("Measuring each feature's sensitivity")
        space = SearchSpace(trials, models, self._cost)
        best, since_best = space.score(space.everything), 0
        reserve = min(FINALISTS * TIME_MARGIN * self._training_time, MAX_RESERVE * self._time_left)
        for solution in strategy(space.priors, space.score, self._rng):
            since_best += 1
            if space.score(solution) > best:
                best, since_best = space.score(solution), 0
            self._tell(f"Searching: {len(space.tried):,} subsets, best score {best:.4f}")
            if since_best == PATIENCE or self._time_left < reserve:
                break
        outcome.insensitive, outcome.tried = space.insensitive, len(space.tried)
        return space.finalists()
