"""Frames in, finished flows and events out: the decoder, the clock and the flow table in a row."""

from collections.abc import Iterable, Iterator

import numpy as np

from trafficd.capture.clock import Clock
from trafficd.capture.decoder import Decoder
from trafficd.config import FlowSettings
from trafficd.flows.table import FlowTable
from trafficd.records import PACKET, Array, Batch, Flows, Harvest, Horizon

MOST_HELD = 1 << 20  # packets that wait to be put in order
WHOLE_PACKET = np.dtype((np.void, PACKET.itemsize))  # numpy moves these many times faster than records

Source = Iterable[Batch | Horizon]


class Assembler:
    def __init__(self, settings: FlowSettings, packet_cap: int, watching: bool = False) -> None:
        self.decoder, self.clock, self.table = Decoder(), Clock(), FlowTable(settings, packet_cap, watching)

    def harvests(self, source: Source) -> Iterator[Harvest]:
        """One stream from start to end. Afterwards all is ready for another."""
        self.clock = Clock()
        for packets in self._in_order(source):
            yield from self.table.track(self.clock.stamp(packets))
            yield self.table.collect()
        yield from self.table.track(self.clock.release())
        yield from self.table.drain(self.clock.now)
        self.decoder.finish()

    def flows(self, source: Source) -> Iterator[Flows]:
        return (harvest.flows for harvest in self.harvests(source))

    def _in_order(self, source: Source) -> Iterator[Array]:
        held: list[Array] = []
        for item in source:
            if isinstance(item, Batch):
                if item.interleaved or held:
                    held.append(self.decoder.decode(item))
                else:
                    yield self.decoder.decode(item)
                continue
            if held:
                packets = _merged(held)
                due = max(int(np.searchsorted(packets["time"], item.time, "right")), len(packets) - MOST_HELD)
                held = [packets[due:]] if due < len(packets) else []
                yield packets[:due]
            if item.passing:
                tick = np.zeros(1, PACKET)  # of no frames: it only moves the clock
                tick["time"] = item.time
                yield tick
        if held:
            yield _merged(held)


def _merged(parts: list[Array]) -> Array:
    order = np.argsort(np.concatenate([part["time"] for part in parts]), kind="stable")
    merged: Array = np.concatenate([part.view(WHOLE_PACKET) for part in parts])[order].view(PACKET)
    return merged
