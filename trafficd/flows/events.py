"""Making events for the anomaly detector: of a bad header, of how a flow opened, and of a few later packets.

The bulk of working flows makes none. Each `from_` function either fills in the event and returns True, or returns
False.
"""

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.events import RECEIVER, SENDER, Event, EventType
from trafficd.core.flows import FlowRow
from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, FIN, RST, SYN, Packet, SkipReason, is_echo_request
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry
from trafficd.flows.numbers import distance
from trafficd.protocols import AMPLIFIER_PORTS, ICMPV6, TCP, UDP

OPENING_DELAY = 5 * SECOND // 4  # before an opening is assessed: just past the first retry of a SYN, at 1 s
LONG_ROUND_TRIP = SECOND // 3  # half way round the world and back
MIN_RETRY_DELAY = SECOND // 2  # a second SYN sooner than this is a duplicate, and no retry
MIN_CONTINUOUS = 4  # unanswered datagrams; a client that is only retrying sends fewer in `OPENING_DELAY`
MAX_STALLED = 16  # packets without progress; more than a real TCP sends, even seen twice
MAX_ACK_STEP = 1 << 24  # bytes: above usual windows, and a random number falls within it only once in 256 times
MAX_RESETS = 200  # a host resets each packet that was still on its way, which may be a window's worth
SAMPLE_EVERY = 64  # packets of a one-way UDP flow: few events, yet a flood makes hundreds a second
HIGH_RATE = 15_000  # packets a second: 180 Mbit/s of full ones, which is beyond compressed video
SERVICE_PORTS = 1024  # the ports below this are for servers
FIRST_LINK_LOCAL, LAST_LINK_LOCAL = 130, 143  # ICMPv6's neighbour discovery and group management, multicast by nature


@inline
def from_header(packet: Packet, event: Event) -> bool:
    """What is wrong with a packet on its own."""
    if packet.overrun:
        return _fill(event, packet, EventType.OVERRUN)
    if packet.overlap:
        return _fill(event, packet, EventType.OVERLAP)
    if packet.skip:
        is_malformed = packet.skip in (SkipReason.BAD_TCP_HEADER.value, SkipReason.BAD_UDP_HEADER.value)
        return is_malformed and _fill(event, packet, EventType.BAD_HEADER)
    if packet.later_fragment:
        return packet.frames == 0 and _fill(event, packet, EventType.FRAGMENT)
    if packet.proto != TCP:
        return False
    to_itself = packet.src_low == packet.dest_low and packet.src_high == packet.dest_high
    if to_itself and packet.src_port == packet.dest_port and packet.tcp_flags & SYN:
        return _fill(event, packet, EventType.LAND)
    return _are_odd(packet.tcp_flags) and _fill(event, packet, EventType.ODD_FLAGS)


@inline
def _are_odd(flags: int) -> bool:
    """No stack sends a SYN with FIN or RST, nor any other segment without ACK or RST."""
    if flags & SYN:
        return (flags & (FIN | RST)) != 0
    return (flags & (ACK | RST)) == 0


@inline
def from_later_packet(entry: FlowEntry, side: int, packet: Packet, event: Event) -> bool:
    """A packet after its side's first, already counted. A flood that never changes its ports shows only here."""
    if packet.later_fragment or entry.flow.packets[side] < 2:
        return False
    if packet.proto == TCP:
        return _from_later_tcp(entry, side, packet, event)
    if packet.proto == UDP:
        return _from_later_udp(entry, side, packet, event)
    return _from_later_icmp(entry, side, packet, event)


