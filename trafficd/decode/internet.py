"""Analysers for IP and the transports. Sizes come from length fields, never from what was captured."""

import numpy as np

from trafficd.core.bits import be16, be32, be64, hash_mix, u8
from trafficd.core.jit import inline, parser
from trafficd.core.packets import NO_COUNTERPART, Packet, SkipReason
from trafficd.core.rows import Array
from trafficd.decode.layers import Cursor, Layer, enter_tunnel, reject
from trafficd.decode.tunnels import behind_udp
from trafficd.protocols import ICMP, ICMPV6, TCP, UDP

# Offsets of fields, and the least sizes of headers.
IPV4_LENGTH, IPV4_ID, IPV4_FRAGMENT, IPV4_PROTOCOL, IPV4_SRC, IPV4_DEST, IPV4_HEADER = 2, 4, 6, 9, 12, 16, 20
IPV6_LENGTH, IPV6_NEXT, IPV6_SRC, IPV6_DEST, IPV6_HEADER = 4, 6, 8, 24, 40
TCP_SEQ, TCP_ACK, TCP_OFFSET, TCP_FLAGS, TCP_HEADER = 4, 8, 12, 13, 20
UDP_LENGTH, UDP_HEADER = 4, 8
ICMP_HEADER = 4

MORE_FRAGMENTS, FRAGMENT_OFFSET = 0x2000, 0x1FFF  # bits of IPv4's fragment field
MAX_DATAGRAM = 65535
FRAGMENT_UNIT = 8  # bytes
SHORTEST_CUT = 64  # bytes: no switch cuts a frame to less than Ethernet's shortest

# The IP protocol numbers of what is no transport.
HOP_BY_HOP, IP_IN_IP, IPV6_IN_IP, ROUTING, FRAGMENT, GRE, AUTHENTICATION, DESTINATION = 0, 4, 41, 43, 44, 47, 51, 60


def _counterparts(*pairs: tuple[int, int]) -> Array:
    """By ICMP type: the type that answers it or that it answers, or -1."""
    table = np.full(256, -1, np.int16)
    for request, reply in pairs:
        table[request], table[reply] = reply, request
    return table


# Requests and replies make one flow, paired as Community ID pairs them.
ICMP_COUNTERPART = _counterparts((8, 0), (13, 14), (15, 16), (10, 9), (17, 18))
ICMPV6_COUNTERPART = _counterparts((128, 129), (133, 134), (135, 136), (130, 131), (139, 140), (144, 145))


@parser
def ip(frame: Array, cursor: Cursor) -> Layer:
    """IP of either version."""
    return Layer.IPV6 if u8(frame, cursor.at) >> 4 == 6 else Layer.IPV4


