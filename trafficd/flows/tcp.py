"""A TCP connection's state machine."""

from trafficd.bits import LOW_32
from trafficd.flows.sequence import distance, record
from trafficd.jit import inline, routine
from trafficd.records import ACK, CLIENT, FIN, RST, SERVER, SYN, Array, Row, State

FIRST_FLIGHT = 1 << 16  # bytes that may overtake their own SYN


@inline
def sender(packet: Row) -> int:
    """The side that sent a flow's first packet. Without a handshake, the lower port is taken for the server's."""
    if packet.flags & SYN:
        return SERVER if packet.flags & ACK else CLIENT
    return SERVER if packet.src_port < packet.dest_port else CLIENT


@inline
def has_handshake(flow: Row) -> bool:
    return bool((flow.flags[CLIENT] | flow.flags[SERVER]) & SYN)


@routine
def starts_anew(flow: Row, side: int, packet: Row) -> bool:
    """Whether this SYN opens another connection on the same ports."""
    if flow.state == State.CLOSED and flow.count:
        return True
    if not flow.synced[side]:
        return flow.state == State.CLOSED or not (has_handshake(flow) or packet.flags & ACK or flow.count == 0)
    behind = -distance(packet.seq + 1, flow.origin[side])
    if not flow.flags[side] & SYN:  # it was overtaken, if it fits
        return not 0 <= behind <= FIRST_FLIGHT
    return behind != 0 and not (packet.flags & ACK and flow.count == 0)  # a server may answer a retry afresh


@inline
def follow(flow: Row, side: int, packet: Row, segments: Array) -> State:
    """Take in a packet and return the state that it leads to."""
    if packet.flags & SYN:
        side = _synchronise(flow, side, packet, segments)
    elif not flow.synced[side] and not packet.flags & RST:
        flow.origin[side], flow.synced[side] = packet.seq, True
    flow.flags[side] |= packet.flags
    flow.acking |= packet.flags & (SYN | RST | ACK) == ACK
    if packet.size > 0 and not packet.flags & RST:
        record(flow, side, packet, segments)

    client, server = flow.flags[CLIENT], flow.flags[SERVER]
    if client & server & FIN or (packet.flags & RST):
        return State.CLOSED
    if flow.state == State.CLOSED and not packet.flags & SYN:
        return State.CLOSED
    return State.ESTABLISHED if client & server & ACK or flow.count > 1 else State.OPENING


@routine
def _synchronise(flow: Row, side: int, packet: Row, segments: Array) -> int:
    if not has_handshake(flow) and side != sender(packet):
        _turn_round(flow, segments)
        side = 1 - side
    origin = packet.seq + 1 & LOW_32
    if flow.count and flow.synced[side]:
        _rebase(flow, side, distance(flow.origin[side], origin), segments)
    flow.origin[side], flow.synced[side] = origin, True
    if packet.flags & ACK and not flow.synced[1 - side]:
        flow.origin[1 - side], flow.synced[1 - side] = packet.ack, True
    return side


@inline
def _rebase(flow: Row, side: int, shift: int, segments: Array) -> None:
    """The side's first byte lies `shift` bytes before the first that was seen."""
    flow.reach[side] += shift
    flow.acked[side] += shift
    for segment in segments[: flow.count]:
        if segment.side == side:
            segment.offset += shift
        else:
            segment.ack += shift


@inline
def _turn_round(flow: Row, segments: Array) -> None:
    """A late handshake shows that the guess about the client was wrong."""
    _swap(flow.high)
    _swap(flow.low)
    _swap(flow.port)
    _swap(flow.flags)
    _swap(flow.packets)
    _swap(flow.bytes)
    _swap(flow.origin)
    _swap(flow.reach)
    _swap(flow.acked)
    _swap(flow.synced)
    _swap(flow.heard)
    flow.opener = 1 - flow.opener
    for segment in segments[: flow.count]:
        segment.side = 1 - segment.side


@inline
def _swap(pair: Array) -> None:
    pair[CLIENT], pair[SERVER] = pair[SERVER], pair[CLIENT]
