"""The pcapng format (draft-ietf-opsawg-pcapng). Python reads the blocks that describe a section; a kernel the rest."""

import struct
from collections.abc import Iterator

import numpy as np

from trafficd.capture.errors import ZEROS, FormatError, UnsupportedLink
from trafficd.capture.interfaces import MAX_INTERFACES, Interfaces
from trafficd.capture.pcap import prefetch_ahead
from trafficd.core.bits import round_up, u16, u32
from trafficd.core.frames import SUPPORTED_LINKS, Frame
from trafficd.core.jit import int64, parser, parser_kernel
from trafficd.core.rows import Array, Bool, Int64, Row, Rows, UInt16, UInt64
from trafficd.core.times import SECOND
from trafficd.storage.formats import PCAPNG_MAGIC

MAX_BLOCK = 1 << 24  # libpcap's limit too; a longer claim is damage
LAST_SECOND = 1 << 32  # as in pcap; later times would overflow

SECTION, INTERFACE, OBSOLETE_PACKET, SIMPLE_PACKET, ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6  # types of block
BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
NAME, RESOLUTION, OFFSET = 2, 9, 14  # an interface's options

BLOCK_LENGTH, BODY = 4, 8  # offsets in any block, which ends with its length again
EMPTY_BLOCK = 12  # bytes
TICKS_HIGH, TICKS_LOW, CAPTURED, LENGTH, PACKET_DATA = 12, 16, 20, 24, 28  # offsets in a packet's block
SIMPLE_DATA = 12


class Description(Row):
    """What an interface description block says."""

    ticks_per_second: UInt64
    offset: Int64  # seconds to add to each time
    snap_length: Int64  # bytes
    link: UInt16  # a link type
    interface: UInt16  # its number in `Interfaces`
    used: Bool  # some packet came from it


class Pcapng:
    """Finds the frames of one pcapng file, as its bytes arrive."""

    def __init__(self, interfaces: Interfaces) -> None:
        self._interfaces = interfaces
        self._order = ""  # of this section's bytes, as `struct` writes it
        self._descriptions = Description.zeros(MAX_INTERFACES)
        self._described = 0  # how many of those belong to this section
        self._links: set[int] = set()  # of the packets in earlier sections
        self._time = 0  # of the latest packet

    def scan(self, data: Array, frames: Rows[Frame]) -> tuple[int, int]:
        """Index whole blocks at the front of `data`. Returns how many packets they hold, and their bytes."""
        if len(data) < EMPTY_BLOCK:
            return 0, 0
        if data[:4].tobytes() == PCAPNG_MAGIC:
            return 0, self._read_section(data)
        if struct.unpack_from(self._order + "I", data.data) == (INTERFACE,):
            return 0, self._read_interface(data)
        count, used, damaged = _index(
            data, frames, self._order == ">", self._descriptions[: self._described], self._time
        )
        if damaged and not used:
            raise _damaged() if data[:EMPTY_BLOCK].any() else FormatError(ZEROS)
        if count:
            self._time = int(frames[count - 1].time)
        return count, used

    def finish(self) -> None:
        """Raise a `FormatError` if the file must not end here, or none of it could be decoded."""
        if not self._order:
            raise FormatError("damaged: it ends inside its header")
        self._end_section()
        if self._links and self._links.isdisjoint(SUPPORTED_LINKS):
            raise UnsupportedLink(min(self._links))

    def _end_section(self) -> None:
        descriptions = self._descriptions[: self._described]
        self._links.update(descriptions[Description.link][descriptions[Description.used]].tolist())
        self._described = 0

    def _read_section(self, data: Array) -> int:
        """Returns the bytes used: none until the whole block has arrived."""
        order = BYTE_ORDERS.get(data[BODY : BODY + 4].tobytes())
        if order is None:
            raise _damaged()
        if not (body := _body(data, order, min_size=16)):
            return 0
        (major,) = struct.unpack_from(order + "4xH", body)
        if major != 1:
            raise FormatError(f"pcapng version {major} is not supported; convert it with `editcap -F pcap`")
        self._end_section()
        self._order = order
        return EMPTY_BLOCK + len(body)

    def _read_interface(self, data: Array) -> int:
        """Returns the bytes used: none until the whole block has arrived."""
        if not (body := _body(data, self._order, min_size=8)):
            return 0
        if self._described == MAX_INTERFACES:
            raise FormatError(f"a section describes more than {MAX_INTERFACES} interfaces, which is the limit")
        link, snap_length = struct.unpack_from(self._order + "H2xI", body)
        options = dict(_options(body, 8, self._order))
        resolution = (options.get(RESOLUTION) or b"\x06")[0]  # a power of ten, or with the top bit of two
        ticks = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
        offset = options.get(OFFSET, bytes(8))
        if ticks >= 1 << 64 or len(offset) != 8:
            raise FormatError("damaged: an interface has an impossible time scale")
        seconds = min(max(struct.unpack(self._order + "q", offset)[0], -LAST_SECOND), LAST_SECOND)
        name = self._interfaces.number(options.get(NAME, b"").rstrip(b"\0").decode(errors="replace"))
        self._descriptions[self._described] = (ticks, seconds, snap_length or MAX_BLOCK, link, name, False)
        self._described += 1
        return EMPTY_BLOCK + len(body)


