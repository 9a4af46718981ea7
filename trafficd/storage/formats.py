"""Telling what kind of file something is, by its first bytes and its name."""

import os
import re
import struct
from enum import Enum, auto
from pathlib import Path

# pcap's magic numbers: with microseconds, with nanoseconds, and Kuznetzov's modified format.
PCAP_MICRO, PCAP_NANO, PCAP_MODIFIED = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
PCAP_BYTE_ORDERS = {  # by a file's first four bytes, as `struct` writes them
    struct.pack(order + "I", magic): order for magic in (PCAP_MICRO, PCAP_NANO, PCAP_MODIFIED) for order in "<>"
}
PCAPNG_MAGIC = b"\n\r\r\n"
CAPTURE_MAGICS = {*PCAP_BYTE_ORDERS, PCAPNG_MAGIC}
CAPTURE_NAME = re.compile(r"\.(pcap|pcapng|cap)\d*(\.gz)?$", re.IGNORECASE)  # tcpdump numbers rotated files
ZIP_MAGIC = b"PK\3\4"
PAGE_START = b"<!doctype html"
TUNED_HEADING = b"# From `trafficd tune`, for `trafficd train --config`.\n"


class FileKind(Enum):
    """The kinds of file that the overwrite guard tells apart."""

    CAPTURE = auto()
    ARCHIVE = auto()  # a model, baseline or inventory, or any other zip file
    PAGE = auto()
    TUNED_SETTINGS = auto()  # written by `tune`
    OTHER = auto()


def kind_of(path: Path) -> FileKind:
    """What an existing file holds. One that may not be read is known by its name alone."""
    start = b""
    if os.access(path, os.R_OK):
        with path.open("rb") as file:
            start = file.read(len(TUNED_HEADING))
    if start[:4] in CAPTURE_MAGICS or CAPTURE_NAME.search(path.name):
        return FileKind.CAPTURE
    if start.startswith(ZIP_MAGIC):
        return FileKind.ARCHIVE
    if start == TUNED_HEADING:
        return FileKind.TUNED_SETTINGS
    if start.lower().startswith(PAGE_START) or path.suffix.lower() in (".html", ".htm"):
        return FileKind.PAGE
    return FileKind.OTHER
