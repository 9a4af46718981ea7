"""Community ID v1, with seed 0: the flow's ordered endpoints through SHA-1, in base 64."""

import numpy as np

from trafficd.bits import LOW_32
from trafficd.jit import inline, routine, wide
from trafficd.output.writing import put
from trafficd.records import CLIENT, ICMP, ICMPV6, ONE_WAY, SERVER, Array, Row

BASE64 = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8)
SIGN = -(1 << 63)
SCRATCH = 80  # words


@routine
def put_community_id(out: Array, at: int, flow: Row, words: Array) -> int:
    ordered = (flow.high[CLIENT] ^ SIGN, flow.low[CLIENT] ^ SIGN, flow.port[CLIENT]) < (
        flow.high[SERVER] ^ SIGN,
        flow.low[SERVER] ^ SIGN,
        flow.port[SERVER],
    )
    one_way = flow.proto in (ICMP, ICMPV6) and flow.port[SERVER] >= ONE_WAY
    first = CLIENT if ordered or one_way else SERVER

    for i in range(16):
        words[i] = 0
    length = 2  # the seed
    for side in (first, 1 - first):
        if flow.version == 6:
            length = _append(words, _append(words, length, flow.high[side], 8), flow.low[side], 8)
        else:
            length = _append(words, length, flow.low[side], 4)
    length = _append(words, length, flow.proto << 8, 2)
    length = _append(words, length, flow.port[first] << 16 | flow.port[1 - first] - (ONE_WAY if one_way else 0), 4)
    _append(words, length, 0x80, 1)
    words[15] = 8 * length
    _sha1(words)

    at = put(out, at, b"1:")
    for bit in range(0, 160, 6):
        pair = wide(words[bit >> 5]) << 32 | wide(words[(bit >> 5) + 1])
        out[at] = BASE64[pair >> 58 - (bit & 31) & 63]
        at += 1
    return put(out, at, b"=")


@inline
def _append(words: Array, at: int, value: int, size: int) -> int:
    for i in range(at, at + size):
        words[i >> 2] |= (value >> 8 * (at + size - 1 - i) & 255) << 24 - 8 * (i & 3)
    return at + size


@inline
def _rotate(word: int, bits: int) -> int:
    return np.uint32(np.uint32(word) << np.uint32(bits) | np.uint32(word) >> np.uint32(32 - bits))  # type: ignore[return-value]


@inline
def _sha1(words: Array) -> None:
    """The digest of one padded block replaces its first five words, and a zero follows."""
    for t in range(16, 80):
        words[t] = _rotate(words[t - 3] ^ words[t - 8] ^ words[t - 14] ^ words[t - 16], 1)
    start = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
    a, b, c, d, e = start
    for t in range(80):
        if t < 20:
            mixed = (b & c | ~b & d) + 0x5A827999
        elif t < 40:
            mixed = (b ^ c ^ d) + 0x6ED9EBA1
        elif t < 60:
            mixed = (b & c | b & d | c & d) + 0x8F1BBCDC
        else:
            mixed = (b ^ c ^ d) + 0xCA62C1D6
        a, b, c, d, e = _rotate(a, 5) + mixed + e + words[t] & LOW_32, a, _rotate(b, 30) + 0, c, d
    for i, word in enumerate((a, b, c, d, e)):
        words[i] = start[i] + word & LOW_32
    words[5] = 0
