"""Frames in, finished flows out: the decoder, the clock and the flow table in a row."""

from collections.abc import Iterable, Iterator

from trafficd.capture.clock import Clock
from trafficd.capture.decoder import Decoder
from trafficd.config import FlowSettings
from trafficd.flows.table import FlowTable
from trafficd.records import Batch, Flows


class Assembler:
    def __init__(self, settings: FlowSettings, packet_cap: int) -> None:
        self.decoder, self.clock, self.table = Decoder(), Clock(), FlowTable(settings, packet_cap)

    def flows(self, batches: Iterable[Batch]) -> Iterator[Flows]:
        """One stream from start to end. Afterwards all is ready for another."""
        self.clock = Clock()
        for batch in batches:
            yield from self.table.track(self.clock.stamp(self.decoder.decode(batch)))
            yield self.table.collect()
        yield from self.table.track(self.clock.release())
        yield from self.table.drain()
        self.decoder.finish()
