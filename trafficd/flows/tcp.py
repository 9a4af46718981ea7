"""A TCP connection's state machine, as a bystander who may miss or misorder any packet must keep it."""

from trafficd.core.bits import LOW_32
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowRow, FlowState
from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, FIN, RST, SYN, Packet
from trafficd.core.rows import Array, Rows
from trafficd.flows.entry import FlowEntry, Segment
from trafficd.flows.segments import add_segment, distance

FIRST_FLIGHT = 1 << 16  # bytes that may overtake their own SYN: the largest window that a SYN can offer


@inline
def first_sender(packet: Packet) -> int:
    """The side that sent a flow's first packet. Without a handshake, the lower port is taken for the server's."""
    if packet.tcp_flags & SYN:
        return SERVER if packet.tcp_flags & ACK else CLIENT
    return SERVER if packet.src_port < packet.dest_port else CLIENT


@inline
def has_handshake(flow: FlowRow) -> bool:
    """Either SYN will do."""
    return bool((flow.tcp_flags[CLIENT] | flow.tcp_flags[SERVER]) & SYN)


@routine
def starts_anew(entry: FlowEntry, side: int, syn: Packet) -> bool:
    """Whether this SYN opens another connection on the same ports, and is no repeated or late part of this one."""
    flow, tcp = entry.flow, entry.tcp
    is_closed, has_data, is_syn_ack = flow.state == FlowState.CLOSED, flow.data_packets > 0, (syn.tcp_flags & ACK) != 0
    if is_closed and has_data:
        return True
    if not tcp.synced[side]:  # there is no number to compare it with
        return is_closed or (has_data and not has_handshake(flow) and not is_syn_ack)
    behind = -distance(syn.seq + 1, tcp.origin[side])
    if not flow.tcp_flags[side] & SYN:  # it was overtaken, if it fits
        return not 0 <= behind <= FIRST_FLIGHT
    if is_syn_ack and not has_data:  # a server may answer a retry with a new number
        return False
    return behind != 0


@inline
def follow(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> FlowState:
    """Take in a packet and return the state that it leads to."""
    flow, tcp, flags = entry.flow, entry.tcp, packet.tcp_flags
    if flags & SYN:
        side = _synchronise(entry, side, packet, segments)
    elif not tcp.synced[side] and not flags & RST:
        tcp.origin[side] = packet.seq
        tcp.synced[side] = True
    flow.tcp_flags[side] |= flags
    tcp.plain_ack |= (flags & (SYN | RST | ACK)) == ACK
    if flags & (FIN | RST) and not tcp.closing_flags:
        tcp.closer = side
        tcp.closing_flags = flags & (FIN | RST)
    if packet.size > 0 and not flags & RST:
        add_segment(entry, side, packet, segments)

    from_both = flow.tcp_flags[CLIENT] & flow.tcp_flags[SERVER]
    if from_both & FIN or flags & RST:
        return FlowState.CLOSED
    if flow.state == FlowState.CLOSED and not flags & SYN:  # a straggler
        return FlowState.CLOSED
    if from_both & ACK or flow.data_packets > 1:
        return FlowState.ESTABLISHED
    return FlowState.OPENING


@routine
def _synchronise(entry: FlowEntry, side: int, syn: Packet, segments: Rows[Segment]) -> int:
    """Take the origins from a SYN or SYN-ACK, however late it comes. Returns the side that really sent it."""
    tcp = entry.tcp
    if not has_handshake(entry.flow) and side != first_sender(syn):
        _swap_sides(entry, segments)
        side = 1 - side
    origin = (syn.seq + 1) & LOW_32
    if entry.flow.data_packets and tcp.synced[side]:
        _rebase(entry, side, distance(tcp.origin[side], origin), segments)
    tcp.origin[side] = origin
    tcp.synced[side] = True
    if syn.tcp_flags & ACK and not tcp.synced[1 - side]:
        tcp.origin[1 - side] = syn.ack
        tcp.synced[1 - side] = True
    return side


@inline
def _rebase(entry: FlowEntry, side: int, shift: int, segments: Rows[Segment]) -> None:
    """The side's first byte lies `shift` bytes before the first that was seen."""
    entry.tcp.reach[side] += shift
    entry.tcp.acked[side] += shift
    for segment in segments[: entry.flow.data_packets]:
        if segment.side == side:
            segment.offset += shift
        else:
            segment.ack += shift


@inline
def _swap_sides(entry: FlowEntry, segments: Rows[Segment]) -> None:
    """A late handshake shows that the guess about the client was wrong. Every `Pair` in the entry is swapped."""
    flow, tcp = entry.flow, entry.tcp
    _swap(flow.high)
    _swap(flow.low)
    _swap(flow.port)
    _swap(flow.packets)
    _swap(flow.bytes)
    _swap(flow.tcp_flags)
    _swap(flow.seen)
    _swap(tcp.origin)
    _swap(tcp.reach)
    _swap(tcp.acked)
    _swap(tcp.synced)
    tcp.closer = 1 - tcp.closer
    entry.events.opener = 1 - entry.events.opener
    for segment in segments[: flow.data_packets]:
        segment.side = 1 - segment.side


@inline
def _swap(pair: Array) -> None:
    pair[CLIENT], pair[SERVER] = pair[SERVER], pair[CLIENT]
