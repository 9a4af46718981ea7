"""Other engines' alerts: Snort 2's and 3's fast logs, Snort 3's JSON, and Suricata's fast log and EVE."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from trafficd.core.endpoints import Address
from trafficd.core.errors import InputError
from trafficd.logs import eve
from trafficd.logs.json_lines import JsonObject, parse_object
from trafficd.logs.values import parse_address
from trafficd.storage.text import is_finished, read_lines

# 01/02-07:09:07.000123 [**] [1:1900003:1] "SYN flood" [**] [Priority: 2] {TCP} 203.0.113.66:40001 -> 192.0.2.10:443
TIME = r"(?P<date>\d\d/\d\d(?:/\d\d(?:\d\d)?)?)-(?P<time>\d\d:\d\d:\d\d(?:\.\d{1,9})?)"
FAST = re.compile(TIME + r"\s+(?:\[\w+\]\s+)?\[\*\*\]\s+\[(?P<rule>\d+:\d+):\d+\]\s*(?P<rest>.*)")
ENDS = re.compile(r"\{(?P<proto>[^{}]*)\}\s+(?P<src>\S+)\s+->\s+(?P<dest>\S+)\s*$")
ENDS_WITHIN = 200  # characters at the end of a line: twice what two IPv6 endpoints take. It bounds the search


class LocalTime(NamedTuple):
    """A wall-clock time in an unknown zone, and perhaps an unknown year."""

    date: tuple[int, ...]  # its two or three numbers, in the order written
    seconds: float  # since midnight


class LoggedAlert(NamedTuple):
    """One alert of another engine."""

    when: LocalTime | float  # or Unix seconds
    rule: str  # as gid:sid
    message: str
    transport: str  # in capitals, with ICMP for both its versions
    src: Address | None
    dest: Address | None


def read_alerts(path: Path) -> Iterator[LoggedAlert]:
    """A last line without its end is passed over if it cannot be read, since the engine may still be writing."""
    for number, line in enumerate(read_lines(path, is_log=True), 1):
        try:
            if alert := _parse(line.strip()):
                yield alert
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            if is_finished(line) or number == 1:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(path, f"line {number} is not an alert from Snort or Suricata: {cause}") from error


def _parse(text: str) -> LoggedAlert | None:
    """None for a blank line, or an EVE record of another type."""
    if not text:
        return None
    if not text.startswith("{"):
        return _from_fast(text)
    fields = parse_object(text)
    if not eve.is_eve(fields):
        return _from_snort_json(fields)
    record = eve.parse_alert(fields)
    return _from_eve(record) if record else None


def _from_fast(text: str) -> LoggedAlert:
    """A line of Snort's or Suricata's fast log."""
    found = FAST.match(text)
    if not found:
        raise ValueError("it is neither JSON nor a line of a fast log")
    when, rule = _local_time(found), found["rule"]
    message = found["rest"].rpartition("[**]")[0].strip().removeprefix('"').removesuffix('"')
    ends = ENDS.search(text[-ENDS_WITHIN:])
    if not ends:  # a decoder's alert on a packet without addresses
        return LoggedAlert(when, rule, message, "", None, None)
    has_port = _has_port(ends["proto"], ends["src"], is_suricata=len(found["date"]) == len("01/02/2027"))
    src, dest = _host(ends["src"], has_port), _host(ends["dest"], has_port)
    return LoggedAlert(when, rule, message, _transport(ends["proto"]), src, dest)


def _has_port(proto: str, src: str, is_suricata: bool) -> bool:
    """Snort gives no ports for ICMP; Suricata gives type and code. Without brackets, IPv6 leaves no other clue."""
    return src.count(":") == 1 or (":" in src and (is_suricata or proto.upper() in ("TCP", "UDP")))


def _from_eve(record: eve.AlertRecord) -> LoggedAlert:
    if record.alert.signature_id is None:
        raise KeyError("signature_id")
    return LoggedAlert(
        when=datetime.fromisoformat(str(record.timestamp)).timestamp(),
        rule=f"{record.alert.gid}:{record.alert.signature_id}",
        message=str(record.alert.signature or ""),
        transport=_transport(str(record.proto or "")),
        src=_host(record.src_ip or "", has_port=False),
        dest=_host(record.dest_ip or "", has_port=False),
    )


def _from_snort_json(fields: JsonObject) -> LoggedAlert:
    """Which fields there are depends on Snort's settings."""
    found = re.fullmatch(TIME, fields["timestamp"])
    if not found:
        raise ValueError("its timestamp is not Snort's")
    src, dest = (
        _host(fields.get(f"{end}_addr", ""), has_port=False) or _host(fields.get(f"{end}_ap", ""), has_port=True)
        for end in ("src", "dst")
    )
    rule = ":".join(fields["rule"].split(":")[:2]) if "rule" in fields else f"{fields.get('gid', 1)}:{fields['sid']}"
    message, transport = str(fields.get("msg", "")), _transport(fields.get("proto", ""))
    return LoggedAlert(_local_time(found), rule, message, transport, src, dest)


def _local_time(found: re.Match[str]) -> LocalTime:
    hours, minutes, seconds = map(float, found["time"].split(":"))
    return LocalTime(tuple(map(int, found["date"].split("/"))), 3600 * hours + 60 * minutes + seconds)


def _transport(name: str) -> str:
    return "ICMP" if "ICMP" in name.upper() else name.upper()


def _host(text: str, has_port: bool) -> Address | None:
    host = text.rpartition(":")[0] if has_port else text
    try:
        return parse_address(host) if host else None
    except ValueError:
        return parse_address(text)  # a fragment has no port
