"""The streams of busy sources and destinations, in bounded tables, and the turning of events into their symbols."""

import math
from typing import NamedTuple

import numpy as np

from trafficd.anomaly.alphabet import SIGNS, Role, Variety, model_of, number_of, pace_of
from trafficd.bits import stir
from trafficd.hmm.ergodic import STATES
from trafficd.jit import CACHE_LINE, inline, prefetch, wide
from trafficd.records import ICMP, ICMPV6, SECOND, TCP, UDP, Array, Row, Sign, row

WINDOW = 32
WAYS = 4
PAIRS, PAIR_MEMORY = 1 << 18, 20  # seconds
FORGOTTEN = 60 * SECOND  # a stream this idle starts afresh
CALM = SECOND // 10  # a stream takes at most one success in this time, or they would hide the rest
CREDIT = (1.0, 0.03)  # failures that a success offsets, by role: a busy server can still be flooded
SMALL = 600  # bytes
WARMING_UP = 3 * SECOND  # at first, packets of connections that began before the capture look like strays
SKIPPED = -1

# The few bytes that every event touches are kept apart from the rest.
TAG = row(key="i8", clock="i8", heat="f4", strained="?")
STREAM = row(
    serial="i8",
    count="i8",
    calmed="i8",
    size="i8",
    rates=("f4", SIGNS),  # of each sign: events a second, less the credit for successes
    belief=("f8", STATES),
    scores=("f4", WINDOW),
    symbols=("i2", WINDOW),
    score="f8",
    debt="f8",
    reported="i8",
    # Evidence, since the stream was last at ease:
    since="i8",
    failures="i8",
    peers="i8",
    suspect=("i8", 2),  # the peer in a majority of failures, if there is one
    votes="i8",
)
STREAM_BYTES = STREAM.itemsize
STATE = row(serial="i8", began="i8", latest="i8", blindness="f8")


class Streams(NamedTuple):
    state: Array
    tags: Array
    rows: Array
    pairs: Array

    @staticmethod
    def of(capacity: int) -> "Streams":
        size = 1 << (capacity - 1).bit_length()
        return Streams(np.zeros(1, STATE), np.zeros(size, TAG), np.zeros(size, STREAM), np.zeros(PAIRS, np.int64))


@inline
def key_of(event: Row, role: int) -> int:
    return stir(stir(event.high[role] + 2 * model_of(event.proto) + role, event.version), event.low[role]) | 1


@inline
def consider(streams: Streams, event: Row) -> tuple[int, int]:
    """What both of an event's streams share: its sign, in the light of what the sensor can see, and its variety."""
    state, sign = streams.state[0], wide(event.sign)
    if not state.latest or event.clock - state.latest > FORGOTTEN:  # a capture begins, or resumes
        state.began = event.clock
    state.latest = event.clock
    if (event.opens and sign in (Sign.ANSWERED.value, Sign.ONE_SIDED.value)) or sign == Sign.ONE_SIDED:
        state.blindness += 0.05 * ((1 if sign == Sign.ONE_SIDED else -1) - state.blindness)
    if event.proto == TCP:
        excused = sign in (Sign.STRAY.value, Sign.RESET.value) and event.clock - state.began < WARMING_UP
        excused |= sign == Sign.UNASKED and state.blindness > 0
    else:
        excused = state.blindness > 0 and sign in (Sign.UNANSWERED.value, Sign.UNASKED.value) and event.size <= SMALL
    if excused:
        sign = Sign.UNSEEN.value
    if sign < Sign.REFUSED:
        return sign, Variety.SAME.value
    pair = stir(key_of(event, 0), key_of(event, 1))
    peer = _recall(streams.pairs, pair, event.clock)
    port = _recall(streams.pairs, stir(pair, event.port[1]), event.clock)
    return sign, (Variety.SAME if peer and port else Variety.NEW_PORT if peer else Variety.NEW_PEER).value


