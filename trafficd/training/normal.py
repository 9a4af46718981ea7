"""Learning a baseline: the runs of symbols that normal traffic makes, and the HMMs that fit them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.alphabet import FLOOR, PROTOCOLS, SYMBOLS, Symbol, Variety, number_of, pace_of
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.detector import TRACE, Detector
from trafficd.anomaly.incidents import Incidents
from trafficd.anomaly.streams import SKIPPED, WINDOW
from trafficd.assembler import Assembler
from trafficd.config import AnomalySettings, Config
from trafficd.files import InputError
from trafficd.hmm import ants, ergodic
from trafficd.hmm.ergodic import Ergodic, Runs
from trafficd.records import Array, Source, address, joined
from trafficd.text import lines

RUN = 2 * WINDOW
MOST_OF_A_KIND = 40  # runs kept for each set of symbols that they use
MOST_RUNS = 20_000
BACKLOG = 1 << 21  # symbols held before they are cut into runs
HIGHEST_THRESHOLD, LOWEST_THRESHOLD = -160.0, -280.0
HEADROOM = 2.0  # windows that were learnt score far better than new ones that are just as normal
ACCEPTED_WEIGHT = 20.0
SLOWER = np.array([number_of(*Symbol.numbered(number).slower) for number in range(SYMBOLS)])
NUMBERS = {str(Symbol.numbered(number)): number for number in range(SYMBOLS)}


class Accepted(NamedTuple):
    """An alarm that the analyst found harmless."""

    model: int
    stream: str
    window: list[int]
    rate: float


class Sample:
    """Runs of symbols. Common kinds of run are thinned, so that size is bounded and the rare are not drowned."""

    def __init__(self) -> None:
        self._kinds: list[dict[bytes, Counter[bytes]]] = [{} for _ in PROTOCOLS]

    def add(self, model: int, run: Array, weight: float = 1.0) -> None:
        kinds, key, kind = self._kinds[model], run.astype(np.int16).tobytes(), np.unique(run).astype(np.int16).tobytes()
        if kind in kinds or len(kinds) < MOST_RUNS:
            runs = kinds.setdefault(kind, Counter())
            if key in runs or len(runs) < MOST_OF_A_KIND or weight > 1:
                runs[key] = min(runs[key] + weight, max(weight, MOST_OF_A_KIND))  # type: ignore[assignment]

    def include(self, baseline: Baseline) -> None:
        for model, runs in enumerate(baseline.samples):
            for run, weight in zip(runs.split(), runs.weights.tolist(), strict=True):
                self.add(model, run, weight)

    def accept(self, accepted: Accepted) -> None:
        """An alert comes early, so its window is also learnt at each faster pace that its rate will reach."""
        symbols = [Symbol.numbered(number) for number in accepted.window]
        self.add(accepted.model, np.array(accepted.window), ACCEPTED_WEIGHT)
        for pace in range(symbols[-1].pace, pace_of(1.5 * accepted.rate) + 1):
            faster = [
                number_of(*s._replace(pace=pace)) if s.pace else number_of(*s) for s in symbols[len(symbols) // 2 :]
            ]
            for role in (0, 1):  # the same events are in the other host's stream too
                mirrored = np.array(faster) % (SYMBOLS // 2) + role * (SYMBOLS // 2)
                if role == symbols[-1].role or symbols[-1].variety != Variety.NEW_PEER:
                    self.add(accepted.model, np.resize(mirrored, RUN), ACCEPTED_WEIGHT)

    def runs(self) -> list[Runs]:
        every = [[item for runs in kinds.values() for item in runs.items()] for kinds in self._kinds]
        return [
            Runs.of([np.frombuffer(run, np.int16) for run, _ in items], np.array([w for _, w in items], float))
            for items in every
        ]


def listen(
    sample: Sample, batches: Source, config: Config, known: Baseline, accepted: Sequence[Accepted] | None = None
) -> list[Alert]:
    """Add one sensor's stream to the sample, and return the alarms that the known baseline raises on it.

    Given `accepted`, the streams behind all other alarms are left out, since they may be real attacks.
    """
    detector, incidents, alerts = Detector(known, config.anomaly), Incidents(), list[Alert]()
    backlog, held, barred = list[Array](), 0, set[int]()
    harmless = {(entry.model, entry.stream) for entry in accepted or ()}

    def flush() -> None:
        traces = joined([np.zeros(0, TRACE), *backlog])
        for model, run in _runs(traces[(traces["symbol"] != SKIPPED) & ~np.isin(traces["serial"], list(barred))]):
            sample.add(model, run)
            while (run != SLOWER[run]).any():  # what is normal is normal at any slower pace too
                sample.add(model, run := SLOWER[run])
        backlog.clear()

    for _, events in Assembler(config.flows, packet_cap=2, watching=True).harvests(batches):
        traces = np.zeros((len(events), 2), TRACE)
        alarms = detector.watch(events, traces)
        alerts += incidents.alerts(alarms, events, known.thresholds, naming=True)
        for alarm in alarms if accepted is not None else ():
            event, both = events[alarm.event], traces[alarm.event]
            hosts = {str(address(event.version, event.high[end], event.low[end])) for end in (0, 1)}
            if harmless.isdisjoint((int(both[0].model), host) for host in hosts):
                barred.add(int(alarm.serial))
        backlog.append(traces.ravel())
        if (held := held + traces.size) > BACKLOG:
            held = 0
            flush()
    flush()
    return alerts


def _runs(traces: Array) -> Iterator[tuple[int, Array]]:
    """Each stream's symbols, cut into runs. Of equal runs, only a few are worth a look."""
    traces = traces[np.argsort(traces["serial"], kind="stable")]
    starts = np.flatnonzero(np.diff(traces["serial"], prepend=-1))
    places = (np.arange(len(traces)) - np.repeat(starts, np.diff(starts, append=len(traces)))) % RUN
    cuts = np.flatnonzero(places == 0)
    if not len(cuts):
        return
    salt = np.random.default_rng(0).integers(1 << 40, size=RUN)
    digests = np.add.reduceat((traces["symbol"] + 1) * salt[places], cuts) + traces["model"][cuts]
    _, first, counts = np.unique(digests, return_index=True, return_counts=True)
    ends = np.append(cuts[1:], len(traces))
    for i, count in zip(first, counts, strict=True):
        for _ in range(min(count, 3)):
            yield int(traces["model"][cuts[i]]), traces["symbol"][cuts[i] : ends[i]]


