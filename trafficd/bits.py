"""Integers out of bytes, and hashes out of integers. Everything is an int64, which wraps."""

import numpy as np

from trafficd.jit import inline, parser, wide
from trafficd.records import Array

LOW_32 = 0xFFFFFFFF


@parser
def u8(data: Array, at: int) -> int:
    return wide(data[np.uint64(at)])  # unsigned: no wrapping from the end


@parser
def be16(data: Array, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@parser
def be32(data: Array, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@parser
def be64(data: Array, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@parser
def le16(data: Array, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8


@parser
def le32(data: Array, at: int) -> int:
    return le16(data, at) | le16(data, at + 2) << 16


@parser
def u16(data: Array, at: int, big: bool) -> int:
    return be16(data, at) if big else le16(data, at)


@parser
def u32(data: Array, at: int, big: bool) -> int:
    return be32(data, at) if big else le32(data, at)


@inline
def stir(state: int, word: int) -> int:
    """Fold a word into a hash, so that every bit of either can change every bit of the result."""
    x = state ^ word
    x = (x ^ (x >> 32 & LOW_32)) * 0x2545F4914F6CDD1D
    x = (x ^ (x >> 32 & LOW_32)) * 0x2545F4914F6CDD1D
    return x ^ (x >> 32 & LOW_32)
