"""All the memory of one flow table, as its kernels see it.

The table spends its time waiting for memory, so each loop prefetches the rows that it will come to.
"""

from typing import NamedTuple

import numpy as np

from trafficd.core.flows import FlowState
from trafficd.core.jit import CACHE_LINE, inline, prefetch
from trafficd.core.packets import Packet
from trafficd.core.rows import Array, Bool, Int64, Row, Rows
from trafficd.core.verdicts import VerdictRow
from trafficd.flows.entry import NO_SLOT, FlowEntry, Segment
from trafficd.flows.index import new_index
from trafficd.flows.outbox import Outbox
from trafficd.flows.queues import Queue

MAX_OPENINGS = 1 << 18  # that wait to be assessed: 200,000 new flows a second. Past it, the oldest are assessed early
PREFETCH_AHEAD = 4  # rows: time enough for memory to answer

_ENTRY_BYTES, _SEGMENT_BYTES = FlowEntry.DTYPE.itemsize, Segment.DTYPE.itemsize


class TableCounters(Row):
    """What a table reports in the stats and metrics."""

    capacity: Int64  # the most open flows
    active: Int64  # open flows
    opened: Int64  # flows so far
    evicted: Int64  # flows that were ended because the table was full
    packets: Int64  # frames that belonged to a flow
    connections: Int64  # that have finished, and had data. The rest are of those:
    data_packets: Int64  # that were captured for their sequences
    inferred_packets: Int64  # that were missed
    handshakes: Int64  # those in which both sides' SYNs were seen
    skewed: Int64  # those of the handshakes that were out of order by a millisecond or more
    skew: Int64  # the sum of that, in microseconds, without its sign


class TableState(Row):
    """A table's settings, and where its work stands."""

    active_timeout: Int64  # seconds between the records of a flow that goes on
    wants_events: Bool
    wants_dirty: Bool  # whether the dirty list is kept
    clock: Int64  # of the packet in hand
    serial: Int64  # of the packet in hand
    second: Int64  # of the clock; every flow that was due before it has expired
    slots_used: Int64  # the highest slot that was ever handed out
    free_count: Int64  # in `free_slots`
    dirty_count: Int64  # in `dirty_slots`
    assessed: Int64  # openings so far; those from here up to `TableCounters.opened` still wait


class Opening(Row):
    """A new flow that waits until the outcome of its first moments can be told."""

    due: Int64  # by the clock
    slot: Int64
    serial: Int64  # of its first packet


class TableMemory(NamedTuple):
    """`entries`, `segments`, `verdicts` and `rivals` are indexed by a flow's slot."""

    state: TableState
    counters: TableCounters
    buckets: Array  # the index
    entries: Rows[FlowEntry]
    segments: Rows[Segment]  # [slot, place in its sequence]
    verdicts: Rows[VerdictRow]  # given while the flow was open; see `EarlyState.verdict_places`
    rivals: Rows[Packet]  # [slot, 2]; see `TcpState.rivals`
    queues: Rows[Queue]  # by `FlowState`
    free_slots: Array  # a stack of those handed back
    dirty_slots: Array  # of connections that have sent data or closed since the early classifier last looked
    openings: Rows[Opening]  # a ring, in order of arrival
    outbox: Outbox

    @staticmethod
    def empty(capacity: int, packet_cap: int) -> "TableMemory":
        """Room for so many flows, with so many data packets each. The system provides it only as it is used."""
        counters, verdicts = TableCounters.new(), VerdictRow.zeros(capacity + 1)
        counters.capacity = capacity
        verdicts[NO_SLOT].pending = True
        return TableMemory(
            TableState.new(),
            counters,
            new_index(capacity),
            FlowEntry.zeros(capacity + 1),
            Segment.zeros((capacity + 1, packet_cap)),
            verdicts,
            Packet.zeros((capacity + 1, 2)),
            Queue.zeros(len(FlowState)),
            np.zeros(capacity, np.int32),
            np.zeros(capacity, np.int64),
            Opening.zeros(MAX_OPENINGS),
            Outbox.empty(packet_cap),
        )


@inline
def prefetch_entry(table: TableMemory, slot: int) -> None:
    for byte in range(0, _ENTRY_BYTES, CACHE_LINE):
        prefetch(table.entries, slot * _ENTRY_BYTES + byte)


@inline
def prefetch_segments(table: TableMemory, slot: int, count: int) -> None:
    start = slot * table.segments.shape[1] * _SEGMENT_BYTES
    for byte in range(0, count * _SEGMENT_BYTES, CACHE_LINE):
        prefetch(table.segments, start + byte)
