"""The notice `wrong-port`: a confident label on another protocol's well-known port.

Ports are looked at only after the label is given.
"""

from collections.abc import Iterator

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.core.endpoints import SERVER
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.times import HOUR
from trafficd.core.verdicts import NO_CLASS, VerdictRow, is_confident
from trafficd.protocols import APPLICATIONS, FAMILIES, FAMILY_OF, PORT_OWNERS

REPEAT_AFTER = HOUR  # for one service and label: a reminder that does not bury other alerts
MAX_REMEMBERED = 1 << 16  # services; it bounds memory, and past it all are forgotten


class WrongPorts:
    """At most one notice for a service and label, among flows that start within an hour of it."""

    def __init__(self, classes: list[str]) -> None:
        self._reported: dict[tuple[int, ...], int] = {}  # when, by service and label
        self.set_classes(classes)

    def set_classes(self, classes: list[str]) -> None:
        """Take up a model's classes. It can only vouch for the ports of protocols that it knows."""
        self._classes = classes
        self._can_be_wrong = np.array([name in APPLICATIONS and not APPLICATIONS[name].negotiated for name in classes])
        self._owners = np.full((len(FAMILIES), 1 << 16), NO_CLASS, np.int16)  # [family, port]
        for (proto, port), name in PORT_OWNERS.items():
            if name in classes:
                self._owners[FAMILY_OF[proto], port] = classes.index(name)

    def notices(self, flows: FlowBatch) -> Iterator[Alert]:
        """Those that these flows raise."""
        rows, _, verdicts = flows
        protos, ports, best = rows[FlowRow.proto], rows[FlowRow.port][:, SERVER], verdicts[VerdictRow.best]
        owners = self._owners[FAMILY_OF[protos], ports]
        is_sure = is_confident(verdicts) & self._can_be_wrong[best]
        wrong = np.flatnonzero(is_sure & (owners != NO_CLASS) & (owners != best))

        columns = rows[FlowRow.high][:, SERVER], rows[FlowRow.low][:, SERVER], protos, ports, best
        keys = zip(*(column[wrong].tolist() for column in columns), strict=True)
        for i, key, start in zip(wrong.tolist(), keys, rows[FlowRow.start][wrong].tolist(), strict=True):
            if self._is_due(key, start):
                flow, verdict = rows[int(i)], verdicts[int(i)]
                details = {
                    "label": self._classes[verdict.best],
                    "confidence": round(float(verdict.confidence), 3),
                    "expected": self._classes[owners[i]],
                }
                yield Alert.between(flow, "wrong-port", start, flow.interface, details, flow.id)

    def _is_due(self, key: tuple[int, ...], time: int) -> bool:
        """If so, it is noted as reported."""
        if key in self._reported and abs(time - self._reported[key]) < REPEAT_AFTER:
            return False
        if len(self._reported) == MAX_REMEMBERED:
            self._reported.clear()
        self._reported[key] = time
        return True
