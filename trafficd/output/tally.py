"""Running totals of finished flows, for the summary, the stats records and the metrics."""

from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from trafficd.jit import kernel
from trafficd.records import CLIENT, SERVER, TCP, UDP, UNKNOWN, Array, Ending, Reason, joined, row, spelled
from trafficd.text import Table

TOTAL = row(flows="i8", packets="i8", bytes="i8")


class Totals(NamedTuple):
    """What a run has counted. Those of independent runs add up."""

    time: int  # of the last packet
    stats: dict[str, Any]  # as in a `stats` record
    traffic: dict[str, Array]  # flows, packets and bytes, by label and for (udp) and (icmp)
    alerts: dict[str, int]

    def table(self) -> Table:
        ranked = sorted(self.traffic.items(), key=lambda item: (item[0] in ("(udp)", "(icmp)"), -item[1][0]))
        rows = [(name, *total[:2].tolist(), decimal(total[2])) for name, total in ranked if total[0]]
        return Table("Protocol|>Flows|>Packets|>Bytes", rows)

    def plus(self, other: "Totals") -> "Totals":
        return Totals(max(self.time, other.time), *map(_sum, self[1:], other[1:]))


def _sum(a: Any, b: Any) -> Any:
    return {key: _sum(a[key], b[key]) for key in a} if isinstance(a, dict) else a + b


class Tally:
    """One row for UDP, one for ICMP, one for each reason to be unknown, and one for each class."""

    def __init__(self) -> None:
        self._classes: list[str] = []
        self._totals = np.zeros(2 + len(Reason), TOTAL)

    def use(self, classes: list[str]) -> None:
        """Take up a model's classes. Those of earlier models keep their counts."""
        new = [name for name in classes if name not in self._classes]
        self._totals = joined((self._totals, np.zeros(len(new), TOTAL)))
        self._classes = self._classes + new
        self._places = np.array([2 + len(Reason) + self._classes.index(name) for name in classes])

    def add(self, rows: Array, verdicts: Array) -> None:
        _add(self._totals, self._places, rows, verdicts)

    @property
    def labels(self) -> dict[str, Array]:
        """TCP flows by label, `unknown` among them."""
        totals = self._totals.view(np.int64).reshape(-1, 3)
        named = dict(zip(self._classes, totals[2 + len(Reason) :], strict=False))
        return named | {UNKNOWN: totals[2 : 2 + len(Reason)].sum(axis=0)}

    @property
    def transports(self) -> dict[str, Array]:
        totals = self._totals.view(np.int64).reshape(-1, 3)
        return {"tcp": totals[2:].sum(axis=0), "udp": totals[0], "icmp": totals[1]}

    @property
    def unknowns(self) -> dict[str, int]:
        return {spelled(reason): int(self._totals[2 + reason].flows) for reason in Reason if reason}


@kernel
def _add(totals: Array, places: Array, rows: Array, verdicts: Array) -> None:
    for i in range(len(rows)):
        flow, verdict = rows[i], verdicts[i]
        if flow.proto == TCP:
            total = totals[2 + verdict.reason if verdict.reason else places[verdict.best]]
        else:
            total = totals[0 if flow.proto == UDP else 1]
        total.flows += flow.ending != Ending.ACTIVE
        total.packets += flow.packets[CLIENT] + flow.packets[SERVER]
        total.bytes += flow.bytes[CLIENT] + flow.bytes[SERVER]
