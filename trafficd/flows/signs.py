"""Events for the anomaly detector: how each flow began, and the few later packets that say something.

The bulk of working flows makes none. Each function fills in an event and returns 1, or returns 0.
"""

from trafficd.flows.sequence import distance
from trafficd.jit import inline, routine
from trafficd.records import ACK, CLIENT, FIN, ICMP, ICMPV6, RST, SECOND, SERVER, SYN, TCP, UDP, Row, Sign, Skip

PATIENCE = 5 * SECOND // 4  # before an opening is judged: just past the first retry of a SYN
ROUND_TRIP = SECOND // 3
RETRY = SECOND // 2
PERSISTENT = 4  # packets that make a one-way flow a stream
BEYOND_RETRIES = 16  # packets without progress; more than a real TCP sends, even seen twice
SAMPLE, TORRENT = 64, 15_000  # one of that many packets of a stream is looked at; packets a second
SERVICE_PORTS = 1024
AMPLIFIERS = (17, 19, 53, 111, 123, 161, 389, 11211)  # services that never stream unasked
MOST_RESETS = 200  # a host resets each packet that was still on its way
ECHO, ECHO_V6 = 8, 128
FIRST_NEIGHBOURLY, LAST_NEIGHBOURLY = 130, 143  # ICMPv6 that is multicast by nature


@inline
def of_header(packet: Row, event: Row) -> int:
    """What is wrong with a packet on its own."""
    if packet.overrun or packet.overlap:
        return _from_packet(packet, Sign.OVERRUN if packet.overrun else Sign.OVERLAP, event)
    if packet.skip:
        bad = packet.skip in (Skip.BAD_TCP_HEADER.value, Skip.BAD_UDP_HEADER.value)
        return _from_packet(packet, Sign.BAD_HEADER, event) if bad else 0
    if packet.trailing:
        return 0 if packet.frames else _from_packet(packet, Sign.FRAGMENT, event)
    if packet.proto != TCP:
        return 0
    to_itself = packet.src_low == packet.dest_low and packet.src_high == packet.dest_high
    if to_itself and packet.src_port == packet.dest_port and packet.flags & SYN:
        return _from_packet(packet, Sign.LAND, event)
    return _from_packet(packet, Sign.ODD_FLAGS, event) if _odd(packet.flags) else 0


@inline
def _odd(flags: int) -> bool:
    return bool(flags & (FIN | RST) if flags & SYN else not flags & (ACK | RST))


@inline
def of_sequel(flow: Row, side: int, packet: Row, event: Row) -> int:
    """A packet after a flow's first, already counted. Floods need not change their ports."""
    sent = flow.packets[side]
    if packet.trailing or sent < 2:
        return 0
    if packet.proto == TCP:
        if packet.flags & RST and flow.acking:  # one reset ends a connection; many are guesses at its numbers
            flow.resets += 1
            return _from_packet(packet, Sign.RESET, event) if flow.resets > MOST_RESETS else 0
        if flow.acking and flow.heard[1 - side] and not flow.flags[1 - side] & RST:
            return 0
        moved = 0 < distance(packet.ack, flow.last_ack) < 1 << 24 or (
            packet.size > 0 and packet.seq != flow.origin[side]
        )
        flow.last_ack = packet.ack
        flow.idle = 0 if moved and packet.flags & (SYN | RST) == 0 else flow.idle + (side == flow.opener)
        lone = flow.idle > BEYOND_RETRIES and side == flow.opener and not (flow.acking and flow.flags[side] & SYN)
        return _from_packet(packet, _tcp_failure(flow, packet.flags), event) if lone and not _odd(packet.flags) else 0
    if packet.proto == UDP:
        if packet.src_port in AMPLIFIERS and packet.src_port != packet.dest_port and not flow.heard[1 - side]:
            return _from_packet(packet, Sign.UNASKED, event)
        if sent % SAMPLE or sent < SAMPLE * flow.packets[1 - side]:
            return 0
        fast = (flow.end - flow.last_data) * TORRENT < SAMPLE * SECOND
        flow.last_data = flow.end
        return _from_packet(packet, Sign.TORRENT if fast else Sign.STREAM, event)
    if _neighbourly(flow):
        return 0
    if _is_echo(flow, side) or side == flow.opener or sent > 2 * flow.packets[1 - side]:
        return _from_packet(packet, _icmp_sign(flow, side), event)
    return 0


