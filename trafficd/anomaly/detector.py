"""Scores each stream's sliding window by the forward algorithm, and reports those that stay improbable.

A window's score is the sum of its symbols' log-probabilities, each given all that came before. One odd moment is no
attack, so the shortfall is added up, after Page's CUSUM (1954):

    score >= threshold:                      cusum = 0
    otherwise, if this symbol is improbable: cusum += threshold - score

A symbol is improbable if a window full of its like would be under the threshold. So the normal symbols that follow a
burst add nothing while the window slides past it.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.streams import WINDOW, Stream, StreamTable, find_or_start, prefetch_streams
from trafficd.anomaly.symbols import NO_SYMBOL, interpret, make_symbol
from trafficd.core.events import RECEIVER, SENDER, Event
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Bool, Float32, Float64, Int16, Int64, Row, Rows, Vector
from trafficd.core.times import MILLISECOND, SECOND
from trafficd.hmm.ergodic import STATES, Ergodic, observe
from trafficd.protocols import FAMILIES, FAMILY_OF

CUSUM_LIMIT = 250.0  # nats: a few more symbols of a flood, or one that is impossible, even at the lowest threshold
REPORT_INTERVAL = 10 * SECOND  # between anomalies of one stream: few for Python, yet enough to keep an incident open
MIN_DURATION = MILLISECOND  # over which a rate is taken, so that events at one instant have a finite one
PREFETCH_EVENTS = 2  # ahead: an event takes long enough for memory to answer


class Anomaly(Row):
    """A report that a stream is abnormal, with the evidence."""

    event: Int64  # the index of the event that set it off
    role: Int64  # the `Role` of the stream's host in that event
    stream_id: Int64
    score: Float64  # of its window, in nats
    rate: Float64  # failures a second, since they began
    peers: Int64  # in those failures; at least 1
    suspect_high: Int64  # as in `Stream`
    suspect_low: Int64
    has_suspect: Bool  # that one peer is well ahead in the vote
    length: Int64  # symbols in the window
    symbols: Annotated[Vector[Int16], WINDOW]  # the oldest first
    scores: Annotated[Vector[Float32], WINDOW]  # of each


class Trace(Row):
    """The symbol that an event made in one stream, for learning a baseline."""

    stream_id: Int64
    symbol: Int16  # or `NO_SYMBOL`
    family: Int16


class _Context(NamedTuple):
    """All that the kernel needs. Arrays are by family."""

    table: StreamTable
    models: Ergodic
    thresholds: Array
    lowest_scores: Array
    belief: Array  # room for one


class Detector:
    """Keeps the streams of one sensor."""

    def __init__(self, baseline: Baseline, capacity: int) -> None:
        self.baseline = baseline  # may be replaced at any time; the streams stay
        self.lowest_scores = np.zeros(len(FAMILIES))  # of any window, since the metrics last cleared them
        self._table = StreamTable.empty(capacity)
        self._anomalies = Anomaly.zeros(0)

    def detect(self, events: Rows[Event], traces: Rows[Trace] | None = None) -> Rows[Anomaly]:
        """The anomalies in these events, valid until the next call. `traces[event, role]` receives the symbols."""
        if len(self._anomalies) < 2 * len(events):
            self._anomalies = Anomaly.zeros(2 * len(events))
        models, thresholds = self.baseline.models, self.baseline.thresholds
        context = _Context(self._table, models, thresholds, self.lowest_scores, np.zeros(STATES))
        count = _detect(context, events, self._anomalies, Trace.zeros((0, 2)) if traces is None else traces)
        return self._anomalies[:count]


@kernel
def _detect(context: _Context, events: Rows[Event], anomalies: Rows[Anomaly], traces: Rows[Trace]) -> int:
    """Take each event through both its streams. Returns how many anomalies were filled in."""
    table, count = context.table, 0
    for i in range(len(events)):
        prefetch_streams(table, events[min(i + PREFETCH_EVENTS, len(events) - 1)])
        event = events[i]
        family = FAMILY_OF[event.proto]
        event_type, novelty = interpret(table, event)
        for role in (RECEIVER, SENDER):  # the victim's view first, so that it is the one to open an incident
            slot = find_or_start(table, event, role)
            stream = table.streams[slot]
            symbol = make_symbol(table.tags[slot], stream, event, role, event_type, novelty)
            if len(traces):
                trace = traces[i, role]
                trace.stream_id, trace.symbol, trace.family = stream.id, symbol, family
            if symbol == NO_SYMBOL:
                continue
            score = _slide_window(context, stream, family, symbol)
            is_abnormal = _update_cusum(stream, score, context.thresholds[family])
            if is_abnormal and event.clock - stream.reported > REPORT_INTERVAL:
                stream.reported = event.clock
                anomalies[count].event, anomalies[count].role = i, role
                _copy_evidence(stream, event.clock, anomalies[count])
                count += 1
    return count


@inline
def _slide_window(context: _Context, stream: Stream, family: int, symbol: int) -> float:
    """Add a symbol to the stream's window, and return its log-probability."""
    models, is_first = context.models, stream.length == 0
    model = Ergodic(models.start[family], models.transitions[family], models.emissions[family])
    probability = observe(model, stream.belief, is_first, symbol, context.belief)
    for state in range(STATES):
        stream.belief[state] = context.belief[state]
    if is_first:
        stream.score = stream.cusum = 0.0
        stream.reported = 0

    # Rounded as the ring will hold it, so that the sum does not drift when it leaves.
    score = np.float64(np.float32(math.log(probability)))
    at = stream.length % WINDOW
    stream.score += score - (stream.scores[at] if stream.length >= WINDOW else 0)
    stream.scores[at] = score
    stream.symbols[at] = symbol
    stream.length += 1
    context.lowest_scores[family] = min(context.lowest_scores[family], stream.score)
    return score


@inline
def _update_cusum(stream: Stream, symbol_score: float, threshold: float) -> bool:
    """Whether the latest symbol leaves the sum at its limit or above."""
    if stream.score >= threshold:
        stream.cusum = 0.0
        return False
    if symbol_score >= threshold / WINDOW:
        return False
    stream.cusum += threshold - stream.score
    return stream.cusum >= CUSUM_LIMIT


@inline
def _copy_evidence(stream: Stream, clock: int, anomaly: Anomaly) -> None:
    """Fill in all that the anomaly takes from its stream."""
    anomaly.stream_id = stream.id
    anomaly.score = stream.score
    anomaly.peers = max(stream.peers, 1)
    anomaly.rate = 1.0
    if stream.failures > 1:
        anomaly.rate = stream.failures * SECOND / max(clock - stream.first_failure, MIN_DURATION)
    anomaly.suspect_high, anomaly.suspect_low = stream.suspect_high, stream.suspect_low
    # The vote always leaves someone, so it must lead by a third of the failures, or of a window if there are more.
    anomaly.has_suspect = 3 * stream.suspect_votes > min(stream.failures, WINDOW)
    anomaly.length = min(stream.length, WINDOW)
    for i in range(anomaly.length):
        at = (stream.length - anomaly.length + i) % WINDOW
        anomaly.symbols[i] = stream.symbols[at]
        anomaly.scores[i] = stream.scores[at]
