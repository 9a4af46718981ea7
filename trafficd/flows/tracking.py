"""Taking a packet into the flow table: finding or opening its flow, and bringing that up to date."""

from trafficd.core.bits import hash_mix
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowRow, FlowState
from trafficd.core.jit import inline, int64, kernel, routine
from trafficd.core.packets import MAX_VLANS, SYN, Packet
from trafficd.core.rows import Rows
from trafficd.flows import events, handshake, index, outbox, queues, segments, tcp, timers
from trafficd.flows.entry import NO_SLOT
from trafficd.flows.handshake import Relation
from trafficd.flows.memory import MAX_OPENINGS, PREFETCH_AHEAD, TableMemory, prefetch_entry, prefetch_segments
from trafficd.protocols import TCP, UDP

FLOW_ID_MASK = (1 << 51) - 1  # as in Suricata, so that readers of JSON that use doubles lose no digit
MIN_EARLY_DATAGRAMS = 3  # so that queries, their answers and floods cost the early classifier nothing
MAX_HELD_FRAMES = 1000  # that are added up in a packet that waits: within the range of `Packet.frames`


@kernel
def track(table: TableMemory, packets: Rows[Packet], first_serial: int) -> int:
    """Take in packets, running the timers before each. Returns how many were taken before the outbox filled."""
    state, last = table.state, len(packets) - 1
    for i in range(len(packets)):
        # Fetch a later packet's bucket, and the entry of a nearer one, whose bucket has come by now.
        later, nearer = packets[min(i + 4 * PREFETCH_AHEAD, last)], packets[min(i + 2 * PREFETCH_AHEAD, last)]
        index.prefetch_bucket(table.buckets, int64(later.flow_hash))
        prefetch_entry(table, index.likely_slot(table.buckets, int64(nearer.flow_hash)))

        packet = packets[i]
        state.clock = packet.clock
        state.serial = first_serial + int64(packet.position)
        if not timers.advance(table, packet.clock) or outbox.is_full(table.outbox):
            return i
        if state.wants_events and packet.version and events.from_header(packet, outbox.next_event(table.outbox)):
            outbox.keep_event(table.outbox, state.clock, state.serial)
        if packet.frames:
            _take(table, packet)
    return len(packets)


@inline
def _take(table: TableMemory, packet: Packet) -> None:
    """Give the packet to its flow, which is opened if there is none."""
    table.counters.packets += packet.frames
    slot, side = index.find(table.buckets, table.entries, packet)
    entry = table.entries[slot]
    if entry.tcp.rivals and handshake.follows_from(entry, side, packet, table.rivals[slot, 0]):
        if not handshake.confirms(entry, side, packet, table.rivals[slot, :][: entry.tcp.rivals]):
            _hold(table, slot, side, packet, 1)
            return
        slot, side = _take_over(table, slot, side, packet)
    if slot != NO_SLOT and packet.tcp_flags & SYN:
        relation = handshake.relation_of(table.entries[slot], side, packet)
        if relation == Relation.RIVAL:
            _hold(table, slot, side, packet, 0)
            return
        if relation == Relation.SUCCESSOR:
            timers.finish(table, slot, EndReason.TCP_REUSE)
            slot = NO_SLOT
    if slot == NO_SLOT:
        side = handshake.first_sender(packet) if packet.proto == TCP else CLIENT
        slot = _open(table, side, packet)
    _update(table, slot, side, packet)


@routine
def _hold(table: TableMemory, slot: int, side: int, packet: Packet, place: int) -> None:
    """Keep a rival at place 0, instead of any other, or the first packet that follows from it at place 1.

    For now it counts to the flow, and does nothing else.
    """
    entry, held = table.entries[slot], table.rivals[slot, place]
    entry.flow.packets[side] += packet.frames
    entry.flow.bytes[side] += packet.length
    _make_event(table, slot, side, packet)
    is_same_side = entry.tcp.rivals > place and handshake.is_from_same_sender(packet, held)
    if not (is_same_side and (place == 1 or packet.seq == held.seq)):
        table.rivals[slot, place] = packet
        entry.tcp.rivals = place + 1
    elif held.frames < MAX_HELD_FRAMES:
        held.frames += packet.frames
        held.length += packet.length


@routine
def _take_over(table: TableMemory, slot: int, side: int, packet: Packet) -> tuple[int, int]:
    """End the flow, and open its rival's with the packets that wait. Returns the new slot and side of this packet."""
    entry = table.entries[slot]
    waiting = table.rivals[slot, :][: entry.tcp.rivals]
    for held in waiting:
        its_side = side if handshake.is_from_same_sender(held, packet) else 1 - side
        entry.flow.packets[its_side] -= held.frames
        entry.flow.bytes[its_side] -= held.length
        held.clock = packet.clock  # since openings are assessed in the order of the clock
    timers.finish(table, slot, EndReason.TCP_REUSE)

    rival = waiting[0]
    rivals_side = handshake.first_sender(rival)
    slot = _open(table, rivals_side, rival)
    for held in waiting:
        _update(table, slot, rivals_side if handshake.is_from_same_sender(held, rival) else 1 - rivals_side, held)
    return slot, rivals_side if handshake.is_from_same_sender(packet, rival) else 1 - rivals_side


