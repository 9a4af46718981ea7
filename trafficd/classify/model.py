"""A trained model, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from trafficd import archive
from trafficd.classify.codebook import EXACT_SIZES, GAP_CELLS, SIZE_CELLS, Codebook, Feature
from trafficd.classify.confidence import EVIDENCE
from trafficd.config import MAX_LENGTH, MAX_PACKET_CAP, Share
from trafficd.files import shipped
from trafficd.hmm.bank import MAX_PROFILES, Bank
from trafficd.hmm.search import Cascade
from trafficd.hmm.symbols import STREAMS
from trafficd.records import Array

KIND, VERSION, SHIPPED_MODEL = "model", 2, shipped("profiles/default.npz")
MAX_CLASSES, MAX_NAME = 1000, 200

Nats = Annotated[float, Meta(ge=0, le=1000)]
Count = Annotated[int, Meta(ge=1, le=MAX_PROFILES)]


class Header(msgspec.Struct):
    classes: Annotated[list[Annotated[str, Meta(max_length=MAX_NAME)]], Meta(min_length=1, max_length=MAX_CLASSES)]
    bursts: bool
    packet_cap: Annotated[int, Meta(ge=2, le=MAX_PACKET_CAP)]
    min_confidence: Share
    cascade: tuple[Nats, Nats, Nats, Count]
    training: dict[str, Any]
    unheeded: list[tuple[int, int]] = []  # positions and streams; version 1 had none


@dataclass(frozen=True)
class Model:
    classes: list[str]  # the bank has one more, for `other`
    codebook: Codebook
    bank: Bank
    packet_cap: int
    cascade: Cascade
    coefficients: Array  # [class, evidence]
    min_confidence: float
    training: dict[str, Any]  # how it came about

    def save(self, path: Path) -> None:
        rules, unheeded = (self.packet_cap, self.min_confidence, self.cascade), np.argwhere(~self.codebook.heeded)
        header = Header(
            self.classes, self.codebook.bursts, *rules, self.training, [(t, s) for t, s in unheeded.tolist()]
        )
        parts = self.codebook._asdict() | self.bank._asdict() | {"coefficients": self.coefficients}
        archive.save(path, KIND, VERSION, header, {name: parts[name] for name in _ARRAYS})

    @staticmethod
    def load(path: Path | str | None = None) -> "Model":
        """The model in a file, or the one that comes with trafficd."""
        path = Path(path or SHIPPED_MODEL)
        with archive.opened(path, KIND, VERSION, Header, _ARRAYS) as (header, arrays):
            _check(len(header.classes), **arrays)
            if header.cascade[1] < 1:
                raise ValueError("its cascade would drop every profile")
            heeded = np.ones((arrays["emissions"].shape[2], STREAMS), bool)
            for position, stream in header.unheeded:
                archive.require(0 <= position < len(heeded) and 0 <= stream < STREAMS, "unheeded")
                heeded[position, stream] = False
        codebook = Codebook(header.bursts, arrays["features"], arrays["exact"], arrays["nearest"], heeded)
        bank = Bank.pack(*(arrays[name] for name in ("first", "lengths", "priors", "stops", "moves", "emissions")))
        cascade, coefficients = Cascade(*header.cascade), arrays["coefficients"]
        return Model(
            header.classes,
            codebook,
            bank,
            header.packet_cap,
            cascade,
            coefficients,
            header.min_confidence,
            header.training,
        )


_ARRAYS = {
    "features": np.int64,
    "exact": np.uint16,
    "nearest": np.uint16,
    "first": np.int64,
    "lengths": np.int64,
    "priors": np.float64,
    "stops": np.float64,
    "moves": np.float32,
    "emissions": np.int8,
    "coefficients": np.float64,
}


def _check(classes: int, **arrays: Array) -> None:
    """The kernels check no bounds, so everything that they index by is checked here."""
    profiles, codewords, columns = arrays["emissions"].shape
    archive.require(1 <= profiles <= MAX_PROFILES and 2 <= columns <= MAX_LENGTH, "emissions")
    for name, shape, low, high in (
        ("features", (STREAMS,), 0, max(Feature)),
        ("exact", (STREAMS, 2, EXACT_SIZES), 0, codewords - 1),
        ("nearest", (STREAMS, 2, GAP_CELLS, SIZE_CELLS), 0, codewords - 1),
        ("first", (classes + 2,), 0, profiles),
        ("lengths", (profiles,), 1, columns),
        ("priors", (profiles,), -1000, 1000),
        ("stops", (columns + 1, profiles), -1000, 1000),
        ("moves", (profiles, columns + 1, 4, 4), -np.inf, 1000),
        ("coefficients", (classes, EVIDENCE), -1000, 1000),
    ):
        array = arrays[name]
        archive.require(array.shape == shape and low <= array.min() and array.max() <= high, name)
    first = arrays["first"]
    archive.require(first[0] == 0 < first[-2] and first[-1] == profiles and (np.diff(first) >= 0).all(), "first")
