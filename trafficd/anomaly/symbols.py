"""Turning an event into a symbol of each of its two streams, and keeping the evidence that an alarm will quote."""

import math

import numpy as np

from trafficd.anomaly.alphabet import EVENT_TYPES, Novelty, Role, rate_bucket, symbol_number
from trafficd.anomaly.streams import CONTACTS, IDLE_TIMEOUT, SharedState, Stream, StreamTable, StreamTag, key_of
from trafficd.core.bits import LOW_32, hash_mix
from trafficd.core.events import IS_SUCCESS, RECEIVER, SENDER, Event, EventType
from trafficd.core.jit import inline, int64
from trafficd.core.packets import is_echo_request
from trafficd.core.rows import Array
from trafficd.core.times import SECOND
from trafficd.protocols import ICMP_VERSIONS, TCP, UDP

NO_SYMBOL = -1

CONTACT_MEMORY = 20  # seconds for which a peer or port is not new: it covers a SYN's first four retries
SUCCESS_INTERVAL = SECOND // 10  # a stream takes at most one success in this time, or they would hide the rest
CREDIT = (1.0, 0.03)  # failures that a success offsets, by role: a proxy is no sweep, but a busy server can be flooded
SPENT = 0.01  # failures a second that count as none; a lone one decays to this in 5 s
SMALL_DATAGRAM = 600  # bytes; queries, logs and metrics are smaller, and floods of bandwidth larger
WARM_UP = 3 * SECOND  # at first, packets of connections that began before the capture look like strays
ONE_SIDED_WEIGHT = 0.05  # of each connection in `one_sidedness`, which so reflects about the last twenty


@inline
def interpret(table: StreamTable, event: Event) -> tuple[int, int]:
    """What both of an event's streams share: its type, in the light of what the sensor can see, and its novelty."""
    _observe_sensor(table.shared, event)
    event_type = EventType.UNSEEN.value if _is_excused(table.shared, event) else int64(event.type)
    if IS_SUCCESS[event_type]:
        return event_type, Novelty.SAME.value
    hosts = hash_mix(key_of(event, SENDER), key_of(event, RECEIVER))
    knows_peer = _seen_lately(table.contacts, hosts, event.clock)
    knows_port = _seen_lately(table.contacts, hash_mix(hosts, event.port[RECEIVER]), event.clock)
    if not knows_peer:
        return event_type, Novelty.NEW_PEER.value
    return event_type, Novelty.SAME.value if knows_port else Novelty.NEW_PORT.value


@inline
def _observe_sensor(shared: SharedState, event: Event) -> None:
    """Note when the capture began, and keep a moving average of whether it shows both directions."""
    if not shared.latest or event.clock - shared.latest > IDLE_TIMEOUT:
        shared.resumed = event.clock
    shared.latest = event.clock
    if event.type == EventType.ONE_SIDED:
        shared.one_sidedness += ONE_SIDED_WEIGHT * (1 - shared.one_sidedness)
    elif event.type == EventType.ANSWERED and event.is_syn:
        shared.one_sidedness += ONE_SIDED_WEIGHT * (-1 - shared.one_sidedness)


@inline
def _is_excused(shared: SharedState, event: Event) -> bool:
    """Whether this failure is likelier the sensor's, which started late or sees one direction, than a host's."""
    sees_one_direction = shared.one_sidedness > 0
    if event.proto != TCP:
        lacks_counterpart = event.type in (EventType.UNANSWERED.value, EventType.UNASKED.value)
        return sees_one_direction and lacks_counterpart and event.size <= SMALL_DATAGRAM
    if event.type in (EventType.STRAY.value, EventType.RESET.value):
        return event.clock - shared.resumed < WARM_UP
    return sees_one_direction and event.type == EventType.UNASKED


