"""Integers out of bytes, and hashes out of integers. Everything is an int64, which wraps.

Readers are named by byte order and width: `be16` is big-endian and `le32` little-endian.
"""

import numpy as np

from trafficd.core.jit import inline, int64, parser
from trafficd.core.rows import Array

LOW_32 = 0xFFFFFFFF
MULTIPLIER = 0x2545F4914F6CDD1D  # that of Vigna's xorshift64*: odd, and known to mix well


@parser
def u8(data: Array, at: int) -> int:
    """One byte. The index is unsigned, so that a negative one fails the bounds check instead of wrapping round."""
    return int64(data[np.uint64(at)])


@parser
def be16(data: Array, at: int) -> int:
    return (u8(data, at) << 8) | u8(data, at + 1)


@parser
def be32(data: Array, at: int) -> int:
    return (be16(data, at) << 16) | be16(data, at + 2)


@parser
def be64(data: Array, at: int) -> int:
    return (be32(data, at) << 32) | be32(data, at + 4)


@parser
def le16(data: Array, at: int) -> int:
    return u8(data, at) | (u8(data, at + 1) << 8)


@parser
def le32(data: Array, at: int) -> int:
    return le16(data, at) | (le16(data, at + 2) << 16)


@parser
def u16(data: Array, at: int, big_endian: bool) -> int:
    return be16(data, at) if big_endian else le16(data, at)


@parser
def u32(data: Array, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else le32(data, at)


@inline
def high_32(word: int) -> int:
    """The upper half of a word, as an unsigned number."""
    return (word >> 32) & LOW_32


@inline
def round_up(value: int, multiple: int) -> int:
    """To a multiple of a power of two."""
    return (value + multiple - 1) & ~(multiple - 1)


@inline
def hash_mix(state: int, word: int) -> int:
    """Fold a word into a hash, so that every bit of either can change every bit of the result.

    Two rounds of xorshift and multiply, as in the finalizers of MurmurHash3 and SplitMix64. Flow ids and stored
    inventories depend on it, so it must never change.

    The two are first joined by XOR. So if the hash is to tell things apart, `state` must be 0 or a hash already.
    """
    x = state ^ word
    x = (x ^ high_32(x)) * MULTIPLIER
    x = (x ^ high_32(x)) * MULTIPLIER
    return x ^ high_32(x)
