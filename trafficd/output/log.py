"""A log that never holds up capture and never has half a line. What cannot be written is dropped and counted."""

import logging
import os
import select
import stat
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.paths import STDIO

log = logging.getLogger(__name__)

MAX_BACKLOG = 32 << 20  # bytes: some 60,000 records, which rides out a slow disk or a reader's restart
FILE_WAIT, PIPE_WAIT = 10.0, 0.2  # seconds that `flush` waits even past the deadline; a file is sure to answer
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
        self._deadline = 0.0  # by `time.monotonic`; until then, `write` waits for room
        self._changed = threading.Condition()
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
            if self._changed.wait_for(lambda: self._backlog < MAX_BACKLOG, max(self._deadline - time.monotonic(), 0)):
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
        """When stopping there is no capture to hold up, so wait for room until then."""
        self._deadline = deadline

    def flush(self) -> None:
        """Wait for the backlog to be written. What is still there afterwards counts as dropped."""
        is_file = self.path and self.path != STDIO and self.path.is_file()
        timeout = max(self._deadline - time.monotonic(), FILE_WAIT if is_file else PIPE_WAIT)
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, timeout)
            self._refused += sum(lines.count(b"\n") for lines in self._queue)

    def _work(self) -> None:
        """The thread. Lines leave the queue only once written, so that they count as backlog until then."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                lines = self._queue[0]
            self._deliver(lines)
            with self._changed:
                self._backlog -= len(self._queue.popleft())
                self._changed.notify_all()

    @staticmethod
    def _open(path: Path) -> int:
        return os.dup(sys.stdout.fileno()) if path == STDIO else os.open(path, FLAGS, 0o640)

    def _deliver(self, lines: bytes) -> None:
        """Write all of these lines, or count those that fail."""
        done = 0
        try:
            if self._must_reopen and self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
            self._must_reopen = False
            if self._descriptor is None:
                self._descriptor = self._open(self.path or Path(os.devnull))
            is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            while done < len(lines):
                end = len(lines)
                if not is_file:  # a pipe takes `PIPE_BUF` bytes whole or not at all, so give it whole lines within that
                    last_newline = lines.rfind(b"\n", done, done + select.PIPE_BUF)
                    if last_newline >= 0:
                        end = last_newline + 1
                select.select([], [self._descriptor], [])
                with suppress(BlockingIOError):
                    done += os.write(self._descriptor, memoryview(lines)[done:end])
        except OSError as error:
            self._fail(error, lines, done)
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
