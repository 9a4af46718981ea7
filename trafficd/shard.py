"""A worker's share of the flows: its table and its classifier."""

from collections.abc import Iterator
from typing import NamedTuple

from trafficd.announcer import Announcer
from trafficd.classify.classifier import Classifier
from trafficd.flows.table import FlowTable
from trafficd.records import Judged, Produce, Turn
from trafficd.setup import Setup


class Task(NamedTuple):
    """The setup travels with the packets, so that every thread takes up a new one at the same place."""

    turn: Turn
    setup: Setup


class Shard:
    def __init__(self, setup: Setup, announcing: bool) -> None:
        capacity, workers = setup.config.flows.capacity, setup.config.workers
        self.table = FlowTable(-(-capacity // workers), setup.model.packet_cap)
        self._announcer = Announcer(self.table) if announcing else None
        self._setup: Setup | None = None

    def work(self, task: Task) -> Iterator[Produce]:
        if task.setup is not self._setup:
            self._setup, config = task.setup, task.setup.config
            self._classifier = Classifier(task.setup.model, config.classifier)
            self.table.configure(config.flows, watching=config.anomaly.enabled)
        for flows, events in self.table.track(task.turn):
            finished = Judged(*flows, self._classifier.label(flows)) if len(flows.rows) else None
            if finished or len(events):
                yield Produce(events if len(events) else None, finished)
        for decided in self._announcer.decisions(self._classifier, task.turn.time) if self._announcer else ():
            yield Produce(decided=decided)
