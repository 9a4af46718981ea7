"""From a flow's captured segments to its sequence: what the tap missed is put back, and its skew is taken out.

TCP's numbers show how many bytes were missed, and between which packets of the other side they were sent. They do not
show how those bytes were cut, so each such *hole* becomes one packet.
"""

from typing import NamedTuple

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.jit import inline, int64, routine
from trafficd.core.packets import ACK, FIN, RST, SYN
from trafficd.core.rows import Bool, Int64, Pair, Row, Rows
from trafficd.core.sequences import DataPacket
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment
from trafficd.flows.numbers import WINDOW, acknowledged_by, answer_delay, distance, has_handshake, time_sent
from trafficd.protocols import TCP

UNKNOWN_START = 1 << 40  # in place of an offset: so high that nothing counts as missed


class _Progress(Row):
    """Where the making of a sequence stands."""

    length: Int64  # packets so far
    done: Pair[Int64]  # the offset up to which a side's bytes are in the sequence
    extent: Pair[Int64]  # and that up to which it is known to have sent them


class _DraftPacket(Row):
    """A packet of the sequence."""

    time: Int64
    size: Int64
    side: Int64
    inferred: Bool  # the tap missed it, so its time is a guess


class Draft(NamedTuple):
    """Room in which one sequence after another is made."""

    progress: _Progress
    packets: Rows[_DraftPacket]

    @staticmethod
    def empty(packet_cap: int) -> "Draft":
        return Draft(_Progress.new(), _DraftPacket.zeros(packet_cap))


@inline
def client_of(entry: FlowEntry, segments: Rows[Segment]) -> int:
    """The side whose sizes are positive. Without a handshake the flow's own client is a guess from ports."""
    if entry.flow.data_packets and not has_handshake(entry.flow):
        return int64(segments[0].side)
    return CLIENT


@routine
def write(entry: FlowEntry, segments: Rows[Segment], draft: Draft, out: Rows[DataPacket]) -> int:
    """Write the flow's sequence and return its length. The flow's row is told what was inferred, and when it began."""
    flow, captured = entry.flow, segments[: entry.flow.data_packets]
    draft.progress.length = flow.inferred_packets = 0
    if flow.proto == TCP and len(captured):
        _draft_connection(entry, captured, draft)
    else:
        for segment in captured:
            _append(draft, segment.side, segment.size, segment.time, False)
    packets = draft.packets[: draft.progress.length]

    # A packet that came late was sent no later than those that follow it.
    latest = packets[-1].time if len(packets) else 0
    for i in range(len(packets) - 1, -1, -1):
        latest = packets[i].time = min(packets[i].time, latest)
    flow.first_data = latest

    client = client_of(entry, segments)
    for i in range(len(packets)):
        packet = packets[i]
        out[i].size = packet.size if packet.side == client else -packet.size
        out[i].gap = (packet.time - packets[i - 1].time) / SECOND if i else 0.0
        flow.inferred_packets += packet.inferred
    return len(packets)


@inline
def _draft_connection(entry: FlowEntry, segments: Rows[Segment], draft: Draft) -> None:
    """A hole goes as late as it can: before its side's next segment, or the first that acknowledges it."""
    tcp, progress = entry.tcp, draft.progress
    for side in (CLIENT, SERVER):
        progress.done[side] = 0 if has_handshake(entry.flow) else UNKNOWN_START
        progress.extent[side] = tcp.reach[side] if len(segments) == len(draft.packets) else _extent(entry, side)

    has_holes = False
    for place in range(len(segments)):
        segment = segments[place]
        side, other = int64(segment.side), 1 - segment.side
        if progress.done[side] < segment.offset and progress.extent[side] <= segment.offset:
            continue  # a stray, which neither side has come up to
        received = min(acknowledged_by(tcp, segment), progress.extent[other])
        if segment.offset > progress.done[side] or received > progress.done[other]:
            has_holes = True
            _append_holes(draft, side, segment.offset, min(received, _next_offset(segments, place, other)))
        _append(draft, side, segment.size, time_sent(tcp, side, segment.time), False)
        progress.done[side] = segment.offset + segment.size

    if progress.extent[CLIENT] > progress.done[CLIENT] or progress.extent[SERVER] > progress.done[SERVER]:
        has_holes = True
        _append_holes(draft, CLIENT, progress.extent[CLIENT], progress.extent[SERVER])
    if has_holes:
        _guess_times(entry, draft.packets[: progress.length])


@inline
def _extent(entry: FlowEntry, side: int) -> int:
    """How many bytes of data a side has sent, by its own latest number and by the other side's acknowledgement."""
    flow, tcp, other = entry.flow, entry.tcp, 1 - side
    if not flow.tcp_flags[side] & (SYN | ACK):  # this direction is not tapped
        return 0
    own, limit = distance(tcp.next_seq[side], tcp.origin[side]), tcp.reach[side] + WINDOW
    extent = own if 0 <= own <= limit else 0
    acknowledged = distance(tcp.latest_ack[other], tcp.origin[side])
    if flow.tcp_flags[other] & ACK and 0 <= acknowledged <= limit:  # then its own word alone adds no bytes
        extent = max(acknowledged, min(extent, tcp.reach[side] + 1))

    # A FIN takes up a number too, and it may be what was missed. One last byte is likelier to be that than data.
    if flow.tcp_flags[side] & FIN or (flow.tcp_flags[other] & FIN and not flow.tcp_flags[side] & RST):
        extent -= 1
    return extent - 1 if extent == tcp.reach[side] + 1 else extent


@inline
def _next_offset(segments: Rows[Segment], place: int, side: int) -> int:
    """Of this side's first segment after that place. A retransmission acknowledges more than its original did."""
    for segment in segments[place + 1 :]:
        if segment.side == side:
            return int64(segment.offset)
    return UNKNOWN_START


@inline
def _append_holes(draft: Draft, side: int, own_end: int, other_end: int) -> None:
    """Put in what is missing of a side's bytes, and of the other's, up to these offsets. Sides tend to take turns."""
    progress = draft.progress
    first = 1 - draft.packets[progress.length - 1].side if progress.length else CLIENT
    for sender in (first, 1 - first):
        end = own_end if sender == side else other_end
        if end > progress.done[sender]:
            _append(draft, sender, end - progress.done[sender], 0, True)
            progress.done[sender] = end


@inline
def _append(draft: Draft, side: int, size: int, time: int, inferred: bool) -> None:
    if draft.progress.length < len(draft.packets):
        packet = draft.packets[draft.progress.length]
        packet.time, packet.size, packet.side, packet.inferred = time, size, side, inferred
        draft.progress.length += 1


@routine
def _guess_times(entry: FlowEntry, packets: Rows[_DraftPacket]) -> None:
    """A missed packet was sent with the rest of its burst. Around a whole burst, the server is taken to be prompt."""
    tcp = entry.tcp
    round_trip = round(max(answer_delay(entry, SERVER) - tcp.skew, 0.0) * SECOND)  # from the tap to the server
    earliest = entry.flow.start
    for i in range(len(packets)):
        packet = packets[i]
        if packet.inferred:
            following = i + 1
            while following < len(packets) and packets[following].inferred:
                following += 1
            is_last = following == len(packets)
            latest = earliest + round_trip if is_last else max(packets[following].time, earliest)
            if i > 0 and packets[i - 1].side == packet.side:
                packet.time = earliest
            elif not is_last and following == i + 1 and packets[following].side == packet.side:
                packet.time = latest
            elif packet.side == SERVER:
                packet.time = min(earliest + round_trip, latest)
            else:
                packet.time = max(latest - round_trip, earliest)
        earliest = packet.time
