"""The classic pcap format, as in pcap-savefile(5): a file header, and then a small header before each frame."""

import struct
from typing import NamedTuple

from trafficd.capture.errors import ZEROS, FormatError, UnsupportedLink
from trafficd.core.bits import u32
from trafficd.core.frames import SUPPORTED_LINKS, Frame
from trafficd.core.jit import CACHE_LINE, inline, parser_kernel, prefetch
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND
from trafficd.storage.formats import PCAP_BYTE_ORDERS, PCAP_MICRO, PCAP_MODIFIED, PCAP_NANO

MAX_FRAME = 1 << 20  # above the 512 kB of Linux's BIG TCP; a longer claim is damage
USUAL_MAX_FRAME = 1 << 18  # libpcap's own limit; a longer frame must be within the file's snap length
PREFETCH_BYTES = 4096  # some ten frames ahead, which is time enough for memory to answer

FILE_HEADER = 24
SECONDS, FRACTION, CAPTURED, LENGTH = 0, 4, 8, 12  # offsets in a frame's header

# By magic number: nanoseconds in a tick, and the size of a frame's header.
VARIANTS = {PCAP_MICRO: (1000, 16), PCAP_NANO: (1, 16), PCAP_MODIFIED: (1000, 24)}


class _Layout(NamedTuple):
    """What the file header says."""

    big_endian: bool
    tick: int  # nanoseconds
    header_size: int  # of each frame
    link: int
    max_frame: int


class Pcap:
    """Finds the frames of one pcap file, as its bytes arrive."""

    def __init__(self) -> None:
        self._layout: _Layout | None = None

    def scan(self, data: Array, frames: Rows[Frame]) -> tuple[int, int]:
        """Index the whole frames at the front of `data`. Returns how many, and the bytes that were used up."""
        if self._layout is None:
            return 0, self._read_header(data)
        count, used, damaged = _index(data, frames, self._layout)
        if damaged and not count:  # else those before the damage go first
            is_blank = not data[: self._layout.header_size].any()
            raise FormatError(ZEROS if is_blank else "damaged: a packet has an impossible length")
        return count, used

    def finish(self) -> None:
        """Raise a `FormatError` if the file must not end here."""
        if self._layout is None:
            raise FormatError("damaged: it ends inside its header")

    def _read_header(self, data: Array) -> int:
        """Returns the bytes used: none until the whole header has arrived."""
        if len(data) < FILE_HEADER:
            return 0
        order = PCAP_BYTE_ORDERS[data[:4].tobytes()]
        magic, major, snap_length, link = struct.unpack_from(order + "IH10xII", data.data)
        if major != 2:
            raise FormatError(f"damaged: there is no pcap version {major}")
        link &= 0xFFFF  # the rest tells of checksum trailers
        if link not in SUPPORTED_LINKS:
            raise UnsupportedLink(link)
        max_frame = min(max(snap_length, USUAL_MAX_FRAME), MAX_FRAME)
        self._layout = _Layout(order == ">", *VARIANTS[magic], link, max_frame)
        return FILE_HEADER


@inline
def prefetch_ahead(data: Array, at: int, length: int) -> None:
    """Only a frame's header tells where the next one lies, so fetch all that is a little further on."""
    for byte in range(at, at + min(length, PREFETCH_BYTES), CACHE_LINE):
        prefetch(data, byte + PREFETCH_BYTES)


@parser_kernel
def _index(data: Array, frames: Rows[Frame], layout: _Layout) -> tuple[int, int, bool]:
    """Returns how many frames were found, the bytes that they take, and whether damage follows them."""
    big_endian, tick, header_size, link, max_frame = layout
    count = at = 0
    while count < len(frames) and at + header_size <= len(data):
        captured = u32(data, at + CAPTURED, big_endian)
        is_blank = (
            captured == 0 and u32(data, at + LENGTH, big_endian) == 0 and u32(data, at + SECONDS, big_endian) == 0
        )
        if captured > max_frame or is_blank:
            return count, at, True
        if at + header_size + captured > len(data):
            break
        prefetch_ahead(data, at, header_size + captured)
        frame = frames[count]
        frame.time = u32(data, at + SECONDS, big_endian) * SECOND + u32(data, at + FRACTION, big_endian) * tick
        frame.offset = at + header_size
        frame.captured = captured
        frame.length = max(u32(data, at + LENGTH, big_endian), captured)
        frame.link = link
        frame.interface = 0
        count += 1
        at += header_size + captured
    return count, at, False
