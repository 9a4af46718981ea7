"""What flow tables yield: flows, in batches with their sequences and verdicts."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficd.core.endpoints import Endpoints
from trafficd.core.events import Event
from trafficd.core.packets import MAX_VLANS
from trafficd.core.rows import Array, Bool, Int16, Int64, Pair, Rows, UInt8, UInt16, Vector, concatenate, take
from trafficd.core.sequences import Sequences
from trafficd.core.verdicts import VerdictRow

BATCH_SIZE = 1 << 13  # the most flows in a batch: Python's share of the time is then small, and it fits in cache


class FlowState(IntEnum):
    """Where a flow stands. Each state has its own queue and timeout."""

    OPENING = 0
    CLOSED = 1
    DATAGRAM = 2  # UDP and ICMP, always
    ESTABLISHED = 3
    QUIET = 4  # established, but silent for so long that it stays only while the table has room


class EndReason(IntEnum):
    """Why a flow's record was written. Users see these names, as `flow.reason`."""

    TIMEOUT = 0
    FORCED = 1  # evicted from a full table
    SHUTDOWN = 2
    TCP_REUSE = 3
    ACTIVE = 4  # the flow goes on


class FlowKey(Endpoints):
    """What makes packets belong to one flow. Its pairs are indexed by `CLIENT` and `SERVER`."""

    tenant: Int64  # as in `Packet`


class FlowRow(FlowKey):
    """All that is known of a flow outside its table."""

    id: Int64  # EVE's `flow_id`: below 2^51
    start: Int64  # the time of its first packet
    end: Int64  # the time of its latest packet
    packets: Pair[Int64]  # sent by each side since the flow's last record
    bytes: Pair[Int64]  # the same, on the wire
    counted_bytes: Int64  # of those bytes, how many the metrics have already
    first_data: Int64  # the time of its sequence's first packet
    data_packets: Int16  # that were captured for its sequence; at most the packet cap
    inferred_packets: UInt8  # in its sequence, though the tap missed them
    tcp_flags: Pair[UInt8]  # every flag that each side has sent, in packets that were believed
    seen: Pair[UInt8]  # 0 or 1: whether each side has sent anything
    state: UInt8  # a `FlowState`
    end_reason: UInt8  # an `EndReason`
    icmp_code: UInt8  # of its first message
    alerted: Bool  # it raised a notice
    continued: Bool  # an `ACTIVE` record of it was written before
    decided: Bool  # the early classifier is done with it
    unannounced: Bool  # it could have been decided while open, but ended between two looks
    counted: Bool  # the metrics have it already
    vlans: Annotated[Vector[UInt16], MAX_VLANS]  # of its first packet
    interface: UInt16  # its number in `Interfaces`
    # Sorted by `exit_serial`, `exit_step` and `queue_serial`, the flows of all workers are in one table's order.
    exit_step: UInt8  # at each packet, timers run queue by queue, and then the packet itself takes effect
    exit_serial: Int64  # of the packet at which it left the table
    queue_serial: Int64  # of the packet that put it at the end of its queue


class FlowBatch(NamedTuple):
    """Flows, with a sequence and a verdict for each. A verdict is `pending` until the classifier has filled it in."""

    rows: Rows[FlowRow]
    sequences: Sequences
    verdicts: Rows[VerdictRow]

    @staticmethod
    def join(parts: Sequence["FlowBatch"]) -> "FlowBatch":
        """The flows of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        rows, sequences, verdicts = zip(*parts, strict=True)
        return FlowBatch(concatenate(rows), Sequences.join(sequences), concatenate(verdicts))

    def take(self, chosen: Array) -> "FlowBatch":
        """The flows at these indices."""
        return FlowBatch(take(self.rows, chosen), self.sequences.take(chosen), take(self.verdicts, chosen))


class WorkerOutput(NamedTuple):
    """What some packets led to. A part with nothing in it is None."""

    finished: FlowBatch | None = None  # flows whose records are due
    events: Rows[Event] | None = None
    decided: FlowBatch | None = None  # flows that are still open, but have just got their verdict
    passing: FlowBatch | None = None  # flows that are open and decided, and have traffic that the metrics lack


def is_final(rows: Rows[FlowRow]) -> Array:
    """For each flow, whether it has ended, so that this is its last record."""
    return np.asarray(rows[FlowRow.end_reason] != EndReason.ACTIVE)
