"""What the decoder's small analysers share: the layers, the numbers that name them, and a cursor.

An analyser reads the header at `cursor.at`, notes what it learns in the packet, moves the cursor past
the header and returns the layer that follows. The decoder has checked that `MIN_BYTES[layer]` bytes are there.
"""

from enum import IntEnum

import numpy as np

from trafficd.core.frames import (
    BAD_PSEUDO_HEADER,
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    FILTERED_OUT,
    KNOWN_NOT_IP,
    MPLS_ETHERTYPES,
    LinkType,
)
from trafficd.core.jit import inline, routine
from trafficd.core.packets import Packet, SkipReason
from trafficd.core.rows import Bool, Int64, Row

MAX_TUNNELS = 4  # a mirrored overlay in a mobile core has three
MAX_HEADERS = 40  # room for ten in each tunnel; it bounds the work that one frame can cause

ETHERTYPE_PPPOE, ETHERTYPE_PPP = 0x8864, 0x880B
ETHERTYPE_BRIDGED = 0x6558  # a whole Ethernet frame follows
ETHERTYPE_VN_TAG, ETHERTYPE_HSR, ETHERTYPE_E_TAG, ETHERTYPE_CISCO_METADATA = 0x8926, 0x892F, 0x893F, 0x8909
ETHERTYPE_FABRICPATH, ETHERTYPE_BACKBONE, ETHERTYPE_TRILL, ETHERTYPE_NSH = 0x8903, 0x88E7, 0x22F3, 0x894F
VLAN_ETHERTYPES = (0x8100, 0x88A8, 0x9100, 0x9200, 0x9300)
MAX_802_3_LENGTH = 1500  # up to here the field is a length, and no ethertype


class Layer(IntEnum):
    """What lies at the cursor. The last four are no headers, but reasons to stop."""

    END = 0
    ETHERNET = 1
    VLAN = 2
    COOKED = 3
    COOKED_V2 = 4
    LOOPBACK = 5
    NFLOG = 6
    PPP = 7
    PPPOE = 8
    CISCO_HDLC = 9
    RADIOTAP = 10
    WIFI = 11
    FDDI = 12
    LLC = 13
    MPLS = 14
    IP = 15  # of either version
    IPV4 = 16
    IPV6 = 17
    IPV6_OPTIONS = 18
    IPV6_FRAGMENT = 19
    AUTHENTICATION = 20
    TCP = 21
    UDP = 22
    ICMP = 23
    GRE = 24
    ERSPAN = 25
    VXLAN = 26
    GENEVE = 27
    GTP = 28
    AYIYA = 29
    TZSP = 30
    CAPWAP = 31
    FRAME_RELAY = 32
    PFLOG = 33
    SHORT_TAG = 34  # of four bytes, and then an ethertype
    LONG_TAG = 35  # of six
    FABRICPATH = 36
    BACKBONE = 37
    TRILL = 38
    NSH = 39
    TCP_START = 40  # the first eight bytes of a header that is split over fragments
    TCP_REST = 41
    NOT_IP = 42
    UNSUPPORTED = 43
    FILTERED = 44
    DAMAGED = 45


_MIN_BYTES = {
    Layer.ETHERNET: 14,
    Layer.VLAN: 4,
    Layer.COOKED: 16,
    Layer.COOKED_V2: 20,
    Layer.LOOPBACK: 4,
    Layer.NFLOG: 4,
    Layer.PPP: 4,
    Layer.PPPOE: 6,
    Layer.CISCO_HDLC: 4,
    Layer.RADIOTAP: 8,
    Layer.WIFI: 2,
    Layer.FDDI: 13,
    Layer.LLC: 3,
    Layer.MPLS: 5,  # and a glance at what follows
    Layer.IP: 1,
    Layer.IPV4: 20,
    Layer.IPV6: 40,
    Layer.IPV6_OPTIONS: 2,
    Layer.IPV6_FRAGMENT: 8,
    Layer.AUTHENTICATION: 2,
    Layer.TCP: 14,  # as far as the flags, for short snap lengths
    Layer.UDP: 4,
    Layer.ICMP: 2,
    Layer.GRE: 4,
    Layer.ERSPAN: 8,
    Layer.VXLAN: 8,
    Layer.GENEVE: 8,
    Layer.GTP: 8,
    Layer.AYIYA: 8,
    Layer.TZSP: 4,
    Layer.CAPWAP: 8,
    Layer.FRAME_RELAY: 10,
    Layer.PFLOG: 2,
    Layer.SHORT_TAG: 6,
    Layer.LONG_TAG: 8,
    Layer.FABRICPATH: 2,
    Layer.BACKBONE: 4,
    Layer.TRILL: 6,
    Layer.NSH: 4,
    Layer.TCP_START: 8,
    Layer.TCP_REST: 6,
}
MIN_BYTES = np.array([_MIN_BYTES.get(layer, 0) for layer in Layer])

