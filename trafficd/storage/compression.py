"""Reading compressed files as streams, with every byte there is: the libraries' own readers lose the end of one that is
cut short, and wait on a pipe.
"""

import bz2
import io
import lzma
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from isal import igzip_lib

CHUNK = 1 << 18  # packed bytes read at once: few calls, and still within the CPU's cache
MAGIC_LENGTH = 4  # bytes that tell the compression
XZ_MEMORY = 1 << 28  # bytes: four times what `xz -9` needs


class CompressionError(Exception):
    """The packed data is damaged."""


class Decompressor(Protocol):
    """What all the libraries have in common: it unpacks one stream of a file."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Compression(NamedTuple):
    """One format."""

    name: str

    magics: tuple[bytes, ...]
    start: Callable[[], Decompressor]


def _start_zstd() -> Decompressor:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()


def _start_lz4() -> Decompressor:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()  # type: ignore[no-any-return]


COMPRESSIONS = (
    Compression("gzip", (b"\x1f\x8b",), lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)),
    Compression("zstd", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), _start_zstd),  # the second is pzstd's
    Compression("lz4", (b"\x04\x22\x4d\x18",), _start_lz4),
    Compression("xz", (b"\xfd7zX",), lambda: lzma.LZMADecompressor(memlimit=XZ_MEMORY)),
    Compression("bzip2", (b"BZh",), bz2.BZ2Decompressor),
)


def compression_of(start: bytes) -> Compression | None:
    """That of a file with these first bytes."""
    return next((each for each in COMPRESSIONS if start.startswith(each.magics)), None)


class Unpacked(io.RawIOBase):
    """The content of a compressed file, which may be several streams end to end."""

    def __init__(self, file: io.BufferedReader, compression: Compression, start: bytes = b"") -> None:
        """`start` is what has been read of the file already."""
        self._file = file
        self._compression = compression
        self._stream = compression.start()
        self._packed = start  # read, but not yet given to the stream
        self.is_cut_short = False  # the file has ended inside a stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Unpack until there is at least a byte to give, or the file ends."""
        while True:
            if self._stream.eof and not self._start_next_stream():
                return 0
            if self._stream.needs_input and not self._packed:
                self._packed = self._file.read1(CHUNK)
            was_starved = self._stream.needs_input and not self._packed
            packed, self._packed = self._packed, b""
            try:
                data = self._stream.decompress(packed, len(buffer))
            except MemoryError:
                raise
            except Exception as error:  # each library has its own
                raise CompressionError(f"damaged {self._compression.name} data ({error})") from error
            if data:
                buffer[: len(data)] = data
                return len(data)
            if was_starved:
                self.is_cut_short = not self._stream.eof
                return 0

    def _start_next_stream(self) -> bool:
        """False if the file has no more. Zeros may pad a stream."""
        packed = (self._stream.unused_data or b"").lstrip(b"\0")
        while not packed:
            if not (chunk := self._file.read1(CHUNK)):
                return False
            packed = chunk.lstrip(b"\0")
        self._stream, self._packed = self._compression.start(), packed
        return True


@contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedReader]:
    """A file's content, whether it is compressed or not."""
    with path.open("rb") as file:
        compression = compression_of(file.peek(MAGIC_LENGTH))
        yield io.BufferedReader(Unpacked(file, compression)) if compression else file


def is_cut_short(content: io.BufferedReader) -> bool:
    """Of content that has been read to its end: whether it is that of a compressed file which ends too soon."""
    return isinstance(content.raw, Unpacked) and content.raw.is_cut_short
