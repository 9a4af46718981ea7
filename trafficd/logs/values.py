"""Addresses, ports and times, as logs and spreadsheets spell them. What is ambiguous raises `ValueError`."""

import functools
import ipaddress
import re
from datetime import datetime

from trafficd.core.endpoints import Address

QUOTED = 60  # characters of a bad value that a message shows
CACHED = 1 << 16  # values; logs repeat their hosts and ports, and parsing them is the slow part

# A spreadsheet may write 51000 as 51000.0 or 51,000. No port has a fraction, so neither is ambiguous.
PORT = re.compile(r"(\d{1,2})[.,'\s](\d{3})(?:[.,]0{1,2})?|(\d{1,5})(?:[.,]0+)?")
# A capture's stray time from before 1970, as tools print it once its 64 bits of microseconds have wrapped round.
WRAPPED_SECONDS = re.compile(r"1844\d{10}(\.\d*)?")
UNIX_FRACTIONS = re.compile(r"(\d{10})(\d{3}|\d{6}|\d{9})(\.\d*)?")  # milli-, micro- or nanoseconds, from 2001 on
# With a decimal point or comma, or in an exponent form with all its digits. A shorter one was rounded.
UNIX_SECONDS = re.compile(r"\d{1,10}([.,]\d*)?|\d[.,]\d{9,}[eE]\+?0?\d")
GROUPED_SECONDS = re.compile(r"(?P<whole>\d(?:[.,\s]\d{3}){3})(?:[.,](?P<fraction>\d+))?")  # as 1,798,761,590.5


@functools.lru_cache(maxsize=CACHED)
def parse_address(text: str) -> Address:
    """Of either version, with or without brackets."""
    try:
        return ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        raise ValueError(f"{text[:QUOTED]!r} is not an IP address") from None


@functools.lru_cache(maxsize=CACHED)
def parse_port(text: str) -> int:
    found = PORT.fullmatch(text)
    if not found or (port := int("".join(found.groups("")))) > 65535:
        raise ValueError(f"{text[:QUOTED]!r} is not a port")
    return port


def parse_time(text: str) -> float | None:
    """Unix seconds, from a Unix time or from ISO 8601 with a zone. None if it is empty, or tells nothing."""
    if text in ("", "-") or WRAPPED_SECONDS.fullmatch(text):
        return None
    if UNIX_SECONDS.fullmatch(text):
        return float(text.replace(",", "."))
    if fine := UNIX_FRACTIONS.fullmatch(text):
        return float(f"{fine[1]}.{fine[2]}")
    if grouped := GROUPED_SECONDS.fullmatch(text):
        return float(re.sub(r"\D", "", grouped["whole"]) + "." + (grouped["fraction"] or "0"))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"the time {text[:QUOTED]!r} is neither Unix seconds nor ISO 8601") from None
    if moment.tzinfo is None:
        raise ValueError(f"the time {text!r} has no time zone; add one, such as Z, or give Unix seconds")
    return moment.timestamp()
