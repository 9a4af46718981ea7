"""Placing a log's wall-clock times on the capture's clock."""

import bisect
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from trafficd.compare.logs import Entry, Stamp
from trafficd.records import CLIENT, SECOND, SERVER, Array, addresses

ZONES = [timezone(timedelta(minutes=15 * quarters)) for quarters in sorted(range(-48, 57), key=abs)]
SAMPLE = 300  # entries by which a zone is judged
EXACT, SLACK = 2e-6, 2.0  # seconds


class Timeline:
    """When the capture ran, and when the hosts of some of the log's entries were talking."""

    def __init__(self, entries: list[Entry]) -> None:
        local = [entry for entry in entries if isinstance(entry.when, Stamp)]
        self._sample = local[:: max(len(local) // SAMPLE, 1)]
        self._pairs = {_pair(entry) for entry in self._sample}
        self._lows = np.array([host % 2**64 for pair in self._pairs for host in pair], np.uint64).view(np.int64)
        self._spans: dict[frozenset[int], list[tuple[float, float]]] = defaultdict(list)
        self.start, self.end = np.inf, -np.inf

    def include(self, start: int, end: int) -> None:
        self.start, self.end = min(self.start, start / SECOND), max(self.end, end / SECOND)

    def add(self, rows: Array) -> None:
        self.include(rows["start"].min(), rows["end"].max())
        rows = rows[np.isin(rows["low"], self._lows).all(axis=1)]
        spans = zip((rows["start"] / SECOND).tolist(), (rows["end"] / SECOND).tolist(), strict=True)
        for client, server, span in zip(addresses(rows, CLIENT), addresses(rows, SERVER), spans, strict=True):
            if (pair := frozenset((client, server))) in self._pairs:
                self._spans[pair].append(span)

    def covers(self, time: float) -> bool:
        return bool(self.start - SLACK <= time <= self.end + SLACK)

    def zone(self) -> tzinfo | None:
        """The zone in which most entries fall on their own hosts' flows. This machine's, None, wins a tie."""
        starts, reaches = {}, {}
        for pair, spans in self._spans.items():
            spans.sort()
            starts[pair], reaches[pair] = (
                [start for start, _ in spans],
                np.maximum.accumulate([end for _, end in spans]),
            )

        def fit(entry: Entry, zone: tzinfo | None) -> int:
            time, pair = self.place(entry.when, zone), _pair(entry)
            if not self.covers(time):
                return 0
            i = bisect.bisect(starts.get(pair, []), time + EXACT) - 1
            return 1 if i < 0 else 1 + (time <= reaches[pair][i] + EXACT) + (time <= starts[pair][i] + EXACT)

        return max([None, *ZONES], key=lambda zone: sum(fit(entry, zone) for entry in self._sample))

    def place(self, when: Stamp | float, zone: tzinfo | None) -> float:
        """Of all that a stamp could mean, the time nearest the capture."""
        if not isinstance(when, Stamp):
            return when
        if self.start > self.end:
            return np.inf
        readings = [np.inf]
        for date in self._dates(when.date):
            with suppress(ValueError, OverflowError):
                wall = datetime(*date, tzinfo=zone) + timedelta(seconds=when.seconds)
                readings += [wall.replace(fold=fold).timestamp() for fold in (0, 1)]  # an hour repeats each autumn
        return min(readings, key=lambda time: max(self.start - time, time - self.end, 0))

    def _dates(self, date: tuple[int, ...]) -> list[tuple[int, int, int]]:
        if len(date) == 2:
            first, last = (
                datetime.fromtimestamp(time, UTC).year for time in (max(self.start - 86400, 0), self.end + 86400)
            )
            return [(year, date[0], date[1]) for year in range(first, last + 1)]
        a, b, c = date
        if c > 99:
            return [(c, a, b)]
        return [
            reading for century in (2000, 1900) for reading in ((century + c, a, b), (century + a, b, c))
        ]  # Snort 2, 3


def _pair(entry: Entry) -> frozenset[int]:
    return frozenset(int(host) for host in (entry.src, entry.dest) if host)
