"""EVE records. Those that come one to a flow are written by a kernel, the rare ones by Python."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from trafficd.capture.interfaces import Interfaces
from trafficd.jit import inline, kernel, wide
from trafficd.output import community
from trafficd.output.community import put_community_id
from trafficd.output.writing import Phrases, member, put, put_address, put_digits, put_number, put_phrase, put_time
from trafficd.records import (
    CLIENT,
    NO_CLASS,
    PROTOCOLS,
    SECOND,
    SERVER,
    TCP,
    UDP,
    UNKNOWN,
    Array,
    Ending,
    Reason,
    Row,
    State,
    spelled,
)

FIXED_PART = 900  # bytes; more than any record takes beside its phrases


class Words(NamedTuple):
    sensors: Phrases  # by interface
    protocols: Phrases
    endings: Phrases
    labels: Phrases  # by class
    guesses: Phrases  # by class
    reasons: Phrases
    services: Phrases
    scratch: Array


class Eve:
    def __init__(self, classes: list[str], services: list[str], host: str, interfaces: Interfaces) -> None:
        self._host, self._interfaces = host, interfaces
        self._buffer = np.empty(0, np.uint8)
        self._words = Words(
            Phrases.of([]),
            Phrases.of(member("proto", PROTOCOLS.get(number, "")) for number in range(max(PROTOCOLS) + 1)),
            Phrases.of(member("reason", ending.name.lower()) for ending in Ending),
            Phrases.of(f'{member("app_proto", name)},"trafficd":{{"label":{json.dumps(name)}' for name in classes),
            Phrases.of(member("best", name) for name in classes),
            Phrases.of(f',"trafficd":{{"label":"{UNKNOWN}"{member("reason", spelled(why))}' for why in Reason),
            Phrases.of(member("service", name) for name in services),
            np.zeros(community.SCRATCH, np.uint32),
        )

    def flows(self, rows: Array, verdicts: Array, announcing: bool = False) -> memoryview:
        """`flow` records or, when announcing, `label` records. Valid until the next call."""
        if len(self._words.sensors.bounds) <= len(self._interfaces):
            sensors = (member("in_iface", name) + member("host", self._host) for name in self._interfaces.names)
            self._words = self._words._replace(sensors=Phrases.of(sensors))
            self._longest = FIXED_PART + sum(part.longest for part in self._words if isinstance(part, Phrases))
        if len(self._buffer) < len(rows) * self._longest:
            self._buffer = np.empty(2 * len(rows) * self._longest, np.uint8)
        return self._buffer[: _write(self._buffer, rows, verdicts, self._words, announcing)].data


def record(time: int, event_type: str, fields: dict[str, Any], host: str) -> bytes:
    whole = {"timestamp": timestamp(time), "event_type": event_type, **fields, "host": host}
    return json.dumps(whole, separators=(",", ":")).encode() + b"\n"


def moment(time: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time // 1000)


def timestamp(time: int) -> str:
    return moment(time).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


@kernel
def _write(out: Array, rows: Array, verdicts: Array, words: Words, announcing: bool) -> int:
    at = 0
    for i in range(len(rows)):
        flow = rows[i]
        at = put_time(out, put(out, at, b'{"timestamp":"'), flow.end)
        at = put_number(out, put(out, at, b'","flow_id":'), flow.id)
        at = put(out, at, b',"event_type":"label"') if announcing else put(out, at, b',"event_type":"flow"')
        at = _put_endpoints(out, at, flow, words)
        if not announcing:
            at = _put_counts(out, at, flow, words)
        if flow.proto == TCP:
            at = _put_verdict(out, at, verdicts[i], words)
        at = put(out, put_phrase(out, at, words.sensors, wide(flow.interface)), b"}\n")
    return at


@inline
def _put_endpoints(out: Array, at: int, flow: Row, words: Words) -> int:
    ported = flow.proto in (TCP, UDP)
    if flow.outer_vlan:
        at = put_number(out, put(out, at, b',"vlan":['), wide(flow.outer_vlan))
        if flow.inner_vlan:
            at = put_number(out, put(out, at, b","), wide(flow.inner_vlan))
        at = put(out, at, b"]")
    for side in (CLIENT, SERVER):
        at = put(out, at, b',"dest_ip":"') if side else put(out, at, b',"src_ip":"')
        at = put(out, put_address(out, at, flow.version, flow.high[side], flow.low[side]), b'"')
        if ported:
            at = put(out, at, b',"dest_port":') if side else put(out, at, b',"src_port":')
            at = put_number(out, at, wide(flow.port[side]))
    at = put_phrase(out, at, words.protocols, wide(flow.proto))
    if not ported:
        at = put_number(out, put(out, at, b',"icmp_type":'), wide(flow.port[CLIENT]))
        at = put_number(out, put(out, at, b',"icmp_code":'), wide(flow.code))
    return put(out, put_community_id(out, put(out, at, b',"community_id":"'), flow, words.scratch), b'"')


@inline
def _put_counts(out: Array, at: int, flow: Row, words: Words) -> int:
    at = put_number(out, put(out, at, b',"flow":{"pkts_toserver":'), flow.packets[CLIENT])
    at = put_number(out, put(out, at, b',"pkts_toclient":'), flow.packets[SERVER])
    at = put_number(out, put(out, at, b',"bytes_toserver":'), flow.bytes[CLIENT])
    at = put_number(out, put(out, at, b',"bytes_toclient":'), flow.bytes[SERVER])
    at = put_time(out, put(out, at, b',"start":"'), flow.start)
    at = put_time(out, put(out, at, b'","end":"'), flow.end)
    at = put_number(out, put(out, at, b'","age":'), flow.end // SECOND - flow.start // SECOND)
    if flow.state == State.CLOSED:
        at = put(out, at, b',"state":"closed"')
    elif flow.state == State.ESTABLISHED or (flow.state == State.DATAGRAM and flow.heard[SERVER]):
        at = put(out, at, b',"state":"established"')
    else:
        at = put(out, at, b',"state":"new"')
    at = put_phrase(out, at, words.endings, wide(flow.ending))
    return put(out, at, b',"alerted":true}') if flow.alerted else put(out, at, b',"alerted":false}')


@inline
def _put_verdict(out: Array, at: int, verdict: Row, words: Words) -> int:
    best = wide(verdict.best)
    if verdict.reason:
        at = put_phrase(out, at, words.reasons, wide(verdict.reason))
    else:
        at = put_phrase(out, at, words.labels, best)
    if best != NO_CLASS:
        thousandths = int(verdict.confidence * 1000)
        at = put(out, put_phrase(out, at, words.guesses, best), b',"confidence":')
        at = put_digits(out, put(out, put_digits(out, at, thousandths // 1000, 1), b"."), thousandths % 1000, 3)
    return put(out, put_phrase(out, at, words.services, wide(verdict.service)), b"}")
