"""The lines of users' text files."""

import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.compression import CompressionError, is_cut_short, open_unpacked

log = logging.getLogger(__name__)

MAX_LINE = 1 << 22  # characters: far above any record, and a bound on memory if a file has no line ends


ZEROS = re.compile("\0{4,}|\0+$")


class NotText(InputError):
    """A file holds binary data, or text in another encoding."""


def read_lines(path: Path, is_log: bool = False) -> Iterator[str]:
    """UTF-8, with or without a BOM, compressed or not. Each line keeps its ending.

    A log's writer may have crashed, so what there is is used of one that ends too soon or has a run of zeros.
    """
    has_text = has_zeros = False
    try:
        with open_unpacked(path) as content, io.TextIOWrapper(content, "utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE):
                if is_log and ZEROS.search(line) and has_text:
                    has_zeros = True
                    yield from filter(None, ZEROS.split(line))
                    continue
                if len(line) == MAX_LINE:
                    raise InputError(path, f"a line is longer than {MAX_LINE >> 20} MiB, which is the limit")
                if "\0" in line:  # binary data, or UTF-16
                    raise UnicodeError
                if is_cut_short(content) and not (is_log or is_finished(line)):
                    break
                has_text = True
                yield line
            if has_zeros:
                log.warning("%s: it has a run of zeros, as after a crash; the rest was used", path)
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


def warn_of_cut_lines(path: Path, numbers: list[int]) -> None:
    """If there are any."""
    if numbers:
        others = f", as were {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
        log.warning("%s: line %d is cut short, and was left out%s", path, numbers[0], others)
