"""The lines of users' text files."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from trafficd.core.errors import InputError

MAX_LINE = 1 << 22  # characters: far above any record, and a bound on memory if a file has no line ends


def read_lines(path: Path) -> Iterator[str]:
    """UTF-8, with or without a BOM, and gzipped if the name says so. Each line keeps its ending."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise InputError(path, f"a line is longer than {MAX_LINE >> 20} MiB, which is the limit")
                if "\0" in line:  # binary data, or UTF-16
                    raise UnicodeError
                yield line
    except UnicodeError as error:
        raise InputError(path, "not a UTF-8 text file; if it is text, save it as UTF-8") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(path, f"damaged gzip data ({error})") from error
