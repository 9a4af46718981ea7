"""CSV as people save it: any usual separator and letter case, a title above the header, and blank rows."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trafficd.core.errors import InputError

HEADER_WITHIN = 30  # lines: room for a title and notes, while a file of another kind is refused at once
DELIMITERS = ",;\t|"


class MissingColumns(InputError):
    """A file lacks columns that are needed, or is of another kind altogether."""


class ShortRow(InputError):
    """A row ends before a column that is needed."""


class _Header(NamedTuple):
    """The line that names the columns."""

    names: list[str]
    delimiter: str
    line: int


def read_csv(
    path: Path, lines: Iterator[str], required: Sequence[str], expected: str, aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by column. The header is the line that names the required columns.

    `expected` says what the file should have been, if it has no such line.
    """
    missing = list(required)  # from the line that is most like the header
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN), 1):
        for delimiter in DELIMITERS:
            names = [_column_name(cell, aliases or {}) for cell in line.split(delimiter)]
            if set(required) <= set(names):
                if repeated := [name for name in required if names.count(name) > 1]:
                    raise InputError(path, f"there are two columns for {repeated[0]}")
                return _rows(path, lines, _Header(names, delimiter, number), required)
            missing = min(missing, [name for name in required if name not in names], key=len)
    if len(missing) < len(required):
        raise MissingColumns(path, f"it has no column {' or '.join(missing)}; it needs {','.join(required)}")
    raise MissingColumns(path, f"not {expected} with the columns {','.join(required)}")


def _column_name(cell: str, aliases: Mapping[str, str]) -> str:
    """Such as `src_ip`, for "Src IP"."""
    name = re.sub(r"[\s-]+", "_", cell.strip().strip("\"' ").lower())
    return aliases.get(name, name)


def _rows(
    path: Path, lines: Iterator[str], header: _Header, required: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows after the header, without blank ones, notes and repeats of the header."""
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            is_blank_or_note = sum(map(bool, cells)) < 2
            if is_blank_or_note or [cell.lower() for cell in cells] == header.names:
                continue
            fields = dict(zip(header.names, cells, strict=False))
            if any(cells[len(header.names) :]) or not set(required) <= set(fields):
                cause = f"it has {len(cells)} columns, and the header has {len(header.names)}"
                if len(cells) < len(header.names):
                    raise ShortRow(path, f"line {header.line + rows.line_num}: {cause}")
                raise csv.Error(cause)
            if any("\n" in fields[name] for name in required):
                raise csv.Error("a quotation mark is never closed")
            yield header.line + rows.line_num, fields
    except csv.Error as error:
        raise InputError(path, f"line {header.line + rows.line_num}: {error}") from error
