"""The part of a model for one kind of flow, and how it is stored."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from trafficd.classify.codebook import EXACT_SIZES, GAP_CELLS, SIZE_CELLS, Codebook, Feature
from trafficd.classify.confidence import LOG_ODDS, PREDICTORS
from trafficd.classify.features import INPUTS
from trafficd.classify.network import Network
from trafficd.config import MAX_HIDDEN_UNITS, MAX_LENGTH, MAX_PACKET_CAP, Share
from trafficd.core.display import display_name
from trafficd.core.rows import Array
from trafficd.hmm.bank import MAX_PROFILES, Bank
from trafficd.hmm.search import Cascade
from trafficd.hmm.symbols import CHANNELS
from trafficd.hmm.trellis import STATES
from trafficd.protocols import MAX_LABEL_LENGTH
from trafficd.storage.archive import require

MAX_CLASSES = 1000  # each still gets a few of the bank's profiles
MAX_NATS = 1000  # beyond any trained score, and small enough for the prefilter's 32-bit sums

Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
Nats = Annotated[float, Meta(ge=0, le=MAX_NATS)]
ReadArray = Callable[[str, type], Array]  # by its name and type


class SubmodelHeader(msgspec.Struct):
    """What the file's JSON says of it. See `Submodel`. The defaults are for versions that lacked the field."""

    classes: Annotated[list[Label], Meta(min_length=1, max_length=MAX_CLASSES)]
    bursts: bool
    packet_cap: Annotated[int, Meta(ge=2, le=MAX_PACKET_CAP)]
    min_confidence: Share
    cascade: tuple[Nats, Nats, Nats, Annotated[int, Meta(ge=1, le=MAX_PROFILES)]]
    masked: list[tuple[int, int]] = msgspec.field(default_factory=list, name="unheeded")  # off in the feature mask
    needs_both_sides: bool = True


# Its arrays, by their stored names: the attribute that holds each, and its type.
_CODEBOOK_ARRAYS = {"features": np.int64, "exact": np.uint16, "nearest": np.uint16}
_BANK_ARRAYS = {
    "first": ("class_bounds", np.int64),
    "lengths": ("columns", np.int64),
    "priors": ("priors", np.float64),
    "stops": ("length_scores", np.float64),
    "moves": ("transitions", np.float32),
    "emissions": ("emissions", np.int8),
}
_EARLIER_ARRAYS = (
    _CODEBOOK_ARRAYS | {name: dtype for name, (_, dtype) in _BANK_ARRAYS.items()} | {"coefficients": np.float64}
)
_NETWORK_ARRAYS = dict.fromkeys(Network._fields, np.float32) | {"rows": np.uint16, "input_weights": np.int8}
_ARRAYS = _EARLIER_ARRAYS | _NETWORK_ARRAYS | {"weights": np.float64, "background": np.float32}


@dataclass(frozen=True)
class Submodel:
    """All that a `Scorer` needs."""

    classes: list[str]  # the bank and the network have one more, for `other`
    codebook: Codebook
    bank: Bank
    weights: Array  # that training multiplied the bank's scores by: each channel's, and last the transitions'
    background: Array  # by codeword: the probability that the bank's odds are against. Empty before version 3
    network: Network
    packet_cap: int  # data packets read of a flow
    cascade: Cascade
    coefficients: Array  # [class, predictor], of the confidence
    min_confidence: float  # below it a flow is unknown
    needs_both_sides: bool  # it has seen too few flows with data from one side only to label any

    @property
    def length(self) -> int:
        """The units that are read of a flow."""
        return len(self.bank.ungapped)

    def header(self) -> SubmodelHeader:
        return SubmodelHeader(
            classes=self.classes,
            bursts=self.codebook.bursts,
            packet_cap=self.packet_cap,
            min_confidence=self.min_confidence,
            cascade=self.cascade,
            masked=[(position, channel) for position, channel in np.argwhere(~self.codebook.feature_mask).tolist()],
            needs_both_sides=self.needs_both_sides,
        )

    def arrays(self) -> dict[str, Array]:
        """By their stored names."""
        arrays = {name: getattr(self.codebook, name) for name in _CODEBOOK_ARRAYS}
        arrays |= {name: getattr(self.bank, attribute) for name, (attribute, _) in _BANK_ARRAYS.items()}
        own = {"coefficients": self.coefficients, "weights": self.weights, "background": self.background}
        return arrays | self.network._asdict() | own

    @staticmethod
    def read(header: SubmodelHeader, read_array: ReadArray) -> "Submodel":
        """Raises `ValueError` if the arrays do not fit the header, or each other."""
        return _assemble(header, {name: read_array(name, dtype) for name, dtype in _ARRAYS.items()})

    @staticmethod
    def read_earlier(header: SubmodelHeader, training: dict[str, Any], read_array: ReadArray) -> "Submodel":
        """As versions 1 and 2 stored it: without the last predictors, and its weights, if at all, among its notes."""
        arrays = {name: read_array(name, dtype) for name, dtype in _EARLIER_ARRAYS.items()}
        arrays["coefficients"] = np.pad(arrays["coefficients"], ((0, 0), (0, PREDICTORS - LOG_ODDS)))
        names = [display_name(Feature(feature)) for feature in arrays["features"]]
        weights = np.ones(CHANNELS + 1)
        for i, name in enumerate([*names, "transitions"]):
            with suppress(LookupError, TypeError, ValueError, OverflowError):
                weights[i] = float(training["weights"][name])
        arrays["weights"] = np.where((weights > 0) & (weights < 1), weights, 1)
        arrays["background"] = np.zeros(0, np.float32)
        return _assemble(header, arrays | Network.absent(len(header.classes) + 1)._asdict())


