"""A worker's share of the flows, and the merging of all shares into what one worker would have made."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.announcer import Announcer
from trafficd.classify.classifier import Classifier
from trafficd.flows.table import OUTBOX, FlowTable
from trafficd.jit import kernel, wide
from trafficd.records import PACKET, SECOND, Array, Judged, Turn, joined
from trafficd.setup import Setup


class Task(NamedTuple):
    """The setup travels with the packets, so that every thread takes up a new one at the same place."""

    turn: Turn
    setup: Setup


class Produce(NamedTuple):
    events: Array | None = None
    finished: Judged | None = None
    decided: Judged | None = None  # flows that are still open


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


def deal(turn: Turn, setup: Setup, shards: int) -> list[Task]:
    """A task for each shard, with the packets of the flows whose hashes lie in its part of their range."""
    if shards == 1:
        return [Task(turn, setup)]
    hands, counts = np.empty((shards, len(turn.packets)), PACKET), np.zeros(shards, np.int64)
    _deal(turn.packets, hands, counts)
    return [Task(turn._replace(packets=hand[:count]), setup) for hand, count in zip(hands, counts, strict=True)]


@kernel
def _deal(packets: Array, hands: Array, counts: Array) -> None:
    """All timers must run when one table's would, so at each new second and at the end the others get a blank."""
    second = -1
    for i in range(len(packets)):
        owner, before, second = wide(packets[i].hash) * len(hands) >> 32, second, packets[i].clock // SECOND
        everyone = second != before or i == len(packets) - 1
        for shard in range(len(hands)) if everyone else range(owner, owner + 1):
            hands[shard, counts[shard]] = packets[i]
            if shard != owner:
                hands[shard, counts[shard]].frames = hands[shard, counts[shard]].version = 0
            counts[shard] += 1


def merged(shares: list[Iterator[Produce]]) -> Iterator[Produce]:
    """One turn's produce in one table's order, its finished flows cut at every `OUTBOX`, whatever the shards."""
    events, decided, held = list[Array](), list[Judged](), [list[Judged]() for _ in shares]
    while True:
        for share, parts in zip(shares, held, strict=True):  # once each has as many, the first of all are at hand
            while sum(len(part.rows) for part in parts) < OUTBOX and (produce := next(share, None)):
                events += [] if produce.events is None else [produce.events]
                parts += [produce.finished] if produce.finished else []
                decided += [produce.decided] if produce.decided else []
        if not any(held):
            break
        yield Produce(finished=_take_first(held))
    if events:
        every = joined(events)
        yield Produce(every if len(shares) == 1 else joined([every], np.lexsort((every["serial"], every["noted"]))))
    if decided:
        flows = Judged.join(decided)
        yield Produce(decided=flows.take(np.lexsort((flows.rows["id"], flows.rows["start"]))))


def _take_first(held: list[list[Judged]]) -> Judged:
    """Remove the first `OUTBOX` flows from those that the shards have handed on."""
    counts = [sum(len(part.rows) for part in parts) for parts in held]
    flows = Judged.join([part for parts in held for part in parts])
    order = np.lexsort((flows.rows["queued"], flows.rows["left"])) if len(held) > 1 else np.arange(counts[0])
    owners = np.repeat(np.arange(len(held)), counts)[order[OUTBOX:]]
    for shard, parts in enumerate(held):
        rest = order[OUTBOX:][owners == shard]
        parts[:] = [flows.take(rest)] if len(rest) else []
    return flows if len(held) == 1 and not held[0] else flows.take(order[:OUTBOX])
