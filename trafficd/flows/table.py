"""The flow table: bounded, driven by packet time, and the same wherever the batches are cut."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.bits import stir
from trafficd.config import FlowSettings
from trafficd.flows import index, queues, tcp
from trafficd.flows.index import NOWHERE
from trafficd.flows.sequence import SEGMENT
from trafficd.jit import inline, kernel, routine
from trafficd.records import (
    CLIENT,
    FLOW,
    SECOND,
    SERVER,
    STEP,
    SYN,
    TCP,
    Array,
    Ending,
    Flows,
    Row,
    Sequences,
    State,
    row,
)

OUTBOX = 1 << 13
MOST_PER_PACKET = 2  # records that one packet can cause
FLOW_ID_MASK = (1 << 51) - 1
BLANK = NOWHERE  # that slot is never used, so it stays zero

BOOKS = row(
    capacity="i8",
    active_timeout="i8",
    by_tenant="?",
    second="i8",  # of the clock; every flow that was due before it has expired
    used="i8",  # slots ever handed out
    free="i8",  # head of the slots handed back, linked by `newer`
    finished="i8",  # flows in the outbox
    active="i8",
    opened="i8",
    evicted="i8",
    packets="i8",
)


class Table(NamedTuple):
    books: Array
    key: Array
    entries: Array
    flows: Array
    segments: Array
    queues: Array
    outbox: Flows


class FlowTable:
    def __init__(self, settings: FlowSettings, packet_cap: int) -> None:
        self.books = np.zeros(1, BOOKS)
        self.books["capacity"], self.books["by_tenant"] = settings.capacity, settings.key_by_tag
        self._table = Table(
            self.books,
            index.new_key(),
            index.new_index(settings.capacity),
            np.zeros(settings.capacity + 1, FLOW),
            np.zeros((settings.capacity + 1, packet_cap), SEGMENT),
            np.zeros(len(State), queues.QUEUE),
            Flows(np.zeros(OUTBOX, FLOW), Sequences(np.zeros(OUTBOX * packet_cap, STEP), np.zeros(OUTBOX + 1, int))),
        )
        self.set_timeouts(settings)

    def set_timeouts(self, settings: FlowSettings) -> None:
        self._table.queues["timeout"] = [getattr(settings.timeouts, state.name.lower()) for state in State]
        self.books["active_timeout"] = settings.timeouts.active

    def track(self, packets: Array) -> Iterator[Flows]:
        """Take in packets. Finished flows collect in the outbox, which is yielded whenever it fills."""
        while (done := _track(self._table, packets)) < len(packets):
            packets = packets[done:]
            yield self.collect()

    def expire(self, clock: int) -> Iterator[Flows]:
        """Let time pass without packets."""
        while not _expire_until(self._table, clock // SECOND):
            yield self.collect()

    def drain(self) -> Iterator[Flows]:
        """Finish every flow, leaving the table as new."""
        while not _drain(self._table):
            yield self.collect()
        self.books["second"] = 0
        yield self.collect()

    def collect(self) -> Flows:
        """Empty the outbox."""
        rows, (steps, bounds) = self._table.outbox
        count = int(self.books["finished"][0])
        self.books["finished"] = 0
        return Flows(_copy(rows[:count]), Sequences(_copy(steps[: bounds[count]]), bounds[: count + 1].copy()))


def _copy(rows: Array) -> Array:
    return rows.view(np.uint8).copy().view(rows.dtype)  # numpy would copy field by field


@kernel
def _track(table: Table, packets: Array) -> int:
    """Returns how many packets were taken before the outbox filled."""
    books = table.books[0]
    for i in range(len(packets)):
        packet = packets[i]
        if packet.clock >= (books.second + 1) * SECOND and not _expire(table, packet.clock // SECOND):
            return i
        if books.finished + MOST_PER_PACKET > OUTBOX:
            return i
        if packet.frames:
            _take(table, packet)
    return len(packets)


@inline
def _take(table: Table, packet: Row) -> None:
    books = table.books[0]
    if not books.by_tenant:
        packet.tenant = 0
    hashed = index.flow_hash(table.key, packet)
    slot, side = index.find(table.entries, table.flows, hashed, packet)
    is_tcp = packet.proto == TCP
    if slot and is_tcp and packet.flags & SYN and tcp.starts_anew(table.flows[slot], side, packet):
        _finish(table, slot, Ending.TCP_REUSE)
        slot = NOWHERE
    if slot == NOWHERE:
        side = tcp.sender(packet) if is_tcp else CLIENT
        slot = _open(table, hashed, side, packet)
    flow = table.flows[slot]
    if books.second - flow.reported >= books.active_timeout:
        _report_so_far(table, slot)

    books.packets += packet.frames
    flow.packets[side] += packet.frames
    flow.bytes[side] += packet.length
    flow.heard[side] = True
    if not packet.stray:
        flow.end = max(flow.end, packet.time)
    state = tcp.follow(flow, side, packet, table.segments[slot]) if is_tcp else State.DATAGRAM
    if state != flow.state or flow.touched != books.second:
        queues.unlink(table.queues[flow.state], table.flows, slot)
        flow.state, flow.touched = state, books.second
        queues.append(table.queues[flow.state], table.flows, slot)


@inline
def _open(table: Table, hashed: int, side: int, packet: Row) -> int:
    books = table.books[0]
    if books.active == books.capacity:
        _evict(table)
    slot = books.free
    if slot:
        books.free = table.flows[slot].newer
    else:
        books.used += 1
        slot = books.used
    books.active += 1
    books.opened += 1

    table.flows[slot] = table.flows[BLANK]
    flow = table.flows[slot]
    flow.high[side], flow.low[side], flow.port[side] = packet.src_high, packet.src_low, packet.src_port
    flow.high[1 - side], flow.low[1 - side], flow.port[1 - side] = packet.dest_high, packet.dest_low, packet.dest_port
    flow.version, flow.proto, flow.tenant, flow.code = packet.version, packet.proto, packet.tenant, packet.flags
    flow.outer_vlan, flow.inner_vlan, flow.interface = packet.outer_vlan, packet.inner_vlan, packet.interface
    flow.start = flow.end = packet.time
    flow.touched = flow.reported = books.second
    flow.hash, flow.id = hashed, _flow_id(flow)
    flow.state = State.OPENING if packet.proto == TCP else State.DATAGRAM
    index.add(table.entries, hashed, slot)
    queues.append(table.queues[flow.state], table.flows, slot)
    return slot  # type: ignore[no-any-return]


@inline
def _flow_id(flow: Row) -> int:
    """Made of the flow alone, so that every replay of a capture gives the same."""
    hashed = stir(flow.start // 1000 * 256 + flow.proto, flow.tenant)
    for side in (CLIENT, SERVER):
        hashed = stir(stir(stir(hashed, flow.high[side]), flow.low[side]), flow.port[side])
    return hashed & FLOW_ID_MASK


@inline
def _evict(table: Table) -> None:
    """Half-open flows go first, but keep an eighth of the table, or no handshake could complete."""
    books = table.books[0]
    for queue in table.queues:
        if queue.length * 8 > books.capacity:
            _finish(table, queue.oldest, Ending.FORCED)
            books.evicted += 1
            return


@routine
def _expire(table: Table, second: int) -> bool:
    """Finish the flows that are due. False if the outbox filled first."""
    books = table.books[0]
    for queue in table.queues:
        while queue.length and second - table.flows[queue.oldest].touched > queue.timeout:
            if books.finished == OUTBOX:
                return False
            _finish(table, queue.oldest, Ending.TIMEOUT)
    books.second = max(books.second, second)
    return True


@kernel
def _expire_until(table: Table, second: int) -> bool:
    return _expire(table, second)


@kernel
def _drain(table: Table) -> bool:
    for queue in table.queues:
        while queue.length:
            if table.books[0].finished == OUTBOX:
                return False
            _finish(table, queue.oldest, Ending.SHUTDOWN)
    return True


@routine
def _finish(table: Table, slot: int, ending: Ending) -> None:
    books, flow = table.books[0], table.flows[slot]
    _post(table, slot, ending)
    index.remove(table.entries, flow.hash, slot)
    queues.unlink(table.queues[flow.state], table.flows, slot)
    flow.newer, books.free = books.free, slot
    books.active -= 1


@inline
def _report_so_far(table: Table, slot: int) -> None:
    """Counts start again, so that a flow's records add up."""
    flow = table.flows[slot]
    _post(table, slot, Ending.ACTIVE)
    flow.reported = table.books[0].second
    flow.packets[CLIENT] = flow.packets[SERVER] = flow.bytes[CLIENT] = flow.bytes[SERVER] = 0


@routine
def _post(table: Table, slot: int, ending: Ending) -> None:
    books, flow, segments = table.books[0], table.flows[slot], table.segments[slot]
    rows, (steps, bounds) = table.outbox
    flow.ending = ending
    rows[books.finished] = table.flows[slot]
    # Without a handshake the client is a guess from ports, which must not reach the classifier.
    client = segments[0].side if flow.count and not tcp.has_handshake(flow) else CLIENT
    at = bounds[books.finished]
    for segment in segments[: flow.count]:
        steps[at].size, steps[at].gap = segment.size if segment.side == client else -segment.size, segment.gap
        at += 1
    books.finished += 1
    bounds[books.finished] = at
