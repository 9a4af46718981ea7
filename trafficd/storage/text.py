"""The lines of users' text files."""

import io
import logging
from collections.abc import Iterator
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.compression import CompressionError, is_cut_short, open_unpacked

log = logging.getLogger(__name__)

MAX_LINE = 1 << 22  # characters: far above any record, and a bound on memory if a file has no line ends


class NotText(InputError):
    """A file holds binary data, or text in another encoding."""


def read_lines(path: Path, is_log: bool = False) -> Iterator[str]:
    """UTF-8, with or without a BOM, compressed or not. Each line keeps its ending.

    A log's writer may have been stopped, so of a compressed one that ends too soon, what there is is used.
    """
    try:
        with open_unpacked(path) as content, io.TextIOWrapper(content, "utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise InputError(path, f"a line is longer than {MAX_LINE >> 20} MiB, which is the limit")
                if "\0" in line:  # binary data, or UTF-16
                    raise UnicodeError
                if is_cut_short(content) and not (is_log or is_finished(line)):
                    break
                yield line
            if is_cut_short(content):
                if not is_log:
                    raise InputError(path, "damaged: its compressed data is cut short")
                log.warning("%s: its compressed data is cut short; what is there was used", path)
    except UnicodeError as error:
        raise NotText(path, "not a UTF-8 text file; if it is text, save it as UTF-8") from error
    except CompressionError as error:
        raise InputError(path, error) from error


def is_finished(line: str) -> bool:
    """False for a last line without its end, whose writer may have stopped in the middle of it."""
    return line.endswith(("\n", "\r"))
