"""From data packets to symbols, by table look-up.

A unit is one packet or one burst of packets in the same direction. Each stream of its symbol quantizes one
feature of it. A frequent size has a codeword of its own; anything else takes the nearest of the k-means codewords.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.hmm.symbols import SILENT, STREAMS, Symbols
from trafficd.jit import inline, kernel
from trafficd.records import CLIENT, SERVER, Array, Row, Sequences, row

EXACT_SIZES = 1 << 15
SIZE_CELLS, CELLS_PER_LOG_SIZE = 480, 32  # up to 3 MB
GAP_CELLS, CELLS_PER_LOG_GAP, SHORTEST_GAP = 28, 2, 1e-4  # up to 2 minutes
FULL_SEGMENT = 1200  # the size of a longer packet tells of the path's MTU, not of the protocol

UNIT = row(size="i8", head="i8", tail="i8", gap="i8", side="i8")


class Feature(IntEnum):
    NONE = 0
    SIZE = 1
    GAP = 2  # before the unit
    HEAD = 3  # the size of a burst's first packet, if there are several and it is not a full segment
    TAIL = 4  # the same of its last
    JOINT = 5  # size and gap at equal weight


class Codebook(NamedTuple):
    bursts: bool
    features: Array  # by stream
    exact: Array  # [stream, side, size]
    nearest: Array  # [stream, side, gap cell, size cell]
    heeded: Array  # [position, stream]; elsewhere the codeword is the silent one

    def quantize(self, units: Array) -> Array:
        codes = np.zeros((len(units), STREAMS), np.int32)
        _encode_all(self, units, codes)
        return codes

    def encode(self, sequences: Sequences, length: int) -> Symbols:
        units, bounds = measure_all(sequences, self.bursts, length)
        symbols = Symbols(units["side"].astype(np.int8), self.quantize(units), bounds)
        symbols.codes[~self.heeded[symbols.positions]] = SILENT
        return symbols


def measure_all(sequences: Sequences, bursts: bool, length: int) -> tuple[Array, Array]:
    """The first units of each sequence, and their bounds."""
    units, bounds = np.zeros(np.minimum(np.diff(sequences.bounds), length).sum(), UNIT), np.zeros_like(sequences.bounds)
    _measure_all(sequences, bursts, length, units, bounds)
    return units[: bounds[-1]], bounds


def first_units(sequences: Sequences, bursts: bool, length: int) -> Sequences:
    """Each sequence, cut after so many units."""
    steps, bounds = sequences
    begins = np.diff(steps["size"] > 0, prepend=False) | (not bursts)
    begins[bounds[:-1]] = True
    numbers = np.cumsum(begins)
    kept = numbers - np.repeat(numbers[bounds[:-1]], np.diff(bounds)) < length
    return Sequences(steps[kept], np.append(0, np.cumsum(kept))[bounds])


@inline
def ends_unit(steps: Array, i: int, bursts: bool) -> bool:
    """Whether a unit ends before packet i."""
    return i == len(steps) or not bursts or bool((steps[i].size > 0) != (steps[i - 1].size > 0))


@inline
def measure(steps: Array, unit: Row) -> None:
    unit.size = 0
    for step in steps:
        unit.size += abs(step.size)
    head, tail = abs(steps[0].size), abs(steps[-1].size)
    unit.head = head if len(steps) > 1 and head < FULL_SEGMENT else 0
    unit.tail = tail if len(steps) > 1 and tail < FULL_SEGMENT else 0
    unit.side = CLIENT if steps[0].size > 0 else SERVER
    unit.gap = 0
    if steps[0].gap > SHORTEST_GAP:
        unit.gap = int(min(math.log(steps[0].gap / SHORTEST_GAP) * CELLS_PER_LOG_GAP, GAP_CELLS - 1))


@inline
def size_cell(size: int) -> int:
    return min(int(math.log(1 + size) * CELLS_PER_LOG_SIZE), SIZE_CELLS - 1)


@inline
def quantize(codebook: Codebook, unit: Row, codes: Array) -> None:
    for stream in range(STREAMS):
        feature = codebook.features[stream]
        size = unit.size if feature in (Feature.SIZE, Feature.JOINT) else 0
        size = unit.head if feature == Feature.HEAD else unit.tail if feature == Feature.TAIL else size
        gap = unit.gap if feature in (Feature.GAP, Feature.JOINT) else 0
        code = codebook.exact[stream, unit.side, size] if size < EXACT_SIZES else SILENT
        codes[stream] = code or codebook.nearest[stream, unit.side, gap, size_cell(size) if size else 0]


@kernel
def _measure_all(sequences: Sequences, bursts: bool, length: int, units: Array, bounds: Array) -> None:
    count = 0
    for i in range(len(bounds) - 1):
        steps, begin = sequences.steps[sequences.bounds[i] : sequences.bounds[i + 1]], 0
        for end in range(1, len(steps) + 1):
            if ends_unit(steps, end, bursts) and count - bounds[i] < length:
                measure(steps[begin:end], units[count])
                count, begin = count + 1, end
        bounds[i + 1] = count


@kernel
def size_cells(sizes: Array, cells: Array) -> None:
    for i in range(len(sizes)):
        cells[i] = size_cell(sizes[i])


@kernel
def _encode_all(codebook: Codebook, units: Array, codes: Array) -> None:
    for i in range(len(units)):
        quantize(codebook, units[i], codes[i])
