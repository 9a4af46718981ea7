"""Drawing flows from a submodel's profiles: the codebook, run backwards."""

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
from trafficd.classify.submodel import Submodel
from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import DataPacket, Ending, FlowKind, Sequences, TraitRow
from trafficd.core.verdicts import UnknownReason
from trafficd.hmm.sampling import Sampler
from trafficd.hmm.symbols import Symbols

MSS = 1460  # bytes, as on Ethernet
MAX_PACKET = 65_000  # bytes; with its headers it still fits in an IP datagram
MAX_BURST = 200_000  # bytes; any more would be cut off by the packet cap
GAP_IN_BURST = SHORTEST_GAP / 2  # seconds: too short for the classifier to see
USUAL_GAP = 0.02  # seconds between bursts, as on a regional path, if the model does not use time
LONGEST_SILENCE = 50.0  # seconds in a UDP flow; by default a longer one than 60 would end it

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


class FlowSampler:
    """Draws the flows of one submodel."""

    def __init__(self, submodel: Submodel, kind: FlowKind) -> None:
        self._submodel = submodel
        self._kind = kind
        codebook = submodel.codebook
        self._preimages: dict[tuple[int, int], _Preimages] = {}  # by channel and side
        for channel in np.flatnonzero(codebook.features).tolist():
            for side in (CLIENT, SERVER):
                units = _every_unit(Feature(codebook.features[channel]), side, codebook.bursts)
                codes = codebook.quantize(units)[:, channel]
                order = np.argsort(codes, kind="stable")
                self._preimages[channel, side] = _Preimages(codes[order], units[order])
        subalphabets = {key: np.unique(codes) for key, (codes, _) in self._preimages.items()}
        self._sampler = Sampler(submodel.bank, subalphabets, submodel.weights, submodel.background, codebook.bursts)

    @property
    def background(self) -> Array:
        """By codeword: the probability that the bank's odds are against."""
        return self._sampler.background

    def draw(self, c: int, count: int, rng: np.random.Generator) -> Sequences:
        """Of the bank's class c, which must have profiles. Those overlap, so not every flow gets its label."""
        return self._to_sequences(self._sampler.draw(c, count, rng), rng)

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
        if self._kind == FlowKind.PARTIAL_TCP:
            flows.traits[TraitRow.missed] = UnknownReason.MID_STREAM
            return
        flows.packets[DataPacket.gap] = np.minimum(flows.packets[DataPacket.gap], LONGEST_SILENCE)
        if self._kind == FlowKind.MULTICAST:
            flows.traits[TraitRow.multicast] = True
            flows.packets[DataPacket.size] = abs(flows.packets[DataPacket.size])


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
