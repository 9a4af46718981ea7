"""Frames in, turns out: packets decoded, put in time order, stamped by the clock and hashed by flow."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from trafficd.capture.clock import Clock
from trafficd.capture.decoder import Decoder
from trafficd.flows import index
from trafficd.records import PACKET, Array, Batch, Source, Turn, joined

TURN = 1 << 16  # packets
MOST_HELD, MOST_PARTS = 1 << 20, 256


class Intake:
    def __init__(self, by_tenant: bool) -> None:
        self.decoder, self.clock = Decoder(), Clock()
        self._key, self._by_tenant, self._serial = index.new_key(), by_tenant, 0

    def turns(self, source: Source) -> Iterator[Turn]:
        """One stream from start to end."""
        self.clock = Clock()
        for packets in self._in_order(source):
            for start in range(0, len(packets), TURN):
                yield self._turn(self.clock.stamp(packets[start : start + TURN]), last=False)
        self.decoder.finish()
        yield self._turn(self.clock.release(), last=True)

    def _turn(self, packets: Array, last: bool) -> Turn:
        index.hash_flows(self._key, packets, self._by_tenant)
        self._serial += len(packets)
        return Turn(packets, range(self._serial - len(packets), self._serial), self.clock.now, self.clock.time, last)

    def _in_order(self, source: Source) -> Iterator[Array]:
        """Packets from files gather until there is a turn's worth, however small the files. Others go on at once."""
        tray, held = _Tray(), _Held()
        for item in source:
            if not isinstance(item, Batch):
                yield held.until(item.time)
                if item.passing:
                    tick = np.zeros(1, PACKET)  # of no frames: it only moves the clock
                    tick["time"] = item.time
                    yield tick
            elif item.interleaved or held.parts:
                yield tray.take()
                held.add(self.decoder.decode(item, np.empty(len(item.frames), PACKET)))
            else:
                if not tray.fits(len(item.frames)):
                    yield tray.take()
                self.decoder.decode(item, tray.extend(len(item.frames)))
                if not item.stored:
                    yield tray.take()
        yield tray.take()
        yield held.until(np.iinfo(np.int64).max)


class _Tray:
    """Room in which batches are decoded end to end. What is taken is never written to again."""

    def __init__(self) -> None:
        self._room, self._used = np.empty(0, PACKET), 0

    def fits(self, count: int) -> bool:
        return self._used + count <= len(self._room)

    def extend(self, count: int) -> Array:
        """Room for more. Unless they fit, what is there must have been taken."""
        if not self.fits(count):
            self._room = np.empty(max(count, TURN), PACKET)
        self._used += count
        return self._room[self._used - count : self._used]

    def take(self) -> Array:
        taken, self._room, self._used = self._room[: self._used], self._room[self._used :], 0
        return taken


class _Held:
    """Packets of sources that overlap in time, waiting to be put in order."""

    def __init__(self) -> None:
        self.parts: list[Array] = []  # each in time order

    def add(self, packets: Array) -> None:
        self.parts.append(packets if (np.diff(packets["time"]) >= 0).all() else _merged([packets]))
        if len(self.parts) > MOST_PARTS:
            self.parts = [_merged(self.parts)]

    def until(self, time: int) -> Array:
        """Take out those up to this time. If too many wait, the earlier half goes too."""
        if sum(map(len, self.parts)) > MOST_HELD:
            times = np.concatenate([part["time"] for part in self.parts])
            time = max(time, np.partition(times, len(times) // 2)[len(times) // 2])
        due, waiting = [], []
        for part in self.parts:
            if cut := bisect_right(part["time"], time):
                due.append(part[:cut])
            if cut < len(part):  # a view of a few would keep all the rest in memory
                waiting.append(joined([part[cut:]]) if cut > len(part) // 2 else part[cut:])
        self.parts = waiting
        return _merged(due) if due else np.empty(0, PACKET)


def _merged(parts: list[Array]) -> Array:
    return joined(parts, np.argsort(np.concatenate([part["time"] for part in parts]), kind="stable"))
