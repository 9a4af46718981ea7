"""Frames in, turns out: packets decoded, put in time order, stamped by the clock and hashed by flow."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from trafficd.capture.clock import Clock
from trafficd.capture.decoder import Decoder
from trafficd.flows import index
from trafficd.records import PACKET, Array, Batch, Horizon, Source, Turn, joined

MOST_HELD = 1 << 20  # packets that wait to be put in order
TURN = 1 << 15  # packets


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
        room, count = np.empty(0, PACKET), 0  # the first `count` have gathered
        held: list[Array] = []  # interleaved packets, each part in time order
        for item in source:
            if isinstance(item, Batch):
                if count + len(item.frames) > len(room) or item.interleaved:
                    yield room[:count]
                    room, count = room[count:], 0
                if len(item.frames) > len(room):
                    room = np.empty(max(len(item.frames), TURN), PACKET)
                packets = room[count : count + len(item.frames)]
                self.decoder.decode(item.data, item.frames, packets)
                if item.interleaved or held:
                    held.append(packets if (np.diff(packets["time"]) >= 0).all() else _merged([packets]))
                    room = room[len(packets) :]
                elif item.stored:
                    count += len(packets)
                else:
                    yield room[: count + len(packets)]
                    room, count = room[count + len(packets) :], 0
                continue
            if held:
                due, held = _split(held, item)
                yield due
            if item.passing:
                tick = np.zeros(1, PACKET)  # of no frames: it only moves the clock
                tick["time"] = item.time
                yield tick
        yield _merged(held) if held else room[:count]


def _split(held: list[Array], horizon: Horizon) -> tuple[Array, list[Array]]:
    """The packets up to the horizon in order, and those that wait on. If too many would, the earlier half goes."""
    time = horizon.time
    if sum(map(len, held)) > MOST_HELD:
        times = np.concatenate([part["time"] for part in held])
        time = max(time, np.partition(times, len(times) // 2)[len(times) // 2])
    cuts = [bisect_right(part["time"], time) for part in held]
    due = [part[:cut] for part, cut in zip(held, cuts, strict=True) if cut]
    waiting = [part[cut:] for part, cut in zip(held, cuts, strict=True) if cut < len(part)]
    return _merged(due) if due else held[0][:0], waiting


def _merged(parts: list[Array]) -> Array:
    return joined(parts, np.argsort(np.concatenate([part["time"] for part in parts]), kind="stable"))
