"""Prometheus metrics, read from the kernels' own counters at each scrape. No label holds an address or a port."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from trafficd.capture.live import LiveCapture
from trafficd.config import MetricsSettings
from trafficd.core.errors import InputError
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.rows import Array
from trafficd.core.times import SECOND
from trafficd.core.verdicts import CLASSIFIED_NAMES, VerdictRow
from trafficd.daemon import endpoint
from trafficd.engine.pipeline import Pipeline
from trafficd.output.log import LogWriter
from trafficd.protocols import FAMILIES

SCORE_MEMORY = 30.0  # seconds: twice the usual time between scrapes


class Histogram:
    """Takes whole arrays, where the library's takes one value at a time."""

    def __init__(self, *edges: float) -> None:
        self._edges = edges
        self._counts = np.zeros(len(edges) + 1, int)
        self._sum = 0.0

    def add(self, values: Array) -> None:
        self._counts += np.bincount(np.searchsorted(self._edges, values), minlength=len(self._counts))
        self._sum += float(values.sum())

    def as_metric(self, name: str, meaning: str) -> Metric:
        buckets = list(zip([*map(str, self._edges), "+Inf"], np.cumsum(self._counts).tolist(), strict=True))
        return HistogramMetricFamily(f"trafficd_{name}", meaning, buckets=buckets, sum_value=self._sum)


