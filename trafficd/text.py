"""Text to and from users: the lines, tables and values in their files, and those that they are shown."""

import csv
import functools
import gzip
import ipaddress
import itertools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from trafficd.files import InputError

MAX_LINE = 1 << 22
HEADER_WITHIN = 30  # lines


class Table(NamedTuple):
    """For a terminal or a page. `columns` are separated by |, and those that start with > are set right."""

    columns: str
    rows: Sequence[Sequence[object]]

    @property
    def headings(self) -> list[tuple[str, bool]]:
        return [(column.lstrip(">"), column.startswith(">")) for column in self.columns.split("|")]


def shown(value: object) -> str:
    """With control characters spelled out, so that users' text cannot forge a line or steer a terminal."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {shown(name)}" for name, count in ranked if count)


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


def table(
    path: Path, text: Iterator[str], required: Sequence[str], kinds: str, aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows of a CSV file, with their line numbers. The header is the line that names the required columns."""
    for skipped, line in enumerate(itertools.islice(text, HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            names = (re.sub(r"[\s-]+", "_", name.strip().strip("\"' ").lower()) for name in line.split(delimiter))
            header = [(aliases or {}).get(name, name) for name in names]
            if set(required) <= set(header):
                if twice := [name for name in required if header.count(name) > 1]:
                    raise InputError(path, f"there are two columns for {twice[0]}")
                return _rows(path, text, header, delimiter, skipped, required)
    raise InputError(path, f"not {kinds} with the columns {','.join(required)}")


def _rows(
    path: Path, text: Iterator[str], header: list[str], delimiter: str, skipped: int, required: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            fields = dict(zip(header, cells, strict=False))
            if sum(map(bool, cells)) < 2 or [cell.lower() for cell in cells] == header:  # a blank, a note, a repeat
                continue
            if any(cells[len(header) :]) or not set(required) <= set(fields):
                raise csv.Error(f"it has {len(cells)} columns, and the header has {len(header)}")
            if any("\n" in fields[name] for name in required):
                raise csv.Error("a quotation mark is never closed")
            yield skipped + rows.line_num, fields
    except csv.Error as error:
        raise InputError(path, f"line {skipped + rows.line_num}: {error}") from error


@functools.lru_cache(maxsize=1 << 16)
def parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not an IP address") from None


def parse_time(text: str) -> float | None:
    if text in ("", "-"):
        return None
    if re.fullmatch(r"\d{1,10}([.,]\d*)?|\d[.,]\d{9,}[eE]\+?0?\d", text):  # a shorter exponent form was rounded
        return float(text.replace(",", "."))
    if grouped := re.fullmatch(r"(\d(?:[.,\s]\d{3}){3})(?:[.,](\d+))?", text):
        return float(re.sub(r"\D", "", grouped[1]) + "." + (grouped[2] or "0"))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"the time {text[:60]!r} is neither Unix seconds nor ISO 8601") from None
    if moment.tzinfo is None:
        raise ValueError(f"the time {text!r} has no time zone; add one, such as Z, or give Unix seconds")
    return moment.timestamp()
