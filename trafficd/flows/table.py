"""The flow table: bounded, driven by packet time, and the same wherever the batches are cut.

It spends its time waiting for memory, so each loop asks early for the rows that it will come to.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.bits import stir
from trafficd.config import FlowSettings
from trafficd.flows import index, queues, signs, tcp
from trafficd.flows.index import NOWHERE
from trafficd.flows.sequence import SEGMENT
from trafficd.jit import CACHE_LINE, inline, kernel, prefetch, routine, wide
from trafficd.records import (
    CLIENT,
    EVENT,
    FLOW,
    MOMENT,
    SECOND,
    SERVER,
    STEP,
    SYN,
    TCP,
    Array,
    Ending,
    Flows,
    Harvest,
    Row,
    Sequences,
    State,
    Turn,
    joined,
    row,
)

AHEAD, FLOW_BYTES, SEGMENT_BYTES = 4, FLOW.itemsize, SEGMENT.itemsize
OUTBOX = 1 << 13
MOST_PER_PACKET = 6  # records or events that one packet can cause
DELAY_LINE = 1 << 18
OPENING = row(due="i8", slot="i8", serial="i8")
FLOW_ID_MASK = (1 << 51) - 1
BLANK = NOWHERE  # that slot is never used, so it stays zero

BOOKS = row(
    capacity="i8",
    active_timeout="i8",
    clock="i8",  # of the packet in hand, like `serial`
    serial="i8",
    second="i8",  # of the clock; every flow that was due before it has expired
    used="i8",  # slots ever handed out
    free="i8",  # head of the slots handed back, linked by `newer`
    finished="i8",  # flows in the outbox
    active="i8",
    opened="i8",
    evicted="i8",
    packets="i8",
    announcing="?",  # whether news is wanted
    news="i8",
    watching="?",  # whether events are wanted
    events="i8",  # in the outbox
    judged="i8",  # openings taken from the delay line, which holds those up to `opened`
)


class Table(NamedTuple):
    books: Array
    entries: Array
    flows: Array
    segments: Array
    queues: Array
    news: Array
    openings: Array  # the delay line
    outbox: Flows
    events: Array


class FlowTable:
    def __init__(self, capacity: int, packet_cap: int) -> None:
        """Call `configure` before anything else."""
        self.books = np.zeros(1, BOOKS)
        self.books["capacity"] = capacity
        self._table = Table(
            self.books,
            index.new_index(capacity),
            np.zeros(capacity + 1, FLOW),
            np.zeros((capacity + 1, packet_cap), SEGMENT),
            np.zeros(len(State), queues.QUEUE),
            np.zeros(capacity, np.int64),
            np.zeros(DELAY_LINE, OPENING),
            Flows(np.zeros(OUTBOX, FLOW), Sequences(np.zeros(OUTBOX * packet_cap, STEP), np.zeros(OUTBOX + 1, int))),
            np.zeros(OUTBOX, EVENT),
        )
        self.flows = self._table.flows

    def configure(self, settings: FlowSettings, watching: bool) -> None:
        """What can change while flows are open."""
        self.books["watching"] = watching
        self._table.queues["timeout"] = [getattr(settings.timeouts, state.name.lower()) for state in State]
        self.books["active_timeout"] = settings.timeouts.active

    def track(self, turn: Turn) -> Iterator[Harvest]:
        """Take in packets, and yield the outbox whenever it fills and at the end. A last turn finishes every flow."""
        packets = turn.packets
        while (done := _track(self._table, packets, turn.serials.start)) < len(packets):
            packets = packets[done:]
            yield self._collect()
        while turn.last and not _drain(self._table, turn.clock, turn.serials.stop):
            yield self._collect()
        yield self._collect()

    def news(self) -> Array:
        """The slots of connections that have sent data or closed since they were last unlisted."""
        count, self.books["news"] = self.books["news"][0], 0
        return self._table.news[:count].copy()

    def peek(self, slots: Array) -> Flows:
        """Copies of at most `OUTBOX` open flows. The outbox must be empty."""
        _peek(self._table, slots)
        return self._collect().flows

    def _collect(self) -> Harvest:
        """Empty the outbox."""
        rows, (steps, bounds) = self._table.outbox
        finished, events = self.books["finished"], self.books["events"]
        sequences = Sequences(joined([steps[: bounds[finished[0]]]]), bounds[: finished[0] + 1].copy())
        harvest = Harvest(Flows(joined([rows[: finished[0]]]), sequences), joined([self._table.events[: events[0]]]))
        finished[0] = events[0] = 0
        return harvest


@kernel
def _track(table: Table, packets: Array, serial: int) -> int:
    """Returns how many packets were taken before the outbox filled."""
    books, last = table.books[0], len(packets) - 1
    for i in range(len(packets)):
        index.fetch(table.entries, wide(packets[min(i + 4 * AHEAD, last)].hash))
        _fetch_flow(table, index.likely_slot(table.entries, wide(packets[min(i + 2 * AHEAD, last)].hash)))
        packet = packets[i]
        books.clock, books.serial = packet.clock, serial + wide(packet.place)
        if not _advance(table, packet.clock) or _crowded(books):
            return i
        if books.watching and packet.version and signs.of_header(packet, table.events[books.events]):
            _keep_event(table, books.clock, books.serial)
        if packet.frames:
            _take(table, packet)
    return len(packets)


@inline
def _fetch_flow(table: Table, slot: int) -> None:
    for byte in range(0, FLOW_BYTES + CACHE_LINE, CACHE_LINE):
        prefetch(table.flows, slot * FLOW_BYTES + byte)


@inline
def _fetch_segments(table: Table, slot: int, count: int) -> None:
    for byte in range(0, count * SEGMENT_BYTES, CACHE_LINE):
        prefetch(table.segments, slot * table.segments.shape[1] * SEGMENT_BYTES + byte)


@inline
def _keep_event(table: Table, noted: int, serial: int) -> None:
    books = table.books[0]
    table.events[books.events].noted, table.events[books.events].serial = noted, serial
    books.events += 1


@inline
def _crowded(books: Row) -> bool:
    return bool(max(books.finished, books.events) + MOST_PER_PACKET > OUTBOX)


@inline
def _advance(table: Table, clock: int) -> bool:
    """Do all that is due by this time. False if the outbox filled first."""
    books = table.books[0]
    while books.judged < books.opened:
        opening = table.openings[books.judged % DELAY_LINE]
        if opening.due > clock and books.opened - books.judged < DELAY_LINE:
            break
        if _crowded(books):
            return False
        _fetch_flow(table, table.openings[(books.judged + AHEAD) % DELAY_LINE].slot)
        if table.flows[opening.slot].opened + signs.PATIENCE == opening.due:  # else the slot has a new flow
            _judge(table, opening.slot, min(opening.due, clock), opening.serial)
        books.judged += 1
    return bool(clock < (books.second + 1) * SECOND or _expire(table, clock // SECOND))


@inline
def _judge(table: Table, slot: int, noted: int, serial: int) -> None:
    flow = table.flows[slot]
    if flow.pending and signs.of_opening(flow, table.events[table.books[0].events]):
        _keep_event(table, noted, serial)
    flow.pending = False


@inline
def _take(table: Table, packet: Row) -> None:
    books, hashed = table.books[0], wide(packet.hash)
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
    if books.watching and signs.of_sequel(flow, side, packet, table.events[books.events]):
        _keep_event(table, books.clock, books.serial)
    eventful = flow.count and (packet.size or state == State.CLOSED)
    if books.announcing and eventful and not flow.listed and books.news < len(table.news):
        table.news[books.news], flow.listed = slot, True
        books.news += 1
    if state != flow.state or flow.touched != books.second:
        queues.unlink(table.queues[flow.state], table.flows, slot)
        flow.state, flow.touched, flow.queued = state, books.second, books.serial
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
    _fetch_flow(table, books.free or books.used + 1)
    _fetch_segments(table, slot, AHEAD)
    books.active += 1
    opening = table.openings[books.opened % DELAY_LINE]
    opening.due, opening.slot, opening.serial = packet.clock + signs.PATIENCE, slot, books.serial
    books.opened += 1

    table.flows[slot] = table.flows[BLANK]
    flow = table.flows[slot]
    flow.high[side], flow.low[side], flow.port[side] = packet.src_high, packet.src_low, packet.src_port
    flow.high[1 - side], flow.low[1 - side], flow.port[1 - side] = packet.dest_high, packet.dest_low, packet.dest_port
    flow.version, flow.proto, flow.tenant, flow.code = packet.version, packet.proto, packet.tenant, packet.flags
    flow.outer_vlan, flow.inner_vlan, flow.interface = packet.outer_vlan, packet.inner_vlan, packet.interface
    flow.opener, flow.opening, flow.opening_size, flow.opened = side, packet.flags, packet.size, packet.clock
    flow.pending, flow.broadcast = books.watching, packet.broadcast
    flow.start = flow.end = packet.time
    flow.touched = flow.reported = books.second
    flow.hash, flow.id, flow.queued = hashed, _flow_id(flow), books.serial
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
            _finish_oldest(table, queue, Ending.FORCED)
            books.evicted += 1
            return


@routine
def _expire(table: Table, second: int) -> bool:
    """Finish the flows that are due. False if the outbox filled first."""
    books = table.books[0]
    for queue in table.queues:
        while queue.length and second - table.flows[queue.oldest].touched > queue.timeout:
            if _crowded(books):
                return False
            _finish_oldest(table, queue, Ending.TIMEOUT)
    books.second = max(books.second, second)
    return True


@kernel
def _peek(table: Table, slots: Array) -> None:
    for slot in slots:
        _post(table, slot, Ending.ACTIVE)


@kernel
def _drain(table: Table, clock: int, serial: int) -> bool:
    """Finish every flow, leaving the table as new. False if the outbox filled first."""
    books = table.books[0]
    books.clock, books.serial = clock, serial
    while books.judged < books.opened:
        if _crowded(books):
            return False
        opening = table.openings[books.judged % DELAY_LINE]
        flow = table.flows[opening.slot]
        if flow.opened + signs.PATIENCE == opening.due:
            flow.pending &= not signs.too_soon(flow, clock)
            _judge(table, opening.slot, opening.due, opening.serial)
        books.judged += 1
    for queue in table.queues:
        while queue.length:
            if _crowded(books):
                return False
            _finish_oldest(table, queue, Ending.SHUTDOWN)
    books.second = 0
    return True


@inline
def _finish_oldest(table: Table, queue: Row, ending: Ending) -> None:
    slot = wide(queue.oldest)
    following = wide(table.flows[slot].newer)
    _fetch_flow(table, table.flows[following].newer)
    _fetch_segments(table, following, table.flows[following].count)
    index.fetch(table.entries, wide(table.flows[following].hash))
    _finish(table, slot, ending)


@routine
def _finish(table: Table, slot: int, ending: Ending) -> None:
    books, flow = table.books[0], table.flows[slot]
    _judge(table, slot, books.clock, books.serial)
    _post(table, slot, ending)
    index.remove(table.entries, flow.hash, slot)
    queues.unlink(table.queues[flow.state], table.flows, slot)
    flow.newer, flow.id, books.free = books.free, 0, slot
    books.active -= 1


@inline
def _report_so_far(table: Table, slot: int) -> None:
    """Counts start again, so that a flow's records add up."""
    flow = table.flows[slot]
    _post(table, slot, Ending.ACTIVE)
    flow.reported, flow.reported_before = table.books[0].second, True
    flow.packets[CLIENT] = flow.packets[SERVER] = flow.bytes[CLIENT] = flow.bytes[SERVER] = 0


@routine
def _post(table: Table, slot: int, ending: Ending) -> None:
    books, flow, segments = table.books[0], table.flows[slot], table.segments[slot]
    rows, (steps, bounds) = table.outbox
    timed = ending in (Ending.TIMEOUT, Ending.SHUTDOWN)
    flow.ending, flow.left = ending, books.serial * MOMENT + (flow.state if timed else MOMENT - 1)
    rows[books.finished] = table.flows[slot]
    # Without a handshake the client is a guess from ports, which must not reach the classifier.
    client = segments[0].side if flow.count and not tcp.has_handshake(flow) else CLIENT
    at = bounds[books.finished]
    for segment in segments[: flow.count]:
        steps[at].size, steps[at].gap = segment.size if segment.side == client else -segment.size, segment.gap
        at += 1
    books.finished += 1
    bounds[books.finished] = at
