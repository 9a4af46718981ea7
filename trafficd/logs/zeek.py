"""Reading Zeek's conn.log, as tab-separated values or as JSON, however its names and separators are configured."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from trafficd.logs.csv_files import MissingColumns
from trafficd.logs.json_lines import JsonObject
from trafficd.protocols import KNOWN_NAMES, may_be_cut_from
from trafficd.storage.text import is_finished, warn_of_cut_lines

HEADER = "#fields"
ENDS = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
REQUIRED = (*ENDS, "service")
OF_OTHER_LOGS = ("request_type", "share_type")  # kerberos.log and smb_mapping.log have a `service` of another meaning

_SCOPED = re.compile(r"id[\W_]*((?:orig|resp)_[hp])")  # `Log::default_scope_sep` may replace the dot
_ESCAPED = re.compile(r"\\x([0-9a-fA-F]{2})")


def conn_record(fields: JsonObject) -> JsonObject | None:
    """A JSON record under Zeek's usual names, or None if it is not of conn.log."""
    if ENDS[0] not in fields:
        nested = fields["id"] if isinstance(fields.get("id"), dict) else {}
        fields = {_usual_name(name): value for name, value in fields.items()}
        fields |= {f"id.{name}": value for name, value in nested.items()}
    return fields if ENDS[0] in fields and _is_of_conn_log(fields, fields.get("_path")) else None


def read_tsv(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, JsonObject]]:
    """Each row's line number, and its fields as the JSON form has them. Tabs may have become spaces."""
    names: list[str] = []
    separator, settings, cut = "\t", dict[str, str](), []
    for number, line in enumerate(lines, 1):
        text = line.rstrip("\r\n")
        if text.startswith("#separator "):
            separator = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text.partition(" ")[2]) or separator
        elif text.startswith("#"):
            key, *values = text.replace(separator, " ").split()
            settings[key] = text.removeprefix(key).removeprefix(separator).strip()
            if key == HEADER:
                names = [_usual_name(name) for name in values]
                _require_columns(path, names, settings.get("#path"))
        elif names and text.strip():
            cells = text.split(separator) if separator in text else text.split()
            if _is_whole(cells, names, is_finished(line)):
                yield number, _fields(dict(zip(names, cells, strict=False)), settings)
            else:
                cut.append(number)
    warn_of_cut_lines(path, cut)


def _usual_name(name: str) -> str:
    found = _SCOPED.fullmatch(name)
    return f"id.{found[1]}" if found else name


def _is_of_conn_log(names: Collection[str], log_name: object) -> bool:
    """A site may give the log another name, but it still has `proto`."""
    if any(name in names for name in OF_OTHER_LOGS):
        return False
    return str(log_name or "conn").startswith("conn") or "proto" in names


def _require_columns(path: Path, names: list[str], log_name: str | None) -> None:
    if not _is_of_conn_log(names, log_name):
        raise MissingColumns(path, "it is one of Zeek's logs, but not conn.log")
    if missing := [name for name in REQUIRED if name not in names]:
        raise MissingColumns(path, f"it has no column {' or '.join(missing)}, which Zeek's conn.log has")


def _is_whole(cells: list[str], names: list[str], has_line_end: bool) -> bool:
    """False if a needed cell is missing or may be cut, or if a restarted writer has run two rows together."""
    needed = max(map(names.index, REQUIRED)) + 1
    if len(cells) != needed:
        return needed < len(cells) and not any(cells[len(names) :])
    if len(names) > needed:
        return False
    last = cells[-1].rpartition(",")[2]
    return has_line_end or (last in KNOWN_NAMES and not may_be_cut_from(last, KNOWN_NAMES))


def _fields(cells: dict[str, str], settings: dict[str, str]) -> JsonObject:
    """Without the unset ones, and with commas between the services."""
    blank = settings.get("#unset_field", "-"), settings.get("#empty_field", "(empty)")
    cells["service"] = cells["service"].replace(settings.get("#set_separator") or ",", ",")
    return {name: "" if cell in blank else cell for name, cell in cells.items()}
