"""One worker's share of the flows: its table and its classifier."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from trafficd.classify.classifier import Classifier
from trafficd.classify.early import EarlyClassifier
from trafficd.core.flows import WorkerOutput
from trafficd.core.packets import PacketBatch
from trafficd.engine.setup import Setup
from trafficd.flows.table import FlowTable


class Task(NamedTuple):
    """The setup travels with the packets, so that every thread takes up a new one at the same place."""

    batch: PacketBatch
    setup: Setup


class Worker:
    """Has an equal part of the settings' capacity."""

    def __init__(self, setup: Setup, live: bool) -> None:
        flows, workers = setup.config.flows, setup.config.workers
        capacity = (flows.capacity + workers - 1) // workers
        self.table = FlowTable(msgspec.structs.replace(flows, capacity=capacity), setup.model.packet_cap)
        self._early = EarlyClassifier(self.table) if live or setup.config.label_records else None
        self._live = live
        self._use(setup)

    def work(self, task: Task) -> Iterator[WorkerOutput]:
        """All that these packets lead to, with its verdicts filled in."""
        if task.setup is not self._setup:
            self.table.set_timeouts(task.setup.config.flows.timeouts)
            self.table.forget_verdicts()
            self._use(task.setup)
        for output in self.table.track(task.batch):
            if output.finished:
                if self._early:
                    self._early.catch_up(self._classifier, output.finished)
                self._classifier.label(output.finished)
            if output.finished or output.events is not None:
                yield output
        if self._early:
            for flows in self._early.decide(self._classifier, task.batch.time):
                yield WorkerOutput(decided=flows)
            if self._live:
                for flows in self._early.passing(self._classifier, task.batch.time):
                    yield WorkerOutput(passing=flows)

    def _use(self, setup: Setup) -> None:
        self._setup = setup
        self._classifier = Classifier(setup.model, setup.config.classifier)
        self.table.set_wants_events(setup.config.anomaly.enabled)
