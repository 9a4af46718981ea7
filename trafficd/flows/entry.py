"""What the flow table keeps of one open flow. Pairs are indexed by `CLIENT` and `SERVER`."""

from trafficd.core.flows import FlowRow
from trafficd.core.rows import Bool, Float32, Int8, Int16, Int32, Int64, Pair, Part, Row, UInt8, UInt32

NO_SLOT = 0  # slot 0 never holds a flow, so it stays blank


class TcpState(Row):
    """Where a connection's bytes stand. Offsets count from the side's `origin`."""

    origin: Pair[UInt32]  # the sequence number of the side's first byte
    reach: Pair[Int32]  # the offset at which its highest segment ends
    acked: Pair[Int32]  # the highest offset of its that the other side's data packets have acknowledged
    advances: Int16  # segments that have moved a `reach`

    synced: Pair[UInt8]  # 0 or 1: whether the side's origin is known
    plain_ack: Bool  # either side has sent an ACK without SYN or RST
    closer: UInt8  # the side that sent the first FIN or RST
    closing_flags: UInt8  # which of the two that was; 0 while there has been none


class Segment(Row):
    """One data packet of a flow's sequence. Its *place* is its index there."""

    offset: Int32  # TCP's, of its first byte
    size: Int32  # bytes that were new
    ack: Int32  # TCP's: the other side's offset that it acknowledges; 0 if unknown
    gap: Float32  # seconds since the data packet that came before
    side: Int8


class EventState(Row):
    """What a flow's events are made from."""

    opened: Int64  # the clock at its first packet
    sampled: Int64  # the time at which a one-way UDP flow last made an event
    opening_size: Int32  # payload bytes of the first packet
    last_ack: UInt32  # of the latest packet, while the connection is not seen to work
    resets: Int32  # since it was seen to work
    stalled: Int32  # packets in a row from the opener that made no progress
    opener: UInt8  # the side that sent the first packet
    opening_flags: UInt8  # that packet's TCP flags
    broadcast: Bool  # that packet was one, at the link layer
    multicast: Bool  # its destination looked like a multicast or broadcast address
    unassessed: Bool  # its opening has yet to become an event


class Links(Row):
    """How the table's index and queues refer to a flow."""

    hash: UInt32  # under which it is in the index
    older: Int32  # the slot before it in its state's queue, or `NO_SLOT`
    newer: Int32  # the slot after it


class EarlyState(Row):
    """Where a flow stands with the early classifier."""

    dirty: Bool  # it is on the dirty list
    decided: Bool  # it has had its verdict, so it stays off that list
    verdict_places: UInt8  # that its stored verdict rests on; 0 if there is none, or a packet has come at one of them


class FlowEntry(Row):
    """One slot of the table: 256 bytes, or four cache lines."""

    flow: Part[FlowRow]  # the key and counts, which are all that leaves the table
    tcp: Part[TcpState]
    events: Part[EventState]
    links: Part[Links]
    early: Part[EarlyState]
    in_use: Bool  # the slot holds an open flow
    last_data: Int64  # the time at which its sequence last grew
    touched: Int64  # the second of the clock in which its latest packet came
    reported: Int64  # the second in which it opened, or last had a record written