_FIRST_LAYERS: dict[int, Layer] = {
    LinkType.NULL: Layer.LOOPBACK,
    LinkType.ETHERNET: Layer.ETHERNET,
    LinkType.PPP: Layer.PPP,
    LinkType.FDDI: Layer.FDDI,
    LinkType.DLT_RAW: Layer.IP,
    LinkType.DLT_RAW_OPENBSD: Layer.IP,
    LinkType.PPP_HDLC: Layer.PPP,
    LinkType.PPP_ETHER: Layer.PPPOE,
    LinkType.RAW: Layer.IP,
    LinkType.C_HDLC: Layer.CISCO_HDLC,
    LinkType.IEEE802_11: Layer.WIFI,
    LinkType.FRAME_RELAY: Layer.FRAME_RELAY,
    LinkType.LOOP: Layer.LOOPBACK,
    LinkType.PFLOG: Layer.PFLOG,
    LinkType.LINUX_SLL: Layer.COOKED,
    LinkType.RADIOTAP: Layer.RADIOTAP,
    LinkType.MPLS: Layer.MPLS,
    LinkType.IPV4: Layer.IP,
    LinkType.IPV6: Layer.IP,
    LinkType.NFLOG: Layer.NFLOG,
    LinkType.LINUX_SLL2: Layer.COOKED_V2,
    KNOWN_NOT_IP: Layer.NOT_IP,
    FILTERED_OUT: Layer.FILTERED,
    BAD_PSEUDO_HEADER: Layer.DAMAGED,
}
# By `Frame.link`. The last entry stands for all higher numbers.
FIRST_LAYER = np.array([_FIRST_LAYERS.get(link, Layer.UNSUPPORTED) for link in range(max(_FIRST_LAYERS) + 2)], np.uint8)


class Cursor(Row):
    """Where the decoder stands in a frame."""

    at: Int64  # the offset of the next header
    end: Int64  # of the innermost datagram on the wire, which may lie past what was captured
    tunnels: Int64  # entered so far
    ethertype: Int64  # the one that was not understood, or 0
    padded: Bool  # an 802.11 header is padded to four bytes
    swapped: Bool  # its first two bytes are in the other order
    open_ended: Bool  # the innermost datagram is a first fragment, so `end` is not its end
    # The fragment, if `packet.fragmented`:
    datagram_key: Int64  # a hash of its addresses and id
    offset: Int64  # bytes into its datagram
    span: Int64  # its bytes
    tcp_header: Int64  # bytes in the TCP header whose rest it holds, or 0
    more_fragments: Bool


@inline
def reject(packet: Packet, why: SkipReason) -> Layer:
    """Give up on this frame."""
    packet.skip = why
    return Layer.END


@inline
def by_ethertype(cursor: Cursor, ethertype: int) -> Layer:
    """The layer that this ethertype announces."""
    if ethertype == ETHERTYPE_IPV4:
        return Layer.IPV4
    if ethertype == ETHERTYPE_IPV6:
        return Layer.IPV6
    if ethertype in VLAN_ETHERTYPES:
        return Layer.VLAN
    return _by_rare_ethertype(cursor, ethertype)


@routine
def _by_rare_ethertype(cursor: Cursor, ethertype: int) -> Layer:
    if ethertype in MPLS_ETHERTYPES:
        return Layer.MPLS
    if ethertype == ETHERTYPE_PPPOE:
        return Layer.PPPOE
    if ethertype == ETHERTYPE_BRIDGED:
        return Layer.ETHERNET
    if ethertype == ETHERTYPE_PPP:
        return Layer.PPP
    if ethertype in (ETHERTYPE_VN_TAG, ETHERTYPE_HSR):
        return Layer.SHORT_TAG
    if ethertype in (ETHERTYPE_E_TAG, ETHERTYPE_CISCO_METADATA):
        return Layer.LONG_TAG
    if ethertype == ETHERTYPE_FABRICPATH:
        return Layer.FABRICPATH
    if ethertype == ETHERTYPE_BACKBONE:
        return Layer.BACKBONE
    if ethertype == ETHERTYPE_TRILL:
        return Layer.TRILL
    if ethertype == ETHERTYPE_NSH:
        return Layer.NSH
    if ethertype <= MAX_802_3_LENGTH:
        return Layer.LLC
    cursor.ethertype = ethertype
    return Layer.NOT_IP


@inline
def enter_tunnel(cursor: Cursor, packet: Packet, inner: Layer) -> Layer:
    """Go on to the inner layer, unless tunnels are nested too deep."""
    cursor.tunnels += 1
    return inner if cursor.tunnels <= MAX_TUNNELS else reject(packet, SkipReason.TOO_DEEP)
