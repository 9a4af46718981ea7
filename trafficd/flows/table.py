"""The flow table: bounded, driven by packet time, and the same wherever the batches are cut."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from trafficd.config import MAX_PACKET_CAP, FlowSettings, Timeouts
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowBatch, FlowRow, FlowState, WorkerOutput
from trafficd.core.jit import int64, kernel
from trafficd.core.packets import PacketBatch
from trafficd.core.rows import Array, Rows
from trafficd.core.verdicts import VerdictRow
from trafficd.flows import timers, tracking
from trafficd.flows.entry import NO_SLOT, EarlyState, FlowEntry
from trafficd.flows.memory import TableMemory
from trafficd.flows.queues import Queue


class FlowTable:
    """The open flows of one worker. A *slot* is a flow's place in it, and goes to another flow afterwards."""

    def __init__(self, settings: FlowSettings, packet_cap: int) -> None:
        self._memory = TableMemory.empty(settings.capacity, packet_cap)
        self.counters = self._memory.counters
        self._entries = self._memory.entries
        self._flows = cast(Rows[FlowRow], self._entries[FlowEntry.flow])
        self._early = cast(Rows[EarlyState], self._entries[FlowEntry.early])
        self.set_timeouts(settings.timeouts)

    def set_timeouts(self, timeouts: Timeouts) -> None:
        """These can change while flows are open."""
        self._memory.state.active_timeout = timeouts.active
        by_state = {
            FlowState.OPENING: timeouts.opening,
            FlowState.CLOSED: timeouts.closed,
            FlowState.DATAGRAM: timeouts.datagram,
            FlowState.ESTABLISHED: min(timeouts.established, timers.QUIET_AFTER),
            FlowState.QUIET: timeouts.established,
        }
        self._memory.queues[Queue.timeout] = [by_state[state] for state in FlowState]

    @property
    def quiet_flows(self) -> int:
        """Open connections that stay only while there is room."""
        return int(self._memory.queues[FlowState.QUIET].length)

    def set_wants_events(self, wanted: bool) -> None:
        """Whether to make events for the anomaly detector. At first it does not."""
        self._memory.state.wants_events = wanted

    def track(self, batch: PacketBatch) -> Iterator[WorkerOutput]:
        """Take in packets, and yield the outbox whenever it fills and at the end. A last batch finishes every flow."""
        memory, packets = self._memory, batch.packets
        while (taken := tracking.track(memory, packets, batch.serials.start)) < len(packets):
            packets = packets[taken:]
            yield memory.outbox.collect()
        if batch.last:
            while not timers.drain(memory, batch.clock, batch.serials.stop):
                yield memory.outbox.collect()
        yield memory.outbox.collect()

    # The rest is for the early classifier, between calls of `track`.

    def keep_dirty_list(self) -> None:
        """From now on, note the connections that send data or close."""
        self._memory.state.wants_dirty = True

    def take_dirty(self) -> Array:
        """The slots of the open, undecided connections that have sent data or closed since this was last called."""
        state = self._memory.state
        slots = self._memory.dirty_slots[: state.dirty_count]
        state.dirty_count = 0
        self._early[EarlyState.dirty][slots] = False
        return np.asarray(slots[self._entries[FlowEntry.in_use][slots]])

    def ids(self, slots: Array) -> Array:
        """The id of the flow in each slot, or -1 if it is free."""
        return np.where(self._entries[FlowEntry.in_use][slots], self._flows[FlowRow.id][slots], -1)

    def last_data_times(self, slots: Array) -> Array:
        """When the sequence of each last grew."""
        return np.asarray(self._entries[FlowEntry.last_data][slots])

    def peek(self, slots: Array) -> FlowBatch:
        """Copies of at least one open flow, and at most `BATCH_SIZE`."""
        _report_open(self._memory, slots)
        return cast(FlowBatch, self._memory.outbox.collect().finished)

    def mark_decided(self, slots: Array, decided: Array) -> None:
        """Say which of these flows are to stay off the dirty list."""
        self._flows[FlowRow.decided][slots] = decided

    def store_verdicts(self, slots: Array, verdicts: Rows[VerdictRow], places: Array) -> None:
        """These flows leave with these verdicts, unless a packet comes at one of their first so many places."""
        self._memory.verdicts[slots] = verdicts
        self._early[EarlyState.verdict_places][slots] = np.minimum(places, MAX_PACKET_CAP)  # there are no more

    def forget_verdicts(self) -> None:
        """Stored verdicts are those of one model and its settings."""
        self._early[EarlyState.verdict_places][: self._memory.state.slots_used + 1] = 0

    def uncounted(self, seconds: int) -> Array:
        """The slots of the decided flows that had a packet in the last so many seconds, and bytes yet to be counted."""
        slots = np.empty(self.counters.active, np.int64)
        return slots[: _list_uncounted(self._memory, self._memory.state.second - seconds, slots)]

    def mark_counted(self, slots: Array) -> None:
        """The metrics now have these flows, and all their bytes so far."""
        self._flows[FlowRow.counted][slots] = True
        self._flows[FlowRow.counted_bytes][slots] = self._flows[FlowRow.bytes][slots].sum(axis=1)


@kernel
def _report_open(memory: TableMemory, slots: Array) -> None:
    for slot in slots:
        timers.report(memory, slot, EndReason.ACTIVE)


@kernel
def _list_uncounted(memory: TableMemory, since: int, slots: Array) -> int:
    """Returns how many there are. Only the recent end of each queue is visited."""
    count = 0
    for queue in memory.queues:
        slot = int64(queue.newest)
        while slot != NO_SLOT and memory.entries[slot].touched >= since:
            flow = memory.entries[slot].flow
            if flow.decided and flow.bytes[CLIENT] + flow.bytes[SERVER] > flow.counted_bytes:
                slots[count] = slot
                count += 1
            slot = int64(memory.entries[slot].links.older)
    return count
