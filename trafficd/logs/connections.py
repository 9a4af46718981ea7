"""Lists of labelled connections, in any of their forms: CSV, a Zeek conn.log or Suricata's EVE."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trafficd.core.errors import InputError
from trafficd.logs import eve, zeek
from trafficd.logs.csv_files import HEADER_WITHIN, read_csv
from trafficd.logs.json_lines import JsonObject, parse_object
from trafficd.protocols import UDP, our_name, parse_transport
from trafficd.storage.text import read_lines

CSV_COLUMNS = ("src_ip", "src_port", "dest_ip", "dest_port", "label")  # that are required

# Zeek lists these beside the protocol that carries them. The earlier, the further inside.
CARRIED = ("gssapi", "ntlm", "krb", "ssl", "dce_rpc")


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
    """Each row, with its line number. The form is told by the first lines."""
    rest = read_lines(path)
    head = list(itertools.islice(rest, HEADER_WITHIN))
    lines = itertools.chain(head, rest)
    if any(line.startswith(zeek.HEADER) for line in head):
        return ((number, _from_zeek(fields)) for number, fields in zeek.read_tsv(lines))
    if "".join(head).lstrip().startswith("{"):
        return _from_json(path, lines)
    rows = read_csv(path, lines, CSV_COLUMNS, "a Zeek conn.log, Suricata EVE, or CSV")
    return ((number, _from_values(*map(cells.get, LoggedConnection._fields))) for number, cells in rows)


def _from_json(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, LoggedConnection]]:
    """Zeek's records and EVE's flow records. Any other is passed over."""
    for number, line in enumerate(lines, 1):
        try:
            fields = parse_object(line)
        except ValueError as error:
            raise InputError(path, f"line {number} is not one JSON object: {error}") from error
        try:
            if zeek.is_conn_record(fields):
                yield number, _from_zeek(fields)
            elif record := eve.parse_flow(fields):
                yield number, _from_eve(record)
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}") from error


def _from_zeek(fields: JsonObject) -> LoggedConnection:
    ends = map(fields.get, ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"))
    label = _outermost(str(fields.get("service") or ""), fields.get("proto"))
    return _from_values(*ends, label, fields.get("proto"), fields.get("ts"), fields.get("capture"))


def _from_eve(record: eve.FlowRecord) -> LoggedConnection:
    ends = record.src_ip, record.src_port, record.dest_ip, record.dest_port
    label = _outermost(record.app_proto_orig or record.app_proto or "", record.proto)
    return _from_values(*ends, label, record.proto, record.flow and record.flow.start, None)


def _from_values(*values: object) -> LoggedConnection:
    return LoggedConnection(*("" if value is None else str(value).strip() for value in values))


def _outermost(services: str, transport: object) -> str:
    """Of a list of protocols, the one that carries the others, by our name. Zeek puts - before one that failed."""
    names = [name for name in services.strip().lower().split(",") if name and not name.startswith("-")]
    if not names:
        return ""
    name = our_name(max(names, key=lambda name: CARRIED.index(name) if name in CARRIED else len(CARRIED)))
    return "dtls" if name == "tls" and parse_transport(str(transport)) == UDP else name