@inline
def _from_later_tcp(entry: FlowEntry, side: int, packet: Packet, event: Event) -> bool:
    """Very many resets, or an opener that keeps sending without getting anywhere."""
    flow, tcp, state, flags = entry.flow, entry.tcp, entry.events, packet.tcp_flags
    if flags & RST and tcp.plain_ack:  # one reset ends a connection; many are guesses at its numbers
        state.resets += 1
        return state.resets > MAX_RESETS and _fill(event, packet, EventType.RESET)
    is_working = tcp.plain_ack and flow.seen[1 - side] and not flow.tcp_flags[1 - side] & RST
    if is_working:
        return False

    acknowledges_more = 0 < distance(packet.ack, state.last_ack) < MAX_ACK_STEP
    sends_more = packet.size > 0 and packet.seq != tcp.origin[side]
    state.last_ack = packet.ack
    if (acknowledges_more or sends_more) and not flags & (SYN | RST):
        state.stalled = 0
    elif side == state.opener:
        state.stalled += 1

    if side != state.opener or state.stalled <= MAX_STALLED:
        return False
    finished_handshake = tcp.plain_ack and flow.tcp_flags[side] & SYN
    if finished_handshake or _are_odd(flags):  # odd flags have made their own event
        return False
    return _fill(event, packet, _tcp_failure(flow, flags))


@inline
def _from_later_udp(entry: FlowEntry, side: int, packet: Packet, event: Event) -> bool:
    """Every packet of a reflected flood, and a sample of any other flow that gets next to no answers."""
    flow, state = entry.flow, entry.events
    if packet.src_port in AMPLIFIER_PORTS and packet.src_port != packet.dest_port and not flow.seen[1 - side]:
        return _fill(event, packet, EventType.UNASKED)
    sent, answers = flow.packets[side], flow.packets[1 - side]
    if sent % SAMPLE_EVERY != 0 or sent < SAMPLE_EVERY * answers:
        return False
    is_fast = (flow.end - state.sampled) * HIGH_RATE < SAMPLE_EVERY * SECOND
    state.sampled = flow.end
    return _fill(event, packet, EventType.HIGH_RATE if is_fast else EventType.CONTINUOUS)


@inline
def _from_later_icmp(entry: FlowEntry, side: int, packet: Packet, event: Event) -> bool:
    """Every request, and replies once they are more than twice the requests."""
    flow = entry.flow
    if _is_link_local(flow):
        return False
    is_request = _sends_echo_requests(flow, side) or side == entry.events.opener
    if is_request or flow.packets[side] > 2 * flow.packets[1 - side]:
        return _fill(event, packet, _icmp_outcome(entry, side))
    return False


@routine
def from_opening(entry: FlowEntry, event: Event) -> bool:
    """The outcome of a flow's first moments, with its opener as the sender."""
    flow, state = entry.flow, entry.events
    side = state.opener & 1  # as a signed integer
    if flow.proto == TCP:
        if _are_odd(state.opening_flags):  # that packet has made its own event
            return False
        event.type = _tcp_outcome(entry, side)
    elif flow.proto == UDP:
        event.type = _udp_outcome(entry, side)
    elif _is_link_local(flow):
        return False
    else:
        event.type = _icmp_outcome(entry, side)
    for end, its_side in ((SENDER, side), (RECEIVER, 1 - side)):
        event.high[end] = flow.high[its_side]
        event.low[end] = flow.low[its_side]
        event.port[end] = flow.port[its_side]
    event.version, event.proto, event.interface = flow.version, flow.proto, flow.interface
    event.time = flow.start + OPENING_DELAY
    event.clock = state.opened + OPENING_DELAY
    event.size = state.opening_size
    event.is_syn = (state.opening_flags & (SYN | ACK)) == SYN
    return True


@inline
def is_too_young(entry: FlowEntry, clock: int) -> bool:
    """At the end of a capture, a flow that has only just begun may have had no time to work."""
    flow = entry.flow
    if flow.proto == TCP:
        has_outcome = entry.tcp.plain_ack or (flow.tcp_flags[SERVER] & RST) != 0
    else:
        has_outcome = flow.seen[SERVER] != 0
    return clock - entry.events.opened < LONG_ROUND_TRIP and not has_outcome


