"""From a class's profiles to sizes and gaps: the codebook, run backwards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import (
    CELLS_PER_LOG_GAP,
    EXACT_SIZES,
    FULL_SEGMENT,
    GAP_CELLS,
    SHORTEST_GAP,
    Feature,
    Unit,
)
from trafficd.classify.model import Model
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.errors import InputError
from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import DataPacket, Ending, FlowKind, Sequences, TraitRow
from trafficd.core.verdicts import UnknownReason, VerdictRow
from trafficd.hmm.sampling import Sampler
from trafficd.hmm.symbols import Symbols
from trafficd.protocols import TCP, TRANSPORT_NAMES, UDP, our_name

MSS = 1460  # bytes, as on Ethernet
MAX_PACKET = 65_000  # bytes; with its headers it still fits in an IP datagram
MAX_BURST = 200_000  # bytes; any more would be cut off by the packet cap
GAP_IN_BURST = SHORTEST_GAP / 2  # seconds: too short for the classifier to see
USUAL_GAP = 0.02  # seconds between bursts, as on a regional path, if the model does not use time
LONGEST_SILENCE = 50.0  # seconds in a UDP flow; by default a longer one than 60 would end it
DRAWS = 2000  # at once, so that numpy's cost for each call is small
MIN_KEPT, GRACE = 0.002, 10  # drawing is given up once so many flows fewer than this share have been kept
ONE_SIDED_SHARE = 0.8  # of a class's draws, above which it is taken to be one-sided by nature

# The fields of a unit that each feature decides.
FIELDS = {
    Feature.SIZE: [Unit.size],
    Feature.JOINT: [Unit.size, Unit.gap],
    Feature.GAP: [Unit.gap],
    Feature.HEAD: [Unit.head],
    Feature.TAIL: [Unit.tail],
}


class _Preimages(NamedTuple):
    """Many units of one side, sorted by their codeword in one channel."""

    codes: Array
    units: Rows[Unit]


class Synthesizer:
    """Draws flows of one class."""

    def __init__(self, model: Model, label: str, proto: int | None = None) -> None:
        """The flows are of the kind in which the class has its largest share, and of TCP if it runs on both."""
        spellings = {name.casefold(): name for name in model.classes}
        self.label = spellings.get(label.casefold()) or spellings.get(our_name(label.casefold()), "")
        if not self.label:
            raise InputError(label, f"the model has no such class; it has {', '.join(model.classes)}")
        proto = proto or (TCP if self.label in model.classes_on(TCP) else UDP)
        shares = {
            kind: _share_of_profiles(submodel, self.label)
            for kind, submodel in model.submodels.items()
            if kind.proto == proto and kind != FlowKind.PARTIAL_TCP and self.label in submodel.classes
        }
        if not shares:
            raise InputError(label, f"the model has learnt no whole {TRANSPORT_NAMES[proto]} flows of this class")
        self._kind = max(shares, key=shares.__getitem__)
        self._submodel = model.submodels[self._kind]
        self._class = self._submodel.classes.index(self.label)
        self.drawn = self.kept = 0  # flows
        self.one_sided = False  # this model never labels such flows, so it is enough that their class is `best`

        codebook = self._submodel.codebook
        self._preimages: dict[tuple[int, int], _Preimages] = {}  # by channel and side
        for channel in np.flatnonzero(codebook.features).tolist():
            for side in (CLIENT, SERVER):
                units = _every_unit(Feature(codebook.features[channel]), side, codebook.bursts)
                codes = codebook.quantize(units)[:, channel]
                order = np.argsort(codes, kind="stable")
                self._preimages[channel, side] = _Preimages(codes[order], units[order])
        subalphabets = {key: np.unique(codes) for key, (codes, _) in self._preimages.items()}
        self._sampler = Sampler(self._submodel.bank, subalphabets, self._submodel.weights, codebook.bursts)

    def flows(self, count: int, rng: np.random.Generator) -> Iterator[Sequences]:
        """Profiles are smoothed, and overlap. So draws are kept only if the model gives them their label."""
        scorer = Scorer(self._submodel)
        has_profiles = self._class in self._submodel.bank.classes
        while count > 0:
            if not has_profiles or self.kept < MIN_KEPT * self.drawn - GRACE:
                cause = "hardly any flow drawn from this class gets its label, so none was written"
                raise InputError(self.label, cause)
            drawn = self._to_sequences(self._sampler.draw(self._class, DRAWS, rng), rng)
            verdicts = scorer.classify(drawn)
            reasons = verdicts[VerdictRow.reason]
            if not self.drawn and self._submodel.needs_both_sides:
                self.one_sided = bool(np.mean(reasons == UnknownReason.TOO_SHORT) > ONE_SIDED_SHARE)
            expected = UnknownReason.TOO_SHORT if self.one_sided else UnknownReason.NONE
            kept = np.flatnonzero((verdicts[VerdictRow.best] == self._class) & (reasons == expected))
            self.drawn += DRAWS
            self.kept += len(kept)
            if len(kept):
                yield drawn.take(kept[:count])
            count -= len(kept)

    def _to_units(self, symbols: Symbols, rng: np.random.Generator) -> Rows[Unit]:
        """For each symbol, a unit that would give it. What no channel decides is drawn at random."""
        units = Unit.zeros(len(symbols.sides))
        units[Unit.size] = rng.integers(1, FULL_SEGMENT, len(units))
        units[Unit.gap] = np.log(USUAL_GAP / SHORTEST_GAP) * CELLS_PER_LOG_GAP + rng.normal(size=len(units))
        for (channel, side), preimages in self._preimages.items():
            mine = symbols.sides == side
            first = np.searchsorted(preimages.codes, symbols.codes[mine, channel], "left")
            after_last = np.searchsorted(preimages.codes, symbols.codes[mine, channel], "right")
            picked = rng.integers(first, after_last)
            for field in FIELDS[Feature(self._submodel.codebook.features[channel])]:
                units[field][mine] = preimages.units[field][picked]
        return units

    def _to_sequences(self, symbols: Symbols, rng: np.random.Generator) -> Sequences:
        """The packets of units that would give these symbols."""
        units = self._to_units(symbols, rng)
        sizes, counts = units[Unit.size], np.ones(len(units), int)
        if self._submodel.codebook.bursts:
            sizes, counts = _split_bursts(units)
        first_packets = ragged.bounds_of(counts)
        packets = DataPacket.zeros(len(sizes))
        packets[DataPacket.size] = np.where(np.repeat(symbols.sides, counts) == CLIENT, sizes, -sizes)
        packets[DataPacket.gap] = GAP_IN_BURST
        within_cell = rng.uniform(0.1, 0.9, len(units))  # clear of the edges, which rounding could cross
        gaps = SHORTEST_GAP * np.exp((units[Unit.gap] + within_cell) / CELLS_PER_LOG_GAP)
        packets[DataPacket.gap][first_packets[:-1]] = np.where(symbols.positions > 0, gaps.round(6), 0)
        flows = Sequences(packets, first_packets[symbols.bounds], TraitRow.zeros(len(symbols.lengths)))
        self._complete(flows, rng)
        return flows.cut(self._submodel.packet_cap)

    def _complete(self, flows: Sequences, rng: np.random.Generator) -> None:
        """Draw the traits, which no profile knows, and make the flows such as a flow table would yield."""
        flows.traits[TraitRow.proto] = self._kind.proto
        if self._kind == FlowKind.TCP:
            flows.traits[TraitRow.ending] = rng.choice((Ending.CLIENT_FIN, Ending.SERVER_FIN), len(flows.traits))
            return
        flows.make_first_senders_clients()
        flows.packets[DataPacket.gap] = np.minimum(flows.packets[DataPacket.gap], LONGEST_SILENCE)
        if self._kind == FlowKind.MULTICAST:
            flows.traits[TraitRow.multicast] = True
            flows.packets[DataPacket.size] = abs(flows.packets[DataPacket.size])


def _share_of_profiles(submodel: Submodel, name: str) -> float:
    return float(np.mean(submodel.bank.classes == submodel.classes.index(name)))


def _every_unit(feature: Feature, side: int, bursts: bool) -> Rows[Unit]:
    """Enough units that each codeword of this feature has some."""
    largest = MAX_BURST if bursts else MAX_PACKET
    if feature == Feature.SIZE:  # each size that may be exact, and then a spread of odd and even ones
        sizes = np.append(np.arange(1, EXACT_SIZES), np.arange(EXACT_SIZES, largest, 37))
    elif feature == Feature.JOINT:  # more than there are cells
        sizes = np.unique(np.geomspace(1, largest, 500).astype(int))
    else:
        sizes = np.arange(FULL_SEGMENT)
    gaps = np.arange(GAP_CELLS if Unit.gap in FIELDS[feature] else 1)
    units = Unit.zeros(len(sizes) * len(gaps))
    units[Unit.size] = units[Unit.head] = units[Unit.tail] = np.tile(sizes, len(gaps))
    units[Unit.gap] = np.repeat(gaps, len(sizes))
    units[Unit.side] = side
    return units


def _split_bursts(units: Rows[Unit]) -> tuple[Array, Array]:
    """The sizes of the bursts' packets, and how many each has: head and tail if they fit, and full segments between."""
    size = units[Unit.size]
    head = np.where(units[Unit.head] < size, units[Unit.head], 0)
    tail = np.where(head + units[Unit.tail] <= size, units[Unit.tail], 0)
    full_segments, remainder = np.divmod(size - head - tail, MSS)
    sizes = np.column_stack((head, np.full(len(units), MSS), remainder, tail))
    repeats = np.column_stack((head > 0, full_segments, remainder > 0, tail > 0))
    return np.repeat(sizes.ravel(), repeats.ravel()), repeats.sum(axis=1)
