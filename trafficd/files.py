"""Reading and writing the user's files, so that a failure is named and loses nothing."""

import itertools
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

STANDARD_STREAM = Path("-")
PAGE = b"<!doctype html"
CAPTURE_NAME = re.compile(r"\.(pcap|pcapng|cap)\d*(\.gz)?$", re.IGNORECASE)
CAPTURE_MAGICS = {
    bytes.fromhex(m)[::order] for m in ("a1b2c3d4", "a1b23c4d", "a1b2cd34", "0a0d0d0a") for order in (1, -1)
}


class InputError(Exception):
    """Something that the user can put right. The message is one line: what is wrong, where, and why."""

    def __init__(self, source: object, cause: object) -> None:
        super().__init__(source, cause)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    if isinstance(error, MemoryError):
        return "out of memory; lower `flows.capacity` or `training.max_profiles`"
    return str(error)


def shipped(name: str) -> Path:
    """A data file that travels with trafficd: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / "profiles").is_dir() else package.parent / name


def refuse_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None], archives: bool = False) -> None:
    """Spare the command's own files, and what a forgotten output name would hit: a capture or a model."""
    taken = {path.resolve() for path in inputs if path and path != STANDARD_STREAM}
    for output in outputs:
        if output and output != STANDARD_STREAM and not output.is_char_device():
            if output.resolve() in taken:
                raise InputError(output, "this command already uses that file; choose another name for the output")
            taken.add(output.resolve())
            if output.is_file() and os.access(output, os.R_OK):
                with output.open("rb") as file:
                    magic = file.read(4)
                if magic in CAPTURE_MAGICS or CAPTURE_NAME.search(output.name):
                    raise InputError(output, "that is a capture, which is never overwritten; name an output")
                if magic == b"PK\3\4" and not archives:
                    raise InputError(output, "that is a model or another archive; choose another name for the output")


def size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())


def first_existing(outputs: Iterable[Path | None]) -> Path | None:
    """An output whose content would be replaced."""
    return next((path for path in outputs if path and path.is_file() and path.stat().st_size), None)


class Draft:
    """A file that takes its name only when published, so that a failure leaves the old one as it was."""

    def __init__(self, path: Path) -> None:
        self._target = path.resolve()
        self._scratch: Path | None = None
        self.file: BinaryIO
        if path == STANDARD_STREAM:
            self.file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        elif path.exists() and not path.is_file():  # a device or a named pipe cannot be replaced
            self.file = path.open("wb")
        else:
            self._scratch = self._target.with_name(f".trafficd-{secrets.token_hex(4)}.part")
            try:
                self.file = self._scratch.open("xb")
            except OSError as error:
                raise InputError(path, f"cannot write there: {error.strerror}") from error
            if path.exists():
                self._scratch.chmod(stat.S_IMODE(path.stat().st_mode))

    def step_aside(self) -> Path | None:
        """An incomplete result must not replace a file. Returns the name that it takes instead, if any."""
        if not (self._scratch and first_existing([self._target])):
            return None
        names = (f"partial-{f'{n}-' if n else ''}{self._target.name}" for n in itertools.count())
        self._target = next(path for path in map(self._target.with_name, names) if not path.exists())
        return self._target

    def publish(self) -> None:
        """Put the file in place. It stays open for more."""
        self.file.flush()
        if self._scratch:
            self._scratch.replace(self._target)
            self._scratch = None

    def close(self) -> None:
        if self._scratch:
            self._scratch.unlink()
        self.file.close()


@contextmanager
def drafting(path: Path) -> Iterator[Draft]:
    """A draft that is published if the block succeeds. `-` is standard output."""
    draft = Draft(path)
    try:
        yield draft
        draft.publish()
    finally:
        draft.close()


def require_page(report: Path | None) -> None:
    """A report replaces only a page. Anything else is an input that was taken for the report's name."""
    if report and first_existing([report]) and report.suffix.lower() not in (".html", ".htm"):
        with report.open("rb") as file:
            if file.read(len(PAGE)).lower() != PAGE:
                raise InputError(
                    report, "that is not a page, so no report replaces it; name a .html file after --report"
                )
    if report:
        require_writable(report)


def require_writable(path: Path) -> None:
    """Fail now, and not after the long work whose result is to go there."""
    if path.is_dir() or not path.exists() or path.is_file():
        Draft(path).close()
