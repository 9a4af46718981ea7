"""Paths with a special meaning, and questions about files."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from trafficd.core.errors import describe

log = logging.getLogger(__name__)

STDIO = Path("-")  # standard input or output


def shipped(name: str) -> Path:
    """A data file that travels with trafficd: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    is_installed = (package / "profiles").is_dir()
    return package / name if is_installed else package.parent / name


def files_under(folder: Path) -> list[Path]:
    """At any depth, in order, and through links. A broken link counts as a file, so that it can be reported."""
    files, visited = [], set()

    def warn(error: OSError) -> None:
        log.warning("%s; that folder was left out", describe(error))

    for parent, folders, names in os.walk(folder, onerror=warn, followlinks=True):
        folders.sort()
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        files += [file for file in (Path(parent, name) for name in names) if file.is_file() or not file.exists()]
    return sorted(files)


def is_hidden(file: Path, folder: Path) -> bool:
    """Whether its name, or that of a folder between, starts with a dot."""
    return any(part.startswith(".") for part in file.relative_to(folder).parts)


def total_size(files: Iterable[Path]) -> int:
    """In bytes, a pipe counting as none."""
    return sum(file.stat().st_size for file in files if file.is_file())


def has_content(path: Path) -> bool:
    """Whether writing here would replace anything."""
    return path.is_file() and path.stat().st_size > 0


def first_with_content(outputs: Iterable[Path | None]) -> Path | None:
    """The first of these outputs that would replace anything."""
    return next((path for path in outputs if path and has_content(path)), None)
