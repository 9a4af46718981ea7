"""Analysers for tunnels. The flow that counts is the innermost."""

from trafficd.core.bits import be16, be32, hash_mix, u8
from trafficd.core.frames import ETHERTYPE_IPV4, ETHERTYPE_IPV6
from trafficd.core.jit import parser
from trafficd.core.packets import Packet, SkipReason
from trafficd.core.rows import Array
from trafficd.decode.layers import (
    ETHERTYPE_BRIDGED,
    Cursor,
    Layer,
    by_ethertype,
    reject,
)

VXLAN_PORTS = (4789, 8472)  # the second is Linux's
VXLAN_GPE_PORT, GENEVE_PORT, GTP_PORT, GRE_PORT, AYIYA_PORT = 4790, 6081, 2152, 4754, 5072
TZSP_PORT, CAPWAP_PORT = 37008, 5247
CARRIED_ETHERTYPES = (ETHERTYPE_BRIDGED, ETHERTYPE_IPV4, ETHERTYPE_IPV6)

GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACK = 0x8000, 0x2000, 0x1000, 0x0080  # each announces four more bytes
GRE_MUST_BE_ZERO = 0x4FFF  # the reserved bits and the version
ERSPAN_I_II, ERSPAN_III = 0x88BE, 0x22EB  # ethertypes
GRE_WCCP, GRE_EOIP, FIRST_ARUBA, LAST_ARUBA = 0x883E, 0x6400, 0x8200, 0x8370  # and what only GRE has in their place
ERSPAN_III_VERSION, ERSPAN_CARRIES_IP = 2, 2
VXLAN_HAS_VNI, VXLAN_NAMES_NEXT = 0x08, 0x04
NEXT_IP, NEXT_ETHERNET, NEXT_NSH = (1, 2), 3, 4  # what VXLAN-GPE and NSH call their content
TZSP_STARTS, TZSP_ETHERNET, TZSP_WIFI = (0x0100, 0x0101), 1, 18  # version 1, with a packet received or to send
TZSP_PADDING, TZSP_END = 0, 1  # the tags that have no length
CAPWAP_NATIVE, CAPWAP_FRAGMENT, CAPWAP_KEEP_ALIVE = 0x100, 0x80, 0x08  # bits of its first word
WIFI_DATA_FRAME = 0x08  # the low half of an 802.11 frame's first byte
GTP_VERSION_1 = 3  # the first byte's high half
GTP_DATA, GTP_OPTIONS, GTP_EXTENDED = 0xFF, 0x07, 0x04
AYIYA_START, AYIYA_FORWARDS_IPV6 = 0x41, 0x129  # an identity of 16 bytes; the operation and the next header
VNI = 1 << 24  # keeps a VNI apart from the VLAN of the same number


@parser
def behind_udp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """The tunnel in a datagram, or `END`. It is one only if both its port and its first bytes say so."""
    at, port = cursor.at, packet.dest_port
    if at + 8 > min(len(frame), cursor.end):
        return Layer.END
    first = u8(frame, at)
    if port in VXLAN_PORTS and (first & 0x7F) == VXLAN_HAS_VNI and u8(frame, at + 7) == 0:
        return Layer.VXLAN
    if port == GENEVE_PORT and (first >> 6) == 0 and be16(frame, at + 2) in CARRIED_ETHERTYPES:
        return Layer.GENEVE
    if GTP_PORT in (port, packet.src_port) and (first >> 4) == GTP_VERSION_1 and u8(frame, at + 1) == GTP_DATA:
        return Layer.GTP
    if port == GRE_PORT and (be16(frame, at) & GRE_MUST_BE_ZERO) == 0 and be16(frame, at + 2) in CARRIED_ETHERTYPES:
        return Layer.GRE
    may_be_ayiya = AYIYA_PORT in (port, packet.src_port) and first == AYIYA_START
    if may_be_ayiya and (be16(frame, at + 2) & 0xFFF) == AYIYA_FORWARDS_IPV6:
        return Layer.AYIYA
    if port == VXLAN_GPE_PORT and (first & 0xFC) == VXLAN_HAS_VNI | VXLAN_NAMES_NEXT and u8(frame, at + 7) == 0:
        return Layer.VXLAN
    if port == TZSP_PORT and be16(frame, at) in TZSP_STARTS and be16(frame, at + 2) in (TZSP_ETHERNET, TZSP_WIFI):
        return Layer.TZSP
    if CAPWAP_PORT in (port, packet.src_port) and first == 0 and _is_capwap_data(frame, at):
        return Layer.CAPWAP
    return Layer.END


@parser
def _is_capwap_data(frame: Array, at: int) -> bool:
    """Whether it holds a whole frame of a station's data."""
    bits, inner = be32(frame, at), at + _capwap_size(frame, at)
    if bits & (CAPWAP_FRAGMENT | CAPWAP_KEEP_ALIVE) or not at + 8 <= inner <= len(frame) - 2:
        return False
    return not bits & CAPWAP_NATIVE or WIFI_DATA_FRAME in (u8(frame, inner) & 15, u8(frame, inner + 1) & 15)


