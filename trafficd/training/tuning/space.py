"""What the search chooses among: a codebook, a length, and each feature that is sensitive enough to matter.

Here a *feature* is one channel at one position.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trafficd.classify.submodel import Submodel
from trafficd.config import TrainingSettings
from trafficd.core.rows import Array
from trafficd.training.tuning.colony import Solution
from trafficd.training.tuning.trials import Trials

INSENSITIVE = 0.25  # a feature that earns less than this share of its cost is dropped unsearched; noise is as large
MIN_LENGTH = 2  # units, since a label needs data from both sides. Their first channel is never dropped
MIN_ODDS, MAX_ODDS = 0.5, 9  # of keeping a feature at first, so that the early ants try each one both ways
MIN_COST = 1e-6  # stands in for a cost of 0 as a divisor

Models = list[tuple[TrainingSettings, Submodel]]  # one for each codebook, the starting one first


class Candidate(NamedTuple):
    """Settings that have been tried."""

    settings: TrainingSettings
    features: int  # counting a unit's direction as one
    accuracy: float

    def net_score(self, cost: float) -> float:
        """What the search maximises."""
        return self.accuracy - cost * self.features


def count_features(settings: TrainingSettings) -> int:
    """Counting a unit's direction as one."""
    every = set(range(1, settings.length + 1))
    return len(every) + sum(len(every.intersection(settings.positions.get(name, every))) for name in settings.features)


class SearchSpace:
    """A solution is the codebook's number, the length less `MIN_LENGTH`, and 1 for each free feature that is kept."""

    def __init__(self, trials: Trials, models: Models, cost: float) -> None:
        self._trials = trials
        self._models = models
        self._cost = cost
        sensitivity = _sensitivity(trials, models[0][1])
        self._fixed = np.zeros(sensitivity.shape, bool)
        self._fixed[:MIN_LENGTH, 0] = True
        self._free = (sensitivity > INSENSITIVE * cost) & ~self._fixed
        self.insensitive = int((np.isfinite(sensitivity) & ~self._free & ~self._fixed).sum())

        odds_of_keeping = np.clip(sensitivity[self._free] / max(cost, MIN_COST), MIN_ODDS, MAX_ODDS)
        lengths = np.arange(MIN_LENGTH, len(sensitivity) + 1.0)  # a longer one is likelier, in proportion
        self.priors = [np.ones(len(models)), lengths, *(np.array([1, odds]) for odds in odds_of_keeping)]
        self.everything = (0, len(lengths) - 1, *[1] * len(odds_of_keeping))  # the solution that drops no more
        self.tried: dict[tuple[int, int, bytes], Candidate] = {}

    def score(self, solution: Solution) -> float:
        """Its net score. Solutions that come to the same settings are tried only once."""
        codebook, extra_length, *kept = solution
        settings, model = self._models[codebook]
        length, mask = MIN_LENGTH + extra_length, self._fixed.copy()
        mask[self._free] = kept
        mask[length:] = False
        key = codebook, length, mask.tobytes()
        if key not in self.tried:
            settings = _with_mask(settings, length, mask)
            accuracy = self._trials.try_subset(model, length, mask).accuracy
            self.tried[key] = Candidate(settings, count_features(settings), accuracy)
        return self.tried[key].net_score(self._cost)

    def finalists(self) -> list[TrainingSettings]:
        """The best score that lost no accuracy, the most accurate, and the best score of all."""
        settings, model = self._models[0]
        starting = self._trials.try_subset(model, settings.length, model.codebook.feature_mask).accuracy
        ranked = sorted(self.tried.values(), key=lambda candidate: -candidate.net_score(self._cost))
        highest, finalists = max(candidate.accuracy for candidate in ranked), []
        for least in (min(starting, highest), highest, 0):
            settings = next(candidate.settings for candidate in ranked if candidate.accuracy >= least)
            if settings not in finalists:
                finalists.append(settings)
        return finalists


def _sensitivity(trials: Trials, model: Submodel) -> Array:
    """[position, channel]: what is lost when that feature alone is hidden, or minus infinity if it is not in use."""
    mask = model.codebook.feature_mask & (model.codebook.features > 0)
    whole = trials.try_subset(model, len(mask), mask).soft_accuracy
    losses = np.full(mask.shape, -np.inf)
    for position, channel in np.argwhere(mask):
        without = mask.copy()
        without[position, channel] = False
        losses[position, channel] = whole - trials.try_subset(model, len(mask), without).soft_accuracy
    return losses


def _with_mask(settings: TrainingSettings, length: int, mask: Array) -> TrainingSettings:
    """The settings that train a model of this length and feature mask."""
    positions = {
        name: tuple((np.flatnonzero(column) + 1).tolist())
        for name, column in zip(settings.features, mask.T, strict=False)
        if column.any()
    }
    not_everywhere = {name: places for name, places in positions.items() if len(places) < length}
    return replace(settings, length=length, features=tuple(positions), positions=not_everywhere)
