"""Capture files and pipes as a source of frames, and what is done about the bad ones."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from threading import Event

from trafficd.capture.errors import CutShort, FormatError, UnsupportedLink
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.parsing import open_capture, parse
from trafficd.core.errors import InputError, describe
from trafficd.core.frames import Frame, FrameBatch, Watermark
from trafficd.core.times import DAY

log = logging.getLogger(__name__)

CHUNK = 1 << 22  # bytes read at once: few system calls, and the data is still in cache when it is decoded
PEEK = 1 << 14  # bytes read to learn when a file starts; enough for a few frames
MAX_OPEN_FILES = 64  # each holds a chunk
NEVER = 1 << 62  # a time after every packet


@dataclass
class Reader:
    """Reads captures. Of one that is damaged part of the way through, the packets before the damage are used.

    Such a partial result must not replace a whole one, so it is an error instead if there is a `protected_output`.
    """

    protected_output: Path | None = None  # an existing file that the result will replace
    progress: Callable[[int], None] = lambda _: None  # hears of each stretch of bytes read
    interfaces: Interfaces = field(default_factory=Interfaces)
    ended: Event = field(default_factory=Event)  # setting it ends any pipe
    warnings: list[str] = field(default_factory=list)  # of files that were cut short or damaged
    faults: list[str] | None = None  # if given, a bad file is only listed here, and the others are still read

    def read_all(self, paths: Sequence[Path]) -> Iterator[FrameBatch | Watermark]:
        """Files as one sensor saw them: rotated ones in turn, and those that overlap in time merged.

        It is a k-way merge by batches. The file that is furthest behind is read next, and a file is opened once all
        the open ones have reached its start. The watermark is the earliest time that any file may still yield.
        """
        unopened = deque(sorted((_start_time(path) if len(paths) > 1 else 0, path) for path in paths))
        reached: dict[Iterator[FrameBatch], int] = {}  # the time that each open file has come to
        while unopened or reached:
            may_open = unopened and len(reached) < MAX_OPEN_FILES
            next_start = unopened[0][0] if may_open else NEVER
            if may_open and next_start <= min(reached.values(), default=NEVER):
                _, path = unopened.popleft()
                reached[self.read(path)] = next_start
                continue
            file = min(reached, key=reached.__getitem__)
            batch = next(file, None)
            if batch is None:
                del reached[file]
            else:
                reached[file] = median_low(batch.frames[Frame.time][-3:].tolist())  # one stray time cannot move it
                yield batch._replace(interleaved=len(reached) > 1 or reached[file] > next_start)
            yield Watermark(min([next_start, *reached.values()]))

    def read(self, path: Path) -> Iterator[FrameBatch]:
        """The frames of one file or pipe."""
        try:
            yield from self._read(path)
        except (InputError, OSError) as error:
            if self.faults is None:
                raise
            self.faults.append(describe(error))

    def _read(self, path: Path) -> Iterator[FrameBatch]:
        """As `read`, but a bad file always raises."""
        packets = position = 0
        try:
            with ExitStack() as stack:
                file = open_capture(path, stack, self.ended)
                for batch in parse(file, self.interfaces, CHUNK):
                    packets += len(batch.frames)
                    yield batch._replace(from_file=file.seekable())
                    if file.seekable():
                        self.progress(file.tell() - position)
                        position = file.tell()
        except CutShort:
            self._warn(f"{path}: cut short in its last packet; the {packets} whole ones were used")
        except FormatError as error:
            if not packets or isinstance(error, UnsupportedLink):
                raise InputError(path, str(error)) from error
            if self.protected_output:
                remedy = f"remove {self.protected_output} to replace it with a partial result"
                raise InputError(path, f"{error} after packet {packets}; {remedy}") from error
            self._warn(f"{path}: {error}; only the {packets} packets before that were used")

    def _warn(self, text: str) -> None:
        log.warning("%s", text)
        self.warnings.append(text)


def _start_time(path: Path) -> int:
    """When a capture begins, unless its first packet is a stray from long before. 0 if that cannot be told."""
    if not path.is_file():  # a pipe can be read only once
        return 0
    with suppress(CutShort, FormatError, OSError), ExitStack() as stack:  # the real reading reports these
        for batch in parse(open_capture(path, stack), Interfaces(), PEEK):
            times: list[int] = batch.frames[Frame.time][:3].tolist()
            return times[0] if 0 <= median_low(times) - times[0] < DAY else median_low(times)
    return 0
