"""Analysers for what lies under IP."""

from trafficd.bits import be16, be32, le16, le32, stir, u8, u16
from trafficd.capture.layers import Layer, by_ethertype, reject
from trafficd.jit import parser
from trafficd.records import Array, Row, Skip

COOKED_BROADCAST = 1
NFLOG_PAYLOAD = 9
SNAP, LLC_IP = 0xAAAA, 0x0606

RADIOTAP_TIMER, RADIOTAP_FLAGS, RADIOTAP_MORE = 1, 2, 1 << 31
RADIOTAP_PADDED, RADIOTAP_BAD_CHECKSUM = 0x20, 0x40
WIFI_DATA, WIFI_EMPTY, WIFI_QOS = 2, 0x40, 0x80
WIFI_FOUR_ADDRESSES, WIFI_PROTECTED, WIFI_ORDERED, WIFI_AGGREGATE = 0x03, 0x40, 0x80, 0x80


@parser
def ethernet(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = cursor.at
    packet.broadcast = be32(frame, at) == 0xFFFFFFFF
    cursor.at += 14
    return by_ethertype(be16(frame, at + 12))


@parser
def vlan(frame: Array, cursor: Row, packet: Row) -> Layer:
    note_tag(packet, be16(frame, cursor.at) & 0xFFF)
    cursor.at += 4
    return by_ethertype(be16(frame, cursor.at - 2))


@parser
def note_tag(packet: Row, tag: int) -> None:
    if tag:
        if packet.outer_vlan:
            packet.inner_vlan = tag
        else:
            packet.outer_vlan = tag
        packet.tenant = stir(packet.tenant, tag)


@parser
def cooked(frame: Array, cursor: Row, packet: Row) -> Layer:
    packet.broadcast = be16(frame, 0) == COOKED_BROADCAST
    cursor.at += 16
    return by_ethertype(be16(frame, 14))


@parser
def cooked_v2(frame: Array, cursor: Row, packet: Row) -> Layer:
    packet.broadcast = u8(frame, 10) == COOKED_BROADCAST
    cursor.at += 20
    return by_ethertype(be16(frame, 0))


@parser
def loopback(frame: Array, cursor: Row) -> Layer:
    family = u8(frame, 0) | u8(frame, 3)  # in the writer's byte order; each system has its own number for IPv6
    cursor.at += 4
    return Layer.IP if family in (2, 10, 23, 24, 28, 30) else Layer.NOT_IP


@parser
def nflog(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = 4
    while at + 4 <= len(frame):
        big = le16(frame, at + 2) & 0xFF == 0  # the writer's byte order, told by the small type number
        length = u16(frame, at, big)
        if u16(frame, at + 2, big) == NFLOG_PAYLOAD:
            cursor.at = at + 4
            return Layer.IP if u8(frame, 0) in (2, 10) else Layer.NOT_IP
        if length < 4:
            return reject(packet, Skip.BAD_LINK_HEADER)
        at += length + 3 & ~3
    return reject(packet, Skip.TRUNCATED)


@parser
def ppp(frame: Array, cursor: Row) -> Layer:
    at = cursor.at
    if u8(frame, at) in (0x0F, 0x8F):
        return Layer.CISCO_HDLC
    if be16(frame, at) == 0xFF03:
        at += 2
    compressed = u8(frame, at) & 1
    protocol = u8(frame, at) if compressed else be16(frame, at)
    cursor.at = at + 2 - compressed
    return Layer.IP if protocol in (0x21, 0x57) else Layer.MPLS if protocol == 0x281 else Layer.NOT_IP


@parser
def pppoe(cursor: Row) -> Layer:
    cursor.at += 6
    return Layer.PPP


@parser
def cisco_hdlc(frame: Array, cursor: Row) -> Layer:
    cursor.at += 4
    return by_ethertype(be16(frame, cursor.at - 2))


@parser
def radiotap(frame: Array, cursor: Row, packet: Row) -> Layer:
    length, present = le16(frame, 2), le32(frame, 4)
    if length > len(frame):
        return reject(packet, Skip.TRUNCATED)
    at = 8
    while le32(frame, at - 4) & RADIOTAP_MORE and at + 4 <= length:
        at += 4
    if present & RADIOTAP_TIMER:
        at = (at + 7 & ~7) + 8
    flags = u8(frame, at) if present & RADIOTAP_FLAGS and at < length else 0
    if length < 8 or flags & RADIOTAP_BAD_CHECKSUM:
        return reject(packet, Skip.BAD_LINK_HEADER)
    cursor.padded = flags & RADIOTAP_PADDED != 0
    cursor.at = length
    return Layer.WIFI


@parser
def wifi(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = cursor.at
    kind, flags = u8(frame, at), u8(frame, at + 1)
    if kind >> 2 & 3 != WIFI_DATA or kind & WIFI_EMPTY:
        return Layer.NOT_IP
    if flags & WIFI_PROTECTED:
        return reject(packet, Skip.ENCRYPTED_LINK)
    length = 30 if flags & WIFI_FOUR_ADDRESSES == WIFI_FOUR_ADDRESSES else 24
    aggregate = False
    if kind & WIFI_QOS:
        aggregate = at + length < len(frame) and u8(frame, at + length) & WIFI_AGGREGATE != 0
        length += 6 if flags & WIFI_ORDERED else 2
    if cursor.padded:
        length = length + 3 & ~3
    cursor.at += length + (14 if aggregate else 0)  # of an aggregate, the first part
    return Layer.LLC


@parser
def fddi(cursor: Row) -> Layer:
    cursor.at += 13
    return Layer.LLC


@parser
def llc(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = cursor.at
    if be16(frame, at) == LLC_IP:
        cursor.at += 3
        return Layer.IP
    if be16(frame, at) != SNAP:
        return Layer.NOT_IP
    if at + 8 > len(frame):
        return reject(packet, Skip.TRUNCATED)
    cursor.at += 8
    return by_ethertype(be16(frame, at + 6)) if be16(frame, at + 3) == 0 else Layer.NOT_IP


@parser
def mpls(frame: Array, cursor: Row) -> Layer:
    bottom = u8(frame, cursor.at + 2) & 1
    cursor.at += 4
    if not bottom:
        return Layer.MPLS
    nibble = u8(frame, cursor.at) >> 4  # MPLS does not say what it carries
    if nibble in (4, 6):
        return Layer.IP
    if nibble == 0:  # a pseudowire's control word
        cursor.at += 4
    return Layer.ETHERNET
