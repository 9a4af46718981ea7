"""Gathering a sample of normal traffic: the runs of symbols that its streams make."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.alphabet import SYMBOLS, Novelty, Role, Symbol, rate_bucket
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.detector import Detector, Trace
from trafficd.anomaly.incidents import Incidents
from trafficd.anomaly.streams import WINDOW
from trafficd.anomaly.symbols import NO_SYMBOL
from trafficd.config import Config
from trafficd.core import ragged
from trafficd.core.events import RECEIVER, SENDER, Event
from trafficd.core.frames import Source
from trafficd.core.rows import Array, Rows, concatenate, take
from trafficd.engine.assembler import FlowAssembler
from trafficd.hmm.ergodic import Runs
from trafficd.protocols import FAMILIES, FAMILY_OF
from trafficd.training.accepted import AcceptedAlarm

RUN_LENGTH = 2 * WINDOW  # symbols, so that most windows lie whole within a run
MAX_OF_A_PATTERN = 40  # runs, and the weight of one run: enough to learn its order, too few to drown others
MAX_PATTERNS = 20_000  # for each family; it bounds the file and the time of training
MAX_REPEATS = 3  # of one run that are counted at once; more would only cost time
MAX_TRACES = 1 << 21  # held before they are cut into runs: 32 MB
ACCEPTED_WEIGHT = 20.0  # so that one accepted window holds its own against a common pattern
RATE_HEADROOM = 1.5  # an accepted alarm is learnt up to so many times its rate, since it came while that was rising

_SLOWER = np.array([Symbol.numbered(number).slower.number for number in range(SYMBOLS)])


class NormalSample:
    """Weighted runs of symbols. A run's *pattern* is the set of symbols that it uses.

    Common patterns are thinned, so that the size is bounded and the rare are not drowned.
    """

    def __init__(self) -> None:
        self._weights: list[dict[bytes, dict[bytes, float]]] = [{} for _ in FAMILIES]  # by family, pattern and run

    def add(self, family: int, run: Array, weight: float = 1.0) -> None:
        """A run that weighs more than one has proved itself, and is kept even if its pattern is full."""
        key, pattern = run.astype(np.int16).tobytes(), np.unique(run).astype(np.int16).tobytes()
        patterns = self._weights[family]
        if pattern not in patterns and len(patterns) >= MAX_PATTERNS:
            return
        runs = patterns.setdefault(pattern, {})
        if key in runs or len(runs) < MAX_OF_A_PATTERN or weight > 1:
            runs[key] = min(runs.get(key, 0) + weight, max(weight, MAX_OF_A_PATTERN))

    def add_traces(self, traces: Rows[Trace]) -> None:
        """What is normal is normal at any lower rate too, so each run is also added in each lower bucket."""
        for family, run in _cut_into_runs(traces):
            self.add(family, run)
            while (run != _SLOWER[run]).any():
                run = _SLOWER[run]
                self.add(family, run)

    def add_baseline(self, baseline: Baseline) -> None:
        """Add all that it has learnt."""
        for family, runs in enumerate(baseline.samples):
            for run, weight in zip(runs.split(), runs.weights.tolist(), strict=True):
                self.add(family, run, weight)

    def add_accepted(self, alarm: AcceptedAlarm) -> None:
        """An alarm comes early, so the end of its window is also learnt in each higher bucket that it will reach."""
        window, last = alarm.window, alarm.window[-1]
        self.add(alarm.family, np.array([symbol.number for symbol in window]), ACCEPTED_WEIGHT)
        # The same events are in the other host's stream too, unless each went to another host.
        roles = [last.role] if last.novelty == Novelty.NEW_PEER else list(Role)
        for bucket in range(last.bucket, rate_bucket(RATE_HEADROOM * alarm.rate) + 1):
            faster = [each._replace(bucket=bucket) if each.bucket else each for each in window[len(window) // 2 :]]
            for role in roles:
                numbers = [symbol._replace(role=role).number for symbol in faster]
                self.add(alarm.family, np.resize(numbers, RUN_LENGTH), ACCEPTED_WEIGHT)

    def runs(self) -> list[Runs]:
        """By family."""
        samples = []
        for patterns in self._weights:
            weights = {run: weight for runs in patterns.values() for run, weight in runs.items()}
            arrays = [np.frombuffer(run, np.int16) for run in weights]
            samples.append(Runs.of(arrays, np.array(list(weights.values()), float)))
        return samples


def observe(
    sample: NormalSample,
    source: Source,
    config: Config,
    known: Baseline,
    accepted: Sequence[AcceptedAlarm] | None = None,
) -> list[Alert]:
    """Add one sensor's traffic to the sample, and return the alarms that the known baseline raises on it.

    Given `accepted`, the streams behind all other alarms are left out, since they may be real attacks.
    """
    detector, incidents = Detector(known, config.anomaly.streams), Incidents()
    harmless = {(alarm.family, alarm.host) for alarm in accepted or ()}
    alarms: list[Alert] = []
    suspect_streams: set[int] = set()
    held: list[Rows[Trace]] = []

    def flush() -> None:
        traces = concatenate([Trace.zeros(0), *held])
        is_wanted = (traces[Trace.symbol] != NO_SYMBOL) & ~np.isin(traces[Trace.stream_id], list(suspect_streams))
        sample.add_traces(take(traces, np.flatnonzero(is_wanted)))
        held.clear()

    count = 0
    for events in FlowAssembler(config.flows, packet_cap=2).events(source):  # two show a connection to be established
        traces = Trace.zeros((len(events), len(Role)))
        anomalies = detector.detect(events, traces)
        alarms += incidents.alarms(anomalies, events, known.thresholds, name_attacks=True)
        if accepted is not None:
            suspect_streams.update(
                int(each.stream_id) for each in anomalies if not _is_in(events[each.event], harmless)
            )
        held.append(cast(Rows[Trace], traces.ravel()))
        count += traces.size
        if count > MAX_TRACES:
            flush()
            count = 0
    flush()
    return alarms


def _is_in(event: Event, streams: set[tuple[int, str]]) -> bool:
    """Whether either of its hosts is among these, which are given with their family."""
    return any((FAMILY_OF[event.proto], str(event.address(end))) in streams for end in (SENDER, RECEIVER))


def _cut_into_runs(traces: Rows[Trace]) -> Iterator[tuple[int, Array]]:
    """Each stream's symbols in runs, with their family. Equal runs are found by a random linear hash."""
    if not len(traces):
        return
    traces = take(traces, np.argsort(traces[Trace.stream_id], kind="stable"))
    symbols, families = traces[Trace.symbol], traces[Trace.family]
    stream_starts = np.flatnonzero(np.diff(traces[Trace.stream_id], prepend=-1))
    places = ragged.positions(np.append(stream_starts, len(traces))) % RUN_LENGTH
    starts = np.flatnonzero(places == 0)
    ends = np.append(starts[1:], len(traces))

    factors = np.random.default_rng(0).integers(1 << 40, size=RUN_LENGTH)
    hashes = np.add.reduceat((symbols + 1) * factors[places], starts) + families[starts]
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    for first, count in zip(firsts, counts, strict=True):
        for _ in range(min(count, MAX_REPEATS)):
            yield int(families[starts[first]]), symbols[starts[first] : ends[first]]
