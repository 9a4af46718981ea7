"""Scores each stream's sliding window by the forward algorithm, and reports those that stay improbable."""

import math
from typing import NamedTuple

import numpy as np

from trafficd.anomaly import streams
from trafficd.anomaly.alphabet import PROTOCOLS, model_of
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.streams import SKIPPED, WINDOW, Streams
from trafficd.config import AnomalySettings
from trafficd.hmm.ergodic import STATES, Ergodic, observe
from trafficd.jit import inline, kernel
from trafficd.records import SECOND, Array, Row, row

PERSISTENCE = 250.0  # nats below the threshold, summed over improbable events, that make an alarm
REMINDER = 10 * SECOND

ALARM = row(
    event="i8",  # its place in the batch
    role="i8",
    serial="i8",
    score="f8",
    rate="f8",
    peers="i8",
    suspect=("i8", 2),
    lone="?",  # the suspect is behind most failures
    length="i8",
    symbols=("i2", WINDOW),
    scores=("f4", WINDOW),
)
TRACE = row(serial="i8", symbol="i2", model="i2")


class Watch(NamedTuple):
    streams: Streams
    models: Ergodic  # each array has the protocol as its first axis
    thresholds: Array
    lowest: Array  # by protocol: the lowest score since it was last cleared
    belief: Array


class Detector:
    def __init__(self, baseline: Baseline, settings: AnomalySettings) -> None:
        self.lowest = np.zeros(len(PROTOCOLS))
        self._streams, self._alarms = Streams.of(settings.streams), np.zeros(0, ALARM)
        self.use(baseline)

    def use(self, baseline: Baseline) -> None:
        self.thresholds = baseline.thresholds
        self._watch = Watch(self._streams, baseline.models, baseline.thresholds, self.lowest, np.zeros(STATES))

    def watch(self, events: Array, traces: Array = np.zeros((0, 2), TRACE)) -> Array:  # noqa: B008
        """The alarms that these events raise or renew. `traces`, if given, receives each event's two symbols."""
        if len(self._alarms) < 2 * len(events):
            self._alarms = np.zeros(2 * len(events), ALARM)
        return self._alarms[: _watch(self._watch, events, self._alarms, traces)]


@kernel
def _watch(watch: Watch, events: Array, alarms: Array, traces: Array) -> int:
    count = 0
    for i in range(len(events)):
        event, model = events[i], model_of(events[i].proto)
        streams.fetch(watch.streams, events[min(i + 2, len(events) - 1)])
        sign, variety = streams.consider(watch.streams, event)
        for role in range(1, -1, -1):  # the victim's view first
            slot = streams.find(watch.streams, event, role)
            stream = watch.streams.rows[slot]
            symbol = streams.symbolise(watch.streams.tags[slot], stream, event, role, sign, variety)
            if len(traces):
                traces[i, role].serial, traces[i, role].symbol, traces[i, role].model = stream.serial, symbol, model
            if (
                symbol != SKIPPED
                and _alarming(watch, stream, model, symbol)
                and event.clock - stream.reported > REMINDER
            ):
                alarms[count].event, alarms[count].role = i, role
                _report(stream, event, alarms[count])
                count += 1
    return count


@inline
def _alarming(watch: Watch, stream: Row, model: int, symbol: int) -> bool:
    """The window's score is the sum of its symbols' log-probabilities, each given all that came before."""
    hmm = Ergodic(watch.models.start[model], watch.models.transitions[model], watch.models.emissions[model])
    score = np.float32(math.log(observe(hmm, stream.belief, stream.count == 0, symbol, watch.belief)))
    for state in range(STATES):
        stream.belief[state] = watch.belief[state]
    if stream.count == 0:
        stream.score = stream.debt = stream.reported = 0
    at = stream.count % WINDOW
    stream.score += np.float64(score) - (stream.scores[at] if stream.count >= WINDOW else 0)
    stream.scores[at], stream.symbols[at] = score, symbol
    stream.count += 1
    watch.lowest[model] = min(watch.lowest[model], stream.score)

    threshold = watch.thresholds[model]
    if stream.score >= threshold:
        stream.debt = 0
    elif score < threshold / WINDOW:
        stream.debt += threshold - stream.score
        return bool(stream.debt >= PERSISTENCE)
    return False


@inline
def _report(stream: Row, event: Row, alarm: Row) -> None:
    stream.reported = event.clock
    alarm.serial, alarm.score, alarm.peers = stream.serial, stream.score, max(stream.peers, 1)
    alarm.rate = (
        stream.failures * SECOND / max(event.clock - stream.since, SECOND // 1000) if stream.failures > 1 else 1
    )
    alarm.suspect[0], alarm.suspect[1], alarm.lone = (
        stream.suspect[0],
        stream.suspect[1],
        3 * stream.votes > min(stream.failures, WINDOW),
    )
    alarm.length = min(stream.count, WINDOW)
    for i in range(alarm.length):
        at = (stream.count - alarm.length + i) % WINDOW
        alarm.symbols[i], alarm.scores[i] = stream.symbols[at], stream.scores[at]
