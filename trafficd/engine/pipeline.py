"""The one loop, shared by replay and live capture: frames in, records out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.engine import AlertEngine
from trafficd.capture.interfaces import Interfaces
from trafficd.core.display import display_name
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.frames import Source
from trafficd.core.packets import PacketBatch, SkipReason
from trafficd.core.times import SECOND
from trafficd.core.verdicts import VerdictRow
from trafficd.engine.intake import Intake
from trafficd.engine.merge import merge
from trafficd.engine.partition import partition
from trafficd.engine.setup import Setup
from trafficd.engine.threads import in_parallel
from trafficd.engine.worker import Task, Worker
from trafficd.inventory.services import Inventory
from trafficd.output.alerts import alert_record
from trafficd.output.counters import Totals, TrafficCounters
from trafficd.output.flow_records import FlowWriter

Sink = Callable[[bytes | memoryview], object]  # takes whole lines, which are valid only during the call


def ignore(_: object) -> None:
    """An output that nobody wants."""


@dataclass(frozen=True)
class Outputs:
    """Where a pipeline's results go."""

    eve: Sink | None = None
    on_alert: Callable[[Alert], object] = ignore
    on_decided: Callable[[FlowBatch], object] = ignore  # flows that are still open


class Pipeline:
    """The intake feeds the workers. They all feed one inventory, alert engine and writer, on the caller's thread."""

    def __init__(
        self,
        setup: Setup,
        interfaces: Interfaces,
        outputs: Outputs,
        live: bool = False,
        inventory: Inventory | None = None,
    ) -> None:
        config = setup.config
        self.setup = setup  # may be replaced at any time; open flows and all counts stay
        self.packet_cap = setup.model.packet_cap  # that the tables have room for
        self.inventory = Inventory() if inventory is None else inventory
        self.alert_engine = AlertEngine(config.anomaly, setup.baseline)
        self.counters = TrafficCounters()
        self.running_counters = TrafficCounters(is_running=True)  # kept only in live capture
        self._live = live
        self._interfaces = interfaces
        self._outputs = outputs
        self._intake = Intake(config.flows.key_by_tag)
        self._workers = [Worker(setup, live) for _ in range(config.workers)]
        self._use(setup)

    def flows(self, source: Source) -> Iterator[FlowBatch]:
        """Run, and yield the flows as their records are written."""
        rounds = map(self._make_tasks, self._intake.batches(source))
        for tasks, outputs in in_parallel([worker.work for worker in self._workers], rounds):
            setup = tasks[0].setup
            if setup is not self._in_use:
                self.alert_engine.reconfigure(setup.config.anomaly, setup.baseline)
                self._use(setup)
            for output in merge(outputs):
                if output.events is not None:
                    self._write_alerts(self.alert_engine.on_events(output.events))
                if output.decided:
                    self._on_decided(output.decided)
                if output.passing:
                    self.inventory.consult(output.passing)
                    self.running_counters.add(output.passing)
                if output.finished:
                    self._on_finished(output.finished)
                    yield output.finished

    def run(self, source: Source) -> None:
        """Run for the outputs alone."""
        for _ in self.flows(source):
            pass

    def _make_tasks(self, batch: PacketBatch) -> list[Task]:
        setup = self.setup  # read once, since another thread may replace it
        return [Task(share, setup) for share in partition(batch, len(self._workers))]

    def _on_finished(self, flows: FlowBatch) -> None:
        if len(unannounced := np.flatnonzero(flows.rows[FlowRow.unannounced])):
            self._on_decided(flows.take(unannounced))
        changes = self.inventory.learn(flows)
        self._write_alerts(self.alert_engine.on_flows(flows, self.inventory, changes))
        self.counters.add(flows)
        if self._live:
            self.running_counters.add(flows)
        if self._outputs.eve:
            self._outputs.eve(self._writer.flow_records(flows))

    def _on_decided(self, flows: FlowBatch) -> None:
        """A decision is dated by the last packet that it rests on, however much later the flow was looked at."""
        seconds = flows.sequences.seconds_spanned(flows.verdicts[VerdictRow.packets_read])
        decided_at = flows.rows[FlowRow.first_data] + np.rint(seconds * SECOND).astype(np.int64)
        flows.rows[FlowRow.end] = np.clip(decided_at, flows.rows[FlowRow.start], flows.rows[FlowRow.end])
        self.inventory.consult(flows)
        self._write_alerts(self.alert_engine.on_flows(flows, self.inventory))
        if self._outputs.eve and self._in_use.config.label_records is not False:
            self._outputs.eve(self._writer.label_records(flows))
        self._outputs.on_decided(flows)

    def _write_alerts(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            if self._outputs.eve:
                self._outputs.eve(alert_record(alert, self._interfaces.names[alert.interface], self._host))
            self._outputs.on_alert(alert)

    def _use(self, setup: Setup) -> None:
        """From here on, verdicts are numbered by this setup's model."""
        self._in_use = setup
        self._host = setup.config.hostname
        self.inventory.set_ports(setup.ports)
        self.counters.set_classes(setup.model.classes)
        self.running_counters.set_classes(setup.model.classes)
        self._writer = FlowWriter(setup.model.classes, self.inventory.names, self._host, self._interfaces)

    @property
    def capacity(self) -> int:
        """The most open flows, over all workers."""
        return sum(int(worker.table.counters.capacity) for worker in self._workers)

    @property
    def quiet_flows(self) -> int:
        """Open connections that stay only while there is room, over all workers."""
        return sum(worker.table.quiet_flows for worker in self._workers)

    def totals(self) -> Totals:
        """Everything that has been counted, for a summary or a report."""
        return Totals(self._intake.clock.time, self.stats(), self.counters.by_name, dict(self.alert_engine.raised))

    def stats(self) -> dict[str, Any]:
        """As in a `stats` record."""
        decoder, tables = self._intake.decoder, [worker.table.counters for worker in self._workers]
        return {
            "decoder": {"pkts": int(decoder.counters.frames), "bytes": int(decoder.counters.bytes)},
            "flow": {
                "total": sum(int(table.opened) for table in tables),
                "active": sum(int(table.active) for table in tables),
                **self.counters.flows_by_transport,
            },
            "detect": {"alert": self.alert_engine.raised.total(), "alerts_suppressed": self.alert_engine.suppressed},
            "trafficd": {
                "in_flows": sum(int(table.packets) for table in tables),
                "skipped": {display_name(reason): int(decoder.skipped[reason]) for reason in SkipReason if reason},
                "not_understood": decoder.not_understood(),
                "evicted": sum(int(table.evicted) for table in tables),
                "tap": {
                    "connections": sum(int(table.connections) for table in tables),
                    "data_packets": sum(int(table.data_packets) for table in tables),
                    "inferred_packets": sum(int(table.inferred_packets) for table in tables),
                    "handshakes": sum(int(table.handshakes) for table in tables),
                    "skewed": sum(int(table.skewed) for table in tables),
                    "skew_us": sum(int(table.skew) for table in tables),
                },
                "app_protos": {name: traffic.flows for name, traffic in self.counters.by_answer.items()},
                "bases": self.counters.flows_by_basis,
                "labels": {label: traffic.flows for label, traffic in self.counters.by_label.items()},
                "unknown": self.counters.unknown_flows,
            },
        }
