"""Paths with a special meaning, and questions about files."""

from collections.abc import Iterable
from pathlib import Path

STDIO = Path("-")  # standard input or output


def shipped(name: str) -> Path:
    """A data file that travels with trafficd: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    is_installed = (package / "profiles").is_dir()
    return package / name if is_installed else package.parent / name


def total_size(files: Iterable[Path]) -> int:
    """In bytes, a pipe counting as none."""
    return sum(file.stat().st_size for file in files if file.is_file())


def has_content(path: Path) -> bool:
    """Whether writing here would replace anything."""
    return path.is_file() and path.stat().st_size > 0


def first_with_content(outputs: Iterable[Path | None]) -> Path | None:
    """The first of these outputs that would replace anything."""
    return next((path for path in outputs if path and has_content(path)), None)