def _damaged() -> FormatError:
    return FormatError("damaged: a block contradicts itself")


def _body(data: Array, order: str, min_size: int) -> bytes:
    """The body of the first block, or nothing until all of it has arrived."""
    (length,) = struct.unpack_from(order + "I", data.data, BLOCK_LENGTH)
    if not EMPTY_BLOCK + min_size <= length <= MAX_BLOCK:
        raise _damaged()
    return data[BODY : length - 4].tobytes() if length <= len(data) else b""


def _options(body: bytes, at: int, order: str) -> Iterator[tuple[int, bytes]]:
    """The code and value of each option from this offset on."""
    while at + 4 <= len(body):
        code, length = struct.unpack_from(order + "HH", body, at)
        if code == 0:
            return
        yield code, body[at + 4 : at + 4 + length]
        at += 4 + round_up(length, 4)


@parser_kernel
def _index(
    data: Array, frames: Rows[Frame], big_endian: bool, descriptions: Rows[Description], time: int
) -> tuple[int, int, bool]:
    """Index packets up to the next block that Python must read.

    Returns how many were found, the bytes that were passed, and whether damage follows them.
    """
    count = at = 0
    while count < len(frames) and at + EMPTY_BLOCK <= len(data):
        kind = u32(data, at, big_endian)
        if kind in (SECTION, INTERFACE):
            break
        length = u32(data, at + BLOCK_LENGTH, big_endian)
        if not EMPTY_BLOCK <= length <= MAX_BLOCK:
            return count, at, True
        if at + length > len(data):
            break
        prefetch_ahead(data, at, length)
        if u32(data, at + length - 4, big_endian) != length:
            return count, at, True
        if kind in (ENHANCED_PACKET, SIMPLE_PACKET, OBSOLETE_PACKET):
            frame = frames[count]
            frame.time = time  # a simple packet has none of its own
            if not _read_packet(data[at : at + length - 4], kind, big_endian, descriptions, frame):
                return count, at, True
            frame.offset += at
            time = frame.time
            count += 1
        at += length
    return count, at, False


@parser
def _read_packet(block: Array, kind: int, big_endian: bool, descriptions: Rows[Description], frame: Frame) -> bool:
    """Fill in the frame, with its offset counted from the block's start. False if the block is damaged."""
    start = SIMPLE_DATA if kind == SIMPLE_PACKET else PACKET_DATA
    if len(block) < start:
        return False
    number = 0
    if kind == ENHANCED_PACKET:
        number = u32(block, BODY, big_endian)
    elif kind == OBSOLETE_PACKET:
        number = u16(block, BODY, big_endian)
    if number >= len(descriptions):
        return False
    description = descriptions[number]
    if kind == SIMPLE_PACKET:
        length = u32(block, BODY, big_endian)
        captured = min(length, description.snap_length, len(block) - start)
    else:
        length, captured = u32(block, LENGTH, big_endian), u32(block, CAPTURED, big_endian)
        ticks = (u32(block, TICKS_HIGH, big_endian) << 32) | u32(block, TICKS_LOW, big_endian)
        frame.time = _time(ticks, description)
    frame.offset = start
    frame.captured = captured
    frame.length = max(length, captured)
    frame.link = description.link
    frame.interface = description.interface
    description.used = True
    return start + captured <= len(block)


@parser
def _time(ticks: int, description: Description) -> int:
    """An unsigned count of ticks as a time, kept between 1970 and 2106."""
    whole = np.uint64(ticks) // description.ticks_per_second
    fraction = (np.uint64(ticks) - whole * description.ticks_per_second) * (SECOND / description.ticks_per_second)
    seconds = int64(min(whole, np.uint64(2 * LAST_SECOND))) + description.offset
    return min(max(seconds, 0), LAST_SECOND) * SECOND + int(fraction)
