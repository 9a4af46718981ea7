"""Building a connection's sequence from its segments: each byte once, in the order in which it was sent."""

from trafficd.core.bits import LOW_32
from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, SYN, Packet
from trafficd.core.rows import Rows
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment

# Bytes. A segment or acknowledgement further ahead is not of this connection: so early, no window is that large.
MAX_JUMP = 1 << 22
MAX_OFFSET = 1 << 30  # so that sums of offsets fit in 32 bits
LATE_FACTOR = 4  # holes may be filled until this many times the packet cap have passed: a round trip or so


@inline
def distance(seq: int, origin: int) -> int:
    """How far `seq` lies after `origin`, on the circle of sequence numbers (RFC 1982)."""
    half = 1 << 31
    return ((seq + half - origin) & LOW_32) - half


@inline
def add_segment(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> None:
    """Put the new bytes of a data packet in the sequence."""
    tcp = entry.tcp
    if tcp.advances >= LATE_FACTOR * len(segments):
        return
    first_byte = packet.seq + (1 if packet.tcp_flags & SYN else 0)
    start = distance(first_byte, tcp.origin[side])
    end = start + packet.size
    if start > tcp.reach[side] + MAX_JUMP or not 0 < end < MAX_OFFSET:
        return
    in_order = start >= tcp.reach[side] and start >= tcp.acked[side]
    if in_order:
        _insert(entry, side, packet, segments, entry.flow.data_packets, start, end)
    else:
        _add_late(entry, side, packet, segments, max(start, 0), end)
    if end > tcp.reach[side]:
        tcp.reach[side] = end
        tcp.advances += 1


@routine
def _add_late(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment], start: int, end: int) -> None:
    """Keep the bytes from `start` to `end` that fall in holes. Each piece goes where it must have been sent.

    That is before its own side's next segment, and before the other side's segments that acknowledge it.
    """
    while start < end:
        # Find the first hole at or after `start`.
        stop, place = end, entry.flow.data_packets
        for i in range(entry.flow.data_packets):
            segment = segments[i]
            if segment.side != side:
                continue
            if segment.offset > start:
                stop, place = min(end, segment.offset), i
                break
            start = max(start, segment.offset + segment.size)
        if start >= stop:
            return

        # Move ahead of the other side's answers to it.
        for i in range(place - 1, -1, -1):
            if segments[i].side == side:
                break
            if segments[i].ack >= stop:
                place = i
        _insert(entry, side, packet, segments, place, start, stop)
        start = stop


@routine
def _insert(
    entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment], place: int, start: int, end: int
) -> None:
    """Later segments move up, and past the cap the last is lost. Gaps stay in order of arrival, so none is negative."""
    flow, tcp, other = entry.flow, entry.tcp, 1 - side
    if place == len(segments):
        return
    if place < tcp.classified:
        tcp.classified = 0
    if flow.data_packets < len(segments):
        segments[flow.data_packets].gap = (flow.end - tcp.last_data) / SECOND if flow.data_packets else 0.0
        tcp.last_data = flow.end
        flow.data_packets += 1
    for i in range(flow.data_packets - 1, place, -1):
        gap = segments[i].gap
        segments[i] = segments[i - 1]
        segments[i].gap = gap

    ack = 0
    if packet.tcp_flags & ACK and tcp.synced[other]:
        ack = distance(packet.ack, tcp.origin[other])
    if not 0 <= ack <= tcp.reach[other] + MAX_JUMP:
        ack = 0
    tcp.acked[other] = max(tcp.acked[other], ack)
    segment = segments[place]
    segment.side = side
    segment.offset = start
    segment.size = end - start
    segment.ack = ack
