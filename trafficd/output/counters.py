"""Totals of flows, for the summary, the stats records and the metrics."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from trafficd.core.display import Table, display_name
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import EndReason, FlowBatch, FlowRow
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Int64, Row, Rows, concatenate
from trafficd.core.verdicts import UNCLASSIFIED_NAMES, Basis, UnknownReason, VerdictRow, has_verdict
from trafficd.protocols import FAMILY_OF, ICMP, ICMPV6, TCP, UDP, UNKNOWN

NO_DATA = "(no data)"  # in summaries: flows that had nothing to name, such as a scan's
LAST_ROWS = (NO_DATA, *UNCLASSIFIED_NAMES.values())
STATS_NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmpv4", ICMPV6: "icmpv6"}  # of the transports, as in Suricata's stats


class Count(Row):
    """The traffic of one kind, as the kernel counts it."""

    flows: Int64
    packets: Int64
    bytes: Int64  # on the wire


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
        """The answers with most flows first, and last the flows that can have none."""
        ranked = sorted(self.traffic.items(), key=lambda item: (item[0] in LAST_ROWS, -item[1].flows))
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
    """The sum of two values, or of two dictionaries key by key."""
    if isinstance(a, dict):
        return a | b | {key: _add_nested(a[key], b[key]) for key in a if key in b}
    return a + b


class _Counts(NamedTuple):
    """As the kernel keeps them. Names are numbered by `TrafficCounters`, and outlast a model."""

    of_transports: Rows[Count]  # by proto
    of_labels: Rows[Count]  # by name
    of_reasons: Rows[Count]  # of the flows with no label
    of_answers: Rows[Count]  # [name, basis]
    unanswered: Count  # though they had data
    amount: Count  # what the flow in hand adds


class TrafficCounters:
    """Every flow counts to its transport. One with a verdict also counts to its label, and to its answer.

    Usually a flow counts when it ends, and its packets and bytes with each record. *Running* counters also get open
    flows. They count a flow when they first meet it, and the bytes that are new each time, but no packets.
    """

    def __init__(self, is_running: bool = False) -> None:
        self._is_running = is_running
        self._names: list[str] = []
        self._name_of_class = np.zeros(0, np.int64)
        self._counts = _Counts(
            Count.zeros(len(FAMILY_OF)),
            Count.zeros(0),
            Count.zeros(len(UnknownReason)),
            Count.zeros((0, len(Basis))),
            Count.new(),
            Count.new(),
        )

    def set_classes(self, classes: list[str]) -> None:
        """Take up a model's classes. Those of earlier models keep their counts."""
        new, counts = [name for name in classes if name not in self._names], self._counts
        self._counts = counts._replace(  # first, for a scrape that comes now
            of_labels=concatenate((counts.of_labels, Count.zeros(len(new)))),
            of_answers=concatenate((counts.of_answers, Count.zeros((len(new), len(Basis))))),
        )
        self._names = self._names + new
        self._name_of_class = np.array([self._names.index(name) for name in classes])

    def add(self, flows: FlowBatch) -> None:
        _add(flows.rows, flows.verdicts, self._name_of_class, self._counts, self._is_running)

    @property
    def flows_by_transport(self) -> dict[str, int]:
        return {name: int(self._counts.of_transports[proto].flows) for proto, name in STATS_NAMES.items()}

    @property
    def by_label(self) -> dict[str, Traffic]:
        """With `unknown` last."""
        labelled = dict(zip(self._names, map(Traffic.of, self._counts.of_labels), strict=False))
        return labelled | {UNKNOWN: _total(self._counts.of_reasons)}

    @property
    def by_answer(self) -> dict[str, Traffic]:
        """Of the flows with data, and with `unknown` last."""
        answered = {name: _total(self._counts.of_answers[number, :]) for number, name in enumerate(self._names)}
        return answered | {UNKNOWN: Traffic.of(self._counts.unanswered)}

    @property
    def by_name(self) -> dict[str, Traffic]:
        """Each flow once: by its answer, or else under a name such as "(icmp)"."""
        counts = self._counts
        unclassified = {
            name: _total(counts.of_transports[np.flatnonzero(family == FAMILY_OF)])
            for family, name in UNCLASSIFIED_NAMES.items()
        }
        return self.by_answer | {NO_DATA: Traffic.of(counts.of_reasons[UnknownReason.NO_DATA])} | unclassified

    @property
    def flows_by_basis(self) -> dict[str, int]:
        flows = self._counts.of_answers[Count.flows].sum(axis=0)
        return {display_name(basis): int(flows[basis]) for basis in Basis if basis}

    @property
    def unknown_flows(self) -> dict[str, int]:
        """Those with no label, by reason."""
        return {display_name(reason): int(self._counts.of_reasons[reason].flows) for reason in UnknownReason if reason}


def _total(counts: Rows[Count]) -> Traffic:
    return sum(map(Traffic.of, counts), start=Traffic(0, 0, 0))


@kernel
def _add(
    flows: Rows[FlowRow], verdicts: Rows[VerdictRow], name_of_class: Array, counts: _Counts, is_running: bool
) -> None:
    amount = counts.amount
    for i in range(len(flows)):
        flow, verdict = flows[i], verdicts[i]
        amount.bytes = flow.bytes[CLIENT] + flow.bytes[SERVER]
        if is_running:
            amount.flows = not flow.counted
            amount.bytes = max(amount.bytes - flow.counted_bytes, 0)
        else:
            amount.flows = flow.end_reason != EndReason.ACTIVE
            amount.packets = flow.packets[CLIENT] + flow.packets[SERVER]

        _count(counts.of_transports[flow.proto], amount)
        if not has_verdict(flow.proto):
            continue
        if verdict.reason == UnknownReason.NONE:
            _count(counts.of_labels[name_of_class[verdict.best]], amount)
        else:
            _count(counts.of_reasons[verdict.reason], amount)
        if verdict.basis != Basis.NONE:
            _count(counts.of_answers[name_of_class[verdict.answer], verdict.basis], amount)
        elif verdict.reason != UnknownReason.NO_DATA:
            _count(counts.unanswered, amount)


@inline
def _count(count: Count, amount: Count) -> None:
    count.flows += amount.flows
    count.packets += amount.packets
    count.bytes += amount.bytes
