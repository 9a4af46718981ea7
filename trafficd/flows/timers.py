"""What happens to flows as time passes: their openings are assessed, and they expire, or are evicted.

As in NFStream, packets drive the clock. Work that fills the outbox stops, and goes on when it is called again.
"""

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowState
from trafficd.core.jit import inline, int64, kernel, routine
from trafficd.core.packets import SYN
from trafficd.core.times import SECOND
from trafficd.flows import events, index, outbox, queues
from trafficd.flows.entry import NO_SLOT, FlowEntry
from trafficd.flows.memory import (
    MAX_OPENINGS,
    PREFETCH_AHEAD,
    Opening,
    TableCounters,
    TableMemory,
    prefetch_entry,
    prefetch_segments,
)
from trafficd.flows.queues import Queue
from trafficd.protocols import TCP

QUIET_AFTER = 600  # seconds of silence, after which most connections turn out to be dead
# The least valuable first. A flood makes half-open flows.
EVICTION_ORDER = tuple(
    state.value
    for state in (FlowState.QUIET, FlowState.OPENING, FlowState.CLOSED, FlowState.DATAGRAM, FlowState.ESTABLISHED)
)
NOTABLE_SKEW = 0.001  # seconds; a network card's queues reorder packets by less
RESERVED_SHARE = 8  # each state keeps one part in so many of a full table, or no handshake could complete
AFTER_TIMERS = len(FlowState)  # the `exit_step` of a flow that a packet ends


@inline
def advance(table: TableMemory, clock: int) -> bool:
    """Do all that is due by this clock. False if the outbox filled first."""
    state, counters = table.state, table.counters
    while state.assessed < counters.opened:
        opening = table.openings[state.assessed % MAX_OPENINGS]
        has_room = counters.opened - state.assessed < MAX_OPENINGS
        if opening.due > clock and has_room:
            break
        if outbox.is_full(table.outbox):
            return False
        prefetch_entry(table, table.openings[(state.assessed + PREFETCH_AHEAD) % MAX_OPENINGS].slot)
        if _is_current(table, opening):
            _assess_opening(table, opening.slot, min(opening.due, clock), opening.serial)
        state.assessed += 1
    if clock < (state.second + 1) * SECOND:  # timeouts are in whole seconds
        return True
    return _expire(table, clock // SECOND)


@inline
def _is_current(table: TableMemory, opening: Opening) -> bool:
    """False if its slot has since gone to a new flow."""
    return table.entries[opening.slot].events.opened + events.OPENING_DELAY == opening.due


@inline
def _assess_opening(table: TableMemory, slot: int, clock: int, serial: int) -> None:
    """Make the event of this flow's opening, unless that has been done."""
    entry = table.entries[slot]
    if entry.events.unassessed and events.from_opening(entry, outbox.next_event(table.outbox)):
        outbox.keep_event(table.outbox, clock, serial)
    entry.events.unassessed = False


@routine
def _expire(table: TableMemory, second: int) -> bool:
    """Finish the flows that have been idle too long, or set them aside as quiet. False if the outbox filled first."""
    for flow_state in range(len(table.queues)):
        queue = table.queues[flow_state]
        while queue.length and second - table.entries[queue.oldest].touched > queue.timeout:
            if outbox.is_full(table.outbox):
                return False
            if flow_state == FlowState.ESTABLISHED:
                _set_aside(table, int64(queue.oldest))
            else:
                _finish_oldest(table, queue, EndReason.TIMEOUT)
    table.state.second = max(table.state.second, second)
    return True


@inline
def _set_aside(table: TableMemory, slot: int) -> None:
    """Make an established connection quiet. Its timeout still counts from its last packet."""
    queues.unlink(table.queues[FlowState.ESTABLISHED.value], table.entries, slot)
    queues.append(table.queues[FlowState.QUIET.value], table.entries, slot)
    table.entries[slot].flow.state = FlowState.QUIET


@inline
def evict(table: TableMemory) -> None:
    """Free one slot of a full table. A quiet connection has only borrowed its slot, so it just times out."""
    for flow_state in EVICTION_ORDER:
        queue = table.queues[flow_state]
        if queue.length * RESERVED_SHARE > table.counters.capacity:
            is_quiet = flow_state == FlowState.QUIET
            _finish_oldest(table, queue, EndReason.TIMEOUT if is_quiet else EndReason.FORCED)
            table.counters.evicted += not is_quiet
            return


@kernel
def drain(table: TableMemory, clock: int, serial: int) -> bool:
    """Finish every flow, leaving the table ready for another source. False if the outbox filled first."""
    state = table.state
    state.clock, state.serial = clock, serial
    while state.assessed < table.counters.opened:
        if outbox.is_full(table.outbox):
            return False
        opening = table.openings[state.assessed % MAX_OPENINGS]
        if _is_current(table, opening):
            entry = table.entries[opening.slot]
            if events.is_too_young(entry, clock):
                entry.events.unassessed = False
            _assess_opening(table, opening.slot, opening.due, opening.serial)
        state.assessed += 1
    for queue in table.queues:
        while queue.length:
            if outbox.is_full(table.outbox):
                return False
            _finish_oldest(table, queue, EndReason.SHUTDOWN)
    state.second = 0
    return True


@inline
def _finish_oldest(table: TableMemory, queue: Queue, reason: EndReason) -> None:
    """Those behind it are likely to go next, so they are prefetched."""
    slot = int64(queue.oldest)
    next_slot = int64(table.entries[slot].links.newer)
    following = table.entries[next_slot]
    prefetch_entry(table, following.links.newer)
    prefetch_segments(table, next_slot, following.flow.data_packets)
    index.prefetch_bucket(table.buckets, int64(following.links.hash))
    finish(table, slot, reason)


@routine
def finish(table: TableMemory, slot: int, reason: EndReason) -> None:
    """Report a flow, and free its slot."""
    state, entry = table.state, table.entries[slot]
    _assess_opening(table, slot, state.clock, state.serial)
    report(table, slot, reason)
    if entry.flow.proto == TCP and entry.flow.data_packets:
        _count_tap_faults(table.counters, entry)
    index.remove(table.buckets, entry.links.hash, slot)
    queues.unlink(table.queues[entry.flow.state], table.entries, slot)
    entry.in_use = False
    table.free_slots[state.free_count] = slot
    state.free_count += 1
    table.counters.active -= 1


@inline
def _count_tap_faults(counters: TableCounters, entry: FlowEntry) -> None:
    flow, skew = entry.flow, abs(entry.tcp.skew)
    counters.connections += 1
    counters.data_packets += flow.data_packets
    counters.inferred_packets += flow.inferred_packets
    if flow.tcp_flags[CLIENT] & flow.tcp_flags[SERVER] & SYN:
        counters.handshakes += 1
        if skew >= NOTABLE_SKEW:
            counters.skewed += 1
            counters.skew += round(skew * 1e6)


@routine
def report(table: TableMemory, slot: int, reason: EndReason) -> None:
    """Put a copy of a flow in the outbox, with its early verdict if that still holds."""
    entry = table.entries[slot]
    flow = entry.flow
    flow.end_reason = reason
    flow.exit_serial = table.state.serial
    flow.exit_step = flow.state if reason in (EndReason.TIMEOUT, EndReason.SHUTDOWN) else AFTER_TIMERS
    verdict = table.verdicts[slot if entry.early.verdict_places else NO_SLOT]
    outbox.add_flow(table.outbox, entry, table.segments[slot, :], verdict)
