"""What the flow table keeps of one open flow. Pairs are indexed by `CLIENT` and `SERVER`."""

from enum import IntEnum

from trafficd.core.flows import FlowRow
from trafficd.core.rows import Bool, Float32, Int8, Int16, Int32, Int64, Pair, Part, Row, UInt8, UInt32

NO_SLOT = 0  # slot 0 never holds a flow, so it stays blank


class Trust(IntEnum):
    """On whose word a side's origin rests."""

    NONE = 0
    PEER = 1  # only the other side's acknowledgement
    SENDER = 2  # only its own packets
    DISPUTED = 3  # the same, but its SYNs disagree
    CONFIRMED = 4  # both sides agree


class TcpState(Row):
    """Where a connection's bytes stand. Offsets count from the side's `origin`, and seconds from the flow's start."""

    origin: Pair[UInt32]  # the sequence number of the side's first byte
    reach: Pair[Int32]  # the offset at which its highest segment ends
    next_seq: Pair[UInt32]  # the sequence number that follows its latest packet
    latest_ack: Pair[UInt32]  # the acknowledgement number of its latest packet that had one

    # Seconds. Each counts only once the flag is among the side's `FlowRow.tcp_flags`.
    first_syn: Pair[Float32]
    first_ack: Pair[Float32]
    closed_at: Float32  # when the `closer` did
    skew: Float32  # seconds by which the server's packets are stamped late; negative if the client's are

    advances: Pair[Int16]  # segments that have moved its `reach`
    trust: Pair[UInt8]  # a `Trust`
    closer: UInt8  # the side that sent the first FIN or RST
    plain_ack: Bool  # either side has sent an ACK without SYN or RST
    rivals: UInt8  # packets that wait in `TableMemory.rivals`: none, a SYN, or that and the next of its connection


class Segment(Row):
    """One captured data packet of a flow. Its *place* is its index among them, in the order of sending."""

    time: Int64  # as captured
    offset: Int32  # TCP's, of its first byte
    size: Int32  # bytes that were new
    ack: UInt32  # TCP's acknowledgement number
    has_ack: Bool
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
    verdict_places: UInt8  # that its stored verdict rests on; 0 if there is none, or a packet has come at one of them


class FlowEntry(Row):
    """One slot of the table: 320 bytes, or five cache lines."""

    flow: Part[FlowRow]  # the key and counts, which are all that leaves the table
    tcp: Part[TcpState]
    events: Part[EventState]
    links: Part[Links]
    early: Part[EarlyState]
    in_use: Bool  # the slot holds an open flow
    last_data: Int64  # the time at which its sequence last grew
    touched: Int64  # the second of the clock in which its latest packet came
    reported: Int64  # the second in which it opened, or last had a record written
