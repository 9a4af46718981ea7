"""Decisions on connections that are still open."""

from collections.abc import Iterator

import numpy as np

from trafficd.classify.classifier import PAUSE, Classifier
from trafficd.flows.table import OUTBOX, FlowTable
from trafficd.records import SECOND, Judged, Phase, State, witnessed

EVERY = SECOND // 10


class Announcer:
    """Looks at a connection whenever it has sent data, and once more when it has paused."""

    def __init__(self, table: FlowTable) -> None:
        self._table, self._looked = table, 0
        self._slots, self._ids = np.zeros(0, np.int64), np.zeros(0, np.int64)  # undecided, and not yet paused
        table.books["announcing"] = True

    def decisions(self, classifier: Classifier, time: int) -> Iterator[Judged]:
        """The connections that can now be decided."""
        if abs(time - self._looked) < EVERY:
            return
        self._looked, flows, news = time, self._table.flows, self._table.news()
        if not (len(news) or len(self._slots)):
            return
        waiting = self._slots[flows["id"][self._slots] == self._ids]
        paused = time - flows["last_data"][waiting] >= PAUSE * SECOND
        due = np.union1d(news[flows["id"][news] != 0], waiting[paused])
        undecided = [np.setdiff1d(waiting, due)]
        for slots in np.split(due, range(OUTBOX, len(due), OUTBOX)) if len(due) else ():
            seen = self._table.peek(slots)
            rows = seen.rows
            phases = np.where(time - rows["last_data"] >= PAUSE * SECOND, Phase.PAUSED, Phase.GROWING)
            phases[rows["state"] == State.CLOSED] = Phase.WHOLE
            verdicts = classifier.label(seen, phases)
            pending = verdicts["pending"]
            flows["listed"][slots] = ~pending
            undecided.append(slots[pending & (phases == Phase.GROWING)])
            decided = ~pending & (witnessed(rows) == 0) & (rows["count"] > 0)
            if decided.any():
                yield Judged(*seen, verdicts).take(np.flatnonzero(decided))
        self._slots = np.concatenate(undecided)
        self._ids = flows["id"][self._slots]
