"""Which connection a SYN is of, and where each side's numbers start. Both follow what the endpoints acknowledge.

A SYN that does not fit its flow is a *rival*. It may open a new connection on the same ports, or be forged, or have
strayed from an old one. It waits, and changes nothing until later packets confirm it (RFC 5961). That takes

    one packet that follows from it     if the flow has nothing to lose: it never worked, or is closed
    its sender going on                 if that side has closed, or the tap never sees the other
    both sides, and more than SYNs      otherwise
"""

from enum import IntEnum

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowRow, FlowState
from trafficd.core.jit import inline, routine
from trafficd.core.packets import ACK, FIN, RST, SYN, Packet
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment, TcpState, Trust
from trafficd.flows.numbers import MAX_JUMP, MAX_SKEW, WINDOW, age_at, distance, first_byte, has_handshake
from trafficd.flows.segments import forget_from

GIVEN_UP = SECOND  # of silence, after which an attempt to connect has no claim to its ports


class Relation(IntEnum):
    """Of a SYN or SYN-ACK to the flow that has its ports."""

    PART = 0  # perhaps late, or repeated
    RIVAL = 1
    SUCCESSOR = 2  # it opens a new connection, and the old one has nothing to lose


@inline
def first_sender(packet: Packet) -> int:
    """The side that sent a flow's first packet. Without a handshake, the lower port is taken for the server's."""
    if packet.tcp_flags & SYN:
        return SERVER if packet.tcp_flags & ACK else CLIENT
    return SERVER if packet.src_port < packet.dest_port else CLIENT


@inline
def _has_worked(flow: FlowRow) -> bool:
    return flow.data_packets > 0 or flow.state in (FlowState.ESTABLISHED.value, FlowState.QUIET.value)


@routine
def relation_of(entry: FlowEntry, side: int, syn: Packet) -> Relation:
    """What this side's SYN or SYN-ACK is to the flow."""
    flow, tcp = entry.flow, entry.tcp
    is_known, is_first = tcp.trust[side] != Trust.NONE, not flow.tcp_flags[side] & SYN
    is_closed, is_answer = flow.state == FlowState.CLOSED, (syn.tcp_flags & ACK) != 0
    may_start_again = is_closed and flow.data_packets > 0 and not is_first  # some stacks always use the same number
    behind = distance(tcp.origin[side], first_byte(syn))

    if is_known and behind == 0:
        is_duplicate = is_answer or age_at(flow, syn) - tcp.first_syn[side] <= MAX_SKEW
        return Relation.RIVAL if may_start_again and not is_duplicate else Relation.PART
    if is_answer and (side == SERVER or is_first) and _answers_the_other_side(entry, side, syn):
        return Relation.RIVAL if may_start_again else Relation.PART
    if is_first and is_known and 0 <= behind <= WINDOW:  # it was overtaken
        return Relation.PART
    if is_closed:  # but one direction's last packets may still be to come
        return Relation.SUCCESSOR if syn.time - flow.end > MAX_SKEW * SECOND else Relation.RIVAL
    if _has_worked(flow):
        return Relation.RIVAL
    if not is_known:  # there is no number to compare it with
        return Relation.PART
    return Relation.SUCCESSOR if syn.time - flow.end > GIVEN_UP else Relation.RIVAL


@inline
def _answers_the_other_side(entry: FlowEntry, side: int, syn_ack: Packet) -> bool:
    tcp, other = entry.tcp, 1 - side
    if tcp.trust[other] == Trust.NONE:
        return False
    offset = distance(syn_ack.ack, tcp.origin[other])
    if entry.flow.tcp_flags[other] & SYN:
        return bool(0 <= offset <= tcp.reach[other])  # a SYN may carry data
    return -WINDOW <= offset <= 0


@routine
def follows_from(entry: FlowEntry, side: int, packet: Packet, rival: Packet) -> bool:
    """Whether this side's packet fits the rival's numbers, and better than it fits the flow's."""
    tcp, flags, start = entry.tcp, packet.tcp_flags, first_byte(rival)
    goes_on_with_the_flow = packet.seq == tcp.next_seq[side] and not flags & SYN
    if is_from_same_sender(packet, rival):
        is_nearer = 0 <= distance(packet.seq, start) < min(WINDOW, abs(distance(packet.seq, tcp.next_seq[side])))
        return is_nearer and not flags & (SYN | RST)
    if not flags & ACK:  # the SYN, if its SYN-ACK was stamped first
        is_answered = (rival.tcp_flags & ACK) != 0 and 0 <= distance(rival.ack, first_byte(packet)) <= packet.size
        return is_answered and (flags & SYN) != 0
    if flags & (SYN | RST):
        return 0 <= distance(packet.ack, start) <= rival.size and (not flags & RST or _has_nothing_to_lose(entry.flow))
    is_nearer = 0 <= distance(packet.ack, start) < min(WINDOW, abs(distance(packet.ack, tcp.next_seq[1 - side])))
    return is_nearer and not goes_on_with_the_flow


@routine
def confirms(entry: FlowEntry, side: int, packet: Packet, waiting: Rows[Packet]) -> bool:
    """Whether a packet that follows from the rival shows, with those that wait, that there is a new connection."""
    flow, rival, latest = entry.flow, waiting[0], waiting[len(waiting) - 1]
    is_answer = not is_from_same_sender(packet, rival)
    if _has_nothing_to_lose(flow):
        return True
    if not is_answer and (flow.tcp_flags[side] & (FIN | RST) or not flow.seen[1 - side]):
        return True
    are_all_syns = (packet.tcp_flags & latest.tcp_flags & SYN) != 0
    return (is_answer or not is_from_same_sender(latest, rival)) and not are_all_syns