@routine
def of_opening(flow: Row, event: Row) -> int:
    side = flow.opener & 1
    if flow.proto == TCP:
        if _odd(flow.opening):
            return 0
        sign = _tcp_outcome(flow, side)
    else:
        sign = _udp_outcome(flow, side) if flow.proto == UDP else _icmp_sign(flow, side)
    if _neighbourly(flow):
        return 0
    event.time, event.clock, event.size = flow.start + PATIENCE, flow.opened + PATIENCE, flow.opening_size
    for end, source in ((0, side), (1, 1 - side)):
        event.high[end], event.low[end], event.port[end] = flow.high[source], flow.low[source], flow.port[source]
    event.version, event.proto, event.interface = flow.version, flow.proto, flow.interface
    event.sign, event.opens = sign, flow.proto == TCP and flow.opening & (SYN | ACK) == SYN
    return 1


@inline
def too_soon(flow: Row, clock: int) -> bool:
    """At the end of a capture, a flow that has only just begun may have had no time to work."""
    refused = flow.flags[SERVER] & RST
    return bool(clock - flow.opened < ROUND_TRIP and not (flow.acking or refused))


@inline
def _tcp_outcome(flow: Row, side: int) -> Sign:
    replied = flow.heard[1 - side]
    if flow.opening & SYN:
        if flow.acking:
            return Sign.ANSWERED if replied else Sign.ONE_SIDED
        if flow.packets[side] > 1 and flow.end - flow.start > RETRY and not (replied or flow.opening & ACK):
            return Sign.RETRIED
    elif replied and flow.flags[1 - side] & RST == 0:
        return Sign.ANSWERED
    elif flow.packets[side] > 1 and flow.idle < flow.packets[side] - 1:
        return Sign.STREAM
    return _tcp_failure(flow, flow.opening)


@inline
def _tcp_failure(flow: Row, flags: int) -> Sign:
    if flags & (SYN | ACK) == SYN:
        answer = flow.flags[SERVER]
        return Sign.HALF_OPEN if answer & SYN else Sign.REFUSED if answer & RST else Sign.UNANSWERED
    return Sign.UNASKED if flags & SYN else Sign.RESET if flags & RST else Sign.STRAY


@inline
def _udp_outcome(flow: Row, side: int) -> Sign:
    if flow.heard[1 - side]:
        return Sign.ANSWERED
    if _to_many(flow, 1 - side):
        return Sign.BROADCAST
    if flow.packets[side] >= PERSISTENT:
        return Sign.STREAM
    return Sign.UNASKED if flow.port[side] < SERVICE_PORTS <= flow.port[1 - side] else Sign.UNANSWERED


@inline
def _neighbourly(flow: Row) -> bool:
    return bool(flow.proto == ICMPV6 and FIRST_NEIGHBOURLY <= flow.port[CLIENT] <= LAST_NEIGHBOURLY)


@inline
def _is_echo(flow: Row, side: int) -> bool:
    return bool(flow.port[side] == (ECHO if flow.proto == ICMP else ECHO_V6))


@inline
def _icmp_sign(flow: Row, side: int) -> Sign:
    if _is_echo(flow, side):
        if _to_many(flow, 1 - side):
            return Sign.BROADCAST
        return Sign.ECHO if flow.heard[1 - side] else Sign.UNANSWERED
    return Sign.UNASKED if _is_echo(flow, 1 - side) else Sign.ERROR


@inline
def _to_many(flow: Row, side: int) -> bool:
    """Without the netmask, an IPv4 address that ends in 255 and never answers is taken for a broadcast."""
    if flow.version == 6:
        return bool(flow.high[side] >> 56 == -1)
    return bool(flow.broadcast or flow.low[side] >> 28 == 0xE or (flow.low[side] & 255 == 255 and not flow.heard[side]))


@routine
def _from_packet(packet: Row, sign: Sign, event: Row) -> int:
    event.time, event.clock, event.size = packet.time, packet.clock, packet.size
    event.high[CLIENT], event.low[CLIENT], event.port[CLIENT] = packet.src_high, packet.src_low, packet.src_port
    event.high[SERVER], event.low[SERVER], event.port[SERVER] = packet.dest_high, packet.dest_low, packet.dest_port
    event.version, event.proto, event.interface = packet.version, packet.proto, packet.interface
    event.sign, event.opens = sign, False
    return 1
