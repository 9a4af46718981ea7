"""Capture files and pipes as streams of batches."""

import io
import logging
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib

from trafficd.capture import pcap, pcapng
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.pcap import FormatError
from trafficd.files import STANDARD_STREAM, InputError
from trafficd.records import FRAME, Batch

log = logging.getLogger(__name__)

CHUNK = 1 << 21
BATCH = 1 << 13
GZIP = b"\x1f"  # no capture starts with this byte
CAPTURE_NAME = re.compile(r"\.(pcap|pcapng|cap)\d*(\.gz)?$", re.IGNORECASE)
CORRUPT_GZIP = (igzip.BadGzipFile, isal_zlib.error)


def read(
    path: Path, interfaces: Interfaces, progress: Callable[[int], None] | None = None, chunk: int = CHUNK
) -> Generator[Batch]:
    """The capture's frames, as soon as they arrive. `progress` hears of each stretch of the file read."""
    try:
        with ExitStack() as stack:
            file, stream = _open(path, stack)
            position = 0
            for batch in _batches(path, stream, interfaces, chunk):
                yield batch
                if progress and file.seekable():
                    progress(file.tell() - position)
                    position = file.tell()
    except FormatError as error:
        raise InputError(path, error) from error
    except CORRUPT_GZIP as error:
        raise InputError(path, f"damaged gzip data ({error})") from error


def _open(path: Path, stack: ExitStack) -> tuple[io.BufferedReader, io.BufferedIOBase]:
    """The file, and its content once any compression is undone."""
    piped = path == STANDARD_STREAM
    file = stack.enter_context(open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped))  # noqa: SIM115
    if file.peek(1).startswith(GZIP):
        return file, stack.enter_context(igzip.IGzipFile(fileobj=file))  # type: ignore[no-untyped-call]
    return file, file


def _format(magic: bytes, interfaces: Interfaces) -> pcap.Pcap | pcapng.Pcapng:
    if magic in pcap.MAGICS:
        return pcap.Pcap()
    if magic == pcapng.MAGIC:
        return pcapng.Pcapng(interfaces)
    if not magic:
        raise FormatError("it is empty, without even a capture's header")
    raise FormatError("not a pcap or pcapng capture; convert another tool's format with `editcap -F pcapng`")


def _batches(path: Path, stream: io.BufferedIOBase, interfaces: Interfaces, chunk: int) -> Iterator[Batch]:
    try:
        magic = stream.read(4)
    except EOFError:
        raise FormatError("damaged: it ends inside its header") from None
    form = _format(magic, interfaces)
    buffer, frames = np.empty(chunk, np.uint8), np.empty(BATCH, FRAME)
    buffer[:4], held, cut = list(magic), 4, False
    while True:
        if held == len(buffer):  # one record fills it; the formats bound how often
            buffer = np.concatenate((buffer, np.empty_like(buffer)))
        try:
            arrived = stream.readinto1(buffer[held:].data)
        except EOFError:
            arrived, cut = 0, True
        if not arrived:
            break
        data = buffer[: held + arrived]
        while (found := form.scan(data, frames)) != (0, 0):
            count, used = found
            if count:
                yield Batch(data, frames[:count])
            data = data[used:]
        held = len(data)
        buffer[:held] = data
    form.finish()
    if held or cut:
        log.warning("%s: cut short in its last packet; the whole ones were used", path)


def is_capture(path: Path) -> bool:
    with suppress(EOFError, *CORRUPT_GZIP), ExitStack() as stack:
        return _open(path, stack)[1].read(4) in (*pcap.MAGICS, pcapng.MAGIC)
    return False


def find(paths: Iterable[Path], also: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """The named files, and the captures at any depth of the named folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = [path]
        if path != STANDARD_STREAM and path.is_dir():
            files = [file for file in _visible(path) if also(file) or _belongs(file)]
            if not files:
                raise InputError(path, "there are no captures in this folder")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _visible(folder: Path) -> list[Path]:
    shown = (file for file in folder.rglob("*") if not any(p.startswith(".") for p in file.relative_to(folder).parts))
    return sorted(file for file in shown if file.is_file())


def _belongs(file: Path) -> bool:
    """A file named like a capture belongs even if it is none, to be reported. An empty one was only just rotated in."""
    return file.stat().st_size > 0 and (bool(CAPTURE_NAME.search(file.name)) or is_capture(file))


def start_time(path: Path) -> int:
    """When a capture begins: the median of its first three packets, since one may be a stray."""
    if not path.is_file():  # a pipe can be read only once
        return 0
    log.disabled = True  # the real reading will warn
    try:
        with closing(read(path, Interfaces(), chunk=1 << 13)) as batches:
            batch = next(batches, None)
            return int(np.sort(times := batch.frames["time"][:3])[(len(times) - 1) // 2]) if batch else 0
    finally:
        log.disabled = False