@inline
def _recall(pairs: Array, key: int, clock: int) -> bool:
    """Whether the key was met lately. An entry is the key's high half above the second in which it was."""
    slot, second = key & PAIRS - 1, clock // SECOND & 0x7FFFFFFF
    age = (key >> 32 << 32 | second) - pairs[slot]
    pairs[slot] = key >> 32 << 32 | second
    return bool(abs(age) <= PAIR_MEMORY)


@inline
def fetch(streams: Streams, event: Row) -> None:
    """Ask early for the rows that an event will touch."""
    for role in range(2):
        slot, _ = _place(streams, key_of(event, role), event.clock)
        for byte in range(0, STREAM_BYTES, CACHE_LINE):
            prefetch(streams.rows, slot * STREAM_BYTES + byte)


@inline
def _place(streams: Streams, key: int, clock: int) -> tuple[int, bool]:
    """A stream's slot, and whether it is there. A new one takes the place of the least busy of a few."""
    first = key >> 8 & len(streams.tags) - WAYS
    slot, least = first, math.inf
    for way in range(first, first + WAYS):
        tag = streams.tags[way]
        if tag.key == key and clock - tag.clock < FORGOTTEN:
            return way, True
        heat = tag.heat / (1 + max(clock - tag.clock, 0) / SECOND) if tag.key != key else -1.0
        if heat < least:
            slot, least = way, heat
    return slot, False


@inline
def find(streams: Streams, event: Row, role: int) -> int:
    key = key_of(event, role)
    slot, there = _place(streams, key, event.clock)
    if there:
        return slot
    tag, stream = streams.tags[slot], streams.rows[slot]
    tag.key, tag.clock, tag.heat, tag.strained = key, event.clock, 0.0, False
    streams.state[0].serial += 1
    stream.serial, stream.count, stream.calmed, stream.size = streams.state[0].serial, 0, 0, -1
    return slot


@inline
def symbolise(tag: Row, stream: Row, event: Row, role: int, sign: int, variety: int) -> int:
    """The event as a symbol of this stream, or `SKIPPED`."""
    decay = math.exp(min(tag.clock - event.clock, 0) / SECOND)
    tag.clock, tag.heat = max(tag.clock, event.clock), tag.heat * decay + 1
    is_icmp = event.proto in (ICMP, ICMPV6)
    if role == Role.SOURCE and is_icmp and sign in (Sign.ECHO.value, Sign.ERROR.value):
        sign = Sign.ANSWERED.value  # monitors and routers send these to many
    elif role == Role.DESTINATION and is_icmp and sign == Sign.UNSEEN and event.port[0] in (8, 128):
        sign = Sign.ECHO.value
    elif event.proto == UDP and sign in (Sign.UNANSWERED.value, Sign.UNASKED.value):
        sign = Sign.CHATTER.value if 0 <= stream.size != event.size <= SMALL else sign
        stream.size = event.size

    success = sign < Sign.REFUSED
    if tag.strained:
        credit, strain = np.float32(CREDIT[role] * success), np.float32(0)
        for other in range(SIGNS):
            stream.rates[other] = max(stream.rates[other] * np.float32(decay) - credit, np.float32(0))
            strain += stream.rates[other]
        tag.strained = strain > 0.01
    if success:
        if event.clock - stream.calmed < CALM:
            return SKIPPED
        stream.calmed = event.clock
        return number_of(role, sign, 0, 0)

    if not tag.strained:
        tag.strained, stream.failures = True, 0
        for other in range(SIGNS):
            stream.rates[other] = 0
    stream.rates[sign] += 1
    pace = pace_of(stream.rates[sign])
    _note(stream, event, role, variety)
    return number_of(role, sign, pace, variety if pace else 0)


@inline
def _note(stream: Row, event: Row, role: int, variety: int) -> None:
    if not stream.failures:
        stream.since, stream.peers, stream.votes = event.clock, 0, 0
    stream.failures += 1
    stream.peers += variety == Variety.NEW_PEER
    if not stream.votes:
        stream.suspect[0], stream.suspect[1] = event.high[1 - role], event.low[1 - role]
    agrees = stream.suspect[0] == event.high[1 - role] and stream.suspect[1] == event.low[1 - role]
    stream.votes += 1 if agrees else -1
