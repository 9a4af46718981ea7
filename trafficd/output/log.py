"""A log that never holds up capture and never has half a line. What cannot be written is dropped and counted."""

import logging
import os
import select
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.atomic import PRIVATE
from trafficd.storage.paths import STDIO

log = logging.getLogger(__name__)

MAX_BACKLOG = 32 << 20  # bytes: some 60,000 records, which rides out a slow disk or a reader's restart
# Seconds without progress after which, when stopping, an output is given up. A disk is surer to answer than a reader.
FILE_PATIENCE, PIPE_PATIENCE = 10.0, 4.0
FILE_PIECE = 1 << 20  # bytes written to a file at once, so that even a slow disk shows progress
FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK  # so that a named pipe with no reader fails at once


class LogWriter:
    """Queues lines for a thread of its own to write. Without a path, it discards them."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.abandoned = False  # standard output's reader has left
        self._refused = 0  # records for which the queue had no room
        self._lost = 0  # records that could not be written; apart, since the other thread counts them
        self._queue: deque[bytes] = deque()
        self._backlog = 0  # bytes in the queue
        self._written = 0  # bytes of the first in the queue
        self._deadline = 0.0  # by `time.monotonic`; until then, `write` waits for room
        self._progressed = 0.0  # when bytes were last written, or waiting began
        self._is_file = False  # and no pipe or terminal
        self._changed = threading.Condition()
        self._writing = threading.Lock()  # held for each write, and for good once the log is closed
        self._descriptor: int | None = None
        self._must_reopen = False
        self._failing = False  # the user has been told, and not yet of a recovery
        if path and not path.is_fifo():  # whose reader may come later
            try:
                self._descriptor = self._open(path)
            except OSError as error:
                raise InputError(path, f"cannot write there: {error.strerror}") from error
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def dropped(self) -> int:
        """Records so far."""
        return self._refused + self._lost

    def write(self, lines: bytes | memoryview) -> None:
        """Queue whole lines, or drop them if there is no room."""
        if not self.path:
            return
        lines = bytes(lines)
        with self._changed:
            if not self._backlog:
                self._progressed = time.monotonic()
            if self._wait_for(lambda: self._backlog < MAX_BACKLOG):
                self._queue.append(lines)
                self._backlog += len(lines)
                self._changed.notify_all()
            else:
                self._refused += lines.count(b"\n")

    def reopen(self, path: Path | None) -> None:
        """After rotation, or at another path."""
        self.path = path
        self._must_reopen = True
        self.write(b"")  # wakes the thread

    def wait_for_room_until(self, deadline: float) -> None:
        """When stopping there is no capture to hold up. So until then, wait for an output that makes progress."""
        self._deadline = deadline
        self._progressed = time.monotonic()

    def close(self) -> None:
        """Wait likewise for the backlog to be written. What is left of it counts as dropped, and is never written."""
        with self._changed:
            self._wait_for(lambda: not self._backlog)
            self._writing.acquire(timeout=1)
            self._refused += b"".join(self._queue).count(b"\n", self._written)

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        """False if the deadline passes first, or the output stalls. The caller holds `_changed`."""
        while not condition():
            patience = FILE_PATIENCE if self._is_file else PIPE_PATIENCE
            left = min(self._deadline, self._progressed + patience) - time.monotonic()
            if left <= 0:
                return False
            self._changed.wait(left)
        return True

    def _work(self) -> None:
        """The thread. Lines leave the queue only once written, so that they count as backlog until then."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                lines = self._queue[0]
            self._deliver(lines)
            with self._changed:
                self._backlog -= len(self._queue.popleft())
                self._written = 0
                self._changed.notify_all()

    @staticmethod
    def _open(path: Path) -> int:
        return os.dup(sys.stdout.fileno()) if path == STDIO else os.open(path, FLAGS, PRIVATE)

    def _deliver(self, lines: bytes) -> None:
        """Write all of these lines, or count those that fail."""
        try:
            if self._must_reopen and self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
            self._must_reopen = False
            if self._descriptor is None:
                self._descriptor = self._open(self.path or Path(os.devnull))
            self._is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            piece = FILE_PIECE if self._is_file else select.PIPE_BUF  # which a pipe takes whole or not at all
            while self._written < len(lines):
                end = lines.rfind(b"\n", self._written, self._written + piece) + 1 or len(lines)
                select.select([], [self._descriptor], [])
                with self._writing, suppress(BlockingIOError):
                    self._written += os.write(self._descriptor, memoryview(lines)[self._written : end])
                    self._progressed = time.monotonic()
        except OSError as error:
            self._fail(error, lines, self._written)
        else:
            if self._failing and lines:
                self._failing = False
                log.info("%s: writing again; %d records dropped so far", self.path, self.dropped)

    def _fail(self, error: OSError, lines: bytes, done: int) -> None:
        """Writing failed after `done` bytes. Cut off any half line, and open the file afresh for the next lines."""
        whole = lines.rfind(b"\n", 0, done) + 1
        self._lost += lines.count(b"\n", whole)
        if done > whole and self._descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, whole - done, os.SEEK_CUR))
        self._must_reopen = True
        self.abandoned = isinstance(error, BrokenPipeError) and self.path == STDIO
        if not (self._failing or self.abandoned):
            log.warning("%s: %s; dropping records until it can be written", self.path, error.strerror)
        self._failing = True
