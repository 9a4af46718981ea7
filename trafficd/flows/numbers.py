"""Reckoning with a connection's sequence numbers, and with the times at which a tap has stamped them."""

from trafficd.core.bits import LOW_32
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowRow
from trafficd.core.jit import inline
from trafficd.core.packets import ACK, SYN, Packet
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment, TcpState, Trust

WINDOW = 1 << 16  # bytes: the largest window that a SYN can offer, and so the most that can overtake one
# Bytes. A segment or acknowledgement further ahead is not of this connection: so early, no window is that large.
MAX_JUMP = 1 << 22
MAX_SKEW = 0.25  # seconds by which one direction may be stamped late. What comes later than that was sent again


@inline
def distance(seq: int, origin: int) -> int:
    """How far `seq` lies after `origin`, on the circle of sequence numbers (RFC 1982)."""
    half = 1 << 31
    return ((seq + half - origin) & LOW_32) - half


@inline
def first_byte(packet: Packet) -> int:
    """The sequence number of its data. A SYN takes up the one before."""
    return (packet.seq + (1 if packet.tcp_flags & SYN else 0)) & LOW_32


@inline
def acknowledged_by(tcp: TcpState, segment: Segment) -> int:
    """How many of the other side's bytes its sender had received; 0 if it does not say, or cannot be believed."""
    other = 1 - segment.side
    if not (segment.has_ack and tcp.trust[other] != Trust.NONE):
        return 0
    offset = distance(segment.ack, tcp.origin[other])
    return offset if 0 <= offset <= tcp.reach[other] + MAX_JUMP else 0


@inline
def has_handshake(flow: FlowRow) -> bool:
    """Either SYN will do."""
    return bool((flow.tcp_flags[CLIENT] | flow.tcp_flags[SERVER]) & SYN)


@inline
def age_at(flow: FlowRow, packet: Packet) -> float:
    """Seconds from the flow's start to this packet."""
    return ((flow.end if packet.stray_time else packet.time) - flow.start) / SECOND


@inline
def answer_delay(entry: FlowEntry, side: int) -> float:
    """Seconds, by the stamps, that this side took to acknowledge the other's SYN; 0 if that was not seen.

    It is the round trip from the tap to that side, plus the skew. So if it is negative, there is skew.
    """
    flags, tcp = entry.flow.tcp_flags, entry.tcp
    if flags[side] & ACK and flags[1 - side] & SYN:
        return float(tcp.first_ack[side] - tcp.first_syn[1 - side])
    return 0.0


@inline
def measure_skew(entry: FlowEntry) -> float:
    """The least skew that puts the handshake in order, as in Paxson, "On calibrating measurements of packet transit
    times" (1998). What remains is within the round trip, and is just what a tap further along the path would see.
    """
    if -MAX_SKEW <= answer_delay(entry, CLIENT) < 0:
        return -answer_delay(entry, CLIENT)
    if -MAX_SKEW <= answer_delay(entry, SERVER) < 0:
        return answer_delay(entry, SERVER)
    return 0.0


@inline
def time_sent(tcp: TcpState, side: int, time: int) -> int:
    """A time from this side's stamps, by the client's."""
    return time - round(tcp.skew * SECOND) if side == SERVER else time
