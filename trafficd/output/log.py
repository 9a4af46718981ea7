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

from trafficd.files import STANDARD_STREAM, InputError

log = logging.getLogger(__name__)

BACKLOG = 32 << 20  # bytes
FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK  # so that a named pipe with no reader fails at once


class Log:
    def __init__(self, path: Path | None) -> None:
        self.path, self.abandoned = path, False  # standard output's reader has left
        self._refused = self._lost = 0  # each is counted by one thread
        self._queue: deque[bytes] = deque()
        self._held, self._deadline = 0, 0.0
        self._changed = threading.Condition()
        self._descriptor: int | None = None
        self._stale = self._failing = False
        if path and not path.is_fifo():
            try:
                self._descriptor = self._open(path)
            except OSError as error:
                raise InputError(path, f"cannot write there: {error.strerror}") from error
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def dropped(self) -> int:
        return self._refused + self._lost

    def write(self, lines: bytes | memoryview) -> None:
        if not self.path:
            return
        lines = bytes(lines)
        with self._changed:
            if self._changed.wait_for(lambda: self._held < BACKLOG, max(self._deadline - time.monotonic(), 0)):
                self._queue.append(lines)
                self._held += len(lines)
                self._changed.notify_all()
            else:
                self._refused += lines.count(b"\n")

    def reopen(self, path: Path | None) -> None:
        """After rotation, or at another path."""
        self.path, self._stale = path, True
        self.write(b"")

    def be_patient(self, deadline: float) -> None:
        """When stopping there is no capture to hold up, so wait for room until then."""
        self._deadline = deadline

    def flush(self) -> None:
        """Wait for the backlog. Past the deadline, only for a file, which is sure to take it or refuse it."""
        is_file = self.path and self.path != STANDARD_STREAM and self.path.is_file()
        with self._changed:
            self._changed.wait_for(
                lambda: not self._held, max(self._deadline - time.monotonic(), 10 if is_file else 0.2)
            )
            self._refused += sum(lines.count(b"\n") for lines in self._queue)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                lines = self._queue[0]
            self._deliver(lines)
            with self._changed:
                self._held -= len(self._queue.popleft())
                self._changed.notify_all()

    @staticmethod
    def _open(path: Path) -> int:
        return os.dup(sys.stdout.fileno()) if path == STANDARD_STREAM else os.open(path, FLAGS, 0o640)

    def _deliver(self, lines: bytes) -> None:
        done = 0
        try:
            if self._stale and self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
            self._stale = False
            if self._descriptor is None:
                self._descriptor = self._open(self.path or Path(os.devnull))
            is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            while done < len(lines):
                # A pipe takes so many bytes whole or not at all.
                end = len(lines) if is_file else lines.rfind(b"\n", done, done + select.PIPE_BUF) + 1 or len(lines)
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
        whole = lines.rfind(b"\n", 0, done) + 1
        self._lost += lines.count(b"\n", whole)
        if done > whole and self._descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, whole - done, os.SEEK_CUR))
        self._stale = True
        self.abandoned = isinstance(error, BrokenPipeError) and self.path == STANDARD_STREAM
        if not (self._failing or self.abandoned):
            log.warning("%s: %s; dropping records until it can be written", self.path, error.strerror)
        self._failing = True
