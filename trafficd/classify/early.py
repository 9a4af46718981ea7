"""Verdicts on flows that are still open, for `label` records, prompt notices and the metrics."""

from collections.abc import Iterator

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.scoring import PAUSE, Phase
from trafficd.core.flows import BATCH_SIZE, FlowBatch, FlowRow, FlowState, is_final
from trafficd.core.rows import Array, take
from trafficd.core.sequences import TraitRow
from trafficd.core.times import SECOND
from trafficd.core.verdicts import NO_CLASS, UnknownReason, VerdictRow
from trafficd.flows.table import FlowTable
from trafficd.flows.tracking import MIN_EARLY_DATAGRAMS
from trafficd.protocols import UDP

INTERVAL = SECOND // 10  # between looks: as often as a live ring hands over its packets
COUNT_INTERVAL = 2 * SECOND  # between counts of open flows: far less than the time between scrapes


class EarlyClassifier:
    """Looks at a flow whenever it has sent data, and once more when it has paused, until it is decided.

    What a young connection lacks may only be late, so it waits. One whose handshake or other direction never comes is
    decided for the metrics, but not announced.
    """

    def __init__(self, table: FlowTable) -> None:
        self._table = table
        self._last_look = self._last_count = 0
        self._growing_slots = np.zeros(0, np.int64)  # undecided, and not yet paused
        self._growing_ids = np.zeros(0, np.int64)  # to tell if a slot has gone to another flow
        table.keep_dirty_list()

    def decide(self, classifier: Classifier, time: int) -> Iterator[FlowBatch]:
        """The flows that can be decided by this time, and could not before."""
        if abs(time - self._last_look) < INTERVAL:
            return
        self._last_look = time
        dirty = self._table.take_dirty()
        if not (len(dirty) or len(self._growing_slots)):
            return

        growing = self._growing_slots[self._table.ids(self._growing_slots) == self._growing_ids]
        due = np.union1d(dirty, growing[self._have_paused(growing, time)])
        still_growing = [np.setdiff1d(growing, due)]
        for start in range(0, len(due), BATCH_SIZE):
            slots = due[start : start + BATCH_SIZE]
            flows = self._table.peek(slots)
            phases = np.where(self._have_paused(slots, time), Phase.PAUSED, Phase.GROWING)
            phases[flows.rows[FlowRow.state] == FlowState.CLOSED] = Phase.COMPLETE
            classifier.label(flows, phases)

            has_holes = flows.rows[FlowRow.inferred_packets] > 0
            must_wait = (has_holes | ~_are_whole(flows)) & (time - flows.rows[FlowRow.start] < PAUSE * SECOND)
            pending = flows.verdicts[VerdictRow.pending] | must_wait
            self._table.mark_decided(slots, ~pending)
            still_growing.append(slots[must_wait | (pending & (phases == Phase.GROWING))])
            decided = np.flatnonzero(~pending & _are_worth_announcing(flows))
            if len(decided):
                # The verdict on a paused or closed flow also rests on the next place staying empty.
                filled = flows.rows[FlowRow.data_packets]
                places = np.where(phases == Phase.GROWING, filled, filled + 1)
                places[has_holes] = 0
                self._table.store_verdicts(slots[decided], take(flows.verdicts, decided), places[decided])
                yield flows.take(decided)
        self._growing_slots = np.concatenate(still_growing)
        self._growing_ids = self._table.ids(self._growing_slots)

    def catch_up(self, classifier: Classifier, finished: FlowBatch) -> None:
        """Mark as `unannounced` the flows that a look would have decided, had one come in time.

        In a replay, one batch of packets may span hours.
        """
        rows = finished.rows
        classifier.label(finished, np.where(rows[FlowRow.state] == FlowState.CLOSED, Phase.COMPLETE, Phase.PAUSED))
        is_watched = (rows[FlowRow.proto] != UDP) | (rows[FlowRow.data_packets] >= MIN_EARLY_DATAGRAMS)
        was_missed = is_watched & is_final(rows) & ~rows[FlowRow.decided]
        rows[FlowRow.unannounced] = (
            was_missed & ~finished.verdicts[VerdictRow.pending] & _are_worth_announcing(finished)
        )

    def passing(self, classifier: Classifier, time: int) -> Iterator[FlowBatch]:
        """Now and then, the decided flows that have traffic which the metrics lack."""
        since_last = abs(time - self._last_count)
        if since_last < COUNT_INTERVAL:
            return
        self._last_count = time
        uncounted = self._table.uncounted(int(since_last / SECOND + PAUSE) + 2)  # a verdict may follow a pause
        for start in range(0, len(uncounted), BATCH_SIZE):
            slots = uncounted[start : start + BATCH_SIZE]
            flows = self._table.peek(slots)
            classifier.label(flows)
            self._table.mark_counted(slots)
            yield flows

    def _have_paused(self, slots: Array, time: int) -> Array:
        return time - self._table.last_data_times(slots) >= PAUSE * SECOND


def _are_whole(flows: FlowBatch) -> Array:
    return np.asarray(flows.sequences.traits[TraitRow.missed] == UnknownReason.NONE)


def _are_worth_announcing(flows: FlowBatch) -> Array:
    return np.asarray(_are_whole(flows) & (flows.verdicts[VerdictRow.best] != NO_CLASS))
