"""The one loop: batches of frames in, records out."""

import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from trafficd.assembler import Assembler
from trafficd.capture.interfaces import Interfaces
from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.output.eve import Eve
from trafficd.output.tally import Tally
from trafficd.records import Batch, Skip, spelled

Sink = Callable[[bytes | memoryview], object]


class Pipeline:
    def __init__(self, config: Config, model: Model, interfaces: Interfaces, eve: Sink | None) -> None:
        self.assembler = Assembler(config.flows, model.packet_cap)
        self.classifier = Classifier(model, config.classifier)
        self.tally = Tally(model.classes)
        self._eve, self._write = Eve(model.classes, config.host or socket.gethostname(), interfaces), eve

    def run(self, batches: Iterable[Batch]) -> None:
        for flows in self.assembler.flows(batches):
            if len(flows.rows):
                verdicts = self.classifier.label(flows)
                self.tally.add(flows.rows, verdicts)
                if self._write:
                    self._write(self._eve.flows(flows.rows, verdicts))
        if self._write:
            self._write(self._eve.record(self.assembler.clock.time or time.time_ns(), "stats", {"stats": self.stats()}))

    def stats(self) -> dict[str, Any]:
        decoder, books = self.assembler.decoder, self.assembler.table.books[0]
        return {
            "decoder": {"pkts": int(decoder.totals[0].frames), "bytes": int(decoder.totals[0].bytes)},
            "flow": {"total": int(books.opened), "active": int(books.active)}
            | {name: int(total[0]) for name, total in self.tally.transports.items()},
            "trafficd": {
                "in_flows": int(books.packets),
                "skipped": {spelled(why): int(decoder.skipped[why]) for why in Skip if why},
                "evicted": int(books.evicted),
                "labels": {name: int(total[0]) for name, total in self.tally.labels.items()},
                "unknown": self.tally.unknowns,
            },
        }
