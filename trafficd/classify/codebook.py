"""From data packets to symbols: vector quantization, by table look-up.

A *unit* is one packet, or one *burst* of packets in the same direction. It makes one symbol, in which each channel
quantizes one of its features. A frequent size has a codeword of its own; anything else takes the nearest of the
k-means codewords. That is found in a grid of *cells*, which are equal steps of the logarithms of size and gap.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Int64, Row, Rows
from trafficd.core.sequences import DataPacket, Sequences, TraitRow
from trafficd.hmm.symbols import CHANNELS, SILENT, Symbols

# Stored models depend on all of these.
EXACT_SIZES = 1 << 15  # only smaller sizes can have their own codeword; larger ones are content, and seldom repeat
SIZE_CELLS, CELLS_PER_LOG_SIZE = 480, 32  # steps of 3%, up to 3 MB
GAP_CELLS, CELLS_PER_LOG_GAP = 28, 2  # steps of 65%, since gaps are noisy, up to 2 minutes
SHORTEST_GAP = 1e-4  # seconds; below it a gap tells of the capture, not of the hosts
FULL_SEGMENT = 1200  # bytes; the size of a longer packet tells of the path's MTU, not of the protocol


class Unit(Row):
    """The features of one packet or burst."""

    size: Int64  # bytes
    head: Int64  # bytes in a burst's first packet; 0 if that is its only one, or a full segment
    tail: Int64  # the same of its last
    gap: Int64  # the cell of the gap before it
    side: Int64  # `CLIENT` or `SERVER`
    packets: Int64  # how many it has


class Feature(IntEnum):
    """What a channel quantizes. Settings use these names, and stored models the numbers."""

    NONE = 0
    SIZE = 1
    GAP = 2
    HEAD = 3
    TAIL = 4
    JOINT = 5  # size and gap at equal weight


class Codebook(NamedTuple):
    """The tables from units to codewords."""

    bursts: bool  # whether units are bursts, and not packets
    features: Array  # by channel
    exact: Array  # [channel, side, size]; `SILENT` if the size has no codeword of its own
    nearest: Array  # [channel, side, gap cell, size cell]
    feature_mask: Array  # [position, channel]: whether it counts; where not, the codeword is `SILENT`

    def quantize(self, units: Rows[Unit]) -> Array:
        """[unit, channel]: the codewords, without the feature mask."""
        codes = np.zeros((len(units), CHANNELS), np.int32)
        _quantize_all(self, units, codes)
        return codes

    def encode(self, sequences: Sequences, length: int) -> Symbols:
        """The first so many symbols of each sequence."""
        units, bounds = measure_all(sequences, self.bursts, length)
        symbols = Symbols(units[Unit.side].astype(np.int8), self.quantize(units), bounds)
        symbols.codes[~self.feature_mask[symbols.positions]] = SILENT
        symbols.codes[sequences.traits[TraitRow.untimed][symbols.owners, None] & (self.features == Feature.GAP)] = (
            SILENT
        )
        return symbols


def measure_all(sequences: Sequences, bursts: bool, length: int) -> tuple[Rows[Unit], Array]:
    """The first so many units of each sequence, and their bounds."""
    units = Unit.zeros(np.minimum(sequences.lengths, length).sum())
    bounds = np.zeros_like(sequences.bounds)
    _measure_all(sequences, bursts, length, units, bounds)
    return units[: bounds[-1]], bounds


def first_units(sequences: Sequences, bursts: bool, length: int) -> Sequences:
    """Each sequence, cut after so many units."""
    units, bounds = measure_all(sequences, bursts, length)
    packets_before = ragged.bounds_of(units[Unit.packets])
    return sequences.cut(np.diff(packets_before[bounds]))


def signed_sizes(units: Rows[Unit]) -> Array:
    """Positive from the client, as the sizes of data packets are."""
    return np.where(units[Unit.side] == CLIENT, units[Unit.size], -units[Unit.size])


def size_cells(sizes: Array) -> Array:
    """`size_cell` of each."""
    cells = np.zeros(len(sizes), np.int64)
    _size_cells(sizes, cells)
    return cells


@inline
def unit_end(packets: Rows[DataPacket], begin: int, bursts: bool) -> int:
    """The index after the last packet of the unit that begins here."""
    end = begin + 1
    if bursts:
        while end < len(packets) and (packets[end].size > 0) == (packets[begin].size > 0):
            end += 1
    return end


@inline
def measure(packets: Rows[DataPacket], unit: Unit) -> None:
    """Fill in the unit that these packets make."""
    first, last = packets[0], packets[-1]
    unit.packets = len(packets)
    unit.side = CLIENT if first.size > 0 else SERVER
    unit.size = 0
    for packet in packets:
        unit.size += abs(packet.size)
    unit.head = abs(first.size) if len(packets) > 1 and abs(first.size) < FULL_SEGMENT else 0
    unit.tail = abs(last.size) if len(packets) > 1 and abs(last.size) < FULL_SEGMENT else 0
    unit.gap = gap_cell(first.gap)


@inline
def gap_cell(seconds: float) -> int:
    """The cell of the grid in which this gap lies."""
    if seconds <= SHORTEST_GAP:
        return 0
    return int(min(math.log(seconds / SHORTEST_GAP) * CELLS_PER_LOG_GAP, GAP_CELLS - 1))


@inline
def size_cell(size: int) -> int:
    """The cell of the grid in which this size lies."""
    if size == 0:  # common, and it saves the logarithm
        return 0
    return min(int(math.log(1 + size) * CELLS_PER_LOG_SIZE), SIZE_CELLS - 1)


@inline
def quantize(codebook: Codebook, unit: Unit, codes: Array) -> None:
    """Fill in the unit's codeword in each channel."""
    for channel in range(CHANNELS):
        feature = codebook.features[channel]
        size = _size_feature(unit, feature)
        gap = unit.gap if feature in (Feature.GAP, Feature.JOINT) else 0
        code = codebook.exact[channel, unit.side, size] if size < EXACT_SIZES else SILENT
        if code == SILENT:
            code = codebook.nearest[channel, unit.side, gap, size_cell(size)]
        codes[channel] = code


@inline
def _size_feature(unit: Unit, feature: int) -> int:
    """The size that this feature looks at, or 0 if none."""
    if feature in (Feature.SIZE, Feature.JOINT):
        return unit.size
    if feature == Feature.HEAD:
        return unit.head
    if feature == Feature.TAIL:
        return unit.tail
    return 0


@kernel
def _measure_all(sequences: Sequences, bursts: bool, length: int, units: Rows[Unit], bounds: Array) -> None:
    count = 0
    for i in range(len(bounds) - 1):
        packets = sequences.packets[sequences.bounds[i] : sequences.bounds[i + 1]]
        begin = 0
        while begin < len(packets) and count - bounds[i] < length:
            end = unit_end(packets, begin, bursts)
            measure(packets[begin:end], units[count])
            count += 1
            begin = end
        bounds[i + 1] = count


@kernel
def _size_cells(sizes: Array, cells: Array) -> None:
    for i in range(len(sizes)):
        cells[i] = size_cell(sizes[i])


@kernel
def _quantize_all(codebook: Codebook, units: Rows[Unit], codes: Array) -> None:
    for i in range(len(units)):
        quantize(codebook, units[i], codes[i])
