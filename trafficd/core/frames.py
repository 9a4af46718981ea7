"""What a capture yields: frames, as they were on the link."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from trafficd.core.rows import Array, Int64, Row, Rows, UInt16, UInt32


class LinkType(IntEnum):
    """The kinds of link that can be decoded, by their numbers in tcpdump.org's list of link-layer header types."""

    NULL = 0
    ETHERNET = 1
    PPP = 9
    FDDI = 10
    DLT_RAW = 12  # what `RAW` is called inside libpcap on most systems
    DLT_RAW_OPENBSD = 14
    PPP_HDLC = 50
    PPP_ETHER = 51
    RAW = 101
    C_HDLC = 104
    IEEE802_11 = 105
    FRAME_RELAY = 107
    LOOP = 108
    LINUX_SLL = 113
    PFLOG = 117
    RADIOTAP = 127
    PKTAP_DARWIN = 149  # what macOS itself calls `PKTAP`
    PPI = 192
    ERF = 197
    MPLS = 219
    IPV4 = 228
    IPV6 = 229
    NFLOG = 239
    PKTAP = 258
    LINUX_SLL2 = 276


SUPPORTED_LINKS = frozenset(LinkType)

# In place of a link type, for a frame that its source has already turned away. No real link has these numbers.
KNOWN_NOT_IP, FILTERED_OUT, BAD_PSEUDO_HEADER = 1000, 1001, 1002

# The ethertypes that a live source needs as well as the decoder.
ETHERTYPE_IPV4, ETHERTYPE_IPV6 = 0x0800, 0x86DD
MPLS_ETHERTYPES = (0x8847, 0x8848)


class Frame(Row):
    """Where one frame lies in its batch's data, and what the capture says of it."""

    time: Int64  # as captured
    offset: UInt32  # of its first byte
    captured: UInt32  # bytes that were kept
    length: UInt32  # bytes on the wire; at least `captured`
    link: UInt16  # a link type, or one of the numbers that stand in place of one
    interface: UInt16  # its number in `Interfaces`
    vlan: UInt16  # a tag that the kernel stripped, or 0


class FrameBatch(NamedTuple):
    """Frames and the bytes that they point into, valid until the next batch is asked for."""

    data: Array
    frames: Rows[Frame]
    interleaved: bool = False  # other batches have frames from the same time, so these wait for a `Watermark`
    from_file: bool = False  # nobody is waiting for them, so they may be held until there are more


class Watermark(NamedTuple):
    """Every frame up to this time has been delivered."""

    time: int
    is_now: bool = False  # time has really come this far, packets or none, so timers should run


Source: TypeAlias = Iterable[FrameBatch | Watermark]
