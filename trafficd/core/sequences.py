"""A flow's *sequence*: the sizes and gaps of its first data packets. Only that and its *traits* are classified."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, cast

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array, Bool, Float32, Int32, Row, Rows, UInt8, concatenate, take
from trafficd.core.verdicts import UnknownReason
from trafficd.protocols import TCP, UDP

MAX_TOTAL_GAP = 1e12  # seconds; only there to refuse infinity and NaN


class DataPacket(Row):
    """A packet that carries payload."""

    size: Int32  # payload bytes: positive from the client, negative from the server, never 0
    gap: Float32  # seconds since the data packet before; 0 for the first


class Ending(IntEnum):
    """Which side first closed a TCP connection, and how. Flow files use these names."""

    UNKNOWN = 0  # as for UDP, or in a flow file that does not say
    OPEN = 1
    CLIENT_FIN = 2
    SERVER_FIN = 3
    CLIENT_RESET = 4
    SERVER_RESET = 5


class TraitRow(Row):
    """What a flow's headers say beside its sizes and gaps. None of it comes from a port."""

    proto: UInt8
    missed: UInt8  # by the sensor, as an `UnknownReason`: `MID_STREAM`, `ONE_WAY` or `NONE`
    ending: UInt8  # an `Ending`
    multicast: Bool  # it is UDP to a multicast or broadcast address
    untimed: Bool  # its gaps were not given, and stand at 0


class Traits(NamedTuple):
    """A `TraitRow` in Python's values."""

    proto: int = TCP
    missed: int = UnknownReason.NONE
    ending: int = Ending.UNKNOWN
    multicast: bool = False
    untimed: bool = False


class FlowKind(IntEnum):
    """Flows that differ so much that a model has separate profiles for them. Stored models use these names."""

    TCP = 0  # seen from the handshake on, in both directions
    UDP = 1
    PARTIAL_TCP = 2  # mid-stream or one-way
    MULTICAST = 3  # UDP to a multicast or broadcast address

    @property
    def proto(self) -> int:
        return UDP if self in (FlowKind.UDP, FlowKind.MULTICAST) else TCP

    @property
    def usual(self) -> "FlowKind":
        """The commonest kind of its transport."""
        return FlowKind.UDP if self.proto == UDP else FlowKind.TCP


def kinds_of(traits: Rows[TraitRow]) -> Array:
    """The `FlowKind` of each flow."""
    if_tcp = np.where(traits[TraitRow.missed], FlowKind.PARTIAL_TCP.value, FlowKind.TCP.value)
    if_udp = np.where(traits[TraitRow.multicast], FlowKind.MULTICAST.value, FlowKind.UDP.value)
    return np.where(traits[TraitRow.proto] == UDP, if_udp, if_tcp)


def make_sequence(sizes: Sequence[int], gaps: Sequence[float] | None = None) -> Rows[DataPacket]:
    """A sequence from a user's numbers. Raises `ValueError` if they cannot be one."""
    if gaps is not None and len(gaps) != len(sizes):
        raise ValueError(f"it has {len(sizes)} sizes but {len(gaps)} gaps")
    if 0 in sizes:
        raise ValueError("a size is 0, but only packets with data belong")
    packets = DataPacket.empty(len(sizes))
    stored_sizes = packets[DataPacket.size]
    try:
        stored_sizes[:] = sizes
        fit = stored_sizes.tolist() == list(sizes) and -(2**31) not in sizes  # which has no magnitude in 32 bits
    except (OverflowError, ValueError):
        fit = False
    if not fit:
        raise ValueError("sizes must be whole numbers of bytes, under 2 GiB")
    if gaps is not None and len(gaps) and not (min(gaps) >= 0 and sum(gaps) < MAX_TOTAL_GAP):
        raise ValueError("gaps must be seconds, and not negative")
    packets[DataPacket.gap] = 0 if gaps is None else gaps
    return packets


class Sequences(NamedTuple):
    """The sequences of many flows, end to end: flow i has `packets[bounds[i] : bounds[i + 1]]`."""

    packets: Rows[DataPacket]
    bounds: Array
    traits: Rows[TraitRow]  # by flow

    @staticmethod
    def of(sequences: Sequence[Rows[DataPacket]], traits: Traits | list[Traits] = Traits()) -> "Sequences":  # noqa: B008
        """From an array for each flow, and the traits of all or of each."""
        data = bytearray().join([sequence.tobytes() for sequence in sequences])  # the fastest way for tiny arrays
        packets = cast(Rows[DataPacket], np.frombuffer(data, DataPacket.DTYPE))
        bounds = ragged.bounds_of([len(sequence) for sequence in sequences])
        rows = TraitRow.zeros(len(sequences))
        rows[:] = traits
        return Sequences(packets, bounds, rows)

    @staticmethod
    def join(parts: Sequence["Sequences"]) -> "Sequences":
        """The flows of all the parts, in order."""
        return Sequences(
            concatenate([part.packets for part in parts]),
            ragged.bounds_of(np.concatenate([part.lengths for part in parts])),
            concatenate([part.traits for part in parts]),
        )

    @property
    def lengths(self) -> Array:
        """How many data packets each flow has."""
        return np.diff(self.bounds)

    @property
    def are_two_sided(self) -> Array:
        """For each flow, whether it has data from both sides."""
        from_client = np.bincount(ragged.owners(self.bounds), self.packets[DataPacket.size] > 0, len(self.traits))
        return np.asarray((from_client > 0) & (from_client < self.lengths))

    def at(self, i: int) -> Rows[DataPacket]:
        """The sequence of flow i."""
        return self.packets[self.bounds[i] : self.bounds[i + 1]]

    def seconds_spanned(self, counts: Array) -> Array:
        """For each flow, the time from the first to the last of its first so many packets."""
        elapsed = np.concatenate(([0], np.cumsum(self.packets[DataPacket.gap], dtype=float)))
        return np.asarray(elapsed[self.bounds[:-1] + counts] - elapsed[self.bounds[:-1]])

    def take(self, chosen: Array) -> "Sequences":
        """The flows that these indices or this mask choose."""
        indices, bounds = ragged.select(self.bounds, chosen)
        return Sequences(take(self.packets, indices), bounds, self.traits[chosen])

    def make_first_senders_clients(self) -> None:
        """Turn round, in place, the flows that begin with a server's packet. Without a handshake, none does."""
        sizes = self.packets[DataPacket.size]
        sizes *= np.repeat(np.sign(sizes[self.bounds[:-1]]), self.lengths)

    def cut(self, most: int | Array) -> "Sequences":
        """Each flow with at most so many packets: one number for all, or one for each."""
        lengths = np.minimum(self.lengths, most)
        kept = ragged.positions(self.bounds) < np.repeat(lengths, self.lengths)
        return Sequences(take(self.packets, np.flatnonzero(kept)), ragged.bounds_of(lengths), self.traits)
