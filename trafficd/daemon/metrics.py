"""Prometheus metrics, read from the kernels' own counters at each scrape. No label holds an address or a port."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from trafficd.anomaly.alphabet import PROTOCOLS
from trafficd.capture.live import Tap
from trafficd.config import MetricsSettings
from trafficd.files import InputError
from trafficd.output.log import Log
from trafficd.pipeline import Pipeline
from trafficd.records import SECOND, Array

SCORE_MEMORY = 30.0  # seconds


class Histogram:
    def __init__(self, *edges: float) -> None:
        self._edges, self._counts, self._sum = edges, np.zeros(len(edges) + 1, int), 0.0

    def add(self, values: Array) -> None:
        self._counts += np.bincount(np.searchsorted(self._edges, values), minlength=len(self._counts))
        self._sum += float(values.sum())

    def family(self, name: str, meaning: str) -> Metric:
        buckets = list(zip([*map(str, self._edges), "+Inf"], np.cumsum(self._counts).tolist(), strict=True))
        return HistogramMetricFamily(f"trafficd_{name}", meaning, buckets=buckets, sum_value=self._sum)


class Metrics:
    def __init__(self) -> None:
        self.reloads = Counter(success=0, failure=0)
        self.last_reload_worked = True
        self._confidence = Histogram(0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
        self._delay = Histogram(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0)
        self._earlier_lowest, self._cleared = np.zeros(len(PROTOCOLS)), 0.0

    def serve(self, settings: MetricsSettings, pipeline: Pipeline, tap: Tap, logs: Mapping[str, Log]) -> None:
        self._pipeline, self._tap, self._logs = pipeline, tap, logs
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            if settings.enabled:
                start_http_server(settings.port, settings.address, registry)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"metrics at {settings.address}:{settings.port}", f"{cause}; change `metrics` in the settings"
            ) from error

    def decided(self, rows: Array, verdicts: Array) -> None:
        self._confidence.add(verdicts["confidence"])
        self._delay.add(np.maximum(time.time_ns() - rows["start"], 0) / SECOND)

    def tick(self) -> None:
        """The lowest score is kept for a while, so that no scrape misses it and none changes it."""
        if time.monotonic() - self._cleared > SCORE_MEMORY:
            lowest = self._pipeline.watchman.detector.lowest
            self._earlier_lowest, self._cleared = lowest.copy(), time.monotonic()
            lowest[:] = 0

    def collect(self) -> Iterator[Metric]:
        pipeline, tap = self._pipeline, self._tap
        stats, setup, watchman = pipeline.stats(), pipeline.setup, pipeline.watchman
        labels = pipeline.tally.labels
        yield _counter("packets", "Packets read.", stats["decoder"]["pkts"])
        yield _counter("bytes", "Bytes on the wire of the packets read.", stats["decoder"]["bytes"])
        yield _counter("kernel_packets", "Packets that reached the capture socket.", tap.packets, "interface")
        yield _counter("kernel_drops", "Packets dropped because the ring was full.", tap.drops, "interface")
        yield _gauge(
            "interface_up",
            "Whether the interface is being captured.",
            {name: name in tap.rings for name in tap.names},
            "interface",
        )
        yield _counter("skipped_packets", "Packets that belong to no flow.", stats["trafficd"]["skipped"], "reason")
        yield _gauge("flow_table_flows", "Open flows.", stats["flow"]["active"])
        yield _gauge("flow_table_capacity", "The most open flows.", pipeline.total("capacity"))
        yield _counter(
            "flow_table_evictions", "Flows ended early because the table was full.", stats["trafficd"]["evicted"]
        )
        yield _counter("flows", "Finished TCP flows.", {name: total[0] for name, total in labels.items()}, "label")
        yield _counter(
            "flow_bytes", "Bytes of reported TCP flows.", {name: total[2] for name, total in labels.items()}, "label"
        )
        yield _counter("unknown_flows", "Finished TCP flows with no label.", stats["trafficd"]["unknown"], "reason")
        yield _gauge("services", "Services in the inventory.", len(pipeline.inventory))
        yield self._confidence.family("confidence", "Confidence in the best class of each decided connection.")
        yield self._delay.family("decision_seconds", "Time from a connection's first packet to its decision.")
        yield _counter("alerts", "Alerts raised.", watchman.raised, "kind")
        yield _counter("suppressed_alerts", "Alerts that the settings suppressed.", watchman.suppressed)
        lowest, thresholds = np.minimum(self._earlier_lowest, watchman.detector.lowest), watchman.detector.thresholds
        yield _gauge(
            "anomaly_score",
            "Lowest log-probability of a window in the last 30 to 60 s.",
            dict(zip(PROTOCOLS, lowest, strict=True)),
            "protocol",
        )
        yield _gauge(
            "anomaly_threshold",
            "Score below which a window is abnormal.",
            dict(zip(PROTOCOLS, thresholds, strict=True)),
            "protocol",
        )
        yield _counter(
            "dropped_records",
            "Records that could not be written.",
            {name: log.dropped for name, log in self._logs.items()},
            "output",
        )
        yield _counter("reloads", "Reloads of the settings, model and baseline.", self.reloads, "result")
        yield _gauge("last_reload_successful", "Whether the latest reload worked.", self.last_reload_worked)
        yield InfoMetricFamily("trafficd_build", "The version of trafficd.", {"version": version("trafficd")})
        facts = {
            "classes": len(setup.model.classes),
            "profiles": len(setup.model.bank.priors),
            "trained": setup.model.training.get("date"),
            "baseline_trained": setup.baseline.training.get("date"),
        }
        yield InfoMetricFamily(
            "trafficd_model", "The model and baseline in use.", {key: str(fact) for key, fact in facts.items()}
        )


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, values: Any, label: str = ""
) -> Metric:
    family = kind(f"trafficd_{name}", meaning, labels=[label] if label else [])
    for key, value in dict(values).items() if label else [("", values)]:
        family.add_metric([key] if label else [], float(value))
    return family


_counter, _gauge = partial(_family, CounterMetricFamily), partial(_family, GaugeMetricFamily)
