"""What the second pass sees of a flow: above all the relations between its sizes, which no profile can hold.

Each *feature* takes one of a few values, and each value of each feature is one *input* of the network. A flow turns on
about a hundred of them. In a burst, full segments and the packet that ends them count as one *write*, so that MTU and
offload change nothing. Stored models depend on the order and sizes of the declarations below.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import (
    CELLS_PER_LOG_GAP,
    FULL_SEGMENT,
    GAP_CELLS,
    Feature,
    Unit,
    gap_cell,
    measure,
    unit_end,
)
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.jit import inline, int64, routine
from trafficd.core.rows import Array, Int64, Row, Rows, aligned_zeros
from trafficd.core.sequences import DataPacket, Ending, TraitRow
from trafficd.core.verdicts import UnknownReason

UNITS, EARLY_UNITS = 8, 5  # that are described one by one: by their size, and in full
MAX_DISTINCT = 8  # packet sizes of a side that are listed
MAX_ACTIVE = 160  # more inputs than any flow turns on. The kernel checks no bounds
FEW = 4  # summaries of a side mean more, the more units they are of; they are kept apart by that count, up to this
EXACT = 1500  # bytes; a smaller size is an input of its own
NEAR = 128  # bytes; and so is a smaller difference between two sizes
COARSE, MEDIUM, FINE = 3, 6, 12  # steps in each factor of e, on a scale of sizes
LOG_SIZES = 12  # those scales reach e to this power: 160 kB
RATIOS = 16  # coarse steps either way: a factor of 200
SHORTEST_TIMER, TIMER_STEPS = 0.008, 64  # seconds, and medium steps from there: to five minutes
GAP_STEPS = GAP_CELLS // CELLS_PER_LOG_GAP  # each a factor of e


class Family(NamedTuple):
    """Like features, such as the size of each unit. Value v of the i-th of them is input `first + i * values + v`."""

    first: int
    features: int
    values: int
    is_ordered: bool  # neighbouring values mean nearly the same

    @property
    def inputs(self) -> slice:
        return slice(self.first, self.first + self.features * self.values)


FAMILIES: list[Family] = []


def _declare(features: int, values: int, is_ordered: bool = False) -> Family:
    FAMILIES.append(Family(FAMILIES[-1].inputs.stop if FAMILIES else 0, features, values, is_ordered))
    return FAMILIES[-1]


# Of the flow.
LENGTH = _declare(1, 13)  # in units
FIRST_SIDES = _declare(1, 32)  # of up to four units, as bits after a leading 1
ENDING = _declare(2, len(Ending))  # by the side that sent the last data
CLOSED_AFTER = _declare(EARLY_UNITS + 1, 2)  # whether it was closed, by its length
ALIGNED_RUN = _declare(3, UNITS + 1, True)  # the first units whose sizes are multiples of 4, of 8 and of 16
ANSWERED = _declare(1, 2)  # whether both sides sent data
MISSED = _declare(1, len(UnknownReason))
GAP_SUMMARY = _declare(3, GAP_STEPS, True)  # the shortest, the geometric mean and the longest between writes

HAS_GAP = _declare(1, TIMER_STEPS)  # on for each of the first gaps that may be a timer's

# Of a unit, by its position and side.
SIZE = _declare(2 * UNITS, COARSE * LOG_SIZES, True)
FINE_SIZE = _declare(2 * EARLY_UNITS, FINE * LOG_SIZES, True)
EXACT_SIZE = _declare(2 * EARLY_UNITS, EXACT)
REMAINDER = _declare(2 * EARLY_UNITS, 16)  # of its size, which shows padding and the blocks of ciphers
GAP = _declare(2 * EARLY_UNITS, GAP_STEPS, True)
RATIO = _declare(2 * EARLY_UNITS, 2 * RATIOS + 1, True)  # of its size to that of the unit before
DIFFERENCE = _declare(2 * EARLY_UNITS, 2 * NEAR + 1)  # from it, as when a reply quotes its request
OWN_RATIO = _declare(2 * EARLY_UNITS, 2 * RATIOS + 1, True)  # these two: against its own side's unit before
OWN_DIFFERENCE = _declare(2 * EARLY_UNITS, 2 * NEAR + 1)
SHORT_WRITES = _declare(2 * EARLY_UNITS, 6)  # in a burst
LONG_WRITES = _declare(2 * EARLY_UNITS, 3)
HEAD = _declare(2 * EARLY_UNITS, COARSE * LOG_SIZES, True)  # its first write and its last, if they are short
TAIL = _declare(2 * EARLY_UNITS, COARSE * LOG_SIZES, True)

# Of a side, wherever in the flow.
WRITES = _declare(2, COARSE * LOG_SIZES, True)  # how many
HAS_SIZE = _declare(2, MEDIUM * LOG_SIZES, True)  # these two: on for each distinct size of a short write
HAS_EXACT_SIZE = _declare(2, EXACT)
SMALLEST_WRITE = _declare(2, COARSE * LOG_SIZES, True)
SMALLEST = _declare(2, COARSE * LOG_SIZES, True)  # of its units, as are the rest
LARGEST = _declare(2, COARSE * LOG_SIZES, True)
SPREAD = _declare(2 * FEW, RATIOS, True)  # the largest over the smallest
VARIETY = _declare(2 * FEW, 4)  # the share that repeat no earlier size, in quarters
ALIGNMENT = _declare(2 * FEW, 5)  # the highest power of two, up to 16, that divides every size
STEP = _declare(2 * FEW, 5)  # the same of their differences

INPUTS = FAMILIES[-1].inputs.stop

# For each feature of a codebook: the families that show it of one unit, and those that mix it over several.
SOURCES = {
    Feature.SIZE: (
        (SIZE, FINE_SIZE, EXACT_SIZE, REMAINDER),
        (
            *(ALIGNED_RUN, RATIO, DIFFERENCE, OWN_RATIO, OWN_DIFFERENCE, HAS_SIZE, HAS_EXACT_SIZE, SMALLEST_WRITE),
            *(SMALLEST, LARGEST, SPREAD, VARIETY, ALIGNMENT, STEP),
        ),
    ),
    Feature.GAP: ((GAP,), (GAP_SUMMARY, HAS_GAP)),
    Feature.HEAD: ((HEAD, SHORT_WRITES, LONG_WRITES), ()),
    Feature.TAIL: ((TAIL,), ()),
}


class _Counts(Row):
    active: Int64  # inputs so far


class Description(NamedTuple):
    """The inputs that one flow turns on, and room to find them. It is reused for the next flow."""

    counts: _Counts
    active: Array
    units: Rows[Unit]

    @staticmethod
    def empty(length: int) -> "Description":
        """For flows of up to so many units."""
        return Description(_Counts.new(), aligned_zeros(MAX_ACTIVE, np.int32), Unit.zeros(length))


@routine
def describe(packets: Rows[DataPacket], traits: TraitRow, bursts: bool, packet_cap: int, out: Description) -> int:
    """List the inputs that these packets turn on, as far as `out` has room for their units. Returns how many."""
    out.counts.active = count = begin = 0
    while begin < len(packets) and count < len(out.units):
        end = unit_end(packets, begin, bursts)
        measure(packets[begin:end], out.units[count])
        _describe_unit(out, count, not traits.untimed)
        if bursts and count < EARLY_UNITS:
            _describe_burst(out, count, packets[begin:end])
        count += 1
        begin = end

    read, units = packets[:begin], out.units[:count]
    sides_heard = 0
    for side in (CLIENT, SERVER):
        if _describe_writes_of(out, side, read, bursts):
            _describe_units_of(out, side, units)
            sides_heard += 1
    if not traits.untimed:
        _describe_gaps(out, read, bursts)

    first_sides = 1
    for unit in units[:4]:
        first_sides = 2 * first_sides + unit.side
    for feature in range(ALIGNED_RUN.features):
        run = 0
        while run < count and units[run].size % (4 << feature) == 0:
            run += 1
        _put(out, ALIGNED_RUN, feature, run)
    _put(out, LENGTH, 0, count)
    _put(out, FIRST_SIDES, 0, first_sides)
    _put(out, ANSWERED, 0, sides_heard == 2)
    _put(out, MISSED, 0, traits.missed)
    has_ended = count < len(out.units) and len(read) < packet_cap  # else the verdict does not wait for the close
    if has_ended and traits.ending != Ending.UNKNOWN:
        _put(out, ENDING, units[-1].side, traits.ending)
        _put(out, CLOSED_AFTER, min(count, EARLY_UNITS), traits.ending != Ending.OPEN)
    return out.counts.active


@inline
def _put(out: Description, family: Family, feature: int, value: int) -> None:
    """Give one of the family's features a value, which is clipped to those that it has."""
    clipped = min(max(int64(value), 0), family.values - 1)
    out.active[out.counts.active] = family.first + feature * family.values + clipped
    out.counts.active += 1


