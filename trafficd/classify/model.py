"""A trained model, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Meta

from trafficd.classify.codebook import EXACT_SIZES, GAP_CELLS, SIZE_CELLS, Codebook, Feature
from trafficd.classify.confidence import PREDICTORS
from trafficd.config import MAX_LENGTH, MAX_PACKET_CAP, Share
from trafficd.core.rows import Array
from trafficd.hmm.bank import MAX_PROFILES, Bank
from trafficd.hmm.search import Cascade
from trafficd.hmm.symbols import CHANNELS
from trafficd.hmm.trellis import STATES
from trafficd.protocols import MAX_LABEL_LENGTH
from trafficd.storage.archive import Format, require
from trafficd.storage.paths import shipped

SHIPPED_MODEL = shipped("profiles/default.npz")
MAX_CLASSES = 1000  # each still gets a few of the bank's profiles
MAX_NATS = 1000  # beyond any trained score, and small enough for the prefilter's 32-bit sums

Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
Nats = Annotated[float, Meta(ge=0, le=MAX_NATS)]


class Header(msgspec.Struct):
    """The JSON part of the file. See `Model`."""

    classes: Annotated[list[Label], Meta(min_length=1, max_length=MAX_CLASSES)]
    bursts: bool
    packet_cap: Annotated[int, Meta(ge=2, le=MAX_PACKET_CAP)]
    min_confidence: Share
    cascade: tuple[Nats, Nats, Nats, Annotated[int, Meta(ge=1, le=MAX_PROFILES)]]
    training: dict[str, Any]
    # The positions and channels that are off in the feature mask. Version 1 had none.
    masked: list[tuple[int, int]] = msgspec.field(default_factory=list, name="unheeded")


FORMAT = Format("model", 2, Header)

# The file's arrays, by their stored names: the attribute that holds each, and its type.
_CODEBOOK_ARRAYS = {"features": np.int64, "exact": np.uint16, "nearest": np.uint16}
_BANK_ARRAYS = {
    "first": ("class_bounds", np.int64),
    "lengths": ("columns", np.int64),
    "priors": ("priors", np.float64),
    "stops": ("length_scores", np.float64),
    "moves": ("transitions", np.float32),
    "emissions": ("emissions", np.int8),
}
_DTYPES = _CODEBOOK_ARRAYS | {name: dtype for name, (_, dtype) in _BANK_ARRAYS.items()} | {"coefficients": np.float64}


@dataclass(frozen=True)
class Model:
    """All that a `Classifier` needs."""

    classes: list[str]  # the bank has one more, for `other`
    codebook: Codebook
    bank: Bank
    packet_cap: int  # data packets read of a flow
    cascade: Cascade
    coefficients: Array  # [class, predictor], of the confidence
    min_confidence: float  # below it a flow is unknown
    training: dict[str, Any]  # how it came about

    def save(self, path: Path) -> None:
        """Write it atomically, in the newest format."""
        header = Header(
            classes=self.classes,
            bursts=self.codebook.bursts,
            packet_cap=self.packet_cap,
            min_confidence=self.min_confidence,
            cascade=self.cascade,
            training=self.training,
            masked=[(position, channel) for position, channel in np.argwhere(~self.codebook.feature_mask).tolist()],
        )
        arrays = {name: getattr(self.codebook, name) for name in _CODEBOOK_ARRAYS}
        arrays |= {name: getattr(self.bank, attribute) for name, (attribute, _) in _BANK_ARRAYS.items()}
        FORMAT.save(path, header, arrays | {"coefficients": self.coefficients})

    @staticmethod
    def load(path: Path | str | None = None) -> "Model":
        """The model in a file, or the one that comes with trafficd."""
        path = Path(path or SHIPPED_MODEL)
        with path.open("rb") as file:
            return Model.read(file, path)

    @staticmethod
    def read(file: BinaryIO, name: object) -> "Model":
        """The model in an open file, whose name is for messages."""
        with FORMAT.open(file, name) as stored:
            header, cascade = stored.header, Cascade(*stored.header.cascade)
            arrays = {name: stored.array(name, dtype) for name, dtype in _DTYPES.items()}
            _check(arrays, len(header.classes))
            if cascade.drop < 1:
                raise ValueError("its cascade would drop every profile")
            feature_mask = np.ones((arrays["emissions"].shape[2], CHANNELS), bool)
            for position, channel in header.masked:
                require(0 <= position < len(feature_mask) and 0 <= channel < CHANNELS, "unheeded")
                feature_mask[position, channel] = False
        return Model(
            classes=header.classes,
            codebook=Codebook(header.bursts, arrays["features"], arrays["exact"], arrays["nearest"], feature_mask),
            bank=Bank.pack(**{attribute: arrays[name] for name, (attribute, _) in _BANK_ARRAYS.items()}),
            packet_cap=header.packet_cap,
            cascade=cascade,
            coefficients=arrays["coefficients"],
            min_confidence=header.min_confidence,
            training=header.training,
        )


def _check(arrays: dict[str, Array], classes: int) -> None:
    """The kernels check no bounds, so everything that they index by is checked here."""
    profiles, codewords, columns = arrays["emissions"].shape
    require(1 <= profiles <= MAX_PROFILES and 2 <= columns <= MAX_LENGTH, "emissions")
    for name, shape, low, high in (
        ("features", (CHANNELS,), 0, max(Feature)),
        ("exact", (CHANNELS, 2, EXACT_SIZES), 0, codewords - 1),
        ("nearest", (CHANNELS, 2, GAP_CELLS, SIZE_CELLS), 0, codewords - 1),
        ("first", (classes + 2,), 0, profiles),
        ("lengths", (profiles,), 1, columns),
        ("priors", (profiles,), -MAX_NATS, MAX_NATS),
        ("stops", (columns + 1, profiles), -MAX_NATS, MAX_NATS),
        ("moves", (profiles, columns + 1, STATES, STATES), -np.inf, MAX_NATS),
        ("coefficients", (classes, PREDICTORS), -MAX_NATS, MAX_NATS),
    ):
        array = arrays[name]
        require(array.shape == shape and low <= array.min() and array.max() <= high, name)
    bounds = arrays["first"]
    real_profiles = bounds[-2]  # those before `other`'s
    require(bounds[0] == 0 and bounds[-1] == profiles and (np.diff(bounds) >= 0).all() and real_profiles > 0, "first")
