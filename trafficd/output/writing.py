"""Text in compiled code. Each function writes at `out[at]` and returns where it stopped."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trafficd.jit import inline, routine
from trafficd.records import SECOND, Array

ZERO, DOT = b"0."
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
DAY = 86400


class Phrases(NamedTuple):
    """Ready-made pieces of text, end to end."""

    text: Array
    bounds: Array

    @staticmethod
    def of(phrases: Iterable[str]) -> "Phrases":
        encoded = [phrase.encode() for phrase in phrases]
        return Phrases(np.frombuffer(bytearray().join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    @property
    def longest(self) -> int:
        return int(np.diff(self.bounds).max(initial=0))


def member(key: str, value: str) -> str:
    """A JSON member with its leading comma, or nothing for an empty value."""
    return f',"{key}":{json.dumps(value)}' if value else ""


@inline
def put(out: Array, at: int, text: bytes | Array) -> int:
    for i in range(len(text)):
        out[np.uint64(at + i)] = text[np.uint64(i)]
    return at + len(text)


@routine
def put_phrase(out: Array, at: int, phrases: Phrases, i: int) -> int:
    return put(out, at, phrases.text[phrases.bounds[i] : phrases.bounds[i + 1]])


@inline
def put_digits(out: Array, at: int, value: int, width: int) -> int:
    rest = np.uint64(value)
    for i in range(at + width - 1, at - 1, -1):
        out[np.uint64(i)] = ZERO + np.uint8(rest % np.uint64(10))
        rest //= np.uint64(10)
    return at + width


@routine
def put_number(out: Array, at: int, value: int) -> int:
    width, limit = 1, 10
    while value >= limit and width < 18:
        width, limit = width + 1, limit * 10
    return put_digits(out, at, value, width)


@routine
def put_address(out: Array, at: int, version: int, high: int, low: int) -> int:
    if version == 4:
        for shift in range(24, -8, -8):
            at = put_number(out, at, low >> shift & 255) + 1
            out[at - 1] = DOT
        return at - 1
    start, longest, run = -1, 1, 0  # RFC 5952: the first longest run of two or more zero groups becomes ::
    for i in range(8):
        run = 0 if _group(high, low, i) else run + 1
        if run > longest:
            start, longest = i + 1 - run, run
    for i in range(8):
        if i == start:
            at = put(out, at, b"::")
        elif start < 0 or not start < i < start + longest:
            if i and (start < 0 or i != start + longest):
                at = put(out, at, b":")
            group = _group(high, low, i)
            for shift in range(12, -4, -4):
                if group >> shift or not shift:
                    out[at] = HEX[group >> shift & 15]
                    at += 1
    return at


@inline
def _group(high: int, low: int, i: int) -> int:
    return (high if i < 4 else low) >> 16 * (3 - i % 4) & 0xFFFF


@routine
def put_time(out: Array, at: int, time: int) -> int:
    """As 2027-01-02T07:09:07.000123+0000. The calendar counts 400-year eras from March of year 0."""
    seconds, days = time // SECOND % DAY, time // (SECOND * DAY) + 719468
    era, day = days // 146097, days % 146097
    year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    put(out, at, b"0000-00-00T00:00:00.000000+0000")
    put_digits(out, at, era * 400 + year + (month >= 10), 4)
    put_digits(out, at + 5, (month + 2) % 12 + 1, 2)
    put_digits(out, at + 8, day - (153 * month + 2) // 5 + 1, 2)
    put_digits(out, at + 11, seconds // 3600, 2)
    put_digits(out, at + 14, seconds // 60 % 60, 2)
    put_digits(out, at + 17, seconds % 60, 2)
    put_digits(out, at + 20, time % SECOND // 1000, 6)
    return at + 31