@inline
def _steps(size: int, steps_per_log: int) -> int:
    return int(math.log(1 + size) * steps_per_log)


@inline
def _ratio(size: int, earlier: int) -> int:
    return RATIOS + round(COARSE * math.log(size / earlier))


@inline
def _describe_unit(out: Description, position: int, is_timed: bool) -> None:
    unit = out.units[position]
    feature = 2 * position + unit.side
    if position < UNITS:
        _put(out, SIZE, feature, _steps(unit.size, COARSE))
    if position >= EARLY_UNITS:
        return

    _put(out, FINE_SIZE, feature, _steps(unit.size, FINE))
    _put(out, REMAINDER, feature, unit.size % REMAINDER.values)
    if unit.size < EXACT:
        _put(out, EXACT_SIZE, feature, unit.size)
    if position > 0:
        before = out.units[position - 1]
        _put(out, RATIO, feature, _ratio(unit.size, before.size))
        _put(out, DIFFERENCE, feature, NEAR + unit.size - before.size)
        if is_timed:
            _put(out, GAP, feature, unit.gap // CELLS_PER_LOG_GAP)
    for earlier in range(position - 1, -1, -1):
        own = out.units[earlier]
        if own.side == unit.side:
            _put(out, OWN_RATIO, feature, _ratio(unit.size, own.size))
            _put(out, OWN_DIFFERENCE, feature, NEAR + unit.size - own.size)
            break


@inline
def _starts_write(packets: Rows[DataPacket], i: int, bursts: bool) -> bool:
    """False if packet i goes on from a full segment."""
    if i == 0 or not bursts:
        return True
    before = packets[i - 1].size
    return bool(abs(before) < FULL_SEGMENT or (before > 0) != (packets[i].size > 0))


@inline
def _describe_burst(out: Description, position: int, packets: Rows[DataPacket]) -> None:
    unit, short, long = out.units[position], 0, 0
    feature = 2 * position + unit.side
    for i in range(len(packets)):
        if _starts_write(packets, i, True):
            short += abs(packets[i].size) < FULL_SEGMENT
            long += abs(packets[i].size) >= FULL_SEGMENT
    _put(out, SHORT_WRITES, feature, short)
    _put(out, LONG_WRITES, feature, long)
    if unit.head:
        _put(out, HEAD, feature, _steps(unit.head, COARSE))
    if unit.tail and _starts_write(packets, len(packets) - 1, True):
        _put(out, TAIL, feature, _steps(unit.tail, COARSE))


@inline
def _describe_writes_of(out: Description, side: int, packets: Rows[DataPacket], bursts: bool) -> bool:
    """Returns whether the side made any. Where units are packets, each is a write, and none counts as long."""
    sign = 1 if side == CLIENT else -1
    count = listed = smallest = 0
    for i in range(len(packets)):
        size = sign * int64(packets[i].size)
        if size < 0 or not _starts_write(packets, i, bursts):
            continue
        if bursts and size >= FULL_SEGMENT:
            size = FULL_SEGMENT
        elif listed < MAX_DISTINCT and _is_first_of_its_size(packets, i, bursts):
            _put(out, HAS_SIZE, side, _steps(size, MEDIUM))
            _put(out, HAS_EXACT_SIZE, side, size)
            listed += 1
        smallest = min(smallest, size) if count else size
        count += 1
    _put(out, WRITES, side, _steps(count, COARSE))
    if count:
        _put(out, SMALLEST_WRITE, side, _steps(smallest, COARSE))
    return count > 0


@inline
def _is_first_of_its_size(packets: Rows[DataPacket], i: int, bursts: bool) -> bool:
    for earlier in range(i):
        if packets[earlier].size == packets[i].size and _starts_write(packets, earlier, bursts):
            return False
    return True


@inline
def _describe_units_of(out: Description, side: int, units: Rows[Unit]) -> None:
    """The side must have some."""
    count = distinct = first = smallest = largest = 0
    size_bits = difference_bits = 0  # a power of two divides all the numbers if it divides their bitwise or
    for i in range(len(units)):
        size = units[i].size
        if units[i].side != side:
            continue
        if not count:
            first = smallest = size
        count += 1
        smallest, largest = min(smallest, size), max(largest, size)
        size_bits |= size
        difference_bits |= abs(size - first)
        is_new = True
        for earlier in units[:i]:
            is_new &= earlier.side != side or earlier.size != size
        distinct += is_new

    feature = 2 * (min(count, FEW) - 1) + side
    _put(out, SMALLEST, side, _steps(smallest, COARSE))
    _put(out, LARGEST, side, _steps(largest, COARSE))
    _put(out, SPREAD, feature, math.ceil(COARSE * math.log(largest / smallest)))
    _put(out, VARIETY, feature, VARIETY.values * distinct // count)
    _put(out, ALIGNMENT, feature, _trailing_zeros(size_bits))
    if distinct > 1:
        _put(out, STEP, 2 * (min(distinct, FEW) - 1) + side, _trailing_zeros(difference_bits))


@inline
def _trailing_zeros(bits: int) -> int:
    """Of a number that is not 0."""
    count = 0
    while not (bits >> count) & 1:
        count += 1
    return count


@inline
def _describe_gaps(out: Description, packets: Rows[DataPacket], bursts: bool) -> None:
    shortest, longest, total, count = GAP_CELLS, 0, 0, 0
    for i in range(1, len(packets)):
        if _starts_write(packets, i, bursts):
            cell = gap_cell(packets[i].gap)
            shortest, longest = min(shortest, cell), max(longest, cell)
            if count < UNITS and packets[i].gap >= SHORTEST_TIMER:
                _put(out, HAS_GAP, 0, int(MEDIUM * math.log(packets[i].gap / SHORTEST_TIMER)))
            total += cell
            count += 1
    if count:
        _put(out, GAP_SUMMARY, 0, shortest // CELLS_PER_LOG_GAP)
        _put(out, GAP_SUMMARY, 1, total // count // CELLS_PER_LOG_GAP)
        _put(out, GAP_SUMMARY, 2, longest // CELLS_PER_LOG_GAP)
