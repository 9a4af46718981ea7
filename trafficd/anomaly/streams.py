"""The table of streams. A *stream* is the events of one transport family from one host, or those to one host.

The table is a set-associative cache: a stream can lie in one of a few slots, and a new one displaces the least active
of those. So spoofed sources, which send once each, cannot push out a victim.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from trafficd.anomaly.alphabet import EVENT_TYPES
from trafficd.core.bits import hash_mix
from trafficd.core.events import RECEIVER, SENDER, Event
from trafficd.core.jit import CACHE_LINE, inline, prefetch
from trafficd.core.rows import Array, Bool, Float32, Float64, Int16, Int64, Row, Rows, Vector
from trafficd.core.times import SECOND
from trafficd.hmm.ergodic import STATES
from trafficd.protocols import FAMILY_OF

WINDOW = 32  # symbols scored together: under a second of the slowest flood, yet too many to be odd by chance
WAYS = 4  # slots that a stream may take, whose tags fit in two cache lines
IDLE_TIMEOUT = 60 * SECOND  # after it a stream starts afresh: its rates have long decayed, and its incident is over
CONTACTS = 1 << 18  # slots for recent pairs of hosts and their ports: 2 MB, which stays in cache


class StreamTag(Row):
    """The few bytes of a stream that a look-up touches, kept apart from the rest."""

    key: Int64  # a hash of its host, role and family; never 0
    clock: Int64  # of its latest event
    activity: Float32  # events in about the last second
    has_failures: Bool  # some of its `rates` is not yet spent


class Stream(Row):
    """What is known of one stream."""

    id: Int64  # streams are numbered as they start
    # For making symbols:
    last_success: Int64  # the clock at the latest that became a symbol
    last_size: Int64  # of its latest unanswered datagram, or -1
    rates: Annotated[Vector[Float32], EVENT_TYPES]  # failures a second of each type, less the credit for successes
    # For scoring them:
    length: Int64  # symbols so far
    belief: Annotated[Vector[Float64], STATES]  # the probability of each state of the HMM
    scores: Annotated[Vector[Float32], WINDOW]  # a ring: the log-probabilities of the latest symbols
    symbols: Annotated[Vector[Int16], WINDOW]  # a ring: those symbols
    score: Float64  # the sum of `scores`
    cusum: Float64  # nats; see `detector`
    reported: Int64  # the clock at its latest anomaly
    # Evidence, since it last had no failures:
    first_failure: Int64  # by the clock
    failures: Int64
    peers: Int64  # new ones among the failures
    suspect_high: Int64  # the address of the peer in a majority of the failures, if there is one
    suspect_low: Int64
    suspect_votes: Int64  # its lead


class SharedState(Row):
    """What holds for all streams."""

    streams_started: Int64
    resumed: Int64  # the clock at the first event, or the first after a long silence
    latest: Int64  # the clock at the latest event
    one_sidedness: Float64  # from -1, if the sensor sees both directions of working connections, to 1 if only one


_STREAM_BYTES = Stream.DTYPE.itemsize


class StreamTable(NamedTuple):
    """`tags` and `streams` are indexed by slot."""

    shared: SharedState
    tags: Rows[StreamTag]
    streams: Rows[Stream]
    contacts: Array  # see `symbols._seen_lately`

    @staticmethod
    def empty(capacity: int) -> "StreamTable":
        """For so many streams, rounded up to a power of two."""
        size = 1 << (capacity - 1).bit_length()
        return StreamTable(SharedState.new(), StreamTag.zeros(size), Stream.zeros(size), np.zeros(CONTACTS, np.int64))


@inline
def key_of(event: Event, role: int) -> int:
    """The key of the event's stream in this role."""
    kind = 2 * FAMILY_OF[event.proto] + role
    return hash_mix(hash_mix(event.high[role] + kind, event.version), event.low[role]) | 1


@inline
def prefetch_streams(table: StreamTable, event: Event) -> None:
    """Ask early for the rows that an event will touch."""
    for role in (SENDER, RECEIVER):
        slot, _ = _look_up(table, key_of(event, role), event.clock)
        for byte in range(0, _STREAM_BYTES, CACHE_LINE):
            prefetch(table.streams, slot * _STREAM_BYTES + byte)


@inline
def _look_up(table: StreamTable, key: int, clock: int) -> tuple[int, bool]:
    """A stream's slot and True, or else the slot that it should take and False."""
    first = (key >> 8) & (len(table.tags) - WAYS)
    slot, least = first, math.inf
    for way in range(first, first + WAYS):
        tag = table.tags[way]
        if tag.key == key and clock - tag.clock < IDLE_TIMEOUT:
            return way, True
        idle = max(clock - tag.clock, 0) / SECOND
        claim = tag.activity / (1 + idle) if tag.key != key else -1.0  # its own old slot goes first
        if claim < least:
            slot, least = way, claim
    return slot, False


@inline
def find_or_start(table: StreamTable, event: Event, role: int) -> int:
    """The slot of the event's stream in this role."""
    key = key_of(event, role)
    slot, found = _look_up(table, key, event.clock)
    if not found:
        tag, stream = table.tags[slot], table.streams[slot]
        tag.key = key
        tag.clock = event.clock
        tag.activity = 0.0
        tag.has_failures = False
        table.shared.streams_started += 1
        stream.id = table.shared.streams_started
        stream.length = stream.last_success = 0
        stream.last_size = -1
    return slot
