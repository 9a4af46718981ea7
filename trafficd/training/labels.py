"""Users' labels for connections: a CSV file, a Zeek conn.log or Suricata's EVE."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec

from trafficd.anomaly.notices import WELL_KNOWN
from trafficd.classify.model import MAX_NAME
from trafficd.files import InputError
from trafficd.records import OTHER, UNKNOWN
from trafficd.text import HEADER_WITHIN, lines, parse_address, parse_time, table

Key = tuple[int, int, int, int]  # client address and port, server address and port

COLUMNS = ("src_ip", "src_port", "dest_ip", "dest_port", "label")
ZEEK = {
    "id.orig_h": "src_ip",
    "id.orig_p": "src_port",
    "id.resp_h": "dest_ip",
    "id.resp_p": "dest_port",
    "service": "label",
    "ts": "start",
}
START_WITHIN = 60.0  # seconds between a row's start and its connection's

# Zeek's, Suricata's and Wireshark's names for our classes.
ALIASES = {
    "ssl": "tls",
    "dce_rpc": "dcerpc",
    "dnp3_tcp": "dnp3",
    "krb": "krb5",
    "krb_tcp": "krb5",
    "kerberos": "krb5",
    "ldap_tcp": "ldap",
    "postgresql": "pgsql",
    "smb2": "smb",
    "pop": "pop3",
    "resp": "redis",
    "vnc": "rfb",
    "mbtcp": "modbus",
}
OUR_NAMES = {*WELL_KNOWN, "ftp-data", OTHER}
NO_LABEL = {"", "-", "(empty)", "failed", UNKNOWN}
CARRIED = ("gssapi", "ntlm", "krb", "ssl", "dce_rpc")  # Zeek lists these beside the protocol that carries them


class Entry(NamedTuple):
    label: str
    start: float | None
    capture: tuple[str, ...]  # the parts of its path, if named


def canonical(label: str) -> str:
    """Our own names are in lower case however they were typed. The user's keep their spelling."""
    label = label.strip()
    return "" if label.lower() in NO_LABEL else label.lower() if label.lower() in OUR_NAMES else label


def translated(services: str) -> str:
    """Another tool's name for a connection's protocol, as ours."""
    names = [name for name in canonical(services).lower().split(",") if name and not name.startswith("-")]
    outermost = max(names, key=lambda name: CARRIED.index(name) if name in CARRIED else len(CARRIED), default="")
    return ALIASES.get(outermost, outermost)


class Labels:
    def __init__(self, path: Path) -> None:
        self.path, self.matched = path, 0
        self._entries: dict[Key, list[Entry]] = defaultdict(list)
        for number, fields in _rows(path):
            try:
                self._add(fields)
            except ValueError as error:
                raise InputError(path, f"line {number}: {error}") from error
        if not self._entries:
            raise InputError(path, "it labels no TCP connection")

    def _add(self, fields: dict[str, str]) -> None:
        label = canonical(fields.get("label", ""))
        if len(label) > MAX_NAME:
            raise ValueError(f"the label is longer than {MAX_NAME} characters")
        if label and fields.get("proto", "").strip().lower() in ("tcp", "6", ""):
            src_ip, src_port, dest_ip, dest_port = (fields.get(name, "").strip() for name in COLUMNS[:4])
            key = int(parse_address(src_ip)), _port(src_port), int(parse_address(dest_ip)), _port(dest_port)
            capture = _parts(fields.get("capture", ""))
            self._entries[key].append(Entry(label, parse_time(fields.get("start", "").strip()), capture))

    def find(self, capture: Path, key: Key, start: float) -> str:
        """The label of a connection, or nothing. Of several rows on the same ports, the nearest in time decides."""
        rows = self._entries.get(key) or self._entries.get(key[2:] + key[:2], [])
        rows = [row for row in rows if row.start is None or abs(row.start - start) <= START_WITHIN]
        if len(rows) == 1 and not rows[0].capture:  # the usual case, which needs none of what follows
            self.matched += 1
            return rows[0].label
        if any(row.capture for row in rows):
            fits = [self._likeness(row.capture, capture) for row in rows]
            rows = [row for row, fit in zip(rows, fits, strict=True) if fit == max(fits) > 0]
        distances = [START_WITHIN if row.start is None else abs(row.start - start) for row in rows]
        labels = {row.label for row, distance in zip(rows, distances, strict=True) if distance == min(distances)}
        if len(labels) > 1:
            both = " and ".join(sorted(labels))
            raise InputError(
                self.path, f"the connection from port {key[1]} to {key[3]} is {both}; add `start` or `capture`"
            )
        self.matched += len(labels)
        return labels.pop() if labels else ""

    def _likeness(self, named: tuple[str, ...], capture: Path) -> float:
        """A row's path starts from the labels file. Failing that, the captures have moved, and its end counts."""
        if not named:
            return 0.5
        if (there := self.path.parent.joinpath(*named)).exists() and there.samefile(capture):
            return float("inf")
        pairs = zip(reversed(named), reversed(capture.absolute().parts), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


@functools.lru_cache(maxsize=1 << 16)
def _port(text: str) -> int:
    # A spreadsheet may write 51000 as 51000.0 or 51,000; no port has a fraction, so neither is ambiguous.
    whole = re.fullmatch(r"(\d{1,2})[.,'\s](\d{3})(?:[.,]0{1,2})?|(\d{1,5})(?:[.,]0+)?", text)
    if not whole or (port := int("".join(whole.groups("")))) > 65535:
        raise ValueError(f"{text[:60]!r} is not a port")
    return port


@functools.lru_cache(maxsize=1 << 10)
def _parts(capture: str) -> tuple[str, ...]:
    return PurePosixPath(capture.strip().replace("\\", "/")).parts


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under our column names, with its line number."""
    rest = lines(path)
    head = list(itertools.islice(rest, HEADER_WITHIN))
    text = itertools.chain(head, rest)
    if any(line.startswith("#fields") for line in head):
        return _zeek_rows(text)
    if "".join(head).lstrip().startswith("{"):
        return _json_rows(path, text)
    return table(path, text, COLUMNS, "a Zeek conn.log, Suricata EVE, or CSV")


def _from_zeek(record: dict[str, Any]) -> dict[str, str]:
    fields = {
        ZEEK.get(name, name): str(value) for name, value in record.items() if value is not None and name != "label"
    }
    return fields | {"label": translated(fields.get("label", ""))}


def _zeek_rows(text: Iterable[str]) -> Iterator[tuple[int, dict[str, str]]]:
    names: list[str] = []
    for number, line in enumerate(text, 1):
        if line.startswith("#fields"):
            names = line.split()[1:]
        elif not line.startswith("#"):
            yield (
                number,
                _from_zeek(dict(zip(names, line.rstrip("\r\n").split("\t" if "\t" in line else None), strict=False))),
            )


def _json_rows(path: Path, text: Iterable[str]) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in enumerate(text, 1):
        try:
            record = msgspec.json.decode(line.strip() or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(path, f"line {number} is not one JSON object: {error}") from error
        if "id.orig_h" in record:
            yield number, _from_zeek(record)
        elif str(record.get("event_type")).strip().lower() == "flow" and isinstance(
            flow := record.get("flow", {}), dict
        ):
            # After STARTTLS, Suricata's `app_proto` is tls, and the protocol's own name is in `app_proto_orig`.
            label = translated(str(record.get("app_proto_orig") or record.get("app_proto") or ""))
            fields = {name: str(record.get(name, "")) for name in (*COLUMNS, "proto")}
            yield number, fields | {"label": label, "start": str(flow.get("start", ""))}
