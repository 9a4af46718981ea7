"""The rows that pass between the stages, and the names of their values. Times are in nanoseconds."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Row: TypeAlias = Any  # one element of a structured array

SECOND = 1_000_000_000

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
PROTOCOLS = {ICMP: "ICMP", TCP: "TCP", UDP: "UDP", ICMPV6: "IPv6-ICMP"}
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
CLIENT, SERVER = 0, 1
ONE_WAY = 256  # added to the code of an ICMP message that has no counterpart, to make its destination "port"

OTHER = "other"  # the label of examples that should come out unknown
UNKNOWN = "unknown"


class _Record(np.void):  # type: ignore[misc]
    """Fields are attributes outside compiled code too, even `.size` and `.flags`. Much faster than `np.record`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except ValueError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    size = property(lambda self: self["size"])
    flags = property(lambda self: self["flags"])


def row(**fields: Any) -> np.dtype[Any]:
    return np.dtype((_Record, np.dtype(list(fields.items()), align=True)))


def joined(parts: Sequence[Array], chosen: Array | None = None) -> Array:
    """A copy of rows laid end to end, or of some of them. numpy moves bytes many times faster than records."""
    opaque = [part.view(f"V{part.itemsize}") for part in parts]
    rows = np.concatenate(opaque) if len(parts) > 1 or chosen is None else opaque[0]
    return (rows if chosen is None else rows.take(chosen)).view(parts[0].dtype)


def gather(bounds: Array, chosen: Array) -> tuple[Array, Array]:
    """For runs laid end to end: the rows of the chosen runs, and their bounds once those rows are taken."""
    lengths = np.diff(bounds)[chosen]
    taken = np.concatenate(([0], np.cumsum(lengths)))
    return np.arange(taken[-1]) + np.repeat(bounds[:-1][chosen] - taken[:-1], lengths), taken


def spelled(member: IntEnum) -> str:
    """The name that users see."""
    return member.name.lower().replace("_", "-")


class Skip(IntEnum):
    """Why a frame belongs to no flow."""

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


class State(IntEnum):
    """Where a flow stands. Each state has its own timeout, and a full table evicts in this order."""

    OPENING = 0
    CLOSED = 1
    DATAGRAM = 2
    ESTABLISHED = 3


class Ending(IntEnum):
    """Why a flow's record was written."""

    TIMEOUT = 0
    FORCED = 1  # evicted from a full table
    SHUTDOWN = 2
    TCP_REUSE = 3
    ACTIVE = 4  # the hourly record of a flow that goes on


class Reason(IntEnum):
    """Why a flow's label is `unknown`."""

    NONE = 0
    NO_DATA = 1
    TOO_SHORT = 2
    MID_STREAM = 3
    ONE_WAY = 4
    POOR_FIT = 5
    AMBIGUOUS = 6


class Phase(IntEnum):
    """How much of a flow's sequence there is to judge."""

    WHOLE = 0
    PAUSED = 1  # more may come, but none has for a second
    GROWING = 2


class Sign(IntEnum):
    """What an event shows. Most are the outcome of a flow's first moments; the rest are single packets."""

    ANSWERED = 0
    ONE_SIDED = 1  # a connection that evidently works, of which one direction is seen
    STREAM = 2  # datagrams that keep coming, unanswered
    UNSEEN = 3  # unanswered, but the sensor seems to see no answers at all
    REFUSED = 4
    UNANSWERED = 5
    RETRIED = 6  # unanswered, and sent again as a real TCP would
    HALF_OPEN = 7
    CHATTER = 8  # unanswered datagrams, small and each of another size
    UNASKED = 9  # a reply to nothing
    STRAY = 10
    RESET = 11
    ECHO = 12  # an echo request that is answered
    ERROR = 13  # any other ICMP message
    TORRENT = 14  # a stream faster than media are
    BROADCAST = 15
    FRAGMENT = 16  # without a first fragment
    ODD_FLAGS = 17
    BAD_HEADER = 18
    LAND = 19
    OVERRUN = 20
    OVERLAP = 21


FRAME = row(time="i8", offset="u4", captured="u4", length="u4", link="u2", interface="u2", vlan="u2")