@inline
def _seen_lately(contacts: Array, key: int, clock: int) -> bool:
    """Whether the key was met within `CONTACT_MEMORY`, and note that it is met now.

    An entry is the key's high half above the second. So two entries are close only if both their parts are.
    """
    slot = key & (CONTACTS - 1)
    entry = (key & ~LOW_32) | ((clock // SECOND) & 0x7FFFFFFF)
    age = entry - contacts[slot]
    contacts[slot] = entry
    return bool(abs(age) <= CONTACT_MEMORY)


@inline
def make_symbol(tag: StreamTag, stream: Stream, event: Event, role: int, event_type: int, novelty: int) -> int:
    """The event as a symbol of this stream, or `NO_SYMBOL`.

    A rate is a count that decays by a factor of e each second, and so estimates events a second.
    """
    decay = math.exp(min(tag.clock - event.clock, 0) / SECOND)
    tag.clock = max(tag.clock, event.clock)
    tag.activity = tag.activity * decay + 1
    event_type = _type_in_stream(stream, event, role, event_type)
    is_success = IS_SUCCESS[event_type]
    if tag.has_failures:
        tag.has_failures = _decay_rates(stream, decay, CREDIT[role] if is_success else 0.0) > SPENT

    if is_success:
        if event.clock - stream.last_success < SUCCESS_INTERVAL:
            return NO_SYMBOL
        stream.last_success = event.clock
        return symbol_number(role, event_type, 0, Novelty.SAME.value)

    if not tag.has_failures:
        tag.has_failures = True
        stream.failures = 0
        for each in range(EVENT_TYPES):
            stream.rates[each] = 0
    stream.rates[event_type] += 1
    _note_failure(stream, event, role, novelty)
    bucket = rate_bucket(stream.rates[event_type])
    return symbol_number(role, event_type, bucket, novelty if bucket else Novelty.SAME.value)


@inline
def _type_in_stream(stream: Stream, event: Event, role: int, event_type: int) -> int:
    """Some events mean one thing for their sender and another for their receiver, or by what came before."""
    if event.proto in ICMP_VERSIONS:
        if role == Role.SOURCE and event_type in (EventType.ECHO.value, EventType.ERROR.value):
            return EventType.ANSWERED.value  # monitors and routers send these to many
        is_request = is_echo_request(event.proto, event.port[SENDER])
        if role == Role.DESTINATION and event_type == EventType.UNSEEN and is_request:
            return EventType.ECHO.value  # a ping flood is one whether or not it is answered
    elif event.proto == UDP and event_type in (EventType.UNANSWERED.value, EventType.UNASKED.value):
        size_differs = stream.last_size >= 0 and stream.last_size != event.size
        stream.last_size = event.size
        if size_differs and event.size <= SMALL_DATAGRAM:
            return EventType.CHATTER.value
    return event_type


@inline
def _decay_rates(stream: Stream, decay: float, credit: float) -> float:
    """Age every rate and take the credit off it. Returns their sum. In 32 bits, this vectorises."""
    total = np.float32(0)
    for each in range(EVENT_TYPES):
        stream.rates[each] = max(stream.rates[each] * np.float32(decay) - np.float32(credit), np.float32(0))
        total += stream.rates[each]
    return float(total)


@inline
def _note_failure(stream: Stream, event: Event, role: int, novelty: int) -> None:
    """Count it, and keep track of the suspect by Boyer and Moore's majority vote."""
    if stream.failures == 0:
        stream.first_failure = event.clock
        stream.peers = stream.suspect_votes = 0
    stream.failures += 1
    if novelty == Novelty.NEW_PEER:
        stream.peers += 1
    peer_high, peer_low = event.high[1 - role], event.low[1 - role]
    if stream.suspect_votes == 0:
        stream.suspect_high, stream.suspect_low = peer_high, peer_low
    is_the_suspect = stream.suspect_high == peer_high and stream.suspect_low == peer_low
    stream.suspect_votes += 1 if is_the_suspect else -1
