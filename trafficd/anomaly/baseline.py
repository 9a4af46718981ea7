"""The HMMs of normal traffic, their thresholds, and the sample from which both can be learnt again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from trafficd.anomaly.alphabet import SYMBOLS
from trafficd.core.rows import Array
from trafficd.hmm.ergodic import STATES, Ergodic, Runs
from trafficd.protocols import FAMILIES
from trafficd.storage.archive import Contents, Format, require
from trafficd.storage.paths import shipped

SHIPPED_BASELINE = shipped("profiles/baseline.npz")
MIN_PROBABILITY = 1e-290  # below every floor, and high enough that a step of the forward algorithm cannot reach 0
MAX_WEIGHT = 1e9  # far above any that is learnt


class Header(msgspec.Struct):
    """The JSON part of the file."""

    training: dict[str, Any]


FORMAT = Format("baseline", 1, Header)


@dataclass(frozen=True)
class Baseline:
    """All that a `Detector` needs, with one of everything for each of the `FAMILIES`."""

    models: Ergodic  # each array has the family as its first axis
    thresholds: Array  # nats; a window that scores less is abnormal
    samples: list[Runs]
    training: dict[str, Any]  # how it came about

    def save(self, path: Path) -> None:
        """Write it atomically."""
        start, transitions, emissions = self.models
        arrays = {"start": start, "transitions": transitions, "emissions": emissions, "thresholds": self.thresholds}
        for family, (symbols, bounds, weights) in zip(FAMILIES, self.samples, strict=True):
            arrays |= {f"{family}_symbols": symbols, f"{family}_bounds": bounds, f"{family}_weights": weights}
        FORMAT.save(path, Header(self.training), arrays)

    @staticmethod
    def load(path: Path | str | None = None) -> "Baseline":
        """The baseline in a file, or the one that comes with trafficd."""
        path = Path(path or SHIPPED_BASELINE)
        with path.open("rb") as file:
            return Baseline.read(file, path)

    @staticmethod
    def read(file: BinaryIO, name: object) -> "Baseline":
        """The baseline in an open file, whose name is for messages."""
        with FORMAT.open(file, name) as stored:
            models = Ergodic(
                _read_probabilities(stored, "start", (STATES,)),
                _read_probabilities(stored, "transitions", (STATES, STATES)),
                _read_probabilities(stored, "emissions", (SYMBOLS, STATES)),
            )
            thresholds = stored.array("thresholds", np.float64)
            require(thresholds.shape == (len(FAMILIES),) and (thresholds < 0).all(), "thresholds")
            samples = [_read_sample(stored, family) for family in FAMILIES]
            return Baseline(models, thresholds, samples, stored.header.training)


def _read_probabilities(stored: Contents[Header], name: str, shape: tuple[int, ...]) -> Array:
    table = stored.array(name, np.float64)
    require(table.shape == (len(FAMILIES), *shape) and table.min() > MIN_PROBABILITY and table.max() <= 1, name)
    return table


def _read_sample(stored: Contents[Header], family: str) -> Runs:
    symbols = stored.array(f"{family}_symbols", np.int16)
    bounds = stored.array(f"{family}_bounds", np.int64)
    weights = stored.array(f"{family}_weights", np.float64)
    require(symbols.ndim == weights.ndim == 1 and bounds.shape == (len(weights) + 1,), "sample")
    require(bounds[0] == 0 and bounds[-1] == len(symbols) and (np.diff(bounds) > 0).all(), "sample")
    require(((symbols >= 0) & (symbols < SYMBOLS)).all() and ((weights > 0) & (weights < MAX_WEIGHT)).all(), "sample")
    return Runs(symbols, bounds, weights)