class Metrics:
    """A collector for `prometheus_client`, with the few counts that nothing else keeps."""

    def __init__(self) -> None:
        self._reloads = Counter(success=0, failure=0)
        self._last_reload_worked = True
        self._confidence = Histogram(0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
        self._delay = Histogram(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0)
        self._earlier_lowest_scores = np.zeros(len(FAMILIES))
        self._scores_cleared = 0.0  # when, by `time.monotonic`

    def serve(
        self, settings: MetricsSettings, pipeline: Pipeline, capture: LiveCapture, logs: Mapping[str, LogWriter]
    ) -> None:
        """Start to answer scrapes about these, on another thread, if the settings say so."""
        self._pipeline = pipeline
        self._capture = capture
        self._logs = logs
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            if settings.enabled:
                endpoint.serve(settings.address, settings.port, registry)
        except (OSError, UnicodeError) as error:
            cause = f"{getattr(error, 'strerror', error)}; change `metrics` in the settings"
            raise InputError(f"metrics at {settings.address}:{settings.port}", cause) from error

    def on_decided(self, flows: FlowBatch) -> None:
        self._confidence.add(flows.verdicts[VerdictRow.confidence])
        self._delay.add(np.maximum(time.time_ns() - flows.rows[FlowRow.start], 0) / SECOND)

    def on_reload(self, worked: bool) -> None:
        self._last_reload_worked = worked
        self._reloads["success" if worked else "failure"] += 1

    def age_scores(self) -> None:
        """Call this often. The lowest score is kept for a while, so that no scrape misses it and none changes it."""
        if time.monotonic() - self._scores_cleared > SCORE_MEMORY:
            lowest = self._pipeline.alert_engine.detector.lowest_scores
            self._earlier_lowest_scores = lowest.copy()
            self._scores_cleared = time.monotonic()
            lowest[:] = 0

    def collect(self) -> Iterator[Metric]:
        """One scrape. `docs/daemon.md` lists the metrics."""
        stats = self._pipeline.stats()
        yield from self._of_packets(stats)
        yield from self._of_flows(stats)
        yield from self._of_traffic()
        yield from self._of_alerts()
        yield from self._of_daemon()

    def _of_packets(self, stats: dict[str, Any]) -> Iterator[Metric]:
        capture = self._capture
        are_up = {name: name in capture.rings for name in capture.names}
        yield _counter("packets", "Packets read.", stats["decoder"]["pkts"])
        yield _counter("bytes", "Bytes on the wire of the packets read.", stats["decoder"]["bytes"])
        yield _counter("kernel_packets", "Packets that reached the capture socket.", capture.packets, "interface")
        yield _counter("kernel_drops", "Packets dropped because the ring was full.", capture.drops, "interface")
        yield _gauge("interface_up", "Whether the interface is being captured.", are_up, "interface")
        yield _counter("skipped_packets", "Packets that belong to no flow.", stats["trafficd"]["skipped"], "reason")

    def _of_flows(self, stats: dict[str, Any]) -> Iterator[Metric]:
        pipeline, ours = self._pipeline, stats["trafficd"]
        yield _gauge("flow_table_flows", "Open flows.", stats["flow"]["active"])
        yield _gauge("flow_table_quiet_flows", "Open flows that stay only while there is room.", pipeline.quiet_flows)
        yield _gauge("flow_table_capacity", "The most open flows.", pipeline.capacity)
        yield _counter("flow_table_evictions", "Flows ended early because the table was full.", ours["evicted"])
        yield _gauge("services", "Services in the inventory.", len(pipeline.inventory))
        yield self._confidence.as_metric("confidence", "Confidence in the best class of each decided flow.")
        yield self._delay.as_metric("decision_seconds", "Time from a flow's first packet to its decision.")

    def _of_traffic(self) -> Iterator[Metric]:
        counters = self._pipeline.running_counters
        for flows_name, bytes_name, label, traffic, which in (
            ("app_flows", "app_bytes", "app_proto", counters.by_answer, "flows with data, by their answer"),
            ("flows", "flow_bytes", "label", counters.by_label, f"{CLASSIFIED_NAMES} flows, by their label"),
        ):
            yield _counter(flows_name, f"All {which}.", {name: each.flows for name, each in traffic.items()}, label)
            yield _counter(
                bytes_name, f"Bytes of {which}.", {name: each.bytes for name, each in traffic.items()}, label
            )
        yield _counter("named_flows", "Flows with an answer, by what it rests on.", counters.flows_by_basis, "basis")
        yield _counter("unknown_flows", f"{CLASSIFIED_NAMES} flows with no label.", counters.unknown_flows, "reason")

    def _of_alerts(self) -> Iterator[Metric]:
        engine = self._pipeline.alert_engine
        lowest = np.minimum(self._earlier_lowest_scores, engine.detector.lowest_scores)
        scores = dict(zip(FAMILIES, lowest, strict=True))
        thresholds = dict(zip(FAMILIES, engine.detector.baseline.thresholds, strict=True))
        yield _counter("alerts", "Alerts raised.", engine.raised, "kind")
        yield _counter("suppressed_alerts", "Alerts that the settings suppressed.", engine.suppressed)
        yield _gauge("anomaly_score", "Lowest log-probability of a window in the last 30 to 60 s.", scores, "protocol")
        yield _gauge("anomaly_threshold", "Score below which a window is abnormal.", thresholds, "protocol")

    def _of_daemon(self) -> Iterator[Metric]:
        setup = self._pipeline.setup
        dropped = {name: log.dropped for name, log in self._logs.items()}
        facts = {
            "classes": str(len(setup.model.classes)),
            "profiles": str(setup.model.profiles),
            "trained": str(setup.model.training.get("date")),
            "baseline_trained": str(setup.baseline.training.get("date")),
        }
        yield _counter("dropped_records", "Records that could not be written.", dropped, "output")
        yield _counter("reloads", "Reloads of the settings, model and baseline.", self._reloads, "result")
        yield _gauge("last_reload_successful", "Whether the latest reload worked.", self._last_reload_worked)
        yield InfoMetricFamily("trafficd_build", "The version of trafficd.", {"version": version("trafficd")})
        yield InfoMetricFamily("trafficd_model", "The model and baseline in use.", facts)


def _counter(name: str, meaning: str, values: Any, label: str | None = None) -> Metric:
    return _metric(CounterMetricFamily, name, meaning, values, label)


def _gauge(name: str, meaning: str, values: Any, label: str | None = None) -> Metric:
    return _metric(GaugeMetricFamily, name, meaning, values, label)


def _metric(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, values: Any, label: str | None
) -> Metric:
    """Of one number or, given a label, of a mapping from its values to numbers."""
    if label is None:
        return kind(f"trafficd_{name}", meaning, value=float(values))
    metric = kind(f"trafficd_{name}", meaning, labels=[label])
    for key, value in dict(values).items():  # a copy, since another thread counts
        metric.add_metric([key], float(value))
    return metric