# An address is two big-endian words. IPv4 has only the low one.
PACKET = row(
    time="i8",  # as captured
    clock="i8",  # never runs backwards
    src_high="i8",
    src_low="i8",
    dest_high="i8",
    dest_low="i8",
    tenant="i8",  # VLAN tags and VNI together
    hash="u4",  # of its flow
    place="u4",  # in its turn
    seq="u4",
    ack="u4",
    size="i4",  # of the payload
    length="u4",  # on the wire
    frames="u2",  # more than one for fragments that waited for each other; none if it is only evidence
    src_port="u2",  # for ICMP, the type
    dest_port="u2",  # for ICMP, the type of the counterpart, or ONE_WAY + code
    outer_vlan="u2",
    inner_vlan="u2",
    interface="u2",
    version="u1",
    proto="u1",
    flags="u1",  # for ICMP, the code
    broadcast="?",  # at the link layer
    fragmented="?",
    trailing="?",  # a later fragment, with no header of its own
    overlap="?",
    overrun="?",
    stray="?",  # its time disagrees with the packets on both sides
    skip="u1",
)

# `used` counts data packets; `settled` means that one class was clearly ahead after them.
# `rival` is the runner-up, which may be the class after the last: none of them. `service` is the inventory's.
VERDICT = row(
    confidence="f4", best="i2", rival="i2", service="i2", used="i2", symbols="i2", reason="u1", settled="?", pending="?"
)
NO_CLASS = -1

MOMENT = len(State) + 1  # values of `left` for each packet: timers run state by state, and then it is taken

# Fields that are pairs are indexed by CLIENT and SERVER.
FLOW = row(
    high=("i8", 2),
    low=("i8", 2),
    tenant="i8",
    port=("u2", 2),
    version="u1",
    proto="u1",
    flags=("u1", 2),  # every TCP flag seen
    packets=("i8", 2),
    bytes=("i8", 2),
    start="i8",
    end="i8",
    last_data="i8",
    id="i8",
    origin=("u4", 2),  # sequence number of the first byte
    reach=("i4", 2),  # the end of the highest segment seen, counted from the origin
    acked=("i4", 2),  # the most that the other side's data packets have acknowledged
    synced=("u1", 2),  # whether the origin is known
    heard=("u1", 2),
    listed="?",  # it is in the table's news, or needs to be no more
    acking="?",  # a plain acknowledgement was seen
    pending="?",  # its opening has yet to become an event
    broadcast="?",
    opener="u1",  # the side that sent the first packet
    opening="u1",  # that packet's flags
    opening_size="i4",
    opened="i8",  # by the clock
    last_ack="u4",
    resets="i4",
    idle="i4",  # packets that made no progress
    segments="i2",  # data packets looked at
    count="i2",  # data packets kept
    state="u1",
    ending="u1",
    code="u1",  # of the first ICMP message
    alerted="?",
    outer_vlan="u2",
    inner_vlan="u2",
    interface="u2",
    hash="u4",
    touched="i8",  # in whole seconds of the clock, like `reported`
    reported="i8",
    queued="i8",  # the serial number of the packet that put it at the end of its queue
    left="i8",  # the table. With `queued`, this orders the flows of several tables as one would
    reported_before="?",
    older="i4",
    newer="i4",
)

EVENT = row(
    time="i8",
    clock="i8",
    noted="i8",  # by the clock. With `serial`, this orders the events of several tables as one would
    serial="i8",  # of the packet behind it
    high=("i8", 2),  # sender first
    low=("i8", 2),
    size="i4",
    port=("u2", 2),
    interface="u2",
    version="u1",
    proto="u1",
    sign="u1",
    opens="?",
)

STEP = row(size="i4", gap="f4")  # a data packet: payload bytes, positive from the client, and seconds since the last


def steps_of(sizes: Sequence[int], gaps: Sequence[float] | None = None) -> Array:
    if gaps is not None and len(gaps) != len(sizes):
        raise ValueError(f"it has {len(sizes)} sizes but {len(gaps)} gaps")
    if 0 in sizes:
        raise ValueError("a size is 0, but only packets with data belong")
    if len(sizes) and not (max(map(abs, sizes)) < 2**31 and sum(sizes) % 1 == 0 and min(map(abs, sizes)) >= 1):
        raise ValueError("sizes must be whole numbers of bytes, under 2 GiB")
    if gaps is not None and len(gaps) and not (min(gaps) >= 0 and sum(gaps) < 1e12):
        raise ValueError("gaps must be seconds, and not negative")
    steps = np.zeros(len(sizes), STEP)
    steps["size"], steps["gap"] = sizes, 0 if gaps is None else gaps
    return steps


