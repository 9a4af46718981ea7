"""Placing a log's wall-clock times on the capture's clock."""

import bisect
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from trafficd.core.endpoints import CLIENT, SERVER, to_integers
from trafficd.core.flows import FlowRow
from trafficd.core.rows import Array, Rows
from trafficd.core.times import DAY, SECOND
from trafficd.logs.alerts import LocalTime, LoggedAlert

# Every quarter of an hour from UTC-12 to UTC+14, the nearest to UTC first.
ZONES = [timezone(timedelta(minutes=15 * quarters)) for quarters in sorted(range(-48, 57), key=abs)]
MAX_SAMPLED = 300  # about so many alerts decide the zone; each is tried in all of them
ROUNDING = 2e-6  # seconds: logs have microseconds, and so has a float of this size
SLACK = 2.0  # seconds outside the flows in which an alert is still the capture's

HostPair = frozenset[int]


class CaptureTimes:
    """When the capture ran, and when the hosts of some of the log's alerts were talking. Times are Unix seconds."""

    def __init__(self, alerts: list[LoggedAlert]) -> None:
        local = [alert for alert in alerts if isinstance(alert.when, LocalTime)]
        self._sampled = local[:: max(len(local) // MAX_SAMPLED, 1)]
        self._pairs = {_hosts(alert) for alert in self._sampled}
        self._lows = np.array([host % 2**64 for pair in self._pairs for host in pair], np.uint64).view(np.int64)
        self._spans: dict[HostPair, list[tuple[float, float]]] = defaultdict(list)  # of their flows
        self.start, self.end = np.inf, -np.inf

    def include(self, start: int, end: int) -> None:
        """The capture ran from at least this time to that one, in nanoseconds."""
        self.start = min(self.start, start / SECOND)
        self.end = max(self.end, end / SECOND)

    def add(self, rows: Rows[FlowRow]) -> None:
        """Take in flows. Python looks only at those whose addresses end like sampled ones."""
        self.include(rows[FlowRow.start].min(), rows[FlowRow.end].max())
        rows = rows[np.flatnonzero(np.isin(rows[FlowRow.low], self._lows).all(axis=1))]
        highs, lows = rows[FlowRow.high], rows[FlowRow.low]
        clients, servers = (to_integers(highs[:, side], lows[:, side]) for side in (CLIENT, SERVER))
        spans = zip((rows[FlowRow.start] / SECOND).tolist(), (rows[FlowRow.end] / SECOND).tolist(), strict=True)
        for client, server, span in zip(clients, servers, spans, strict=True):
            if (pair := frozenset((client, server))) in self._pairs:
                self._spans[pair].append(span)

    def covers(self, time: float) -> bool:
        return bool(self.start - SLACK <= time <= self.end + SLACK)

    def infer_zone(self) -> tzinfo | None:
        """The zone in which the sampled alerts fit best. This machine's, None, wins a tie."""
        starts: dict[HostPair, list[float]] = {}
        latest_ends: dict[HostPair, Array] = {}  # of the flows that had begun by each start
        for pair, spans in self._spans.items():
            spans.sort()
            starts[pair] = [start for start, _ in spans]
            latest_ends[pair] = np.maximum.accumulate([end for _, end in spans])

        def points(alert: LoggedAlert, zone: tzinfo | None) -> int:
            """One within the capture, two within a flow of its own hosts, and three at that flow's first packet."""
            time, pair = self.place(alert.when, zone), _hosts(alert)
            if not self.covers(time):
                return 0
            i = bisect.bisect(starts.get(pair, []), time + ROUNDING) - 1
            if i < 0 or time > latest_ends[pair][i] + ROUNDING:
                return 1
            return 3 if time <= starts[pair][i] + ROUNDING else 2

        return max([None, *ZONES], key=lambda zone: sum(points(alert, zone) for alert in self._sampled))

    def place(self, when: LocalTime | float, zone: tzinfo | None) -> float:
        """Of all that a logged time could mean, the one nearest the capture, or infinity if it can mean nothing."""
        if not isinstance(when, LocalTime):
            return when
        if self.start > self.end:
            return np.inf
        readings = [np.inf]
        for date in self._possible_dates(when.date):
            with suppress(ValueError, OverflowError):
                wall = datetime(*date, tzinfo=zone) + timedelta(seconds=when.seconds)
                readings += [wall.replace(fold=fold).timestamp() for fold in (0, 1)]  # an hour repeats each autumn
        return min(readings, key=lambda time: max(self.start - time, time - self.end, 0))

    def _possible_dates(self, date: tuple[int, ...]) -> list[tuple[int, int, int]]:
        """As year, month and day."""
        if len(date) == 2:
            month, day = date
            first = datetime.fromtimestamp(max(self.start - DAY / SECOND, 0), UTC).year
            last = datetime.fromtimestamp(self.end + DAY / SECOND, UTC).year
            return [(year, month, day) for year in range(first, last + 1)]
        a, b, c = date
        if c > 99:  # Suricata
            return [(c, a, b)]
        dates = []
        for century in (2000, 1900):
            dates.append((century + c, a, b))  # Snort 2
            dates.append((century + a, b, c))  # Snort 3
        return dates


def _hosts(alert: LoggedAlert) -> HostPair:
    return frozenset(int(host) for host in (alert.src, alert.dest) if host)
