"""Running totals of finished flows, for the summary, the stats records and the metrics."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from trafficd.core.display import Table, display_name
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowBatch, FlowRow
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Int64, Row, Rows, concatenate
from trafficd.core.verdicts import UNCLASSIFIED_NAMES, UnknownReason, VerdictRow, has_verdict
from trafficd.protocols import FAMILIES, FAMILY_OF, UNKNOWN


class Count(Row):
    """The traffic of one kind, as the kernel counts it."""

    flows: Int64  # that have ended
    packets: Int64  # in the records that have been written
    bytes: Int64  # the same, on the wire


@dataclass(frozen=True)
class Traffic:
    """A `Count` in Python's numbers."""

    flows: int
    packets: int
    bytes: int

    @staticmethod
    def of(count: Count) -> "Traffic":
        return Traffic(int(count.flows), int(count.packets), int(count.bytes))

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.flows + other.flows, self.packets + other.packets, self.bytes + other.bytes)


class Totals(NamedTuple):
    """What a run has counted."""

    time: int  # of the last packet
    stats: dict[str, Any]  # as in a `stats` record
    traffic: dict[str, Traffic]  # as `TrafficCounters.by_name`
    alerts: dict[str, int]  # by kind

    def table(self) -> Table:
        """The labels with most flows first, and the transports that have none last."""
        ranked = sorted(self.traffic.items(), key=lambda item: (item[0] in UNCLASSIFIED_NAMES.values(), -item[1].flows))
        rows = [(name, each.flows, each.packets, decimal(each.bytes)) for name, each in ranked if each.flows]
        return Table("Protocol|>Flows|>Packets|>Bytes", rows)

    def plus(self, other: "Totals") -> "Totals":
        """Those of two independent runs together."""
        return Totals(
            time=max(self.time, other.time),
            stats=_add_nested(self.stats, other.stats),
            traffic=_add_nested(self.traffic, other.traffic),
            alerts=_add_nested(self.alerts, other.alerts),
        )


def _add_nested(a: Any, b: Any) -> Any:
    """The sum of two values, or of two dictionaries of the same shape."""
    return {key: _add_nested(a[key], b[key]) for key in a} if isinstance(a, dict) else a + b


def classified_flows(stats: dict[str, Any]) -> int:
    """How many of the flows in a `stats` record have a verdict."""
    return int(sum(stats["trafficd"]["labels"].values()))


class TrafficCounters:
    """Every flow counts to its transport's family. One with a verdict also counts to its label, or its reason."""

    def __init__(self) -> None:
        self._labels: list[str] = []
        self._of_families = Count.zeros(len(FAMILIES))
        self._of_reasons = Count.zeros(len(UnknownReason))
        self._of_labels = Count.zeros(0)
        self._label_of_class = np.zeros(0, np.int64)

    def set_classes(self, classes: list[str]) -> None:
        """Take up a model's classes. Those of earlier models keep their counts."""
        new = [name for name in classes if name not in self._labels]
        self._of_labels = concatenate((self._of_labels, Count.zeros(len(new))))  # first, for a scrape that comes now
        self._labels = self._labels + new
        self._label_of_class = np.array([self._labels.index(name) for name in classes])

    def add(self, flows: FlowBatch) -> None:
        _add(flows.rows, flows.verdicts, self._label_of_class, self._of_families, self._of_reasons, self._of_labels)

    @property
    def by_family(self) -> dict[str, Traffic]:
        return dict(zip(FAMILIES, map(Traffic.of, self._of_families), strict=True))

    @property
    def by_label(self) -> dict[str, Traffic]:
        """With `unknown` last."""
        unknown = sum(map(Traffic.of, self._of_reasons), start=Traffic(0, 0, 0))
        return dict(zip(self._labels, map(Traffic.of, self._of_labels), strict=False)) | {UNKNOWN: unknown}

    @property
    def by_name(self) -> dict[str, Traffic]:
        """Each flow once: by its label, or else under a name such as "(icmp)"."""
        unclassified = {name: Traffic.of(self._of_families[family]) for family, name in UNCLASSIFIED_NAMES.items()}
        return self.by_label | unclassified

    @property
    def unknown_flows(self) -> dict[str, int]:
        """By reason."""
        return {display_name(reason): int(self._of_reasons[reason].flows) for reason in UnknownReason if reason}


@kernel
def _add(
    flows: Rows[FlowRow],
    verdicts: Rows[VerdictRow],
    label_of_class: Array,
    of_families: Rows[Count],
    of_reasons: Rows[Count],
    of_labels: Rows[Count],
) -> None:
    for i in range(len(flows)):
        flow, verdict = flows[i], verdicts[i]
        _count(of_families[FAMILY_OF[flow.proto]], flow)
        if not has_verdict(flow.proto):
            continue
        if verdict.reason == UnknownReason.NONE:
            _count(of_labels[label_of_class[verdict.best]], flow)
        else:
            _count(of_reasons[verdict.reason], flow)


@inline
def _count(count: Count, flow: FlowRow) -> None:
    if flow.end_reason != EndReason.ACTIVE:
        count.flows += 1
    count.packets += flow.packets[CLIENT] + flow.packets[SERVER]
    count.bytes += flow.bytes[CLIENT] + flow.bytes[SERVER]
