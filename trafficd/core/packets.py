"""What the decoder yields: the header fields of packets, and never their payload."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from trafficd.core.jit import inline
from trafficd.core.rows import Bool, Int32, Int64, Row, Rows, UInt8, UInt16, UInt32, Vector
from trafficd.protocols import ICMP

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16  # TCP's flags
ECHO_REQUEST, ECHO_REQUEST_V6 = 8, 128  # types of ICMP and ICMPv6
MAX_VLANS = 3  # tags that a record shows, as in Suricata

# ICMP has no ports. As in Community ID, a message's type stands for its source port, and the type of its counterpart
# for the destination port. A message that has no counterpart takes its code plus this.
NO_COUNTERPART = 256


class SkipReason(IntEnum):
    """Why a frame belongs to no flow. Users see these names; `docs/captures.md` explains them."""

    NONE = 0
    NOT_IP = 1
    OTHER_PROTOCOL = 2
    UNSUPPORTED_LINK = 3
    ENCRYPTED_LINK = 4
    TRUNCATED = 5
    BAD_LINK_HEADER = 6
    BAD_IP_HEADER = 7
    BAD_TCP_HEADER = 8
    BAD_UDP_HEADER = 9
    TOO_DEEP = 10
    LONE_FRAGMENT = 11
    BAD_FRAGMENT = 12
    FILTERED = 13


class Packet(Row):
    """The innermost IP packet of a frame. Addresses are in two words, as in `Endpoints`."""

    time: Int64  # as captured
    clock: Int64  # when it came
    src_high: Int64
    src_low: Int64
    dest_high: Int64
    dest_low: Int64
    tenant: Int64  # a hash of its VLAN tags and VNIs; 0 if it has none, or they are ignored
    flow_hash: UInt32  # the same for both directions of a flow
    position: UInt32  # in its batch, before that was partitioned
    seq: UInt32  # TCP's sequence number
    ack: UInt32  # TCP's acknowledgement number
    size: Int32  # bytes of transport payload, by the length fields
    length: UInt32  # bytes on the wire, of all its frames
    frames: UInt16  # that it adds to its flow: several for fragments that waited, none if skipped or waiting
    src_port: UInt16
    dest_port: UInt16
    vlans: Annotated[Vector[UInt16], MAX_VLANS]  # the outermost first, and then zeros
    interface: UInt16  # its number in `Interfaces`
    version: UInt8  # of IP: 4 or 6, or 0 if there is no IP header to look at
    proto: UInt8  # the transport
    tcp_flags: UInt8
    icmp_code: UInt8
    broadcast: Bool  # at the link layer
    fragmented: Bool
    later_fragment: Bool  # it has no transport header of its own
    overlap: Bool  # a fragment that overlaps the one before
    overrun: Bool  # a fragment that ends past 65,535 bytes
    stray_time: Bool  # its time disagrees with the packets on both sides
    skip: UInt8  # a `SkipReason`


class PacketBatch(NamedTuple):
    """Packets for a flow table, and where the clock stands after them.

    Every packet of a run has a *serial* number, which gives flows and events one order however many workers there are.
    """

    packets: Rows[Packet]
    serials: range  # of the whole batch, even once it is partitioned; a packet's own is `serials[packet.position]`
    clock: int
    time: int
    last: bool  # the source has ended


@inline
def make_tick(packet: Packet) -> None:
    """Turn a packet into a *tick*, which moves a flow table's clock and does nothing else. A row of zeros is one."""
    packet.frames = 0
    packet.version = 0


@inline
def is_echo_request(proto: int, icmp_type: int) -> bool:
    """For either version of ICMP."""
    return icmp_type == (ECHO_REQUEST if proto == ICMP else ECHO_REQUEST_V6)
