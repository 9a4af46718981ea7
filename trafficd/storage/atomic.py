"""Writing a file so that a failure leaves the old one as it was."""

import itertools
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trafficd.core.errors import InputError
from trafficd.storage.paths import STDIO, has_content


class AtomicFile:
    """A file that is written under a temporary name, and takes its own only when committed.

    Standard output, a device or a named pipe cannot be replaced, and is written directly.
    """

    def __init__(self, path: Path) -> None:
        self._target = path.resolve()
        self._temporary: Path | None = None
        self.file: BinaryIO
        if path == STDIO:
            self.file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        elif path.exists() and not path.is_file():
            self.file = path.open("wb")
        else:
            self._temporary = self._target.with_name(f".trafficd-{secrets.token_hex(4)}.part")
            try:
                self.file = self._temporary.open("xb")
            except OSError as error:
                raise InputError(path, f"cannot write there: {error.strerror}") from error
            if path.exists():
                self._temporary.chmod(stat.S_IMODE(path.stat().st_mode))

    def mark_partial(self) -> Path | None:
        """An incomplete result must not replace a file. Returns the name that it will take instead, if any."""
        if not (self._temporary and has_content(self._target)):
            return None
        name = self._target.name
        self._target = self._target.with_name(f"partial-{name}")
        numbers = itertools.count(1)
        while self._target.exists():
            self._target = self._target.with_name(f"partial-{next(numbers)}-{name}")
        return self._target

    def commit(self) -> None:
        """Put the file in place. It stays open for more."""
        self.file.flush()
        if self._temporary:
            self._temporary.replace(self._target)
            self._temporary = None

    def close(self) -> None:
        """What was never committed is removed."""
        if self._temporary:
            self._temporary.unlink()
        self.file.close()


@contextmanager
def atomic_write(path: Path) -> Iterator[AtomicFile]:
    """A file that is committed if the block succeeds."""
    output = AtomicFile(path)
    try:
        yield output
        output.commit()
    finally:
        output.close()
