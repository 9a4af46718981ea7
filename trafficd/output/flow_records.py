"""EVE's `flow` and `label` records, written by a kernel. `docs/records.md` describes their fields."""

import json
from typing import NamedTuple

import numpy as np

from trafficd.capture.interfaces import Interfaces
from trafficd.core.display import display_name
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowBatch, FlowRow, FlowState
from trafficd.core.jit import inline, int64, kernel
from trafficd.core.packets import MAX_VLANS
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND
from trafficd.core.verdicts import NO_CLASS, Basis, UnknownReason, VerdictRow, has_verdict
from trafficd.output.community import SCRATCH_WORDS, put_community_id
from trafficd.output.writing import (
    TIME_LENGTH,
    StringTable,
    put,
    put_address,
    put_digits,
    put_number,
    put_string,
    put_time,
)
from trafficd.protocols import TRANSPORT_NAMES, UNKNOWN, WITH_PORTS

MAX_FIXED_BYTES = 900  # more than any record takes beside its `JsonPieces`. The kernel checks no bounds


class JsonPieces(NamedTuple):
    """The parts of a record that hold names. Python has escaped them, so the kernel only copies."""

    sensors: StringTable  # by interface
    transports: StringTable  # by proto
    end_reasons: StringTable
    answers: StringTable  # by class
    labels: StringTable  # by class. These and the next open the object `trafficd`
    unknowns: StringTable  # by reason
    bases: StringTable
    best_classes: StringTable
    services: StringTable  # by the inventory's number


class FlowWriter:
    """Writes flows that were labelled by one model. What it returns is valid until its next call."""

    def __init__(self, classes: list[str], services: list[str], host: str, interfaces: Interfaces) -> None:
        self._host = host
        self._interfaces = interfaces
        self._buffer = np.empty(0, np.uint8)
        self._scratch = np.zeros(SCRATCH_WORDS, np.uint32)
        transports = (TRANSPORT_NAMES.get(proto, "") for proto in range(max(TRANSPORT_NAMES) + 1))
        self._pieces = JsonPieces(
            sensors=StringTable.of([]),
            transports=StringTable.of(_member("proto", name) for name in transports),
            end_reasons=StringTable.of(_member("reason", reason.name.lower()) for reason in EndReason),
            answers=StringTable.of(_member("app_proto", name) for name in classes),
            labels=StringTable.of(map(_opening, classes)),
            unknowns=StringTable.of(_opening(UNKNOWN) + _member("reason", display_name(r)) for r in UnknownReason),
            bases=StringTable.of(_member("basis", display_name(basis) if basis else "") for basis in Basis),
            best_classes=StringTable.of(_member("best", name) for name in classes),
            services=StringTable.of(_member("service", name) for name in services),
        )
        self._max_record = 0  # bytes

    def flow_records(self, flows: FlowBatch) -> memoryview:
        """For finished flows."""
        return self._write(flows, is_open=False)

    def label_records(self, flows: FlowBatch) -> memoryview:
        """For open flows that have just been decided."""
        return self._write(flows, is_open=True)

    def _write(self, flows: FlowBatch, is_open: bool) -> memoryview:
        if self._pieces.sensors.size < len(self._interfaces):  # new ones have come
            sensors = (_member("in_iface", name) + _member("host", self._host) for name in self._interfaces.names)
            self._pieces = self._pieces._replace(sensors=StringTable.of(sensors))
            self._max_record = MAX_FIXED_BYTES + sum(table.longest for table in self._pieces)
        needed = len(flows.rows) * self._max_record
        if len(self._buffer) < needed:
            self._buffer = np.empty(2 * needed, np.uint8)
        length = _write_records(self._buffer, flows.rows, flows.verdicts, self._pieces, self._scratch, is_open)
        return self._buffer[:length].data


def _member(key: str, value: str) -> str:
    """A JSON member with its leading comma, or nothing for an empty value."""
    return f',"{key}":{json.dumps(value)}' if value else ""


def _opening(label: str) -> str:
    """The start of the object `trafficd`."""
    return ',"trafficd":{"label":' + json.dumps(label)


