"""One file or pipe as batches of frames, whatever its format and compression."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np

from trafficd.capture.errors import CutShort, FormatError
from trafficd.capture.gunzip import Gunzip
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.pcap import Pcap
from trafficd.capture.pcapng import Pcapng
from trafficd.capture.pipe import Pipe
from trafficd.core.frames import Frame, FrameBatch
from trafficd.storage.formats import PCAP_BYTE_ORDERS, PCAPNG_MAGIC
from trafficd.storage.paths import STDIO

MAX_FRAMES = 1 << 15  # in a batch: enough for a whole chunk of all but the smallest frames
GZIP_START = b"\x1f"  # no capture starts with this byte


def open_capture(
    path: Path, stack: ExitStack, ended: Event | None = None
) -> tuple[io.BufferedReader, io.BufferedIOBase]:
    """The file, and its content once any compression is undone. Setting `ended` ends a pipe."""
    is_stdin = path == STDIO
    raw = stack.enter_context(io.FileIO(sys.stdin.fileno() if is_stdin else os.fspath(path), closefd=not is_stdin))
    # With more than a byte in its buffer, `readinto1` would sit on that and wait for a pipe.
    file: io.BufferedReader = io.BufferedReader(Pipe(raw, ended) if ended and not raw.seekable() else raw, 1)
    if file.peek(1).startswith(GZIP_START):
        return file, io.BufferedReader(Gunzip(file), 1)
    return file, file


def parse(content: io.BufferedIOBase, interfaces: Interfaces, chunk: int) -> Iterator[FrameBatch]:
    """A capture's frames, read up to `chunk` bytes at a time. Raises `FormatError` or `CutShort` where it fails."""
    magic = content.read(4)
    scanner = _scanner_for(magic, interfaces)
    buffer, frames = np.empty(chunk, np.uint8), Frame.zeros(MAX_FRAMES)
    held = len(magic)  # bytes at the front of the buffer that are yet to be scanned
    buffer[:held] = list(magic)
    while True:
        if held == len(buffer):  # one frame fills it; the formats bound how often
            buffer = np.concatenate((buffer, np.empty_like(buffer)))
        arrived = content.readinto1(buffer[held:].data)
        if not arrived:
            break
        data = buffer[: held + arrived]
        while True:
            count, used = scanner.scan(data, frames)
            if not used:
                break
            if count:
                yield FrameBatch(data, frames[:count])
            data = data[used:]
        held = len(data)
        buffer[:held] = data
    scanner.finish()
    if held:
        raise CutShort


def _scanner_for(magic: bytes, interfaces: Interfaces) -> Pcap | Pcapng:
    if magic in PCAP_BYTE_ORDERS:
        return Pcap()
    if magic == PCAPNG_MAGIC:
        return Pcapng(interfaces)
    if not magic:
        raise FormatError("it is empty, without even a capture's header")
    raise FormatError("not a pcap or pcapng capture; convert another tool's format with `editcap -F pcapng`")