def _assemble(header: SubmodelHeader, arrays: dict[str, Array]) -> Submodel:
    _check(arrays, len(header.classes))
    cascade = Cascade(*header.cascade)
    if cascade.drop < 1:
        raise ValueError("its cascade would drop every profile")
    feature_mask = np.ones((arrays["emissions"].shape[2], CHANNELS), bool)
    for position, channel in header.masked:
        require(0 <= position < len(feature_mask) and 0 <= channel < CHANNELS, "unheeded")
        feature_mask[position, channel] = False
    return Submodel(
        classes=header.classes,
        codebook=Codebook(header.bursts, arrays["features"], arrays["exact"], arrays["nearest"], feature_mask),
        bank=Bank.pack(**{attribute: arrays[name] for name, (attribute, _) in _BANK_ARRAYS.items()}),
        weights=arrays["weights"],
        background=arrays["background"],
        network=Network(**{name: arrays[name] for name in Network._fields}),
        packet_cap=header.packet_cap,
        cascade=cascade,
        coefficients=arrays["coefficients"],
        min_confidence=header.min_confidence,
        needs_both_sides=header.needs_both_sides,
    )


def _check(arrays: dict[str, Array], classes: int) -> None:
    """The kernels check no bounds, so everything that they index by is checked here."""
    profiles, codewords, columns = arrays["emissions"].shape
    rows, units = arrays["input_weights"].shape
    require(1 <= profiles <= MAX_PROFILES and 2 <= columns <= MAX_LENGTH, "emissions")
    require(units <= MAX_HIDDEN_UNITS, "input_weights")
    for name, shape, low, high in (
        ("features", (CHANNELS,), 0, max(Feature)),
        ("exact", (CHANNELS, 2, EXACT_SIZES), 0, codewords - 1),
        ("nearest", (CHANNELS, 2, GAP_CELLS, SIZE_CELLS), 0, codewords - 1),
        ("first", (classes + 2,), 0, profiles),
        ("lengths", (profiles,), 1, columns),
        ("priors", (profiles,), -MAX_NATS, MAX_NATS),
        ("stops", (columns + 1, profiles), -MAX_NATS, MAX_NATS),
        ("moves", (profiles, columns + 1, STATES, STATES), -np.inf, MAX_NATS),
        ("weights", (CHANNELS + 1,), 0, 1),
        ("background", (codewords if arrays["background"].size else 0,), np.finfo(np.float32).tiny, 1),
        ("coefficients", (classes, PREDICTORS), -MAX_NATS, MAX_NATS),
        ("rows", (INPUTS,), 0, rows - 1),
        ("scales", (units,), 0, MAX_NATS),
        ("hidden_biases", (units,), -MAX_NATS, MAX_NATS),
        ("output_weights", (classes + 1, units), -MAX_NATS, MAX_NATS),
        ("mixture", (2,), 0, 1),
        ("output_biases", (classes + 1,), -MAX_NATS, MAX_NATS),
    ):
        array = arrays[name]
        require(array.shape == shape and (not array.size or (low <= array.min() and array.max() <= high)), name)
    bounds = arrays["first"]
    real_profiles = bounds[-2]  # those before `other`'s
    require(bounds[0] == 0 and bounds[-1] == profiles and (np.diff(bounds) >= 0).all() and real_profiles > 0, "first")
