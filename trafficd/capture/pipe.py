"""A pipe that can be ended from our side, though its writer goes on."""

import io
import select
from threading import Event
from typing import Any

POLL_INTERVAL = 0.2  # seconds; to a person, ending seems prompt


class Pipe(io.RawIOBase):
    """Reads from a pipe until its writer closes it, or `ended` is set."""

    def __init__(self, file: io.FileIO, ended: Event) -> None:
        self._file, self._ended = file, ended

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        while not self._ended.is_set():
            if select.select([self._file], [], [], POLL_INTERVAL)[0]:
                return self._file.readinto(buffer)
        return 0
