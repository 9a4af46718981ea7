"""The one loop, shared by replay and live capture: frames in, records out."""

import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from trafficd.announcer import Announcer
from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.watchman import Watchman
from trafficd.assembler import Assembler, Source
from trafficd.capture.interfaces import Interfaces
from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.output.alerts import eve_fields, fast_line
from trafficd.output.eve import Eve
from trafficd.output.tally import Tally
from trafficd.records import Array, Flows, Skip, spelled

Sink = Callable[[bytes | memoryview], object]


@dataclass(frozen=True)
class Setup:
    config: Config
    model: Model
    baseline: Baseline

    @staticmethod
    def load(config: Config) -> "Setup":
        return Setup(config, Model.load(config.model), Baseline.load(config.baseline))


@dataclass(frozen=True)
class Outputs:
    eve: Sink | None = None
    fast: Sink | None = None
    alert: Callable[[Alert], object] | None = None
    flows: Callable[[Array, Array], object] | None = None  # the rows and verdicts of finished flows
    decisions: Callable[[Array, Array], object] | None = None  # the same of open ones


class Pipeline:
    def __init__(self, setup: Setup, interfaces: Interfaces, outputs: Outputs, live: bool = False) -> None:
        config, classes = setup.config, setup.model.classes
        self._interfaces, self._outputs, self._live = interfaces, outputs, live
        self.assembler = Assembler(config.flows, setup.model.packet_cap)
        self.watchman, self.tally = Watchman(config.anomaly, setup.baseline, classes), Tally(classes)
        self._announcer = Announcer(self.assembler.table) if live or config.label_records else None
        self.use(setup)

    def use(self, setup: Setup) -> None:
        """Take up new settings, a new model and a new baseline. Open flows and all counts stay."""
        self.setup, config, classes = setup, setup.config, setup.model.classes
        self._classifier = Classifier(setup.model, config.classifier)
        self._eve = Eve(classes, config.host or socket.gethostname(), self._interfaces)
        self.assembler.table.configure(config.flows, watching=config.anomaly.enabled)
        self.watchman.use(config.anomaly, setup.baseline, classes)
        self.tally.use(classes)

    def run(self, source: Source) -> None:
        for flows, events in self.assembler.harvests(source):
            if len(events):
                self._raise(self.watchman.on_events(events))
            if len(flows.rows):
                self._finish(flows)
            if self._announcer:
                self._announce(self._announcer)

    def _finish(self, flows: Flows) -> None:
        verdicts = self._classifier.label(flows)
        self._raise(self.watchman.on_flows(flows.rows, verdicts))
        self.tally.add(flows.rows, verdicts)
        if self._outputs.eve:
            self._outputs.eve(self._eve.flows(flows.rows, verdicts))
        if self._outputs.flows:
            self._outputs.flows(flows.rows, verdicts)

    def _announce(self, announcer: Announcer) -> None:
        for slots, rows, verdicts in announcer.decisions(self._classifier, self.assembler.clock.time):
            self._raise(self.watchman.on_flows(rows, verdicts))
            self.assembler.table.flows["alerted"][slots] = rows["alerted"]
            if self._outputs.eve and self.setup.config.label_records is not False:
                self._outputs.eve(self._eve.flows(rows, verdicts, announcing=True))
            if self._outputs.decisions:
                self._outputs.decisions(rows, verdicts)

    def _raise(self, alerts: Iterable[Alert]) -> None:
        outputs = self._outputs
        for alert in alerts:
            if outputs.eve:
                fields = eve_fields(alert, self._interfaces.names[alert.interface])
                outputs.eve(self._eve.record(alert.time, "alert", fields))
            if outputs.fast:
                outputs.fast(fast_line(alert))
            if outputs.alert:
                outputs.alert(alert)

    def write_stats(self, **more: object) -> None:
        if self._outputs.eve:
            now = time.time_ns() if self._live else self.assembler.clock.time or time.time_ns()
            self._outputs.eve(self._eve.record(now, "stats", {"stats": self.stats() | more}))

    def stats(self) -> dict[str, Any]:
        decoder, books = self.assembler.decoder, self.assembler.table.books[0]
        return {
            "decoder": {"pkts": int(decoder.totals[0].frames), "bytes": int(decoder.totals[0].bytes)},
            "flow": {"total": int(books.opened), "active": int(books.active)}
            | {name: int(total[0]) for name, total in self.tally.transports.items()},
            "detect": {"alert": self.watchman.raised.total(), "alerts_suppressed": self.watchman.suppressed},
            "trafficd": {
                "in_flows": int(books.packets),
                "skipped": {spelled(why): int(decoder.skipped[why]) for why in Skip if why},
                "evicted": int(books.evicted),
                "labels": {name: int(total[0]) for name, total in self.tally.labels.items()},
                "unknown": self.tally.unknowns,
            },
        }
