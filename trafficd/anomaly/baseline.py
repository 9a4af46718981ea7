"""The HMMs of normal traffic, their thresholds, and the sample from which both can be learnt again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from trafficd import archive
from trafficd.anomaly.alphabet import PROTOCOLS, SYMBOLS
from trafficd.files import shipped
from trafficd.hmm.ergodic import STATES, Ergodic, Runs
from trafficd.records import Array

KIND, VERSION, SHIPPED_BASELINE = "baseline", 1, shipped("profiles/baseline.npz")


class Header(msgspec.Struct):
    training: dict[str, Any]


_ARRAYS = dict.fromkeys(("start", "transitions", "emissions", "thresholds"), np.float64) | {
    f"{protocol}_{name}": dtype
    for protocol in PROTOCOLS
    for name, dtype in (("symbols", np.int16), ("bounds", np.int64), ("weights", np.float64))
}


@dataclass(frozen=True)
class Baseline:
    models: Ergodic  # each array has the protocol as its first axis
    thresholds: Array
    samples: list[Runs]
    training: dict[str, Any]

    def save(self, path: Path) -> None:
        arrays = self.models._asdict() | {"thresholds": self.thresholds}
        for protocol, sample in zip(PROTOCOLS, self.samples, strict=True):
            arrays |= {f"{protocol}_{name}": array for name, array in sample._asdict().items()}
        archive.save(path, KIND, VERSION, Header(self.training), arrays)

    @staticmethod
    def load(path: Path | str | None = None) -> "Baseline":
        """The baseline in a file, or the one that comes with trafficd."""
        with archive.opened(Path(path or SHIPPED_BASELINE), KIND, VERSION, Header, _ARRAYS) as (header, arrays):
            models, count = Ergodic(*(arrays[name] for name in Ergodic._fields)), len(PROTOCOLS)
            for name, shape in zip(Ergodic._fields, ((STATES,), (STATES, STATES), (SYMBOLS, STATES)), strict=True):
                table = arrays[name]
                archive.require(table.shape == (count, *shape) and table.min() > 1e-290 and table.max() <= 1, name)
            archive.require(arrays["thresholds"].shape == (count,) and (arrays["thresholds"] < 0).all(), "thresholds")
            samples = [Runs(*(arrays[f"{protocol}_{name}"] for name in Runs._fields)) for protocol in PROTOCOLS]
            archive.require(all(map(_sound, samples)), "sample")
        return Baseline(models, arrays["thresholds"], samples, header.training)


def _sound(runs: Runs) -> bool:
    symbols, bounds, weights = runs
    shaped = symbols.ndim == weights.ndim == 1 and bounds.shape == (len(weights) + 1,)
    return bool(
        shaped
        and (bounds[0], bounds[-1]) == (0, len(symbols))
        and (np.diff(bounds) > 0).all()
        and ((symbols >= 0) & (symbols < SYMBOLS)).all()
        and ((weights > 0) & (weights < 1e9)).all()
    )
