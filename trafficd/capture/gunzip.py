"""Streaming gzip that yields every byte there is: the libraries' readers lose the end of a file cut short."""

import io
from typing import Any

from isal import igzip_lib

from trafficd.capture.errors import FormatError

CHUNK = 1 << 18  # packed bytes read at once: few calls, and still within the CPU's cache


class Gunzip(io.RawIOBase):
    """The content of a gzip file, which may be several members end to end."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Unpack until there is at least a byte to give, or the file ends."""
        data = b""
        while not data:
            packed = self._member.unused_data if self._member.eof else b""
            if not packed and (self._member.eof or self._member.needs_input):
                packed = self._file.read1(CHUNK)
                if not packed:
                    return 0
            if self._member.eof:
                self._member = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
            try:
                data = self._member.decompress(packed, len(buffer))
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise FormatError(f"damaged gzip data ({error})") from error
        buffer[: len(data)] = data
        return len(data)
