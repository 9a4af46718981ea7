"""The one overwrite guard, which every output passes before any work is done.

The usual accident is a forgotten output name, which makes the next argument, an input, the output. So an output never
replaces a file that its command reads, and captures and archives give way only to their own kind.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from trafficd.core.errors import InputError
from trafficd.storage.atomic import AtomicFile
from trafficd.storage.formats import FileKind, kind_of
from trafficd.storage.paths import STDIO, has_content

# Why a file of this kind is not replaced by another kind.
_PROTECTED = {
    FileKind.CAPTURE: "that is a capture, which is never overwritten; name an output",
    FileKind.ARCHIVE: "that is a model or another archive; choose another name for the output",
}

# Why an output of this kind replaces nothing but an earlier one.
_REPLACES_ONLY_ITS_OWN = {
    FileKind.PAGE: "that is not a page, so no report replaces it; name a .html file after --report",
    FileKind.CAPTURE: "synth did not write that file, so it is never overwritten; choose another name",
    FileKind.TUNED_SETTINGS: (
        "that file holds more than a result of `tune`; choose another name, and give --config to carry settings over"
    ),
}


class Destination(NamedTuple):
    """Where a command is about to write, and what."""

    path: Path | None  # None if the user asked for no such output
    kind: FileKind = FileKind.OTHER
    is_expendable: Callable[[Path], bool] = lambda _: True  # a further test of an existing file of the same kind


def check_outputs(outputs: Iterable[Destination], inputs: Iterable[Path | None]) -> None:
    """Fail now, and not after the long work, if an output must not or cannot be written."""
    outputs = list(outputs)
    refuse_overwrite(outputs, inputs)
    for path, _, _ in outputs:
        if path and (path.is_file() or path.is_dir() or not path.exists()):  # opening a named pipe would wait
            AtomicFile(path).close()


def refuse_overwrite(outputs: Iterable[Destination], inputs: Iterable[Path | None]) -> None:
    """Raise an `InputError` if an output would destroy something."""
    in_use = {path.resolve() for path in inputs if path and path != STDIO}
    for path, kind, is_expendable in outputs:
        if not path or path == STDIO or path.is_char_device():
            continue
        if path.resolve() in in_use:
            raise InputError(path, "this command already uses that file; choose another name for the output")
        in_use.add(path.resolve())
        if not path.is_file():
            continue
        existing = kind_of(path)
        is_picky = kind in _REPLACES_ONLY_ITS_OWN
        if existing != kind and existing in _PROTECTED:
            raise InputError(path, _PROTECTED[existing])
        if is_picky and has_content(path) and not (existing == kind and is_expendable(path)):
            raise InputError(path, _REPLACES_ONLY_ITS_OWN[kind])


def require_one_stdout(outputs: Mapping[str, Path | None]) -> None:
    """Raise an `InputError` if several of these outputs, given by name, would be mixed on standard output."""
    names = [name for name, path in outputs.items() if path == STDIO]
    if len(names) > 1:
        raise InputError(" and ".join(names), "only one of them can be standard output")
