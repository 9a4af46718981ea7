"""The classic pcap format."""

import struct

from trafficd.bits import u32
from trafficd.capture.layers import LINKS
from trafficd.jit import CACHE_LINE, inline, parser_kernel, prefetch
from trafficd.records import SECOND, Array

MAX_FRAME = 1 << 20
USUAL_MAX_FRAME = 1 << 18  # libpcap's own limit; a longer frame must be within the file's snap length

LOOK_AHEAD = 4096

FILE_HEADER = 24
SECONDS, FRACTION, CAPTURED, LENGTH = 0, 4, 8, 12

# Magic number: nanoseconds in a tick, and the size of a record's header.
VARIANTS = {0xA1B2C3D4: (1000, 16), 0xA1B23C4D: (1, 16), 0xA1B2CD34: (1000, 24)}
MAGICS = {struct.pack(order + "I", magic): order for magic in VARIANTS for order in "<>"}


class FormatError(Exception):
    """What is wrong with a capture; the reader adds which file it is."""


class Unsupported(FormatError):
    def __init__(self, link: int) -> None:
        super().__init__(f"link type {link} is not supported; if it carries IP, rewrap it with `editcap -T`")


class Pcap:
    def __init__(self) -> None:
        self._layout: tuple[bool, int, int, int, int] | None = None

    def scan(self, data: Array, frames: Array) -> tuple[int, int]:
        """Index whole records at the front of `data`. Returns how many, and the bytes they take."""
        if self._layout is None:
            return 0, self._read_header(data)
        count, used, damaged = _index(data, frames, *self._layout)
        if damaged and not count:
            raise FormatError("damaged: a packet has an impossible length")
        return count, used

    def finish(self) -> None:
        if self._layout is None:
            raise FormatError("damaged: it ends inside its header")

    def _read_header(self, data: Array) -> int:
        if len(data) < FILE_HEADER:
            return 0
        order = MAGICS[data[:4].tobytes()]
        magic, major, snap, link = struct.unpack_from(order + "IH10xII", data.data)
        if major != 2:
            raise FormatError(f"damaged: there is no pcap version {major}")
        link &= 0xFFFF  # the rest tells of checksum trailers
        if link not in LINKS:
            raise Unsupported(link)
        self._layout = (order == ">", *VARIANTS[magic], link, min(max(snap, USUAL_MAX_FRAME), MAX_FRAME))
        return FILE_HEADER


@inline
def fetch_ahead(data: Array, at: int, length: int) -> None:
    """Only a record tells where the next one lies, so fetch all that is a little further on."""
    for byte in range(at, at + min(length, LOOK_AHEAD), CACHE_LINE):
        prefetch(data, byte + LOOK_AHEAD)


@parser_kernel
def _index(
    data: Array, frames: Array, big: bool, tick: int, header: int, link: int, longest: int
) -> tuple[int, int, bool]:
    count = at = 0
    while count < len(frames) and at + header <= len(data):
        captured = u32(data, at + CAPTURED, big)
        if captured > longest:
            return count, at, True
        if at + header + captured > len(data):
            break
        fetch_ahead(data, at, header + captured)
        frame = frames[count]
        frame.time = u32(data, at + SECONDS, big) * SECOND + u32(data, at + FRACTION, big) * tick
        frame.offset = at + header
        frame.captured = captured
        frame.length = max(u32(data, at + LENGTH, big), captured)
        frame.link = link
        frame.interface = 0
        count += 1
        at += header + captured
    return count, at, False
