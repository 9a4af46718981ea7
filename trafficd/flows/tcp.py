"""A TCP connection's state machine, as a bystander must keep it: any packet may be missed, late or forged."""

from trafficd.core.bits import LOW_32
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowState
from trafficd.core.jit import inline, int64, routine
from trafficd.core.packets import ACK, FIN, RST, SYN, Packet
from trafficd.core.rows import Rows
from trafficd.core.sequences import Ending
from trafficd.flows import handshake
from trafficd.flows.entry import FlowEntry, Segment, Trust
from trafficd.flows.numbers import WINDOW, age_at, distance, first_byte, measure_skew
from trafficd.flows.segments import add_segment

CLOSING = FIN | RST


@inline
def follow(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> FlowState:
    """Take in a packet and return the state that it leads to."""
    flow, tcp, flags = entry.flow, entry.tcp, packet.tcp_flags
    if flags & SYN:
        side = handshake.synchronise(entry, side, packet, segments)
        if first_byte(packet) == tcp.origin[side]:
            _take(entry, side, packet, segments)
    elif not flags & CLOSING or _is_in_window(entry, side, packet):
        if tcp.trust[CLIENT] != Trust.CONFIRMED or tcp.trust[SERVER] != Trust.CONFIRMED:
            handshake.settle_origins(entry, side, packet, segments)
        _take(entry, side, packet, segments)

    from_either = flow.tcp_flags[CLIENT] | flow.tcp_flags[SERVER]
    from_both = flow.tcp_flags[CLIENT] & flow.tcp_flags[SERVER]
    if from_both & FIN or from_either & RST:
        return FlowState.CLOSED
    works_one_way = flow.data_packets > (0 if from_either & SYN and tcp.plain_ack else 1)
    if from_both & ACK or works_one_way:
        return FlowState.ESTABLISHED
    return FlowState.OPENING


@inline
def _is_in_window(entry: FlowEntry, side: int, packet: Packet) -> bool:
    """Whether its number is near the one that its side had come to, or that the other side expects.

    An endpoint takes a reset only at the very number, which a bystander knows to lie between those two.
    """
    tcp, other = entry.tcp, 1 - side
    if tcp.trust[side] == Trust.NONE:
        return True
    past_sent = distance(packet.seq, tcp.next_seq[side])
    if not entry.flow.tcp_flags[other] & ACK:
        return abs(past_sent) <= WINDOW
    past_expected = distance(packet.seq, tcp.latest_ack[other])
    is_between = min(past_sent, past_expected) <= 1 and max(past_sent, past_expected) >= -1  # a FIN may count or not
    return min(abs(past_sent), abs(past_expected)) <= WINDOW and (is_between or not packet.tcp_flags & RST)


@inline
def _take(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> None:
    """Note the flags, numbers and data of a packet that is believed."""
    flow, tcp, flags = entry.flow, entry.tcp, packet.tcp_flags
    next_seq = (first_byte(packet) + packet.size + (1 if flags & FIN else 0)) & LOW_32
    if flow.tcp_flags[side] & RST and not flags & RST and _goes_on(entry, side, packet, next_seq):
        flow.tcp_flags[side] &= ~RST  # a side that has reset is silent, so that reset was not its own
    if flags & ~flow.tcp_flags[side]:
        _note_new_flags(entry, side, packet, next_seq)
    if flags & RST:
        return

    if packet.size > 0:
        add_segment(entry, side, packet, segments)
    tcp.plain_ack |= (flags & (SYN | ACK)) == ACK
    tcp.next_seq[side] = next_seq
    if flags & ACK:
        tcp.latest_ack[side] = packet.ack


@inline
def _goes_on(entry: FlowEntry, side: int, packet: Packet, next_seq: int) -> bool:
    """Whether it answers a SYN, or sends or acknowledges more than before. A straggler does none of that."""
    tcp = entry.tcp
    if not packet.tcp_flags & ACK:
        return False
    return (
        not tcp.plain_ack
        or distance(next_seq, tcp.next_seq[side]) > 0
        or distance(packet.ack, tcp.latest_ack[side]) > 0
    )


@routine
def _note_new_flags(entry: FlowEntry, side: int, packet: Packet, next_seq: int) -> None:
    """Keep the times of a side's first SYN and ACK, and who closed."""
    flow, tcp = entry.flow, entry.tcp
    new, age = packet.tcp_flags & ~flow.tcp_flags[side], age_at(flow, packet)
    if new & CLOSING and not flow.tcp_flags[side] & CLOSING and _closes_first(entry, side, packet, next_seq):
        tcp.closer, tcp.closed_at = side, age
    flow.tcp_flags[side] |= new
    if new & SYN:
        tcp.first_syn[side] = age
    if new & ACK:
        tcp.first_ack[side] = age
    if new & (SYN | ACK):
        tcp.skew = measure_skew(entry)


@inline
def _closes_first(entry: FlowEntry, side: int, packet: Packet, next_seq: int) -> bool:
    """Whether this FIN or RST was sent before any of the other side's, even one that came first."""
    flags, tcp, other = entry.flow.tcp_flags, entry.tcp, 1 - side
    if not flags[other] & CLOSING:
        return True
    if flags[other] & FIN and packet.tcp_flags & ACK and packet.ack == tcp.next_seq[other]:
        return False
    if packet.tcp_flags & FIN and tcp.latest_ack[other] == next_seq:
        return True
    stamped_late_by = tcp.skew if side == SERVER else -tcp.skew
    return age_at(entry.flow, packet) - stamped_late_by < tcp.closed_at


@inline
def ending(entry: FlowEntry, client: int) -> Ending:
    """Who closed first, and how. `client` is the side that is to be called so."""
    flags, closer = entry.flow.tcp_flags, int64(entry.tcp.closer)
    if not flags[closer] & CLOSING:  # its reset was forged
        closer = 1 - closer
    if flags[closer] & FIN:
        return Ending.CLIENT_FIN if closer == client else Ending.SERVER_FIN
    if flags[closer] & RST:
        return Ending.CLIENT_RESET if closer == client else Ending.SERVER_RESET
    return Ending.OPEN
