"""Telling what kind of file something is, by its first bytes and its name."""

import os
import re
import struct
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from trafficd.storage.compression import CompressionError, open_unpacked

# pcap's magic numbers: with microseconds, with nanoseconds, and Kuznetzov's modified format.
PCAP_MICRO, PCAP_NANO, PCAP_MODIFIED = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
PCAP_BYTE_ORDERS = {  # by a file's first four bytes, as `struct` writes them
    struct.pack(order + "I", magic): order for magic in (PCAP_MICRO, PCAP_NANO, PCAP_MODIFIED) for order in "<>"
}
PCAPNG_MAGIC = b"\n\r\r\n"
CAPTURE_MAGICS = {*PCAP_BYTE_ORDERS, PCAPNG_MAGIC}
COMPRESSED_SUFFIX = r"(\.(gz|zstd?|lz4|xz|bz2))?"
CAPTURE_NAME = re.compile(rf"\.(pcap|pcapng|cap)\d*{COMPRESSED_SUFFIX}$", re.IGNORECASE)  # tcpdump numbers its files
ZIP_MAGIC = b"PK\3\4"
START_LENGTH = 512  # bytes: enough to tell text from binary data
PAGE_START = b"<!doctype html"
TUNED_HEADING = b"# From `trafficd tune`, for `trafficd train --config`.\n"


class FileKind(Enum):
    """The kinds of file that the overwrite guard tells apart."""

    CAPTURE = auto()
    ARCHIVE = auto()  # a model, baseline or inventory, or any other zip file
    PAGE = auto()
    TUNED_SETTINGS = auto()  # written by `tune`
    OTHER = auto()


def content_start(path: Path) -> bytes:
    """A file's first bytes once any compression is undone or, if that fails, as they are."""
    with suppress(CompressionError), open_unpacked(path) as content:
        return content.read(START_LENGTH)
    with path.open("rb") as file:
        return file.read(START_LENGTH)


def kind_of(path: Path) -> FileKind:
    """What an existing file holds. One that may not be read is known by its name alone."""
    start = b""
    if os.access(path, os.R_OK):
        with path.open("rb") as file:
            start = file.read(len(TUNED_HEADING))
        if content_start(path)[:4] in CAPTURE_MAGICS:
            return FileKind.CAPTURE
    if CAPTURE_NAME.search(path.name):
        return FileKind.CAPTURE
    if start.startswith(ZIP_MAGIC):
        return FileKind.ARCHIVE
    if start == TUNED_HEADING:
        return FileKind.TUNED_SETTINGS
    if start.lower().startswith(PAGE_START) or path.suffix.lower() in (".html", ".htm"):
        return FileKind.PAGE
    return FileKind.OTHER
