"""What the decoder's small analysers share: the layers, the numbers that name them, and a cursor.

An analyser reads the header at `cursor.at`, notes what it learns in the packet, moves the cursor past
the header and returns the layer that follows. The decoder has checked that `HEADER[layer]` bytes are there.
"""

from enum import IntEnum

import numpy as np

from trafficd.jit import inline
from trafficd.records import Row, Skip, row

MAX_TUNNELS = 4
MAX_HEADERS = 40


class Layer(IntEnum):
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
    NOT_IP = 30
    UNSUPPORTED = 31
    FILTERED = 32


_HEADERS = {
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
}
HEADER = np.array([_HEADERS.get(layer, 0) for layer in Layer])

# By the link type in a capture's header.
LINKS = {
    0: Layer.LOOPBACK,
    1: Layer.ETHERNET,
    9: Layer.PPP,
    10: Layer.FDDI,
    12: Layer.IP,
    14: Layer.IP,
    50: Layer.PPP,
    51: Layer.PPPOE,
    101: Layer.IP,
    104: Layer.CISCO_HDLC,
    105: Layer.WIFI,
    108: Layer.LOOPBACK,
    113: Layer.COOKED,
    127: Layer.RADIOTAP,
    219: Layer.MPLS,
    228: Layer.IP,
    229: Layer.IP,
    239: Layer.NFLOG,
    276: Layer.COOKED_V2,
}
ETHERNET, RAW_IP, RADIOTAP = 1, 101, 127
KNOWN_NOT_IP, FILTERED_OUT = 1000, 1001  # no real link types: a source has already judged the frame
_FIRST = LINKS | {KNOWN_NOT_IP: Layer.NOT_IP, FILTERED_OUT: Layer.FILTERED}
FIRST_LAYER = np.array([_FIRST.get(link, Layer.UNSUPPORTED) for link in range(max(_FIRST) + 2)], np.uint8)

CURSOR = row(
    at="i8",
    end="i8",  # of the innermost datagram on the wire, which may lie past what was captured
    tunnels="i8",
    padded="?",  # an 802.11 header is padded to four bytes
    open_ended="?",  # the innermost datagram is a first fragment, so `end` is not its end
    # The fragment, if `packet.fragmented`:
    datagram="i8",
    offset="i8",
    span="i8",
    more="?",
)


@inline
def reject(packet: Row, why: Skip) -> Layer:
    packet.skip = why
    return Layer.END


@inline
def by_ethertype(ethertype: int) -> Layer:
    if ethertype == 0x0800:
        return Layer.IPV4
    if ethertype == 0x86DD:
        return Layer.IPV6
    if ethertype in (0x8100, 0x88A8, 0x9100):
        return Layer.VLAN
    if ethertype in (0x8847, 0x8848):
        return Layer.MPLS
    if ethertype == 0x8864:
        return Layer.PPPOE
    if ethertype == 0x6558:
        return Layer.ETHERNET
    if ethertype == 0x880B:
        return Layer.PPP
    return Layer.LLC if ethertype <= 1500 else Layer.NOT_IP  # a small one is an 802.3 length


@inline
def enter_tunnel(cursor: Row, packet: Row, inner: Layer) -> Layer:
    cursor.tunnels += 1
    return inner if cursor.tunnels <= MAX_TUNNELS else reject(packet, Skip.TOO_DEEP)
