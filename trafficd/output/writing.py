"""Text in compiled code. Each function writes at `out[at]` and returns where it stopped.

Indices are made unsigned in the inner loops, which spares numba's test for a negative one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trafficd.core import ragged
from trafficd.core.jit import inline, routine
from trafficd.core.rows import Array
from trafficd.core.times import DAY, SECOND

ZERO = ord("0")
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
MAX_DIGITS = 18  # a greater power of ten would overflow
IPV6_GROUPS = 8
TIME_TEMPLATE = b"0000-00-00T00:00:00.000000+0000"
TIME_LENGTH = len(TIME_TEMPLATE)


class StringTable(NamedTuple):
    """Ready-made pieces of text, end to end."""

    text: Array
    bounds: Array

    @staticmethod
    def of(strings: Iterable[str]) -> "StringTable":
        encoded = [string.encode() for string in strings]
        text = np.frombuffer(bytearray().join(encoded), np.uint8)
        return StringTable(text, ragged.bounds_of([len(string) for string in encoded]))

    @property
    def size(self) -> int:
        """How many strings it has."""
        return len(self.bounds) - 1

    @property
    def longest(self) -> int:
        """In bytes."""
        return int(np.diff(self.bounds).max(initial=0))


@inline
def put(out: Array, at: int, text: bytes | Array) -> int:
    for i in range(len(text)):
        out[np.uint64(at + i)] = text[np.uint64(i)]
    return at + len(text)


@routine
def put_string(out: Array, at: int, table: StringTable, i: int) -> int:
    return put(out, at, table.text[table.bounds[i] : table.bounds[i + 1]])


@inline
def put_digits(out: Array, at: int, value: int, width: int) -> int:
    """Exactly so many, with leading zeros."""
    rest = np.uint64(value)
    for i in range(at + width - 1, at - 1, -1):
        out[np.uint64(i)] = ZERO + np.uint8(rest % np.uint64(10))
        rest //= np.uint64(10)
    return at + width


@routine
def put_number(out: Array, at: int, value: int) -> int:
    """One that is not negative."""
    width, limit = 1, 10
    while value >= limit and width < MAX_DIGITS:
        width += 1
        limit *= 10
    return put_digits(out, at, value, width)


@routine
def put_address(out: Array, at: int, version: int, high: int, low: int) -> int:
    """An address in two words, as in `Endpoints`."""
    if version == 6:
        return _put_ipv6(out, at, high, low)
    for shift in (24, 16, 8):
        at = put_number(out, at, (low >> shift) & 255)
        at = put(out, at, b".")
    return put_number(out, at, low & 255)


@inline
def _put_ipv6(out: Array, at: int, high: int, low: int) -> int:
    """RFC 5952: the first longest run of two or more zero groups becomes ::, and no group has leading zeros."""
    run = 0
    gap_start = gap_end = IPV6_GROUPS
    for i in range(IPV6_GROUPS):
        run = 0 if _group(high, low, i) else run + 1
        if run >= 2 and run > gap_end - gap_start:
            gap_start, gap_end = i + 1 - run, i + 1

    for i in range(IPV6_GROUPS):
        if i == gap_start:
            at = put(out, at, b"::")
        if gap_start <= i < gap_end:
            continue
        if i not in (0, gap_end):
            at = put(out, at, b":")
        group = _group(high, low, i)
        for shift in (12, 8, 4, 0):
            if group >> shift or shift == 0:
                out[at] = HEX[(group >> shift) & 15]
                at += 1
    return at


@inline
def _group(high: int, low: int, i: int) -> int:
    """The i-th 16 bits of an IPv6 address."""
    word = high if i < 4 else low
    return (word >> (16 * (3 - i % 4))) & 0xFFFF


@routine
def put_time(out: Array, at: int, time: int) -> int:
    """As 2027-01-02T07:09:07.000123+0000."""
    year, month, day = _civil_from_days(time // DAY)
    seconds = time % DAY // SECOND
    end = put(out, at, TIME_TEMPLATE)
    put_digits(out, at, year, 4)
    put_digits(out, at + 5, month, 2)
    put_digits(out, at + 8, day, 2)
    put_digits(out, at + 11, seconds // 3600, 2)
    put_digits(out, at + 14, seconds // 60 % 60, 2)
    put_digits(out, at + 17, seconds % 60, 2)
    put_digits(out, at + 20, time % SECOND // 1000, 6)
    return end


@inline
def _civil_from_days(days: int) -> tuple[int, int, int]:
    """The date so many days after 1970-01-01, by Howard Hinnant's algorithm of this name.

    Years are taken to begin in March, so that a leap day comes last, and they repeat in eras of 400, or 146,097 days.
    """
    days += 719468  # since 0000-03-01
    era, day_of_era = days // 146097, days % 146097
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36524 - day_of_era // 146096) // 365
    day_of_year = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    months_since_march = (5 * day_of_year + 2) // 153  # five months have 153 days
    day = day_of_year - (153 * months_since_march + 2) // 5 + 1
    month = (months_since_march + 2) % 12 + 1
    year = era * 400 + year_of_era + (1 if month <= 2 else 0)
    return year, month, day
