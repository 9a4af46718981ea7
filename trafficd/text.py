"""Lines from the text files that users bring."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from trafficd.files import InputError

MAX_LINE = 1 << 22


def lines(path: Path) -> Iterator[str]:
    """UTF-8, with or without a BOM, and gzipped if the name says so."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise InputError(path, f"a line is longer than {MAX_LINE >> 20} MiB, which is the limit")
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError as error:
        raise InputError(path, "not a UTF-8 text file; if it is text, save it as UTF-8") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(path, f"damaged gzip data ({error})") from error