@parser
def ipv4(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 791."""
    at = cursor.at
    version, header = u8(frame, at) >> 4, (u8(frame, at) & 15) * 4
    if version == 6:
        return Layer.IPV6
    length = be16(frame, at + IPV4_LENGTH) or cursor.end - at  # offload leaves it 0
    if version != 4 or header < IPV4_HEADER or length < header or not _enclose(cursor, packet, length):
        return reject(packet, SkipReason.BAD_IP_HEADER)
    packet.version = 4
    packet.src_high, packet.src_low = 0, be32(frame, at + IPV4_SRC)
    packet.dest_high, packet.dest_low = 0, be32(frame, at + IPV4_DEST)
    packet.proto = u8(frame, at + IPV4_PROTOCOL)
    cursor.at += header
    fragment = be16(frame, at + IPV4_FRAGMENT)
    if fragment & (MORE_FRAGMENTS | FRAGMENT_OFFSET):
        offset = (fragment & FRAGMENT_OFFSET) * 8
        more = (fragment & MORE_FRAGMENTS) != 0
        packet.overrun = offset + length > MAX_DATAGRAM
        return _fragment(cursor, packet, (be16(frame, at + IPV4_ID) << 8) | packet.proto, offset, more)
    return _by_protocol(cursor, packet)


@parser
def ipv6(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 8200."""
    at = cursor.at
    payload = be16(frame, at + IPV6_LENGTH) or max(cursor.end - at - IPV6_HEADER, 0)  # offload, or a jumbogram
    if u8(frame, at) >> 4 != 6 or not _enclose(cursor, packet, IPV6_HEADER + payload):
        return reject(packet, SkipReason.BAD_IP_HEADER)
    packet.version = 6
    packet.src_high, packet.src_low = be64(frame, at + IPV6_SRC), be64(frame, at + IPV6_SRC + 8)
    packet.dest_high, packet.dest_low = be64(frame, at + IPV6_DEST), be64(frame, at + IPV6_DEST + 8)
    packet.proto = u8(frame, at + IPV6_NEXT)
    cursor.at += IPV6_HEADER
    return _by_protocol(cursor, packet)


@parser
def extension(frame: Array, cursor: Cursor, packet: Packet, unit: int) -> Layer:
    """An IPv6 extension or an authentication header: eight bytes and then some units."""
    packet.proto = u8(frame, cursor.at)
    cursor.at += 8 + u8(frame, cursor.at + 1) * unit
    return _by_protocol(cursor, packet) if cursor.at <= cursor.end else reject(packet, SkipReason.BAD_IP_HEADER)


@parser
def ipv6_fragment(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """IPv6's fragment header. One that neither has an offset nor promises more is a whole datagram (RFC 6946)."""
    at = cursor.at
    packet.proto = u8(frame, at)
    offset = be16(frame, at + 2) & ~7
    more = (u8(frame, at + 3) & 1) != 0
    cursor.at += 8
    if cursor.at > cursor.end:
        return reject(packet, SkipReason.BAD_IP_HEADER)
    if not (offset or more):
        return _by_protocol(cursor, packet)
    packet.overrun = offset + cursor.end - cursor.at > MAX_DATAGRAM
    return _fragment(cursor, packet, be32(frame, at + 4), offset, more)


@inline
def _enclose(cursor: Cursor, packet: Packet, length: int) -> bool:
    """Enter a datagram. False if its length cannot be true.

    One that is longer than what carries it is in a first fragment, or has been cut by a mirror. What was cut off was
    on the wire where the mirror saw it, and so counts.
    """
    cut_off = 0 if cursor.open_ended else max(cursor.at + length - cursor.end, 0)
    if cut_off and packet.length < SHORTEST_CUT:
        return False
    packet.length += cut_off
    cursor.end = cursor.at + length
    cursor.open_ended = False
    return True


@inline
def _fragment(cursor: Cursor, packet: Packet, identity: int, offset: int, more: bool) -> Layer:
    """Note a fragment in the cursor, for `fragments`. Only a first has further headers, unless it splits TCP's."""
    source = hash_mix(packet.src_high, packet.src_low)
    destination = hash_mix(packet.dest_high, packet.dest_low)
    cursor.datagram_key = hash_mix(hash_mix(source, identity), destination)
    cursor.offset = offset
    cursor.span = cursor.end - cursor.at
    cursor.more_fragments = more
    cursor.open_ended = True
    packet.fragmented = True
    packet.later_fragment = offset > 0
    cursor.tcp_header = 0
    if packet.proto == TCP and offset == 0 and cursor.span == FRAGMENT_UNIT:
        return Layer.TCP_START
    if packet.proto == TCP and offset == FRAGMENT_UNIT and cursor.span >= FRAGMENT_UNIT:
        return Layer.TCP_REST
    return Layer.END if packet.later_fragment else _by_protocol(cursor, packet)


@inline
def _by_protocol(cursor: Cursor, packet: Packet) -> Layer:
    """The layer that `packet.proto` announces."""
    proto = packet.proto
    if proto == TCP:
        return Layer.TCP
    if proto == UDP:
        return Layer.UDP
    if proto == (ICMP if packet.version == 4 else ICMPV6):
        return Layer.ICMP
    if packet.version == 6 and proto in (HOP_BY_HOP, ROUTING, DESTINATION):
        return Layer.IPV6_OPTIONS
    if packet.version == 6 and proto == FRAGMENT:
        return Layer.IPV6_FRAGMENT
    if proto == AUTHENTICATION:
        return Layer.AUTHENTICATION
    if proto in (IP_IN_IP, IPV6_IN_IP, GRE):
        return enter_tunnel(cursor, packet, Layer.GRE if proto == GRE else Layer.IP)
    return reject(packet, SkipReason.OTHER_PROTOCOL)


@parser
def tcp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 9293."""
    at = cursor.at
    _read_tcp_start(frame, at, packet)
    header = _read_tcp_rest(frame, at, packet)
    packet.size = cursor.end - at - header
    if header < TCP_HEADER or cursor.end - at <= TCP_FLAGS or (packet.size < 0 and not cursor.open_ended):
        return reject(packet, SkipReason.BAD_TCP_HEADER)
    return Layer.END


@parser
def tcp_start(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """A tiny first fragment (RFC 1858), as scanners send to get past filters. Its size still includes the header."""
    _read_tcp_start(frame, cursor.at, packet)
    packet.size = cursor.span
    return Layer.END


@parser
def tcp_rest(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """The fragment that follows a tiny one."""
    cursor.tcp_header = _read_tcp_rest(frame, cursor.at - FRAGMENT_UNIT, packet)
    return Layer.END if cursor.tcp_header >= TCP_HEADER else reject(packet, SkipReason.BAD_TCP_HEADER)


@parser
def _read_tcp_start(frame: Array, at: int, packet: Packet) -> None:
    packet.src_port, packet.dest_port = be16(frame, at), be16(frame, at + 2)
    packet.seq = be32(frame, at + TCP_SEQ)


@parser
def _read_tcp_rest(frame: Array, at: int, packet: Packet) -> int:
    """Returns the size of the header, which starts at that offset."""
    packet.ack = be32(frame, at + TCP_ACK)
    packet.tcp_flags = u8(frame, at + TCP_FLAGS)
    return (u8(frame, at + TCP_OFFSET) >> 4) * 4


@parser
def udp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 768. It may carry a tunnel."""
    at = cursor.at
    packet.src_port, packet.dest_port = be16(frame, at), be16(frame, at + 2)
    packet.size = cursor.end - at - UDP_HEADER
    claimed = be16(frame, at + UDP_LENGTH) if at + UDP_HEADER <= len(frame) else 0
    if packet.size < 0 or 0 < claimed < UDP_HEADER or (claimed > cursor.end - at and not cursor.open_ended):
        return reject(packet, SkipReason.BAD_UDP_HEADER)
    cursor.at += UDP_HEADER
    inner = behind_udp(frame, cursor, packet)
    return inner if inner == Layer.END else enter_tunnel(cursor, packet, inner)


@parser
def icmp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 792 and RFC 4443. See `NO_COUNTERPART` for its ports."""
    kind, code = u8(frame, cursor.at), u8(frame, cursor.at + 1)
    counterpart = ICMP_COUNTERPART[kind] if packet.version == 4 else ICMPV6_COUNTERPART[kind]
    packet.src_port = kind
    packet.icmp_code = code
    packet.dest_port = counterpart if counterpart >= 0 else NO_COUNTERPART + code
    packet.size = cursor.end - cursor.at - ICMP_HEADER
    return Layer.END if packet.size >= 0 else reject(packet, SkipReason.BAD_IP_HEADER)
