"""The one loop, shared by replay and live capture: frames in, records out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.watchman import Watchman
from trafficd.capture.interfaces import Interfaces
from trafficd.intake import Intake
from trafficd.inventory.services import Inventory
from trafficd.output.alerts import eve_fields
from trafficd.output.eve import Eve, record
from trafficd.output.tally import Tally, Totals
from trafficd.records import Array, Judged, Skip, Source, Turn, spelled
from trafficd.setup import Setup
from trafficd.shard import Shard, Task
from trafficd.sharing import deal, merged
from trafficd.threads import in_parallel

Sink = Callable[[bytes | memoryview], object]


@dataclass(frozen=True)
class Outputs:
    eve: Sink | None = None
    alert: Callable[[Alert], object] = lambda _: None
    decisions: Callable[[Array, Array], object] | None = None  # the rows and verdicts of open flows


class Pipeline:
    """The intake feeds a shard for each worker. They all feed one watchman and one writer, on the caller's thread."""

    def __init__(
        self, setup: Setup, interfaces: Interfaces, outputs: Outputs, live: bool = False, known: Inventory | None = None
    ) -> None:
        config = setup.config
        self.setup = setup  # may be replaced at any time; open flows and all counts stay
        self.packet_cap = setup.model.packet_cap
        self._interfaces, self._outputs = interfaces, outputs
        self._intake = Intake(config.flows.key_by_tag)
        self._shards = [Shard(setup, live or bool(config.label_records)) for _ in range(config.workers)]
        self.watchman, self.tally = Watchman(config.anomaly, setup.baseline), Tally()
        self.inventory = Inventory() if known is None else known
        self._use(setup)

    def _use(self, setup: Setup) -> None:
        self._in_use, config, classes = setup, setup.config, setup.model.classes
        self.inventory.use(classes)
        self._host = config.hostname
        self._eve = Eve(classes, self.inventory.names, self._host, self._interfaces)
        self.watchman.use(config.anomaly, setup.baseline, classes)
        self.tally.use(classes)

    def run(self, source: Source) -> None:
        for _ in self.flows(source):
            pass

    def flows(self, source: Source) -> Iterator[Judged]:
        """Run, and yield the flows as their records are written."""
        rounds = map(self._tasks, self._intake.turns(source))
        for (task, *_), shares in in_parallel([shard.work for shard in self._shards], rounds):
            if task.setup is not self._in_use:
                self._use(task.setup)
            for events, finished, decided in merged(shares):
                if events is not None:
                    self._raise(self.watchman.on_events(events))
                if decided:
                    self._announce(decided.rows, decided.verdicts)
                if finished:
                    self._finish(finished.rows, finished.verdicts)
                    yield finished

    def _tasks(self, turn: Turn) -> list[Task]:
        setup = self.setup
        return [Task(hand, setup) for hand in deal(turn, len(self._shards))]

    def _finish(self, rows: Array, verdicts: Array) -> None:
        self._raise(self.watchman.on_flows(rows, verdicts, self.inventory.learn(rows, verdicts)))
        self.tally.add(rows, verdicts)
        if self._outputs.eve:
            self._outputs.eve(self._eve.flows(rows, verdicts))

    def _announce(self, rows: Array, verdicts: Array) -> None:
        self.inventory.consult(rows, verdicts)
        self._raise(self.watchman.on_flows(rows, verdicts))
        if self._outputs.eve and self._in_use.config.label_records is not False:
            self._outputs.eve(self._eve.flows(rows, verdicts, announcing=True))
        if self._outputs.decisions:
            self._outputs.decisions(rows, verdicts)

    def _raise(self, alerts: Iterable[Alert]) -> None:
        outputs = self._outputs
        for alert in alerts:
            if outputs.eve:
                fields = eve_fields(alert, self._interfaces.names[alert.interface])
                outputs.eve(record(alert.time, "alert", fields, self._host))
            outputs.alert(alert)

    def totals(self) -> Totals:
        others = {f"({name})": total for name, total in self.tally.transports.items() if name != "tcp"}
        return Totals(self._intake.clock.time, self.stats(), self.tally.labels | others, dict(self.watchman.raised))

    def total(self, name: str) -> int:
        """One of the flow tables' counters, summed."""
        return sum(int(shard.table.books[name][0]) for shard in self._shards)

    def stats(self) -> dict[str, Any]:
        decoder = self._intake.decoder
        return {
            "decoder": {"pkts": int(decoder.totals[0].frames), "bytes": int(decoder.totals[0].bytes)},
            "flow": {"total": self.total("opened"), "active": self.total("active")}
            | {name: int(total[0]) for name, total in self.tally.transports.items()},
            "detect": {"alert": self.watchman.raised.total(), "alerts_suppressed": self.watchman.suppressed},
            "trafficd": {
                "in_flows": self.total("packets"),
                "skipped": {spelled(why): int(decoder.skipped[why]) for why in Skip if why},
                "evicted": self.total("evicted"),
                "labels": {name: int(total[0]) for name, total in self.tally.labels.items()},
                "unknown": self.tally.unknowns,
            },
        }
