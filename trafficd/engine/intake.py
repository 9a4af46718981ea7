"""The front of the pipeline: frames are decoded, put in time order, stamped by the clock and hashed by flow."""

from collections.abc import Iterator

import numpy as np

from trafficd.core.frames import Source, Watermark
from trafficd.core.packets import Packet, PacketBatch
from trafficd.core.rows import Rows
from trafficd.decode.clock import Clock
from trafficd.decode.decoder import Decoder
from trafficd.engine.buffers import BatchBuffer, ReorderBuffer
from trafficd.flows import index

MAX_PACKETS = 1 << 16  # in a batch: Python's share of the time is then small, and it takes only 7 MB


class Intake:
    """Turns a source's frames into batches of packets."""

    def __init__(self, by_tenant: bool) -> None:
        self.decoder = Decoder()
        self.clock = Clock()
        self._by_tenant = by_tenant
        self._secret = index.new_secret()
        self._next_serial = 0

    def batches(self, source: Source) -> Iterator[PacketBatch]:
        """One source from start to end. Afterwards all is ready for another."""
        self.clock = Clock()
        for packets in self._decode_in_order(source):
            for start in range(0, len(packets), MAX_PACKETS):
                yield self._batch(self.clock.stamp(packets[start : start + MAX_PACKETS]), last=False)
        self.decoder.finish()
        yield self._batch(self.clock.release(), last=True)

    def _batch(self, packets: Rows[Packet], last: bool) -> PacketBatch:
        index.hash_flows(self._secret, packets, self._by_tenant)
        serials = range(self._next_serial, self._next_serial + len(packets))
        self._next_serial = serials.stop
        return PacketBatch(packets, serials, self.clock.now, self.clock.time, last)

    def _decode_in_order(self, source: Source) -> Iterator[Rows[Packet]]:
        """Packets from files gather until there is a batch's worth, however small the files. Others go on at once."""
        gathered, reordered = BatchBuffer(MAX_PACKETS), ReorderBuffer()
        for item in source:
            if isinstance(item, Watermark):
                yield reordered.take_until(item.time)
                if item.is_now:
                    tick = Packet.zeros(1)
                    tick[0].time = item.time
                    yield tick
            elif item.interleaved or reordered:
                yield gathered.take()
                reordered.add(self.decoder.decode(item, Packet.empty(len(item.frames))))
            else:
                if not gathered.fits(len(item.frames)):
                    yield gathered.take()
                self.decoder.decode(item, gathered.reserve(len(item.frames)))
                if not item.from_file:
                    yield gathered.take()
        yield gathered.take()
        yield reordered.take_until(np.iinfo(np.int64).max)
