"""A flow's *sequence*: the sizes and gaps of its first data packets. It is all that the classifier sees."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array, Float32, Int32, Row, Rows, concatenate, take
from trafficd.protocols import TCP

MAX_TOTAL_GAP = 1e12  # seconds; only there to refuse infinity and NaN


class DataPacket(Row):
    """A packet that carries payload."""

    size: Int32  # payload bytes: positive from the client, negative from the server, never 0
    gap: Float32  # seconds since the data packet before; 0 for the first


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
    transports: Array  # the proto of each flow, as uint8

    @staticmethod
    def of(sequences: Sequence[Rows[DataPacket]], transports: int | Sequence[int] = TCP) -> "Sequences":
        """From an array for each flow, and one transport for all or one for each."""
        data = bytearray().join([sequence.tobytes() for sequence in sequences])  # the fastest way for tiny arrays
        packets = cast(Rows[DataPacket], np.frombuffer(data, DataPacket.DTYPE))
        bounds = ragged.bounds_of([len(sequence) for sequence in sequences])
        return Sequences(packets, bounds, np.full(len(sequences), transports, np.uint8))

    @staticmethod
    def join(parts: Sequence["Sequences"]) -> "Sequences":
        """The flows of all the parts, in order."""
        return Sequences(
            concatenate([part.packets for part in parts]),
            ragged.bounds_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.transports for part in parts]),
        )

    @property
    def lengths(self) -> Array:
        """How many data packets each flow has."""
        return np.diff(self.bounds)

    def at(self, i: int) -> Rows[DataPacket]:
        """The sequence of flow i."""
        return self.packets[self.bounds[i] : self.bounds[i + 1]]

    def take(self, chosen: Array) -> "Sequences":
        """The flows that these indices or this mask choose."""
        indices, bounds = ragged.select(self.bounds, chosen)
        return Sequences(take(self.packets, indices), bounds, self.transports[chosen])

    def cut(self, most: int | Array) -> "Sequences":
        """Each flow with at most so many packets: one number for all, or one for each."""
        lengths = np.minimum(self.lengths, most)
        kept = ragged.positions(self.bounds) < np.repeat(lengths, self.lengths)
        return Sequences(take(self.packets, np.flatnonzero(kept)), ragged.bounds_of(lengths), self.transports)
