"""Where a flow table's kernels put the flows and events that they yield, until Python collects them."""

from typing import NamedTuple

import numpy as np

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.events import Event
from trafficd.core.flows import BATCH_SIZE, FlowBatch, FlowRow, WorkerOutput
from trafficd.core.jit import inline
from trafficd.core.rows import Array, Int64, Row, Rows, copy
from trafficd.core.sequences import DataPacket, Ending, Sequences, TraitRow
from trafficd.core.verdicts import UnknownReason, VerdictRow
from trafficd.flows import sequence, tcp
from trafficd.flows.entry import FlowEntry, Segment
from trafficd.flows.numbers import has_handshake
from trafficd.flows.sequence import Draft
from trafficd.protocols import TCP

MAX_PER_PACKET = 6  # more flows or events than one packet can cause


class OutboxCounts(Row):
    """How much the outbox holds."""

    flows: Int64
    events: Int64


class Outbox(NamedTuple):
    """Room for one `FlowBatch`, and as many events."""

    counts: OutboxCounts
    rows: Rows[FlowRow]
    packets: Rows[DataPacket]
    bounds: Array
    traits: Rows[TraitRow]
    verdicts: Rows[VerdictRow]
    events: Rows[Event]
    draft: Draft

    @staticmethod
    def empty(packet_cap: int) -> "Outbox":
        return Outbox(
            OutboxCounts.new(),
            FlowRow.zeros(BATCH_SIZE),
            DataPacket.zeros(BATCH_SIZE * packet_cap),
            np.zeros(BATCH_SIZE + 1, np.int64),
            TraitRow.zeros(BATCH_SIZE),
            VerdictRow.zeros(BATCH_SIZE),
            Event.zeros(BATCH_SIZE),
            Draft.empty(packet_cap),
        )

    def collect(self) -> WorkerOutput:
        """Copy everything out, which leaves it empty."""
        flows = events = None
        if count := self.counts.flows:
            rows, bounds = copy(self.rows[:count]), self.bounds[: count + 1].copy()
            sequences = Sequences(copy(self.packets[: bounds[-1]]), bounds, copy(self.traits[:count]))
            flows = FlowBatch(rows, sequences, copy(self.verdicts[:count]))
        if self.counts.events:
            events = copy(self.events[: self.counts.events])
        self.counts.flows = self.counts.events = 0
        return WorkerOutput(flows, events)


@inline
def is_full(outbox: Outbox) -> bool:
    """Whether it must be collected before another packet is taken in."""
    return max(outbox.counts.flows, outbox.counts.events) + MAX_PER_PACKET > BATCH_SIZE


@inline
def next_event(outbox: Outbox) -> Event:
    """The row in which to write an event. It counts only once `keep_event` is called."""
    return outbox.events[outbox.counts.events]


@inline
def keep_event(outbox: Outbox, clock: int, serial: int) -> None:
    """Accept the event in `next_event`, with what puts it in order among those of other tables."""
    event = next_event(outbox)
    event.emitted = clock
    event.serial = serial
    outbox.counts.events += 1


@inline
def add_flow(outbox: Outbox, entry: FlowEntry, segments: Rows[Segment], verdict: VerdictRow) -> None:
    """Copy in a flow, with its segments as a sequence. The verdict holds only if the tap has missed none of that."""
    flow, place = entry.flow, outbox.counts.flows
    at = outbox.bounds[place]
    outbox.bounds[place + 1] = at + sequence.write(entry, segments, outbox.draft, outbox.packets[at:])
    outbox.rows[place] = flow
    outbox.verdicts[place] = verdict
    outbox.verdicts[place].pending |= flow.inferred_packets > 0
    _fill_traits(outbox.traits[place], entry, sequence.client_of(entry, segments))
    outbox.counts.flows += 1


@inline
def _fill_traits(traits: TraitRow, entry: FlowEntry, client: int) -> None:
    """`client` is the side whose sizes are positive in the sequence."""
    flow = entry.flow
    traits.proto = flow.proto
    traits.multicast = entry.events.multicast
    traits.missed = UnknownReason.NONE
    traits.ending = Ending.UNKNOWN
    if flow.proto != TCP:
        return

    traits.ending = tcp.ending(entry, client)
    if not has_handshake(flow):
        traits.missed = UnknownReason.MID_STREAM
    elif not (flow.seen[CLIENT] and flow.seen[SERVER]):
        traits.missed = UnknownReason.ONE_WAY
