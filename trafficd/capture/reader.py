"""Capture files and pipes as streams of batches."""

import io
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import numpy as np

from trafficd.capture import pcap, pcapng
from trafficd.capture.gunzip import Gunzip
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.pcap import FormatError, Unsupported
from trafficd.capture.pipe import Pipe
from trafficd.files import CAPTURE_MAGICS, CAPTURE_NAME, STANDARD_STREAM, InputError, describe
from trafficd.records import FRAME, SECOND, Array, Batch, Horizon

log = logging.getLogger(__name__)

CHUNK = 1 << 22
BATCH = 1 << 15
MOST_MERGED = 64
FOREVER, DAY = 1 << 62, 86400 * SECOND
GZIP = b"\x1f"  # no capture starts with this byte


class CutShort(Exception):
    pass


@dataclass
class Reader:
    """Reads captures. Of one that is damaged part of the way through, the packets before the damage are used.

    Such a partial result must not replace a whole one, so it is an error instead if an output is `precious`.
    """

    precious: Path | None = None
    progress: Callable[[int], None] = lambda _: None  # hears of each stretch of bytes read
    interfaces: Interfaces = field(default_factory=Interfaces)
    ended: Event = field(default_factory=Event)  # setting it ends any pipe
    warnings: list[str] = field(default_factory=list)  # of files that were cut short or damaged
    faults: list[str] | None = None  # if given, a bad file is only listed here, and the others are still read

    def stream(self, paths: Sequence[Path]) -> Iterator[Batch | Horizon]:
        """Files as the one stream that they were: rotated ones in turn, and those that overlap in time merged."""
        waiting = deque(sorted((start_time(path) if len(paths) > 1 else 0, path) for path in paths))
        reached: dict[Iterator[Batch], int] = {}
        while waiting or reached:
            following = waiting[0][0] if waiting and len(reached) < MOST_MERGED else FOREVER
            if following <= min(reached.values(), default=FOREVER) and following < FOREVER:
                reached[self.read(waiting.popleft()[1])] = following
                continue
            source = min(reached, key=lambda source: reached[source])
            if (batch := next(source, None)) is None:
                del reached[source]
            else:
                reached[source] = _median(batch.frames["time"][-3:])
                yield batch._replace(interleaved=len(reached) > 1 or reached[source] > following)
            yield Horizon(min([following, *reached.values()]))

    def read(self, path: Path) -> Iterator[Batch]:
        try:
            yield from self._read(path)
        except (InputError, OSError) as error:
            if self.faults is None:
                raise
            self.faults.append(describe(error))

    def _warn(self, text: str) -> None:
        log.warning("%s", text)
        self.warnings.append(text)

    def _read(self, path: Path) -> Iterator[Batch]:
        packets = position = 0
        try:
            with ExitStack() as stack:
                file, stream = _open(path, stack, self.ended)
                for batch in _batches(stream, self.interfaces, CHUNK):
                    packets += len(batch.frames)
                    yield batch._replace(stored=file.seekable())
                    if file.seekable():
                        self.progress(file.tell() - position)
                        position = file.tell()
        except CutShort:
            self._warn(f"{path}: cut short in its last packet; the {packets} whole ones were used")
        except FormatError as error:
            cause = str(error)
            if not packets or isinstance(error, Unsupported):
                raise InputError(path, cause) from error
            if self.precious:
                remedy = f"remove {self.precious} to replace it with a partial result"
                raise InputError(path, f"{cause} after packet {packets}; {remedy}") from error
            self._warn(f"{path}: {cause}; only the {packets} packets before that were used")


def _open(path: Path, stack: ExitStack, ended: Event | None = None) -> tuple[io.BufferedReader, io.BufferedIOBase]:
    """The file, and its content once any compression is undone."""
    piped = path == STANDARD_STREAM
    raw = stack.enter_context(io.FileIO(sys.stdin.fileno() if piped else os.fspath(path), closefd=not piped))
    # With more than a byte in its buffer, `readinto1` would sit on that and wait for a pipe.
    file: io.BufferedReader = io.BufferedReader(Pipe(raw, ended) if ended and not raw.seekable() else raw, 1)
    if file.peek(1).startswith(GZIP):
        return file, io.BufferedReader(Gunzip(file), 1)
    return file, file


def _format(magic: bytes, interfaces: Interfaces) -> pcap.Pcap | pcapng.Pcapng:
    if magic in pcap.MAGICS:
        return pcap.Pcap()
    if magic == pcapng.MAGIC:
        return pcapng.Pcapng(interfaces)
    if not magic:
        raise FormatError("it is empty, without even a capture's header")
    raise FormatError("not a pcap or pcapng capture; convert another tool's format with `editcap -F pcapng`")


def _batches(stream: io.BufferedIOBase, interfaces: Interfaces, chunk: int) -> Iterator[Batch]:
    magic = stream.read(4)
    form = _format(magic, interfaces)
    buffer, frames = np.empty(chunk, np.uint8), np.zeros(BATCH, FRAME)
    buffer[:4], held = list(magic), 4
    while True:
        if held == len(buffer):  # one record fills it; the formats bound how often
            buffer = np.concatenate((buffer, np.empty_like(buffer)))
        if not (arrived := stream.readinto1(buffer[held:].data)):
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
    if held:
        raise CutShort


def is_capture(path: Path) -> bool:
    with suppress(FormatError), ExitStack() as stack:
        return _open(path, stack)[1].read(4) in CAPTURE_MAGICS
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
    """When a capture begins, unless its first packet is a stray from long before."""
    if not path.is_file():  # a pipe can be read only once
        return 0
    with suppress(CutShort, FormatError, OSError), ExitStack() as stack:  # the real reading reports these
        for batch in _batches(_open(path, stack)[1], Interfaces(), 1 << 14):
            first, usual = int(batch.frames[0].time), _median(batch.frames["time"][:3])
            return first if 0 <= usual - first < DAY else usual
    return 0


def _median(times: Array) -> int:
    return int(sorted(times.tolist())[(len(times) - 1) // 2])
