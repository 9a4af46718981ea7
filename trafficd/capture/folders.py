"""Finding the captures among the files and folders that a user names."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from trafficd.capture.errors import FormatError
from trafficd.capture.parsing import open_capture
from trafficd.core.errors import InputError
from trafficd.storage.formats import CAPTURE_MAGICS, CAPTURE_NAME
from trafficd.storage.paths import STDIO


def find_captures(paths: Iterable[Path], also: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """The named files, and the captures at any depth of the named folders, each once.

    `also` picks other files that are wanted from the folders.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        files = [path]
        if path != STDIO and path.is_dir():
            files = [file for file in _visible_files(path) if also(file) or _belongs(file)]
            if not files:
                raise InputError(path, "there are no captures in this folder")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _visible_files(folder: Path) -> list[Path]:
    def is_hidden(file: Path) -> bool:
        return any(part.startswith(".") for part in file.relative_to(folder).parts)

    return sorted(file for file in folder.rglob("*") if not is_hidden(file) and file.is_file())


def _belongs(file: Path) -> bool:
    """A file named like a capture belongs even if it is none, to be reported. An empty one was only just rotated in."""
    if file.stat().st_size == 0:
        return False
    return bool(CAPTURE_NAME.search(file.name)) or _starts_like_a_capture(file)


def _starts_like_a_capture(path: Path) -> bool:
    with suppress(FormatError), ExitStack() as stack:
        _, content = open_capture(path, stack)
        return content.read(4) in CAPTURE_MAGICS
    return False