@inline
def _tcp_outcome(entry: FlowEntry, side: int) -> EventType:
    """A connection works if its handshake was completed or, where none was seen, if it is answered or moves on."""
    flow, state = entry.flow, entry.events
    has_reply, sent = flow.seen[1 - side], flow.packets[side]
    if state.opening_flags & SYN:
        if entry.tcp.plain_ack:
            return EventType.ANSWERED if has_reply else EventType.ONE_SIDED
        was_repeated = sent > 1 and flow.end - flow.start > MIN_RETRY_DELAY
        if was_repeated and not has_reply and not state.opening_flags & ACK:
            return EventType.RETRIED
    elif has_reply and not flow.tcp_flags[1 - side] & RST:  # picked up in mid-stream
        return EventType.ANSWERED
    elif sent > 1 and state.stalled < sent - 1:  # the same, with one direction missing
        return EventType.CONTINUOUS
    return _tcp_failure(flow, state.opening_flags)


@inline
def _tcp_failure(flow: FlowRow, flags: int) -> EventType:
    """What a segment with these flags is, if it leads to no working connection."""
    if (flags & (SYN | ACK)) == SYN:
        answer = flow.tcp_flags[SERVER]
        if answer & SYN:
            return EventType.HALF_OPEN
        return EventType.REFUSED if answer & RST else EventType.UNANSWERED
    if flags & SYN:
        return EventType.UNASKED
    return EventType.RESET if flags & RST else EventType.STRAY


@inline
def _udp_outcome(entry: FlowEntry, side: int) -> EventType:
    flow = entry.flow
    if flow.seen[1 - side]:
        return EventType.ANSWERED
    if is_group_address(entry, 1 - side):
        return EventType.BROADCAST
    if flow.packets[side] >= MIN_CONTINUOUS:
        return EventType.CONTINUOUS
    is_from_a_service = flow.port[side] < SERVICE_PORTS <= flow.port[1 - side]
    return EventType.UNASKED if is_from_a_service else EventType.UNANSWERED


@inline
def _icmp_outcome(entry: FlowEntry, side: int) -> EventType:
    flow = entry.flow
    if _sends_echo_requests(flow, side):
        if is_group_address(entry, 1 - side):
            return EventType.BROADCAST
        return EventType.ECHO if flow.seen[1 - side] else EventType.UNANSWERED
    return EventType.UNASKED if _sends_echo_requests(flow, 1 - side) else EventType.ERROR


@inline
def _is_link_local(flow: FlowRow) -> bool:
    return bool(flow.proto == ICMPV6 and FIRST_LINK_LOCAL <= flow.port[CLIENT] <= LAST_LINK_LOCAL)


@inline
def _sends_echo_requests(flow: FlowRow, side: int) -> bool:
    return is_echo_request(flow.proto, flow.port[side])


@inline
def is_group_address(entry: FlowEntry, side: int) -> bool:
    """Broadcast or multicast. Without the netmask, an IPv4 address that ends in 255 and never answers counts."""
    flow = entry.flow
    if flow.version == 6:
        return bool(((flow.high[side] >> 56) & 0xFF) == 0xFF)  # ff00::/8
    is_multicast = (flow.low[side] >> 28) == 0xE  # 224.0.0.0/4
    ends_in_255 = (flow.low[side] & 255) == 255
    return bool(entry.events.broadcast or is_multicast or (ends_in_255 and not flow.seen[side]))


@routine
def _fill(event: Event, packet: Packet, event_type: EventType) -> bool:
    """Make the event of one packet. Returns True, for its caller to return."""
    event.type = event_type
    event.high[SENDER], event.low[SENDER], event.port[SENDER] = packet.src_high, packet.src_low, packet.src_port
    event.high[RECEIVER], event.low[RECEIVER] = packet.dest_high, packet.dest_low
    event.port[RECEIVER] = packet.dest_port
    event.version, event.proto, event.interface = packet.version, packet.proto, packet.interface
    event.time, event.clock = packet.time, packet.clock
    event.size = packet.size
    event.is_syn = False
    return True
