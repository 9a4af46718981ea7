"""The notice `beacon`: connections from one host to one service at a steady period, as implants make."""

from collections.abc import Iterator

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.core.bits import hash_mix
from trafficd.core.events import RECEIVER, SENDER, Event
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Bool, Float32, Int16, Int64, Row, Rows
from trafficd.core.times import SECOND

SLOTS = 1 << 18  # 6 MB; a client and service that finds its slot taken displaces the other
JITTER = 0.15  # the share by which an interval may differ from the period: enough for a sleep that varies a little
INTERVALS = 9  # alike in a row; at that jitter, random arrivals do this less than once in ten million times
MIN_PERIOD = SECOND * 9 // 10  # a little under a second; anything faster is a client at work


class Series(Row):
    """The latest connections from one client to one service."""

    key: Int64  # a hash of both
    clock: Int64  # of the latest
    period: Float32  # nanoseconds: the mean of the intervals that were alike
    intervals: Int16  # how many of those there are, up to `INTERVALS`
    reported: Bool


class Beacons:
    """Each beacon is reported once."""

    def __init__(self) -> None:
        self._series = Series.zeros(SLOTS)

    def notices(self, events: Rows[Event]) -> Iterator[Alert]:
        """One for each of these events that completes a steady series."""
        periods = np.zeros(len(events), np.float32)
        _find_beacons(self._series, events, periods)
        for i in np.flatnonzero(periods).tolist():
            event = events[int(i)]
            details = {"period": round(float(periods[i]) / SECOND, 2), "connections": INTERVALS + 1}
            yield Alert.between(event, "beacon", event.time, event.interface, details)


@kernel
def _find_beacons(table: Rows[Series], events: Rows[Event], periods: Array) -> None:
    """Fill in the period of each event that is to be reported."""
    for i in range(len(events)):
        event = events[i]
        if not event.is_syn:
            continue
        key = hash_mix(hash_mix(event.high[SENDER], event.low[SENDER]), event.high[RECEIVER])
        key = hash_mix(key + event.port[RECEIVER], event.low[RECEIVER])
        series = table[key & (SLOTS - 1)]
        if series.key == key:
            _add_interval(series, event.clock - series.clock)
        else:
            series.key = key
            series.period = 0.0
            series.intervals = 0
            series.reported = False
        series.clock = event.clock
        if series.intervals == INTERVALS and not series.reported:
            series.reported = True
            periods[i] = series.period


@inline
def _add_interval(series: Series, interval: int) -> None:
    """One that is like those before joins their running mean. Any other starts a new count."""
    if interval >= MIN_PERIOD and abs(interval - series.period) <= JITTER * series.period:
        series.intervals = min(series.intervals + 1, INTERVALS)
        series.period += (interval - series.period) / series.intervals
    else:
        series.period = interval
        series.intervals = 1