def learn(samples: list[Runs], settings: AnomalySettings) -> Baseline:
    models, thresholds = [], []
    for runs in samples:
        model = ergodic.from_counts(runs, FLOOR)
        if runs.mass and settings.trainer == "ant-colony":
            model = ants.forage(model, runs, FLOOR, np.random.default_rng(0))
        elif runs.mass:
            model = ergodic.baum_welch(model, runs, FLOOR)
        models.append(model)
        thresholds.append(_threshold(model, runs, settings.quantile))
    training = {
        "trafficd": version("trafficd"),
        "date": datetime.now(UTC).date().isoformat(),
        "trainer": settings.trainer,
        "quantile": settings.quantile,
    }
    return Baseline(Ergodic(*map(np.stack, zip(*models, strict=True))), np.array(thresholds), samples, training)


def _threshold(model: Ergodic, runs: Runs, quantile: float) -> float:
    """A low quantile of the scores of normal windows. The bounds guard against a dull or a dirty sample."""
    if not runs.mass:
        return HIGHEST_THRESHOLD
    totals = np.append(0, np.cumsum(ergodic.log_probabilities(model, runs)))
    ends = np.arange(1, len(totals))
    windows = totals[ends] - totals[np.maximum(ends - WINDOW, np.repeat(runs.bounds[:-1], np.diff(runs.bounds)))]
    return float(np.clip(HEADROOM * np.quantile(windows, quantile), LOWEST_THRESHOLD, HIGHEST_THRESHOLD))


def blank() -> Baseline:
    """A baseline that knows nothing, to listen with before there is any."""
    empty = learn([Runs.of([])] * len(PROTOCOLS), AnomalySettings())
    return Baseline(empty.models, np.full(len(PROTOCOLS), -np.inf), empty.samples, {})


def read_accepted(path: Path) -> list[Accepted]:
    """The alarms among some EVE records."""
    accepted = []
    for number, line in enumerate(lines(path), 1):
        try:
            record = msgspec.json.decode(line.strip() or "{}", type=_Record)
            if record.event_type == "alert" and (ours := record.trafficd) and ours.window:
                model = {"TCP": 0, "UDP": 1}.get(record.proto, 2)
                accepted.append(Accepted(model, ours.stream, [NUMBERS[name] for name in ours.window], ours.rate))
        except (msgspec.DecodeError, KeyError, RecursionError) as error:
            raise InputError(path, f"line {number} is not one of trafficd's EVE records: {error}") from error
    if not accepted:
        raise InputError(path, "it holds no alarm from trafficd; notices are silenced with `anomaly.suppress`")
    return accepted


class _Ours(msgspec.Struct):
    stream: str = ""
    rate: float = 0.0
    window: list[str] = []


class _Record(msgspec.Struct):
    event_type: str = ""
    proto: str = ""
    trafficd: _Ours | None = None
