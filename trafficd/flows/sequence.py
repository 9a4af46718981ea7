"""A connection's first data packets: each byte once, in the order in which it was sent."""

from trafficd.bits import LOW_32
from trafficd.jit import inline, routine
from trafficd.records import ACK, SECOND, SYN, Array, Row, row

WINDOW = 1 << 22  # a segment or acknowledgement further ahead than this is not of this connection
MAX_OFFSET = 1 << 30
SECOND_LOOKS = 4  # holes may be filled until this many times the cap of data packets have passed

SEGMENT = row(offset="i4", size="i4", ack="i4", gap="f4", side="i1")


@inline
def distance(seq: int, origin: int) -> int:
    """How far `seq` lies after `origin`, on the circle of sequence numbers."""
    return ((seq + (1 << 31)) - origin & LOW_32) - (1 << 31)


@inline
def record(flow: Row, side: int, packet: Row, segments: Array) -> None:
    if flow.segments >= SECOND_LOOKS * len(segments):
        return
    start = distance(packet.seq + (1 if packet.flags & SYN else 0), flow.origin[side])
    end = start + packet.size
    if start > flow.reach[side] + WINDOW or not 0 < end < MAX_OFFSET:
        return
    if start >= flow.reach[side] and start >= flow.acked[side]:
        _insert(flow, side, packet, segments, flow.count, start, end)
    else:
        _record_late(flow, side, packet, segments, max(start, 0), end)
    if end > flow.reach[side]:
        flow.reach[side] = end
        flow.segments += 1


@routine
def _record_late(flow: Row, side: int, packet: Row, segments: Array, start: int, end: int) -> None:
    """Keep the bytes not seen before. Each run goes ahead of what follows it or acknowledges it."""
    while start < end:
        stop, place = end, flow.count
        for i in range(flow.count):
            segment = segments[i]
            if segment.side != side:
                continue
            if segment.offset > start:
                stop, place = min(end, segment.offset), i
                break
            start = max(start, segment.offset + segment.size)
        if start >= stop:
            return
        for i in range(place - 1, -1, -1):
            if segments[i].side == side:
                break
            if segments[i].ack >= stop:
                place = i
        _insert(flow, side, packet, segments, place, start, stop)
        start = stop


@routine
def _insert(flow: Row, side: int, packet: Row, segments: Array, place: int, start: int, end: int) -> None:
    """Sizes move up to make room. Gaps stay in the order of arrival, so that none is negative."""
    if place == len(segments):
        return
    if flow.count < len(segments):
        segments[flow.count].gap = (flow.end - flow.last_data) / SECOND if flow.count else 0.0
        flow.last_data = flow.end
        flow.count += 1
    for i in range(flow.count - 1, place, -1):
        gap = segments[i].gap
        segments[i] = segments[i - 1]
        segments[i].gap = gap

    ack = distance(packet.ack, flow.origin[1 - side]) if packet.flags & ACK and flow.synced[1 - side] else 0
    if not 0 <= ack <= flow.reach[1 - side] + WINDOW:
        ack = 0
    flow.acked[1 - side] = max(flow.acked[1 - side], ack)
    segment = segments[place]
    segment.side, segment.offset, segment.size, segment.ack = side, start, end - start, ack
