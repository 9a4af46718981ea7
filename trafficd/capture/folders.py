"""Finding the captures among the files and folders that a user names."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.compression import compression_of
from trafficd.storage.formats import CAPTURE_MAGICS, CAPTURE_NAME, content_start
from trafficd.storage.paths import STDIO, files_under, is_hidden

log = logging.getLogger(__name__)

MAX_LISTED = 5  # files that one warning names
OWN_ARCHIVES = ".npz"  # models and baselines


def find_captures(paths: Iterable[Path], also: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """The named files, and the captures at any depth of the named folders, each once.

    `also` picks other files that are wanted from the folders.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        for file in _captures_under(path, also) if path != STDIO and path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _captures_under(folder: Path, also: Callable[[Path], bool]) -> list[Path]:
    """A file named like a capture is taken even if it is none, to be reported. An empty one was only just rotated in.

    What is left out and may hold packets is named in a warning: a hidden capture, or binary data of another kind.
    """
    captures, doubtful = list[Path](), list[Path]()
    for file in files_under(folder):
        is_named_so = bool(CAPTURE_NAME.search(file.name))
        try:
            start = content_start(file)
        except OSError:
            if not is_hidden(file, folder):
                (captures if is_named_so else doubtful).append(file)
            continue
        is_capture = start[:4] in CAPTURE_MAGICS
        if is_hidden(file, folder):
            if is_capture:
                doubtful.append(file)
        elif not file.stat().st_size:
            continue
        elif not start.strip(b"\0"):  # its writer died before it wrote anything
            doubtful.append(file)
        elif is_capture or is_named_so or also(file):
            captures.append(file)
        elif (b"\0" in start or compression_of(start)) and file.suffix != OWN_ARCHIVES:
            doubtful.append(file)

    if doubtful:
        names = ", ".join(str(file.relative_to(folder)) for file in doubtful[:MAX_LISTED])
        more = f" and {len(doubtful) - MAX_LISTED:,} more" if len(doubtful) > MAX_LISTED else ""
        log.warning("%s: left out as hidden, blank, unreadable or not pcap or pcapng: %s%s", folder, names, more)
    if not captures:
        raise InputError(folder, "there are no captures in this folder")
    return captures
