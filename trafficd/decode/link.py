"""Analysers for what lies under IP. tcpdump.org's list of link-layer header types has each one's layout."""

from trafficd.core.bits import be16, be32, hash_mix, le16, le32, round_up, u8, u16
from trafficd.core.jit import parser
from trafficd.core.packets import MAX_VLANS, Packet, SkipReason
from trafficd.core.rows import Array
from trafficd.decode.layers import Cursor, Layer, by_ethertype, reject

VLAN_ID = 0xFFF  # bits of a tag
COOKED_BROADCAST = 1
LOOPBACK_IP_FAMILIES = (2, 10, 23, 24, 28, 30)  # each system has its own number for IPv6
NFLOG_IP_FAMILIES, NFLOG_PAYLOAD = (2, 10), 9
PPP_HDLC_FRAMING, PPP_IP, PPP_MPLS = 0xFF03, (0x21, 0x57), 0x281
CISCO_ADDRESSES = (0x0F, 0x8F)
SNAP, LLC_IP = 0xAAAA, 0x0606
FRAME_RELAY_CONTROL, NLPID_IP, NLPID_SNAP = 0x03, (0xCC, 0x8E), 0x80

RADIOTAP_TIMER, RADIOTAP_FLAGS, RADIOTAP_MORE = 1, 2, 1 << 31  # bits that say which fields are present
RADIOTAP_PADDED, RADIOTAP_BAD_CHECKSUM = 0x20, 0x40  # bits of the flags
WIFI_DATA, WIFI_EMPTY, WIFI_QOS = 2, 0x40, 0x80  # a frame's type, and bits of its subtype
WIFI_FOUR_ADDRESSES, WIFI_PROTECTED, WIFI_ORDERED = 0x03, 0x40, 0x80  # bits of its flags
WIFI_AGGREGATE = 0x80  # a bit of its QoS field


