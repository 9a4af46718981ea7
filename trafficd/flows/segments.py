"""Where a TCP segment goes in its connection's sequence: each byte once, in the order in which it was sent."""

from trafficd.core.bits import LOW_32
from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, SYN, Packet
from trafficd.core.rows import Rows
from trafficd.flows import sequence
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
    """Put the bytes from `start` to `end` at this place, and note how much of the other side's they acknowledge."""
    if not sequence.insert(entry, segments, place, side, end - start):
        return
    tcp, other = entry.tcp, 1 - side
    ack = 0
    if packet.tcp_flags & ACK and tcp.synced[other]:
        ack = distance(packet.ack, tcp.origin[other])
    if not 0 <= ack <= tcp.reach[other] + MAX_JUMP:
        ack = 0
    tcp.acked[other] = max(tcp.acked[other], ack)
    segments[place].offset = start
    segments[place].ack = ack
