"""Alert logs: Snort 2's and 3's fast logs, Snort 3's JSON, and Suricata's fast log and EVE."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trafficd.anomaly.alerts import Address
from trafficd.files import InputError
from trafficd.text import lines, parse_address

STAMP = r"(?P<date>\d\d/\d\d(?:/\d\d(?:\d\d)?)?)-(?P<time>\d\d:\d\d:\d\d(?:\.\d{1,9})?)"
FAST = re.compile(STAMP + r"\s+(?:\[\w+\]\s+)?\[\*\*\]\s+\[(?P<rule>\d+:\d+):\d+\]\s*(?P<rest>.*)")
ENDS = re.compile(r"\{(?P<proto>[^{}]*)\}\s+(?P<src>\S+)\s+->\s+(?P<dest>\S+)\s*$")


class Stamp(NamedTuple):
    """A wall-clock time in an unknown zone, and perhaps an unknown year."""

    date: tuple[int, ...]  # as written
    seconds: float


class Entry(NamedTuple):
    when: Stamp | float  # or Unix seconds
    rule: str
    message: str
    proto: str
    src: Address | None
    dest: Address | None


def read(path: Path) -> Iterator[Entry]:
    """A last line without its end is passed over if it cannot be read, since the engine may still be writing."""
    for number, line in enumerate(lines(path), 1):
        text = line.strip()
        try:
            if text and (entry := _json(text) if text.startswith("{") else _fast(text)):
                yield entry
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
            msgspec.DecodeError,
        ) as error:
            if line.endswith("\n") or number == 1:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(path, f"line {number} is not an alert from Snort or Suricata: {cause}") from error


def _fast(text: str) -> Entry:
    if not (found := FAST.match(text)):
        raise ValueError("it is neither JSON nor a line of a fast log")
    message = found["rest"].rpartition("[**]")[0].strip().removeprefix('"').removesuffix('"')
    if not (ends := ENDS.search(text[-200:])):  # a decoder's alert on a packet without addresses
        return Entry(_stamp(found), found["rule"], message, "", None, None)
    ported = _has_port(ends["proto"], ends["src"], suricata=len(found["date"]) == 10)
    return Entry(
        _stamp(found),
        found["rule"],
        message,
        _protocol(ends["proto"]),
        _host(ends["src"], ported),
        _host(ends["dest"], ported),
    )


def _has_port(proto: str, src: str, suricata: bool) -> bool:
    """Snort gives no ports for ICMP; Suricata gives type and code. Without brackets, IPv6 leaves no other clue."""
    return src.count(":") == 1 or (":" in src and (suricata or proto.upper() in ("TCP", "UDP")))


def _json(text: str) -> Entry | None:
    record = msgspec.json.decode(text, type=dict[str, Any])
    if "event_type" in record:
        if record["event_type"] != "alert":
            return None
        alert, when = record["alert"], datetime.fromisoformat(record["timestamp"]).timestamp()
        src, dest = (_host(record.get(name, ""), False) for name in ("src_ip", "dest_ip"))
        rule = f"{alert.get('gid', 1)}:{alert['signature_id']}"
        return Entry(when, rule, str(alert.get("signature", "")), _protocol(record.get("proto", "")), src, dest)
    if not (found := re.fullmatch(STAMP, record["timestamp"])):
        raise ValueError("its timestamp is not Snort's")
    src, dest = (
        _host(record.get(f"{end}_addr", ""), False) or _host(record.get(f"{end}_ap", ""), True)
        for end in ("src", "dst")
    )
    rule = ":".join(record["rule"].split(":")[:2]) if "rule" in record else f"{record.get('gid', 1)}:{record['sid']}"
    return Entry(_stamp(found), rule, str(record.get("msg", "")), _protocol(record.get("proto", "")), src, dest)


def _stamp(found: re.Match[str]) -> Stamp:
    hours, minutes, seconds = map(float, found["time"].split(":"))
    return Stamp(tuple(map(int, found["date"].split("/"))), 3600 * hours + 60 * minutes + seconds)


def _protocol(name: str) -> str:
    return "ICMP" if "ICMP" in name.upper() else name.upper()


def _host(text: str, ported: bool) -> Address | None:
    host = text.rpartition(":")[0] if ported else text
    try:
        return parse_address(host) if host else None
    except ValueError:
        return parse_address(text)  # a fragment has no port
