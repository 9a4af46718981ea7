"""What the search chooses among: a codebook, a length, and each feature that is sensitive enough to matter."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.records import Array
from trafficd.tuning.colony import Path
from trafficd.tuning.trials import Trials

INSENSITIVE = 0.25  # a feature that earns less than this share of its cost is dropped unsearched
ALWAYS = 2  # the first feature of so many units is never dropped

Models = list[tuple[TrainingSettings, Model]]  # one for each codebook, the starting one first


class Candidate(NamedTuple):
    settings: TrainingSettings
    features: int  # counting a unit's direction as one
    accuracy: float

    def worth(self, cost: float) -> float:
        return self.accuracy - cost * self.features


def count_features(settings: TrainingSettings) -> int:
    every = range(1, settings.length + 1)
    return len(every) + sum(len(set(every) & set(settings.positions.get(name, every))) for name in settings.features)


class Space:
    """A path is the codebook's number, the length less `ALWAYS`, and then 1 for each free feature that is kept."""

    def __init__(self, trials: Trials, models: Models, cost: float) -> None:
        self._trials, self._models, self._cost = trials, models, cost
        sensitivity = _sensitivity(trials, models[0][1])
        self._fixed = np.zeros(sensitivity.shape, bool)
        self._fixed[:ALWAYS, 0] = True
        self._free = (sensitivity > INSENSITIVE * cost) & ~self._fixed
        self.insensitive = int((np.isfinite(sensitivity) & ~self._free & ~self._fixed).sum())
        odds, lengths = (
            np.clip(sensitivity[self._free] / max(cost, 1e-6), 0.5, 9),
            np.arange(ALWAYS, len(sensitivity) + 1.0),
        )
        self.appeal = [np.ones(len(models)), lengths, *(np.array([1, kept]) for kept in odds)]
        self.everything = (0, len(lengths) - 1, *[1] * len(odds))
        self.tried: dict[tuple[int, int, bytes], Candidate] = {}

    def score(self, path: Path) -> float:
        (settings, model), length, heeded = self._models[path[0]], ALWAYS + path[1], self._fixed.copy()
        heeded[self._free], heeded[length:] = path[2:], False
        if (key := (path[0], length, heeded.tobytes())) not in self.tried:
            settings = _narrowed(settings, length, heeded)
            accuracy = self._trials.try_subset(model, length, heeded).accuracy
            self.tried[key] = Candidate(settings, count_features(settings), accuracy)
        return self.tried[key].worth(self._cost)

    def finalists(self) -> list[TrainingSettings]:
        """The best score that lost no accuracy, the most accurate, and the best score of all."""
        settings, model = self._models[0]
        usual = self._trials.try_subset(model, settings.length, model.codebook.heeded).accuracy
        ranked = sorted(self.tried.values(), key=lambda candidate: -candidate.worth(self._cost))
        highest, finalists = max(candidate.accuracy for candidate in ranked), []
        for least in (min(usual, highest), highest, 0):
            settings = next(candidate.settings for candidate in ranked if candidate.accuracy >= least)
            if settings not in finalists:
                finalists.append(settings)
        return finalists


def _sensitivity(trials: Trials, model: Model) -> Array:
    """[position, stream]: what is lost when that feature alone is hidden."""
    heeded = model.codebook.heeded & (model.codebook.features > 0)
    whole, losses = trials.try_subset(model, len(heeded), heeded).sureness, np.full(heeded.shape, -np.inf)
    for position, stream in np.argwhere(heeded):
        hidden = heeded.copy()
        hidden[position, stream] = False
        losses[position, stream] = whole - trials.try_subset(model, len(heeded), hidden).sureness
    return losses


def _narrowed(settings: TrainingSettings, length: int, heeded: Array) -> TrainingSettings:
    positions = {
        name: tuple((np.flatnonzero(column) + 1).tolist())
        for name, column in zip(settings.features, heeded.T, strict=False)
        if column.any()
    }
    partial = {name: places for name, places in positions.items() if len(places) < length}
    return replace(settings, length=length, features=tuple(positions), positions=partial)