@parser
def ethernet(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """Two addresses and an ethertype."""
    at = cursor.at
    packet.broadcast = be32(frame, at) == 0xFFFFFFFF
    cursor.at += 14
    return by_ethertype(cursor, be16(frame, at + 12))


@parser
def vlan(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """An 802.1Q or 802.1ad tag."""
    note_tag(packet, be16(frame, cursor.at) & VLAN_ID)
    return tag(frame, cursor, 2)


@parser
def tag(frame: Array, cursor: Cursor, size: int) -> Layer:
    """So many bytes and an ethertype, as in a switch's own tag: VN-Tag, HSR, 802.1BR or Cisco's metadata."""
    cursor.at += size + 2
    return by_ethertype(cursor, be16(frame, cursor.at - 2))


@parser
def fabric(cursor: Cursor, size: int) -> Layer:
    """A header of so many bytes, by which a fabric carries a whole frame: FabricPath or 802.1ah."""
    cursor.at += size
    return Layer.ETHERNET


@parser
def trill(frame: Array, cursor: Cursor) -> Layer:
    """RFC 6325."""
    option_words = (be16(frame, cursor.at) >> 6) & 0x1F
    return fabric(cursor, 6 + 4 * option_words)


@parser
def note_tag(packet: Packet, vlan_id: int) -> None:
    """Record a VLAN id, unless it is 0. Those for which `Packet.vlans` has no room still count to the tenant."""
    if not vlan_id:
        return
    packet.tenant = hash_mix(packet.tenant, vlan_id)
    for depth in range(MAX_VLANS):
        if not packet.vlans[depth]:
            packet.vlans[depth] = vlan_id
            return


@parser
def cooked(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """Linux's header for the interface `any`."""
    packet.broadcast = be16(frame, 0) == COOKED_BROADCAST
    cursor.at += 16
    return by_ethertype(cursor, be16(frame, 14))


@parser
def cooked_v2(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """The same, in its second version."""
    packet.broadcast = u8(frame, 10) == COOKED_BROADCAST
    cursor.at += 20
    return by_ethertype(cursor, be16(frame, 0))


@parser
def loopback(frame: Array, cursor: Cursor) -> Layer:
    """BSD's loopback: an address family."""
    family = u8(frame, 0) | u8(frame, 3)  # in either byte order
    cursor.at += 4
    return Layer.IP if family in LOOPBACK_IP_FAMILIES else Layer.NOT_IP


@parser
def nflog(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """Netfilter's log: a list of attributes, of which one is the packet."""
    at = 4
    while at + 4 <= len(frame):
        big_endian = u8(frame, at + 2) == 0  # the writer's byte order, told by the small type number
        length = u16(frame, at, big_endian)
        if u16(frame, at + 2, big_endian) == NFLOG_PAYLOAD:
            cursor.at = at + 4
            return Layer.IP if u8(frame, 0) in NFLOG_IP_FAMILIES else Layer.NOT_IP
        if length < 4:
            return reject(packet, SkipReason.BAD_LINK_HEADER)
        at += round_up(length, 4)
    return reject(packet, SkipReason.TRUNCATED)


@parser
def ppp(frame: Array, cursor: Cursor) -> Layer:
    """RFC 1661, with or without HDLC's framing. Some captures of this link type are really Cisco's HDLC."""
    at = cursor.at
    if u8(frame, at) in CISCO_ADDRESSES:
        return Layer.CISCO_HDLC
    if be16(frame, at) == PPP_HDLC_FRAMING:
        at += 2
    if u8(frame, at) & 1:  # the protocol is compressed into one byte
        protocol = u8(frame, at)
        cursor.at = at + 1
    else:
        protocol = be16(frame, at)
        cursor.at = at + 2
    if protocol in PPP_IP:
        return Layer.IP
    return Layer.MPLS if protocol == PPP_MPLS else Layer.NOT_IP


@parser
def pppoe(cursor: Cursor) -> Layer:
    """RFC 2516's session header."""
    cursor.at += 6
    return Layer.PPP


@parser
def cisco_hdlc(frame: Array, cursor: Cursor) -> Layer:
    """An address, a control byte and an ethertype."""
    return tag(frame, cursor, 2)


@parser
def frame_relay(frame: Array, cursor: Cursor) -> Layer:
    """An address of two to four bytes, and then a protocol id as in RFC 2427, or an ethertype as Cisco has it."""
    at = 2
    while at < 4 and not u8(frame, at - 1) & 1:
        at += 1
    if u8(frame, at) != FRAME_RELAY_CONTROL:
        cursor.at = at + 2
        return by_ethertype(cursor, be16(frame, at))
    at += 1 if u8(frame, at + 1) else 2  # a zero pads
    if u8(frame, at) == NLPID_SNAP and at + 6 <= len(frame) and be16(frame, at + 2) == 0:
        cursor.at = at + 6
        return by_ethertype(cursor, be16(frame, at + 4))
    cursor.at = at + 1
    return Layer.IP if u8(frame, at) in NLPID_IP else Layer.NOT_IP


@parser
def pflog(frame: Array, cursor: Cursor) -> Layer:
    """The log of BSD's packet filter: the header's length, and an address family."""
    cursor.at += round_up(u8(frame, 0), 4)
    return Layer.IP if u8(frame, 1) in LOOPBACK_IP_FAMILIES else Layer.NOT_IP


@parser
def radiotap(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """The radio's header before an 802.11 frame. Only its flags matter, which follow the bitmaps and the timer."""
    length, present = le16(frame, 2), le32(frame, 4)
    if length > len(frame):
        return reject(packet, SkipReason.TRUNCATED)
    at = 8
    while le32(frame, at - 4) & RADIOTAP_MORE and at + 4 <= length:
        at += 4
    if present & RADIOTAP_TIMER:
        at = round_up(at, 8) + 8
    flags = u8(frame, at) if present & RADIOTAP_FLAGS and at < length else 0
    if length < 8 or flags & RADIOTAP_BAD_CHECKSUM:
        return reject(packet, SkipReason.BAD_LINK_HEADER)
    cursor.padded = (flags & RADIOTAP_PADDED) != 0
    cursor.at = length
    return Layer.WIFI


@parser
def wifi(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """An 802.11 frame. Only unencrypted data frames go further."""
    at = cursor.at
    kind, flags = u8(frame, at), u8(frame, at + 1)
    if cursor.swapped:
        kind, flags = flags, kind
        cursor.swapped = False
    if ((kind >> 2) & 3) != WIFI_DATA or kind & WIFI_EMPTY:
        return Layer.NOT_IP
    if flags & WIFI_PROTECTED:
        return reject(packet, SkipReason.ENCRYPTED_LINK)
    length = 30 if (flags & WIFI_FOUR_ADDRESSES) == WIFI_FOUR_ADDRESSES else 24
    aggregate = False
    if kind & WIFI_QOS:
        aggregate = at + length < len(frame) and (u8(frame, at + length) & WIFI_AGGREGATE) != 0
        length += 6 if flags & WIFI_ORDERED else 2
    if cursor.padded:
        length = round_up(length, 4)
    cursor.at += length + (14 if aggregate else 0)  # of an aggregate, the first part
    return Layer.LLC


@parser
def fddi(cursor: Cursor) -> Layer:
    """A control byte and two addresses."""
    cursor.at += 13
    return Layer.LLC


@parser
def llc(frame: Array, cursor: Cursor, packet: Packet) -> Layer:
    """802.2's header, which carries IP directly or by a SNAP ethertype."""
    at = cursor.at
    if be16(frame, at) == LLC_IP:
        cursor.at += 3
        return Layer.IP
    if be16(frame, at) != SNAP:
        return Layer.NOT_IP
    if at + 8 > len(frame):
        return reject(packet, SkipReason.TRUNCATED)
    cursor.at += 8
    return by_ethertype(cursor, be16(frame, at + 6)) if be16(frame, at + 3) == 0 else Layer.NOT_IP


@parser
def mpls(frame: Array, cursor: Cursor) -> Layer:
    """One label of a stack (RFC 3032)."""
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