@parser
def _capwap_size(frame: Array, at: int) -> int:
    return (u8(frame, at + 1) >> 3) * 4


@parser
def gre(frame: Array, cursor: Cursor) -> Layer:
    """RFC 2784 and RFC 2890, with the acknowledgement that PPTP adds."""
    flags, ethertype = be16(frame, cursor.at), be16(frame, cursor.at + 2)
    cursor.at += 4
    for field in (GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACK):
        if flags & field:
            cursor.at += 4
    if ethertype == ERSPAN_I_II and not flags & GRE_SEQUENCE:  # type I has no header
        return Layer.ETHERNET
    if ethertype in (ERSPAN_I_II, ERSPAN_III):
        return Layer.ERSPAN
    if FIRST_ARUBA <= ethertype <= LAST_ARUBA and ethertype % 16 == 0:
        return Layer.WIFI
    if ethertype == GRE_WCCP:
        if cursor.at < len(frame) and u8(frame, cursor.at) >> 4 != 4:  # its second version has a header
            cursor.at += 4
        return Layer.IP
    return Layer.ETHERNET if ethertype == GRE_EOIP else by_ethertype(cursor, ethertype)


@parser
def erspan(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """Cisco's remote mirror, of type II or III."""
    at = cursor.at
    if (u8(frame, at) >> 4) != ERSPAN_III_VERSION:
        cursor.at += 8
        return Layer.ETHERNET
    if at + 12 > len(frame):
        return reject(packet, SkipReason.TRUNCATED)
    has_subheader = u8(frame, at + 11) & 1
    cursor.at += 20 if has_subheader else 12
    frame_type = (u8(frame, at + 10) >> 2) & 0x1F
    return Layer.IP if frame_type == ERSPAN_CARRIES_IP else Layer.ETHERNET


@parser
def vxlan(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 7348, and its Generic Protocol Extension."""
    at = cursor.at
    packet.tenant = hash_mix(packet.tenant, VNI | (be32(frame, at + 4) >> 8))
    cursor.at += 8
    return _by_next_protocol(u8(frame, at + 3)) if u8(frame, at) & VXLAN_NAMES_NEXT else Layer.ETHERNET


@parser
def nsh(frame: Array, cursor: Cursor) -> Layer:
    """The Network Service Header (RFC 8300)."""
    at = cursor.at
    cursor.at += (u8(frame, at + 1) & 0x3F) * 4
    return _by_next_protocol(u8(frame, at + 3))


@parser
def _by_next_protocol(number: int) -> Layer:
    if number in NEXT_IP:
        return Layer.IP
    if number == NEXT_ETHERNET:
        return Layer.ETHERNET
    return Layer.NSH if number == NEXT_NSH else Layer.NOT_IP


@parser
def geneve(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """RFC 8926."""
    at = cursor.at
    packet.tenant = hash_mix(packet.tenant, VNI | (be32(frame, at + 4) >> 8))
    cursor.at += 8 + (u8(frame, at) & 0x3F) * 4
    return by_ethertype(cursor, be16(frame, at + 2))


@parser
def gtp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """GTP-U, the user plane of mobile networks (3GPP TS 29.281)."""
    flags = u8(frame, cursor.at)
    cursor.at += 12 if flags & GTP_OPTIONS else 8
    while flags & GTP_EXTENDED and cursor.at < len(frame) and u8(frame, cursor.at - 1):  # each names the next
        if u8(frame, cursor.at) == 0:
            return reject(packet, SkipReason.BAD_LINK_HEADER)
        cursor.at += u8(frame, cursor.at) * 4
    return Layer.IP


@parser
def ayiya(frame: Array, cursor: Cursor) -> Layer:
    """Anything In Anything, which IPv6 tunnel brokers used."""
    identity, signature = 1 << (u8(frame, cursor.at) >> 4), (u8(frame, cursor.at + 1) >> 4) * 4
    cursor.at += 8 + identity + signature
    return Layer.IP


@parser
def tzsp(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """The TaZmen Sniffer Protocol, by which MikroTik's routers mirror: a list of tags, and then the frame."""
    at = cursor.at + 4
    while at + 2 <= len(frame) and u8(frame, at) != TZSP_END:
        at += 1 if u8(frame, at) == TZSP_PADDING else 2 + u8(frame, at + 1)
    if at + 2 > len(frame):
        return reject(packet, SkipReason.TRUNCATED)
    is_wifi = be16(frame, cursor.at + 2) == TZSP_WIFI
    cursor.at = at + 1
    return Layer.WIFI if is_wifi else Layer.ETHERNET


@parser
def capwap(frame: Array, cursor: Cursor) -> Layer:
    """RFC 5415's data channel, from an access point to its controller. Cisco's swap the frame's first two bytes."""
    is_native = be32(frame, cursor.at) & CAPWAP_NATIVE
    cursor.at += _capwap_size(frame, cursor.at)
    if not is_native:
        return Layer.ETHERNET
    cursor.swapped = (u8(frame, cursor.at) & 15) != WIFI_DATA_FRAME
    return Layer.WIFI
