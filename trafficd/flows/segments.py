"""Where a captured data packet goes among its flow's: each byte once, in the order in which it was sent."""

from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, Packet
from trafficd.core.rows import Rows
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment
from trafficd.flows.numbers import MAX_JUMP, WINDOW, acknowledged_by, distance, first_byte, time_sent

MAX_OFFSET = 1 << 30  # so that sums of offsets fit in 32 bits
LATE_FACTOR = 3  # a side's holes may be filled until it has sent this many times the packet cap: a round trip or so


@inline
def add_datagram(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> None:
    """UDP has no numbers, so its order is that of arrival."""
    place = entry.flow.data_packets
    if _make_room(entry, segments, place):
        segment = segments[place]
        segment.time, segment.side, segment.size = entry.flow.end, side, packet.size


@inline
def add_segment(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> None:
    """Keep the new bytes of a TCP segment."""
    tcp = entry.tcp
    if tcp.advances[side] >= LATE_FACTOR * len(segments):
        return
    start = distance(first_byte(packet), tcp.origin[side])
    end = start + packet.size
    leap = start - tcp.reach[side]
    if not 0 < end < MAX_OFFSET or leap > MAX_JUMP or (leap > WINDOW and not _is_borne_out(entry, side, packet)):
        return
    if start >= tcp.reach[side]:
        _insert(entry, side, packet, segments, entry.flow.data_packets, start, end)
    else:
        _fill_holes(entry, side, packet, segments, max(start, 0), end)
    if end > tcp.reach[side]:
        tcp.reach[side] = end
        tcp.advances[side] += 1


@inline
def _is_borne_out(entry: FlowEntry, side: int, packet: Packet) -> bool:
    """Whether it follows on its side's last packet, or is near what the other side expects."""
    tcp, other = entry.tcp, 1 - side
    if first_byte(packet) == tcp.next_seq[side]:
        return True
    return (entry.flow.tcp_flags[other] & ACK) != 0 and abs(distance(packet.seq, tcp.latest_ack[other])) <= WINDOW


@routine
def forget_from(entry: FlowEntry, side: int, offset: int, segments: Rows[Segment]) -> None:
    """Remove a side's segments from this offset on."""
    kept = reach = 0
    for i in range(entry.flow.data_packets):
        segment = segments[i]
        if segment.side == side and segment.offset < offset:
            reach = segment.offset + segment.size
        if segment.side != side or segment.offset < offset:
            segments[kept] = segments[i]
            kept += 1
    if kept < entry.flow.data_packets:
        entry.early.verdict_places = 0
    entry.flow.data_packets = kept
    entry.tcp.reach[side] = reach


@routine
def _fill_holes(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment], start: int, end: int) -> None:
    """Keep those of the bytes from `start` to `end` that no segment has. Each piece goes before its side's next."""
    while start < end:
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
        if _belies(entry, side, packet, segments[place : entry.flow.data_packets], start):
            forget_from(entry, side, start, segments)
            stop, place = end, entry.flow.data_packets
        _insert(entry, side, packet, segments, place, start, stop)
        start = stop


@inline
def _belies(entry: FlowEntry, side: int, packet: Packet, later: Rows[Segment], start: int) -> bool:
    """Whether the packet answers one of these segments, which had not seen it. Its side's among them are then strays.

    Should they be real after all, their bytes come back as a hole.
    """
    if not packet.tcp_flags & ACK:
        return False
    received = distance(packet.ack, entry.tcp.origin[1 - side])
    for theirs in later:
        if theirs.side != side:
            return theirs.offset < received <= entry.tcp.reach[1 - side] and acknowledged_by(entry.tcp, theirs) <= start
    return False


@routine
def _insert(
    entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment], place: int, start: int, end: int
) -> None:
    """Put the bytes from `start` to `end` at this place, or ahead of what the other side sent after them."""
    is_near = not packet.stray_time and entry.flow.end - packet.time < SECOND
    time = packet.time if is_near else entry.flow.end
    while place > 0 and segments[place - 1].side != side:
        if not _was_sent_after(entry, segments[place - 1], packet, start, time):
            break
        place -= 1
    if _make_room(entry, segments, place):
        segment = segments[place]
        segment.time, segment.side = time, side
        segment.offset, segment.size = start, end - start
        segment.ack, segment.has_ack = packet.ack, (packet.tcp_flags & ACK) != 0


@inline
def _was_sent_after(entry: FlowEntry, theirs: Segment, packet: Packet, start: int, time: int) -> bool:
    """Whether the other side's segment, though it came first, followed the packet's bytes from `start`.

    Acknowledgements decide. Of two that crossed, the order of arrival holds, unless the tap has skew.
    """
    tcp = entry.tcp
    if acknowledged_by(tcp, theirs) > start:
        return True
    if not tcp.skew or (packet.tcp_flags & ACK and distance(packet.ack, tcp.origin[theirs.side]) > theirs.offset):
        return False
    return time_sent(tcp, theirs.side, theirs.time) > time_sent(tcp, 1 - theirs.side, time)


@inline
def _make_room(entry: FlowEntry, segments: Rows[Segment], place: int) -> bool:
    """Move up the segments from this place on, of which the last is lost at the cap. False if it is past the cap."""
    flow = entry.flow
    if place == len(segments):
        return False
    if place < entry.early.verdict_places:
        entry.early.verdict_places = 0
    if flow.data_packets < len(segments):
        entry.last_data = flow.end
        flow.data_packets += 1
    for i in range(flow.data_packets - 1, place, -1):
        segments[i] = segments[i - 1]
    return True