class Batch(NamedTuple):
    """Raw frames, valid until the next batch is asked for."""

    data: Array
    frames: Array
    interleaved: bool = False  # other sources have frames from the same time, so these wait for a `Horizon`
    stored: bool = False  # they come from a file, so they can wait for more


class Horizon(NamedTuple):
    """Every frame up to this time has been delivered."""

    time: int
    passing: bool = False  # time has really come this far, packets or none


Source: TypeAlias = Iterable[Batch | Horizon]


class Turn(NamedTuple):
    """Packets for the flow tables, and where the clock stands after them."""

    packets: Array
    serials: range  # of the turn's packets, of which a shard gets only some
    clock: int
    time: int
    last: bool  # of its stream


class Sequences(NamedTuple):
    """The data packets of many flows, end to end: flow i has `steps[bounds[i] : bounds[i + 1]]`."""

    steps: Array
    bounds: Array

    def at(self, i: int) -> Array:
        return self.steps[self.bounds[i] : self.bounds[i + 1]]

    def take(self, chosen: Array) -> "Sequences":
        rows, bounds = gather(self.bounds, chosen)
        return Sequences(joined([self.steps], rows), bounds)

    def cut(self, cap: int) -> "Sequences":
        lengths = np.diff(self.bounds)
        kept = np.arange(len(self.steps)) - np.repeat(self.bounds[:-1], lengths) < cap
        return Sequences(self.steps[kept], np.cumsum([0, *np.minimum(lengths, cap)]))

    @staticmethod
    def of(flows: list[Array]) -> "Sequences":
        steps = np.frombuffer(bytearray().join([flow.tobytes() for flow in flows]), STEP)
        return Sequences(steps, np.cumsum([0, *map(len, flows)]))

    @staticmethod
    def join(parts: Sequence["Sequences"]) -> "Sequences":
        lengths = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return Sequences(joined([part.steps for part in parts]), np.cumsum(lengths))


class Flows(NamedTuple):
    rows: Array
    sequences: Sequences


class Judged(NamedTuple):
    """Flows with their verdicts."""

    rows: Array
    sequences: Sequences
    verdicts: Array

    def take(self, chosen: Array) -> "Judged":
        return Judged(joined([self.rows], chosen), self.sequences.take(chosen), joined([self.verdicts], chosen))

    @staticmethod
    def join(parts: Sequence["Judged"]) -> "Judged":
        rows, sequences, verdicts = zip(*parts, strict=True)
        return Judged(joined(rows), Sequences.join(sequences), joined(verdicts)) if len(parts) > 1 else parts[0]


class Harvest(NamedTuple):
    """What a flow table hands on."""

    flows: Flows
    events: Array


class Produce(NamedTuple):
    """What a shard hands on."""

    events: Array | None = None
    finished: Judged | None = None
    decided: Judged | None = None  # flows that are still open


def witnessed(rows: Array) -> Array:
    """For each flow, what the sensor missed of it: `MID_STREAM`, `ONE_WAY` or `NONE`."""
    handshake = (rows["flags"][:, CLIENT] | rows["flags"][:, SERVER]) & SYN
    both_ways = rows["heard"][:, CLIENT] & rows["heard"][:, SERVER]
    return np.where(handshake, np.where(both_ways, Reason.NONE, Reason.ONE_WAY), Reason.MID_STREAM)


def addresses(rows: Array, side: int) -> list[int]:
    highs, lows = (rows[word][:, side].astype(np.uint64).tolist() for word in ("high", "low"))
    return [high << 64 | low for high, low in zip(highs, lows, strict=True)]


def address(version: int, high: int, low: int) -> IPv4Address | IPv6Address:
    return IPv4Address(int(low)) if version == 4 else IPv6Address(int(high) % 2**64 << 64 | int(low) % 2**64)