@inline
def _has_nothing_to_lose(flow: FlowRow) -> bool:
    return flow.state == FlowState.CLOSED or not _has_worked(flow)


@inline
def is_from_same_sender(packet: Packet, other: Packet) -> bool:
    """Of two packets of one flow."""
    return packet.src_port == other.src_port and packet.src_low == other.src_low and packet.src_high == other.src_high


@routine
def synchronise(entry: FlowEntry, side: int, syn: Packet, segments: Rows[Segment]) -> int:
    """Take in a SYN or SYN-ACK that is part of the flow, however late. Returns the side that really sent it."""
    flow, tcp = entry.flow, entry.tcp
    if not has_handshake(flow) and side != first_sender(syn):
        _swap_sides(entry, segments)
        side = 1 - side
    if not (flow.tcp_flags[side] & SYN or syn.tcp_flags & ACK) and side == CLIENT:  # whichever packet was stamped first
        entry.events.opener = CLIENT
        entry.events.opening_flags = syn.tcp_flags

    is_first, behind = not flow.tcp_flags[side] & SYN, distance(tcp.origin[side], first_byte(syn))
    if tcp.trust[side] == Trust.NONE:
        _set_origin(tcp, side, first_byte(syn), Trust.SENDER)
    elif is_first and 0 <= behind <= WINDOW:
        _rebase(entry, side, behind, segments)
    elif behind != 0 and tcp.trust[side] == Trust.SENDER:  # two answers, of which the client will acknowledge one
        tcp.trust[side] = Trust.DISPUTED

    other = 1 - side
    if syn.tcp_flags & ACK:
        if tcp.trust[other] == Trust.NONE:
            _set_origin(tcp, other, syn.ack, Trust.PEER)
        elif tcp.trust[other] == Trust.SENDER and syn.ack == tcp.origin[other]:
            tcp.trust[other] = Trust.CONFIRMED
    return side


@routine
def settle_origins(entry: FlowEntry, side: int, packet: Packet, segments: Rows[Segment]) -> None:
    """Take in a packet that is no SYN. It confirms each origin that it agrees with, and may replace one that is not."""
    if not packet.tcp_flags & RST:
        _take_senders_word(entry, side, packet.seq)
    if packet.tcp_flags & ACK and (not packet.tcp_flags & RST or entry.tcp.trust[1 - side] == Trust.NONE):
        _take_peers_word(entry, 1 - side, packet.ack, segments)


@inline
def _take_senders_word(entry: FlowEntry, side: int, seq: int) -> None:
    tcp, trust = entry.tcp, entry.tcp.trust[side]
    is_near = -1 <= distance(seq, tcp.origin[side]) <= WINDOW  # a keep-alive is one behind
    if trust == Trust.PEER and is_near:
        tcp.trust[side] = Trust.CONFIRMED
    elif trust in (Trust.NONE.value, Trust.PEER.value):
        _set_origin(tcp, side, seq, Trust.SENDER)
    elif trust == Trust.DISPUTED and not tcp.reach[side]:
        _set_origin(tcp, side, seq, Trust.DISPUTED)


@inline
def _take_peers_word(entry: FlowEntry, side: int, ack: int, segments: Rows[Segment]) -> None:
    """Data that is not in dispute keeps its origin, since a firewall between two taps may shift all the numbers."""
    tcp, trust = entry.tcp, entry.tcp.trust[side]
    limit = tcp.reach[side] if trust == Trust.DISPUTED else tcp.reach[side] + MAX_JUMP
    if trust != Trust.NONE and 0 <= distance(ack, tcp.origin[side]) <= limit:
        if trust != Trust.PEER:
            tcp.trust[side] = Trust.CONFIRMED
    elif trust == Trust.DISPUTED or (trust != Trust.CONFIRMED and not tcp.reach[side]):
        forget_from(entry, side, 0, segments)
        _set_origin(tcp, side, ack, Trust.CONFIRMED if trust == Trust.DISPUTED else Trust.PEER)


@inline
def _set_origin(tcp: TcpState, side: int, origin: int, trust: Trust) -> None:
    tcp.origin[side] = tcp.next_seq[side] = origin
    tcp.trust[side] = trust


@inline
def _rebase(entry: FlowEntry, side: int, shift: int, segments: Rows[Segment]) -> None:
    """The side's first byte lies `shift` bytes before the first that was seen."""
    tcp = entry.tcp
    tcp.origin[side] -= shift
    if tcp.trust[side] == Trust.PEER:
        tcp.trust[side] = Trust.CONFIRMED
    if tcp.reach[side]:
        tcp.reach[side] += shift
    for segment in segments[: entry.flow.data_packets]:
        if segment.side == side:
            segment.offset += shift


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
    _swap(tcp.next_seq)
    _swap(tcp.latest_ack)
    _swap(tcp.first_syn)
    _swap(tcp.first_ack)
    _swap(tcp.advances)
    _swap(tcp.trust)
    tcp.closer = 1 - tcp.closer
    entry.events.opener = 1 - entry.events.opener
    for segment in segments[: flow.data_packets]:
        segment.side = 1 - segment.side


@inline
def _swap(pair: Array) -> None:
    pair[CLIENT], pair[SERVER] = pair[SERVER], pair[CLIENT]
