"""Taking off the headers that capture cards and systems put before a frame. They were never on the wire.

Each names the frame's real link type. tcpdump.org's list of link-layer header types has their layouts.
"""

from trafficd.core.bits import be16, le16, le32, u8
from trafficd.core.frames import BAD_PSEUDO_HEADER, KNOWN_NOT_IP, Frame, LinkType
from trafficd.core.jit import parser, parser_kernel
from trafficd.core.rows import Array, Rows

PPI_HEADER, PPI_LENGTH, PPI_LINK = 8, 2, 4  # the least size of each header, and offsets in it
PKTAP_HEADER, PKTAP_TYPE, PKTAP_LINK = 12, 4, 8
ERF_HEADER, ERF_TYPE, ERF_WIRE_LENGTH = 16, 8, 14

PKTAP_PACKET = 1
ERF_EXTENDED, ERF_EXTENSION, ERF_ETHERNET_PADDING = 0x80, 8, 2  # a bit of a type, and bytes
ERF_ETHERNET, ERF_HDLC, ERF_IP = (2, 11, 16, 20), (1, 10, 15, 19), (22, 23)  # types of record


@parser_kernel
def unwrap(data: Array, frames: Rows[Frame]) -> None:
    """Make each frame that has such a header start after it."""
    for frame in frames:
        if frame.link == LinkType.PPI:
            _unwrap_ppi(data[frame.offset : frame.offset + frame.captured], frame)
        elif frame.link in (LinkType.PKTAP.value, LinkType.PKTAP_DARWIN.value):
            _unwrap_pktap(data[frame.offset : frame.offset + frame.captured], frame)
        elif frame.link == LinkType.ERF:
            _unwrap_erf(data[frame.offset : frame.offset + frame.captured], frame)


@parser
def _unwrap_ppi(content: Array, frame: Frame) -> None:
    """CACE's Per-Packet Information."""
    if len(content) < PPI_HEADER or le16(content, PPI_LENGTH) < PPI_HEADER:
        frame.link = BAD_PSEUDO_HEADER
    else:
        _skip(frame, le16(content, PPI_LENGTH), le32(content, PPI_LINK))


@parser
def _unwrap_pktap(content: Array, frame: Frame) -> None:
    """Apple's header, which tells of the interface and the process."""
    if len(content) < PKTAP_HEADER or le32(content, 0) < PKTAP_HEADER:
        frame.link = BAD_PSEUDO_HEADER
    elif le32(content, PKTAP_TYPE) != PKTAP_PACKET:
        frame.link = KNOWN_NOT_IP
    else:
        _skip(frame, le32(content, 0), le32(content, PKTAP_LINK))


@parser
def _unwrap_erf(content: Array, frame: Frame) -> None:
    """Endace's Extensible Record Format. The top bit of the type, and of each extension, promises another."""
    if len(content) < ERF_HEADER:
        frame.link = BAD_PSEUDO_HEADER
        return
    at, more = ERF_HEADER, u8(content, ERF_TYPE) & ERF_EXTENDED
    while more and at < len(content):
        more = u8(content, at) & ERF_EXTENDED
        at += ERF_EXTENSION

    record_type = u8(content, ERF_TYPE) & ~ERF_EXTENDED
    if record_type in ERF_ETHERNET:
        _skip(frame, at + ERF_ETHERNET_PADDING, LinkType.ETHERNET.value)
    elif record_type in ERF_HDLC:
        _skip(frame, at, LinkType.PPP_HDLC.value)
    else:
        _skip(frame, at, LinkType.RAW.value if record_type in ERF_IP else KNOWN_NOT_IP)
    frame.length = be16(content, ERF_WIRE_LENGTH)
    frame.captured = min(frame.captured, frame.length)  # a record is padded


@parser
def _skip(frame: Frame, size: int, link: int) -> None:
    if size > frame.captured or link > KNOWN_NOT_IP:
        frame.link = BAD_PSEUDO_HEADER
        return
    frame.offset += size
    frame.captured -= size
    frame.length -= size
    frame.link = link