@inline
def _update(table: TableMemory, slot: int, side: int, packet: Packet) -> None:
    """Count the packet, follow its transport, and tell the detector, the early classifier and the timers."""
    state, entry = table.state, table.entries[slot]
    flow = entry.flow
    if state.second - entry.reported >= state.active_timeout:
        _report_so_far(table, slot)

    flow.packets[side] += packet.frames
    flow.bytes[side] += packet.length
    flow.seen[side] = True
    if not packet.stray_time:
        flow.end = max(flow.end, packet.time)

    flow_state = FlowState.DATAGRAM
    if packet.proto == TCP:
        flow_state = tcp.follow(entry, side, packet, table.segments[slot, :])
    elif packet.proto == UDP and packet.size > 0:
        segments.add_datagram(entry, side, packet, table.segments[slot, :])

    _make_event(table, slot, side, packet)
    enough_data = MIN_EARLY_DATAGRAMS if packet.proto == UDP else 1
    if state.wants_dirty and flow.data_packets >= enough_data and (packet.size or flow_state == FlowState.CLOSED):
        _mark_dirty(table, slot)
    if flow_state != flow.state or entry.touched != state.second:  # so a busy flow moves only once a second
        queues.unlink(table.queues[flow.state], table.entries, slot)
        _enqueue(table, slot, flow_state)


@inline
def _make_event(table: TableMemory, slot: int, side: int, packet: Packet) -> None:
    """If a packet that has been counted to its flow says anything to the detector."""
    state, entry = table.state, table.entries[slot]
    if state.wants_events and events.from_later_packet(entry, side, packet, outbox.next_event(table.outbox)):
        outbox.keep_event(table.outbox, state.clock, state.serial)


@inline
def _mark_dirty(table: TableMemory, slot: int) -> None:
    state, entry = table.state, table.entries[slot]
    if not (entry.early.dirty or entry.flow.decided) and state.dirty_count < len(table.dirty_slots):
        entry.early.dirty = True
        table.dirty_slots[state.dirty_count] = slot
        state.dirty_count += 1


@inline
def _enqueue(table: TableMemory, slot: int, flow_state: FlowState) -> None:
    """Put a flow in this state, and start its timeout."""
    entry = table.entries[slot]
    entry.flow.state = flow_state
    entry.flow.queue_serial = table.state.serial
    entry.touched = table.state.second
    queues.append(table.queues[entry.flow.state], table.entries, slot)


@inline
def _report_so_far(table: TableMemory, slot: int) -> None:
    """Write the record of a flow that goes on. Counts start again, so that its records add up."""
    timers.report(table, slot, EndReason.ACTIVE)
    entry = table.entries[slot]
    entry.reported = table.state.second
    entry.flow.continued = entry.flow.counted = True
    entry.flow.counted_bytes = 0
    for held in table.rivals[slot, :][: entry.tcp.rivals]:
        held.frames = held.length = 0
    for side in (CLIENT, SERVER):
        entry.flow.packets[side] = entry.flow.bytes[side] = 0


@inline
def _open(table: TableMemory, side: int, packet: Packet) -> int:
    """Start the flow of a packet that this side sent, and return its slot."""
    state, counters = table.state, table.counters
    slot = _allocate(table)
    table.entries[slot] = table.entries[NO_SLOT]
    entry = table.entries[slot]
    _describe(entry.flow, side, packet)
    entry.reported = state.second

    entry.events.opener = side
    entry.events.opened = packet.clock
    entry.events.opening_flags = packet.tcp_flags
    entry.events.opening_size = packet.size
    entry.events.broadcast = packet.broadcast
    entry.events.multicast = packet.proto == UDP and events.is_group_address(entry, SERVER)
    entry.events.unassessed = state.wants_events
    opening = table.openings[counters.opened % MAX_OPENINGS]
    opening.due = packet.clock + events.OPENING_DELAY
    opening.slot = slot
    opening.serial = state.serial
    counters.opened += 1

    entry.in_use = True
    entry.links.hash = packet.flow_hash
    index.add(table.buckets, int64(packet.flow_hash), slot)
    _enqueue(table, slot, FlowState.OPENING if packet.proto == TCP else FlowState.DATAGRAM)
    return slot


@inline
def _allocate(table: TableMemory) -> int:
    """A free slot. The latest to be handed back is likeliest to be in cache, and saves touching new memory."""
    state, counters = table.state, table.counters
    if counters.active == counters.capacity:
        timers.evict(table)
    if state.free_count:
        state.free_count -= 1
        slot = int64(table.free_slots[state.free_count])
    else:
        state.slots_used += 1
        slot = state.slots_used
    counters.active += 1

    next_slot = int64(table.free_slots[state.free_count - 1]) if state.free_count else state.slots_used + 1
    prefetch_entry(table, next_slot)
    prefetch_segments(table, slot, PREFETCH_AHEAD)
    return slot


@inline
def _describe(flow: FlowRow, side: int, packet: Packet) -> None:
    """Fill in all that a flow takes from its first packet."""
    flow.high[side], flow.low[side], flow.port[side] = packet.src_high, packet.src_low, packet.src_port
    flow.high[1 - side], flow.low[1 - side], flow.port[1 - side] = packet.dest_high, packet.dest_low, packet.dest_port
    flow.version, flow.proto, flow.tenant = packet.version, packet.proto, packet.tenant
    flow.interface, flow.icmp_code = packet.interface, packet.icmp_code
    for depth in range(MAX_VLANS):
        flow.vlans[depth] = packet.vlans[depth]
    flow.start = flow.end = packet.time
    flow.id = _flow_id(flow)


@inline
def _flow_id(flow: FlowRow) -> int:
    """Made of the key and the microsecond of the start, so that every replay of a capture gives the same."""
    mixed = hash_mix((flow.start // 1000) * 256 + flow.proto, flow.tenant)
    for side in (CLIENT, SERVER):
        mixed = hash_mix(mixed, flow.high[side])
        mixed = hash_mix(mixed, flow.low[side])
        mixed = hash_mix(mixed, flow.port[side])
    return mixed & FLOW_ID_MASK
