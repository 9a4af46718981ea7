"""Community ID version 1 (corelight/community-id-spec), with seed 0: "1:" and the base 64 of a SHA-1 of

    seed, first address, second address, protocol, a zero byte, first port, second port

That is at most 40 bytes, so SHA-1 needs only one block. hashlib would cost a Python call for each flow.
"""

import numpy as np

from trafficd.core.bits import LOW_32
from trafficd.core.endpoints import CLIENT, SERVER, Endpoints
from trafficd.core.jit import inline, int64, routine
from trafficd.core.packets import NO_COUNTERPART
from trafficd.core.rows import Array
from trafficd.output.writing import put
from trafficd.protocols import ICMP_VERSIONS

BASE64 = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8)
SIGN_BIT = -(1 << 63)  # with it flipped, signed words compare as unsigned ones do
BLOCK_WORDS, SCRATCH_WORDS, DIGEST_WORDS = 16, 80, 5  # of 32 bits


@routine
def put_community_id(out: Array, at: int, flow: Endpoints, words: Array) -> int:
    """Writes as `writing`'s functions do. `words` is scratch."""
    _fill_block(words, flow)
    _sha1(words)
    words[DIGEST_WORDS] = 0  # the last character takes two bits from here
    at = put(out, at, b"1:")
    for bit in range(0, 32 * DIGEST_WORDS, 6):
        two_words = (int64(words[bit >> 5]) << 32) | int64(words[(bit >> 5) + 1])
        out[at] = BASE64[(two_words >> (58 - (bit & 31))) & 63]
        at += 1
    return put(out, at, b"=")


@inline
def _fill_block(words: Array, flow: Endpoints) -> None:
    """The message, padded as SHA-1 wants. The lower endpoint goes first, unless it is ICMP that has no answer."""
    client = flow.high[CLIENT] ^ SIGN_BIT, flow.low[CLIENT] ^ SIGN_BIT, flow.port[CLIENT]
    server = flow.high[SERVER] ^ SIGN_BIT, flow.low[SERVER] ^ SIGN_BIT, flow.port[SERVER]
    is_one_way = flow.proto in ICMP_VERSIONS and flow.port[SERVER] >= NO_COUNTERPART
    first = CLIENT if client < server or is_one_way else SERVER
    second = 1 - first

    for i in range(BLOCK_WORDS):
        words[i] = 0
    length = 2  # the seed
    for side in (first, second):
        if flow.version == 6:
            length = _append(words, length, flow.high[side], 8)
            length = _append(words, length, flow.low[side], 8)
        else:
            length = _append(words, length, flow.low[side], 4)
    length = _append(words, length, flow.proto << 8, 2)
    length = _append(words, length, int64(flow.port[first]), 2)
    length = _append(words, length, flow.port[second] - (NO_COUNTERPART if is_one_way else 0), 2)
    _append(words, length, 0x80, 1)
    words[BLOCK_WORDS - 1] = 8 * length


@inline
def _append(words: Array, at: int, value: int, size: int) -> int:
    """Write a value's low bytes at this byte of the block. Everything is big-endian."""
    for i in range(at, at + size):
        byte = (value >> (8 * (at + size - 1 - i))) & 255
        words[i >> 2] |= byte << (24 - 8 * (i & 3))
    return at + size


@inline
def _rotate(word: int, bits: int) -> int:
    """To the left, in 32 bits, which the compiler turns into one instruction."""
    narrow = np.uint32(word)
    return int64(np.uint32((narrow << np.uint32(bits)) | (narrow >> np.uint32(32 - bits))))


@inline
def _sha1(words: Array) -> None:
    """FIPS 180-4, section 6.1.2, for one padded block. The digest replaces its first words."""
    for t in range(BLOCK_WORDS, 80):
        words[t] = _rotate(words[t - 3] ^ words[t - 8] ^ words[t - 14] ^ words[t - 16], 1)
    initial = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
    a, b, c, d, e = initial
    for t in range(80):
        if t < 20:
            f_and_k = ((b & c) | (~b & d)) + 0x5A827999
        elif t < 40:
            f_and_k = (b ^ c ^ d) + 0x6ED9EBA1
        elif t < 60:
            f_and_k = ((b & c) | (b & d) | (c & d)) + 0x8F1BBCDC
        else:
            f_and_k = (b ^ c ^ d) + 0xCA62C1D6
        a, b, c, d, e = (_rotate(a, 5) + f_and_k + e + words[t]) & LOW_32, a, _rotate(b, 30), c, d
    for i, word in enumerate((a, b, c, d, e)):
        words[i] = (initial[i] + word) & LOW_32