@kernel
def _write_records(
    out: Array, flows: Rows[FlowRow], verdicts: Rows[VerdictRow], pieces: JsonPieces, scratch: Array, is_open: bool
) -> int:
    """Returns how many bytes were written."""
    at = 0
    for i in range(len(flows)):
        flow = flows[i]
        at = put(out, at, b'{"timestamp":"')
        end_time = out[at : at + TIME_LENGTH]
        at = put_time(out, at, flow.end)
        at = _put_integer(out, at, b'","flow_id":', flow.id)
        at = put(out, at, b',"event_type":"label"') if is_open else put(out, at, b',"event_type":"flow"')
        at = _put_endpoints(out, at, flow, pieces)
        at = put(out, at, b',"community_id":"')
        at = put_community_id(out, at, flow, scratch)
        at = put(out, at, b'"')
        if not is_open:
            at = _put_counts(out, at, flow, end_time, pieces)
        if has_verdict(flow.proto):
            at = _put_verdict(out, at, verdicts[i], pieces)
        at = put_string(out, at, pieces.sensors, int64(flow.interface))
        at = put(out, at, b"}\n")
    return at


@inline
def _put_integer(out: Array, at: int, before: bytes, value: int) -> int:
    """Some fixed text, and then a number."""
    at = put(out, at, before)
    return put_number(out, at, int64(value))


@inline
def _put_endpoints(out: Array, at: int, flow: FlowRow, pieces: JsonPieces) -> int:
    has_ports = flow.proto in WITH_PORTS
    if flow.vlans[0]:
        at = _put_integer(out, at, b',"vlan":[', flow.vlans[0])
        for depth in range(1, MAX_VLANS):
            if flow.vlans[depth]:
                at = _put_integer(out, at, b",", flow.vlans[depth])
        at = put(out, at, b"]")
    at = put(out, at, b',"src_ip":"')
    at = put_address(out, at, flow.version, flow.high[CLIENT], flow.low[CLIENT])
    at = put(out, at, b'"')
    if has_ports:
        at = _put_integer(out, at, b',"src_port":', flow.port[CLIENT])
    at = put(out, at, b',"dest_ip":"')
    at = put_address(out, at, flow.version, flow.high[SERVER], flow.low[SERVER])
    at = put(out, at, b'"')
    if has_ports:
        at = _put_integer(out, at, b',"dest_port":', flow.port[SERVER])
    at = put_string(out, at, pieces.transports, int64(flow.proto))
    if not has_ports:
        at = _put_integer(out, at, b',"icmp_type":', flow.port[CLIENT])
        at = _put_integer(out, at, b',"icmp_code":', flow.icmp_code)
    return at


@inline
def _put_counts(out: Array, at: int, flow: FlowRow, end_time: Array, pieces: JsonPieces) -> int:
    """The object `flow`. Its end has been written before, and copying that text is faster than making it."""
    at = _put_integer(out, at, b',"flow":{"pkts_toserver":', flow.packets[CLIENT])
    at = _put_integer(out, at, b',"pkts_toclient":', flow.packets[SERVER])
    at = _put_integer(out, at, b',"bytes_toserver":', flow.bytes[CLIENT])
    at = _put_integer(out, at, b',"bytes_toclient":', flow.bytes[SERVER])
    at = put(out, at, b',"start":"')
    at = put_time(out, at, flow.start)
    at = put(out, at, b'","end":"')
    at = put(out, at, end_time)
    at = _put_integer(out, at, b'","age":', flow.end // SECOND - flow.start // SECOND)
    if flow.state == FlowState.CLOSED:
        at = put(out, at, b',"state":"closed"')
    elif flow.state == FlowState.OPENING or (flow.state == FlowState.DATAGRAM and not flow.seen[SERVER]):
        at = put(out, at, b',"state":"new"')
    else:
        at = put(out, at, b',"state":"established"')
    at = put_string(out, at, pieces.end_reasons, int64(flow.end_reason))
    return put(out, at, b',"alerted":true}') if flow.alerted else put(out, at, b',"alerted":false}')


@inline
def _put_verdict(out: Array, at: int, verdict: VerdictRow, pieces: JsonPieces) -> int:
    """`app_proto`, if there is an answer, and the object `trafficd`."""
    best = int64(verdict.best)
    if verdict.basis != Basis.NONE:
        at = put_string(out, at, pieces.answers, int64(verdict.answer))
    if verdict.reason == UnknownReason.NONE:
        at = put_string(out, at, pieces.labels, best)
    else:
        at = put_string(out, at, pieces.unknowns, int64(verdict.reason))
    if best != NO_CLASS:
        thousandths = int(verdict.confidence * 1000)
        at = put_string(out, at, pieces.best_classes, best)
        at = put(out, at, b',"confidence":')
        at = put_digits(out, at, thousandths // 1000, 1)
        at = put(out, at, b".")
        at = put_digits(out, at, thousandths % 1000, 3)
    at = put_string(out, at, pieces.services, int64(verdict.service))
    at = put_string(out, at, pieces.bases, int64(verdict.basis))
    return put(out, at, b"}")
