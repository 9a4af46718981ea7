"""The pcapng format. Python reads the blocks that describe a section; a kernel reads the rest."""

import struct
from collections.abc import Iterator

import numpy as np

from trafficd.bits import u16, u32
from trafficd.capture.interfaces import MAX_INTERFACES, Interfaces
from trafficd.capture.layers import LINKS
from trafficd.capture.pcap import FormatError, Unsupported, fetch_ahead
from trafficd.jit import parser, parser_kernel, wide
from trafficd.records import SECOND, Array, Row, row

MAGIC = b"\n\r\r\n"
MAX_BLOCK = 1 << 24
LAST_SECOND = 1 << 32  # as in pcap; later times would overflow

SECTION, INTERFACE, OBSOLETE_PACKET, SIMPLE_PACKET, ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6
BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
NAME, RESOLUTION, OFFSET = 2, 9, 14  # an interface's options

BLOCK_LENGTH, BODY, EMPTY_BLOCK = 4, 8, 12
TICKS_HIGH, TICKS_LOW, CAPTURED, LENGTH, PACKET_DATA = 12, 16, 20, 24, 28
SIMPLE_DATA = 12

SOURCE = row(ticks_per_second="u8", offset="i8", snap="i8", link="u2", interface="u2", used="?")


class Pcapng:
    def __init__(self, interfaces: Interfaces) -> None:
        self._interfaces = interfaces
        self._order = ""
        self._sources = np.zeros(MAX_INTERFACES, SOURCE)
        self._described = 0
        self._links: set[int] = set()
        self._time = 0

    def scan(self, data: Array, frames: Array) -> tuple[int, int]:
        """Index whole blocks at the front of `data`. Returns how many packets they hold, and their bytes."""
        if len(data) < EMPTY_BLOCK:
            return 0, 0
        if data[:4].tobytes() == MAGIC:
            return 0, self._read_section(data)
        if struct.unpack_from(self._order + "I", data.data) == (INTERFACE,):
            return 0, self._read_interface(data)
        count, used, damaged = _index(data, frames, self._order == ">", self._sources[: self._described], self._time)
        if damaged and not used:
            raise _damaged()
        if count:
            self._time = int(frames[count - 1].time)
        return count, used

    def finish(self) -> None:
        if not self._order:
            raise FormatError("damaged: it ends inside its header")
        self._end_section()
        if self._links and self._links.isdisjoint(LINKS):
            raise Unsupported(min(self._links))

    def _end_section(self) -> None:
        sources = self._sources[: self._described]
        self._links.update(sources["link"][sources["used"]].tolist())
        self._described = 0

    def _read_section(self, data: Array) -> int:
        order = BYTE_ORDERS.get(data[BODY : BODY + 4].tobytes())
        if order is None:
            raise _damaged()
        if not (body := _body(data, order, least=16)):
            return 0
        if (major := struct.unpack_from(order + "4xH", body)[0]) != 1:
            raise FormatError(f"pcapng version {major} is not supported; convert it with `editcap -F pcap`")
        self._end_section()
        self._order = order
        return EMPTY_BLOCK + len(body)

    def _read_interface(self, data: Array) -> int:
        if not (body := _body(data, self._order, least=8)):
            return 0
        if self._described == MAX_INTERFACES:
            raise FormatError(f"a section describes more than {MAX_INTERFACES} interfaces, which is the limit")
        link, snap = struct.unpack_from(self._order + "H2xI", body)
        options = dict(_options(body, 8, self._order))
        resolution = (options.get(RESOLUTION) or b"\x06")[0]
        ticks = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
        offset = options.get(OFFSET, bytes(8))
        if ticks >= 1 << 64 or len(offset) != 8:
            raise FormatError("damaged: an interface has an impossible time scale")
        seconds = min(max(struct.unpack(self._order + "q", offset)[0], -LAST_SECOND), LAST_SECOND)
        name = self._interfaces.number(options.get(NAME, b"").rstrip(b"\0").decode(errors="replace"))
        self._sources[self._described] = (ticks, seconds, snap or MAX_BLOCK, link, name, False)
        self._described += 1
        return EMPTY_BLOCK + len(body)


def _damaged() -> FormatError:
    return FormatError("damaged: a block contradicts itself")


def _body(data: Array, order: str, least: int) -> bytes:
    """The body of the first block, or nothing until all of it has arrived."""
    (length,) = struct.unpack_from(order + "I", data.data, BLOCK_LENGTH)
    if not EMPTY_BLOCK + least <= length <= MAX_BLOCK:
        raise _damaged()
    return data[BODY : length - 4].tobytes() if length <= len(data) else b""


def _options(body: bytes, at: int, order: str) -> Iterator[tuple[int, bytes]]:
    while at + 4 <= len(body):
        code, length = struct.unpack_from(order + "HH", body, at)
        if code == 0:
            return
        yield code, body[at + 4 : at + 4 + length]
        at += 4 + (length + 3 & ~3)


@parser_kernel
def _index(data: Array, frames: Array, big: bool, sources: Array, time: int) -> tuple[int, int, bool]:
    count = at = 0
    while count < len(frames) and at + EMPTY_BLOCK <= len(data):
        kind = u32(data, at, big)
        if kind in (SECTION, INTERFACE):
            break
        length = u32(data, at + BLOCK_LENGTH, big)
        if not EMPTY_BLOCK <= length <= MAX_BLOCK:
            return count, at, True
        if at + length > len(data):
            break
        fetch_ahead(data, at, length)
        if u32(data, at + length - 4, big) != length:
            return count, at, True
        if kind in (ENHANCED_PACKET, SIMPLE_PACKET, OBSOLETE_PACKET):
            frame = frames[count]
            frame.time = time  # a simple packet has none of its own
            if not _read_packet(data[at : at + length - 4], kind, big, sources, frame):
                return count, at, True
            frame.offset += at
            time = frame.time
            count += 1
        at += length
    return count, at, False


@parser
def _read_packet(block: Array, kind: int, big: bool, sources: Array, frame: Row) -> bool:
    start = SIMPLE_DATA if kind == SIMPLE_PACKET else PACKET_DATA
    if len(block) < start:
        return False
    number = 0 if kind == SIMPLE_PACKET else u32(block, BODY, big) if kind == ENHANCED_PACKET else u16(block, BODY, big)
    if number >= len(sources):
        return False
    source = sources[number]
    if kind == SIMPLE_PACKET:
        length = u32(block, BODY, big)
        captured = min(length, source.snap, len(block) - start)
    else:
        length, captured = u32(block, LENGTH, big), u32(block, CAPTURED, big)
        frame.time = _time(u32(block, TICKS_HIGH, big) << 32 | u32(block, TICKS_LOW, big), source)
    frame.offset = start
    frame.captured = captured
    frame.length = max(length, captured)
    frame.link = source.link
    frame.interface = source.interface
    source.used = True
    return start + captured <= len(block)


@parser
def _time(ticks: int, source: Row) -> int:
    whole = np.uint64(ticks) // source.ticks_per_second
    fraction = (np.uint64(ticks) - whole * source.ticks_per_second) * (SECOND / source.ticks_per_second)
    seconds = wide(min(whole, np.uint64(2 * LAST_SECOND))) + source.offset
    return min(max(seconds, 0), LAST_SECOND) * SECOND + int(fraction)
