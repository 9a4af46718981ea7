"""Writing a file so that a failure leaves the old one as it was."""

import atexit
import io
import itertools
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from trafficd.core.errors import InputError
from trafficd.storage.paths import STDIO, has_content

# The modes of new files, before the umask. What holds addresses tells who spoke to whom, so it is not for everyone.
PUBLIC, PRIVATE = 0o666, 0o640

_temporaries: set[Path] = set()  # that may exist


class _NamedFile(io.FileIO):
    """A failed write says which output it was to."""

    output: object
    has_failed = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.has_failed = True
            error.filename = self.output
            raise


class AtomicFile:
    """A file that is written under a temporary name, and takes its own only when committed.

    Standard output, a device or a named pipe cannot be replaced, and is written directly.
    """

    def __init__(self, path: Path, mode: int = PRIVATE) -> None:
        """A file that is replaced passes on its own mode."""
        self._name = "standard output" if path == STDIO else path
        self._target = path.resolve()
        self._temporary: Path | None = None
        self._published: int | None = None  # bytes, if it is a file that others may be reading
        self._mode = mode
        if path == STDIO:
            self._open(os.dup(sys.stdout.fileno()), "w")
        elif path.exists() and not path.is_file():
            self._open(path, "w")
        else:
            self._temporary = self._target.with_name(f".trafficd-{secrets.token_hex(4)}.part")
            _temporaries.add(self._temporary)
            try:
                self._open(self._temporary, "x")
            except OSError as error:
                raise InputError(path, f"cannot write there: {error.strerror}") from error
            if path.exists():
                self._temporary.chmod(stat.S_IMODE(path.stat().st_mode))

    def _open(self, file: Path | int, how: str) -> None:
        self._raw = _NamedFile(file, how, opener=lambda path, flags: os.open(path, flags, self._mode))
        self._raw.output = self._name
        self.file: BinaryIO = io.BufferedWriter(self._raw)

    @property
    def is_in_place(self) -> bool:
        """Whether what is written goes straight to where it is wanted."""
        return self._temporary is None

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
        """Close the file and put it in place, in that order, since Windows renames no open file."""
        self.file.close()
        self._published = None
        if self._temporary:
            self._temporary.replace(self._target)
            _temporaries.discard(self._temporary)
            self._temporary = None

    def publish(self) -> None:
        """Put what has been written in place, and go on. A later write that fails cuts the file back to this."""
        if self._temporary:
            self.commit()
            self._open(self._target, "a")
        self.file.flush()
        status = os.fstat(self.file.fileno())
        if stat.S_ISREG(status.st_mode):
            self._published = status.st_size

    def close(self) -> None:
        """Undo all that was neither committed nor published."""
        with suppress(OSError):  # what went wrong has been reported
            if self._raw.has_failed and not self._raw.closed:
                if self._published is not None:
                    self._raw.truncate(self._published)
                self._raw.close()  # so that the buffer is not written again
            self.file.close()
        if self._temporary:
            self._temporary.unlink(missing_ok=True)
            _temporaries.discard(self._temporary)


@contextmanager
def atomic_write(path: Path, mode: int = PRIVATE) -> Iterator[AtomicFile]:
    """A file that is committed if the block succeeds."""
    output = AtomicFile(path, mode)
    try:
        yield output
        output.commit()
    finally:
        output.close()


@atexit.register
def _remove_temporaries() -> None:
    """A signal may come just as one is made, before anything is in place to remove it."""
    for path in list(_temporaries):
        with suppress(OSError):
            path.unlink()
