"""One file or pipe as batches of frames, whatever its format and compression."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np

from trafficd.capture import pseudo_headers
from trafficd.capture.errors import CutShort, FormatError
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.pcap import Pcap
from trafficd.capture.pcapng import Pcapng
from trafficd.capture.pipe import Pipe
from trafficd.core.frames import Frame, FrameBatch
from trafficd.storage.compression import MAGIC_LENGTH, CompressionError, Unpacked, compression_of, is_cut_short
from trafficd.storage.formats import PCAP_BYTE_ORDERS, PCAPNG_MAGIC, ZIP_MAGIC
from trafficd.storage.paths import STDIO

MAX_FRAMES = 1 << 15  # in a batch: enough for a whole chunk of all but the smallest frames


def open_capture(path: Path, stack: ExitStack, ended: Event | None = None) -> io.BufferedReader:
    """Setting `ended` ends a pipe, except on Windows, which cannot wait for one with a time limit."""
    is_stdin = path == STDIO
    raw = stack.enter_context(io.FileIO(sys.stdin.fileno() if is_stdin else os.fspath(path), closefd=not is_stdin))
    can_be_ended = os.name == "posix" and not raw.seekable()
    # With more than a byte in its buffer, `readinto1` would sit on that and wait for a pipe.
    return io.BufferedReader(Pipe(raw, ended) if ended and can_be_ended else raw, 1)


def parse(file: io.BufferedReader, interfaces: Interfaces, chunk: int) -> Iterator[FrameBatch]:
    """A capture's frames, read up to `chunk` bytes at a time. Raises `FormatError` or `CutShort` where it fails."""
    content, magic = file, file.read(MAGIC_LENGTH)
    try:
        if compression := compression_of(magic):
            content = io.BufferedReader(Unpacked(file, compression, magic), 1)
            magic = content.read(MAGIC_LENGTH)
            if not magic and is_cut_short(content):
                raise FormatError(f"damaged: its {compression.name} data ends before the capture's header")
        yield from _scan(content, magic, interfaces, chunk)
    except CompressionError as error:
        raise FormatError(str(error)) from error


def _scan(content: io.BufferedReader, magic: bytes, interfaces: Interfaces, chunk: int) -> Iterator[FrameBatch]:
    """`magic` is what has been read of the content already."""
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
                pseudo_headers.unwrap(data, frames[:count])
                yield FrameBatch(data, frames[:count])
            data = data[used:]
        held = len(data)
        buffer[:held] = data
    scanner.finish()
    if held or is_cut_short(content):
        raise CutShort


def _scanner_for(magic: bytes, interfaces: Interfaces) -> Pcap | Pcapng:
    if magic in PCAP_BYTE_ORDERS:
        return Pcap()
    if magic == PCAPNG_MAGIC:
        return Pcapng(interfaces)
    if magic == bytes(MAGIC_LENGTH):
        raise FormatError("damaged: it starts with zeros, as after a crash or on a full disk")
    if magic == ZIP_MAGIC:
        raise FormatError("a zip archive, not a capture; unpack it first")
    if not magic:
        raise FormatError("it is empty, without even a capture's header")
    raise FormatError("not a pcap or pcapng capture; convert another tool's format with `editcap -F pcapng`")
