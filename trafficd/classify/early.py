"""Verdicts on flows that are still open, for `label` records, prompt notices and the metrics."""

from collections.abc import Iterator

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.scoring import PAUSE, Phase
from trafficd.core.flows import BATCH_SIZE, FlowBatch, FlowRow, FlowState
from trafficd.core.rows import Array, take
from trafficd.core.sequences import TraitRow
from trafficd.core.times import SECOND
from trafficd.core.verdicts import NO_CLASS, UnknownReason, VerdictRow
from trafficd.flows.table import FlowTable

INTERVAL = SECOND // 10  # between looks: as often as a live ring hands over its packets


class EarlyClassifier:
    """Looks at a flow whenever it has sent data, and once more when it has paused, until it is decided.

    A connection whose handshake or other direction is missing gets no early verdict, since those may yet come.
    """

    def __init__(self, table: FlowTable) -> None:
        self._table = table
        self._last_look = 0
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

            pending = flows.verdicts[VerdictRow.pending]
            self._table.mark_decided(slots, ~pending)
            still_growing.append(slots[pending & (phases == Phase.GROWING)])
            is_whole = flows.sequences.traits[TraitRow.missed] == UnknownReason.NONE
            decided = np.flatnonzero(~pending & is_whole & (flows.verdicts[VerdictRow.best] != NO_CLASS))
            if len(decided):
                # The verdict on a paused or closed flow also rests on the next place staying empty.
                filled = flows.rows[FlowRow.data_packets]
                places = np.where(phases == Phase.GROWING, filled, filled + 1)
                self._table.store_verdicts(slots[decided], take(flows.verdicts, decided), places[decided])
                yield flows.take(decided)
        self._growing_slots = np.concatenate(still_growing)
        self._growing_ids = self._table.ids(self._growing_slots)

    def _have_paused(self, slots: Array, time: int) -> Array:
        return time - self._table.last_data_times(slots) >= PAUSE * SECOND
