"""Lists of labelled connections, in any of their forms: CSV, a Zeek conn.log or Suricata's EVE."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trafficd.core.errors import InputError
from trafficd.logs import eve, zeek
from trafficd.logs.csv_files import HEADER_WITHIN, MissingColumns, ShortRow, read_csv
from trafficd.logs.json_lines import JsonObject, parse_object
from trafficd.logs.values import parse_time
from trafficd.protocols import APPLICATIONS, KNOWN_NAMES, UDP, may_be_cut_from, our_name, parse_transport
from trafficd.storage.text import is_finished, read_lines, warn_of_cut_lines

CSV_COLUMNS = ("src_ip", "src_port", "dest_ip", "dest_port", "label")  # that are required
GROUP_COLUMNS = ("label", "servers")  # the same, of the file in which `train` lists groups of unknown flows

# Zeek lists all the protocols of a connection, in no order. These carry others, and those are carried; in each list,
# the earlier is further out. Any other stands between them.
CARRIERS = ("socks", "http", "smb")
CARRIED = ("dcerpc", "tls", "krb5", "ntlm", "gssapi")


class LoggedConnection(NamedTuple):
    """One row, still as text. What the log does not say is empty."""

    src_ip: str
    src_port: str
    dest_ip: str
    dest_port: str
    label: str  # another tool's name for a protocol has become ours
    proto: str
    start: str
    capture: str


def read_connections(path: Path) -> Iterator[tuple[int, LoggedConnection]]:
    """Each row, with its line number. The form is told by the first lines, and `MissingColumns` says that it has none.

    A line that its writer did not finish is left out, with a warning.
    """
    rest = read_lines(path, is_log=True)
    head = list(itertools.islice(rest, HEADER_WITHIN))
    lines = itertools.chain(head, rest)
    if any(line.startswith(zeek.HEADER) for line in head):
        return ((number, _from_zeek(fields)) for number, fields in zeek.read_tsv(path, lines))
    if "".join(head).lstrip().startswith("{"):
        return _from_json(path, lines)
    if any(all(name in line.lower() for name in GROUP_COLUMNS) and "src" not in line.lower() for line in head):
        with suppress(MissingColumns):
            read_csv(path, iter(head), GROUP_COLUMNS, "")
            return _from_groups(path, lines)
    return _from_csv(path, lines)


def _from_groups(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, LoggedConnection]]:
    """A row without a client for each server, which is written as 192.0.2.10:9000."""
    for number, cells in read_csv(path, lines, GROUP_COLUMNS, "a list of groups"):
        for server in cells["servers"].replace(",", " ").split():
            host, _, port = server.rpartition(":")
            yield number, _from_values(None, None, host or server, port, cells["label"], cells.get("proto"), None, None)


def _from_csv(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, LoggedConnection]]:
    """People often leave the last line without its end, so it counts as cut only if it looks so."""
    latest, labels, number, earlier_start = "", set[str](), 0, ""

    def remember(line: str) -> str:
        nonlocal latest
        latest = line
        return line

    try:
        for number, cells in read_csv(path, map(remember, lines), CSV_COLUMNS, "a Zeek conn.log, Suricata EVE, or CSV"):
            label, start = cells["label"].lower(), cells.get("start", "")
            if not is_finished(latest):
                is_label_cut = latest.lower().endswith(label) and _is_cut_name(label, labels | KNOWN_NAMES)
                if is_label_cut or (latest.endswith(start) and _is_cut_time(start, earlier_start)):
                    warn_of_cut_lines(path, [number])
                    return
            labels.add(label)
            earlier_start = start
            yield number, _from_values(*map(cells.get, LoggedConnection._fields))
    except ShortRow:
        if is_finished(latest) or not labels:
            raise
        warn_of_cut_lines(path, [number + 1])


def _is_cut_name(name: str, known: set[str]) -> bool:
    return bool(name) and name not in known and may_be_cut_from(name, known)


def _is_cut_time(text: str, earlier: str) -> bool:
    """Whether it is shorter than the time before, and is no time of the same era."""
    if not 0 < len(text) < len(earlier):
        return False
    try:
        return (parse_time(text) or 0) < (parse_time(earlier) or 0) / 2
    except ValueError:
        return True


def _from_json(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, LoggedConnection]]:
    """Zeek's records and EVE's flow records. Any other is passed over."""
    has_records = has_zeek = has_service = False
    cut = []
    for number, line in enumerate(lines, 1):
        try:
            fields = parse_object(line)
        except ValueError as error:
            if line.startswith("{") and (has_records or not is_finished(line)):
                cut.append(number)
                continue
            kind = InputError if has_records else MissingColumns
            raise kind(path, f"line {number} is not one JSON object: {error}") from error
        has_records |= bool(fields)
        try:
            if conn := zeek.conn_record(fields):
                has_zeek = True
                if "service" in conn:  # Zeek leaves it out when it has found none
                    has_service = True
                    yield number, _from_zeek(conn)
            elif record := eve.parse_flow(fields):
                yield number, _from_eve(record)
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}") from error
    warn_of_cut_lines(path, cut)
    if has_zeek and not has_service:
        raise MissingColumns(path, "no record has the field service, which Zeek's conn.log has")


def _from_zeek(fields: JsonObject) -> LoggedConnection:
    if missing := [name for name in zeek.ENDS if name not in fields]:
        raise ValueError(f"it has no field {' or '.join(missing)}")
    services = fields["service"] or ""
    label = _outermost(",".join(map(str, services)) if isinstance(services, list) else str(services))
    ends = map(fields.get, zeek.ENDS)
    return _from_values(*ends, label, fields.get("proto"), fields.get("ts"), fields.get("capture"))


def _from_eve(record: eve.FlowRecord) -> LoggedConnection:
    ends = record.src_ip, record.src_port, record.dest_ip, record.dest_port
    label = _outermost(record.app_proto_orig or record.app_proto or "")
    return _from_values(*ends, label, record.proto, record.flow and record.flow.start, None)


def _from_values(*values: object) -> LoggedConnection:
    row = LoggedConnection(*("" if value is None else str(value).strip() for value in values))
    name = our_name(row.label.lower())
    if name == "tls" and parse_transport(row.proto) == UDP:
        name = "dtls"
    return row if name == row.label.lower() else row._replace(label=name)


def _outermost(services: str) -> str:
    """Of a list of protocols, the one that carries the others. Zeek puts - before one whose analyser failed."""
    listed = [name.strip() for name in services.lower().split(",")]
    failed = {our_name(name[1:]) for name in listed if name.startswith("-")}
    return min(
        {our_name(name) for name in listed if name and not name.startswith("-")} - failed, key=_depth, default=""
    )


def _depth(name: str) -> tuple[int, bool, str]:
    """The lowest is furthest out. Among equals, a protocol that we know goes first."""
    if name in CARRIERS:
        return CARRIERS.index(name) - len(CARRIERS), False, name
    return CARRIED.index(name) + 1 if name in CARRIED else 0, name not in APPLICATIONS, name
