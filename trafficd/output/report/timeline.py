"""Flows and bytes over time, in bounded memory, for a capture whose length is not known in advance."""

import numpy as np

from trafficd.core import ragged
from trafficd.core.flows import FlowRow
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND

MAX_BINS = 2048  # many for each bar of the chart, so that their edges do not show
MAX_PIECES = 128  # among which one flow's bytes are spread: more than the chart has bars


class Timeline:
    """A histogram by time and series, whose bins double in width whenever there are too many.

    Only bins with traffic are kept, so a stray timestamp costs just one. A *cell* is one series in one bin.
    """

    def __init__(self, series: int, active_timeout: int) -> None:
        self.width = SECOND // 1024  # of a bin
        self._series = series
        self._record_period = active_timeout * SECOND
        self._cells = np.zeros(0, np.int64)  # bin * series + its series, sorted
        self._amounts = np.zeros((2, 0))  # [flows or bytes, cell]

    def add(self, rows: Rows[FlowRow], series: Array) -> None:
        """A flow counts when it starts, and its bytes are spread over the time that its record covers."""
        continued, starts = rows[FlowRow.continued], rows[FlowRow.start]
        ends = np.maximum(rows[FlowRow.end], starts)
        starts = np.where(continued, np.maximum(starts, ends - self._record_period), starts)

        pieces = np.minimum((ends - starts) // self.width + 1, MAX_PIECES)
        bounds = ragged.bounds_of(pieces)
        flow, piece = ragged.owners(bounds), ragged.positions(bounds)
        spacing = (ends - starts) // np.maximum(pieces - 1, 1)
        times = starts[flow] + piece * spacing[flow]
        new_flows = (piece == 0) & ~continued[flow]
        sizes = (rows[FlowRow.bytes].sum(axis=1) / pieces)[flow]

        cells = times // self.width * self._series + series[flow]
        self._sum_by_cell(np.append(self._cells, cells), np.hstack((self._amounts, (new_flows, sizes))))
        while np.count_nonzero(np.diff(self._cells // self._series)) >= MAX_BINS:
            bins, its_series, amounts = self.cells()
            self.width *= 2
            self._sum_by_cell(bins // 2 * self._series + its_series, amounts)

    def _sum_by_cell(self, cells: Array, amounts: Array) -> None:
        self._cells, where = np.unique(cells, return_inverse=True)
        self._amounts = np.array([np.bincount(where, amount) for amount in amounts])

    def cells(self) -> tuple[Array, Array, Array]:
        """The bin and the series of each, and their flows and bytes."""
        return self._cells // self._series, self._cells % self._series, self._amounts
