"""The notice `wrong-port`: a service whose flows show that it is not what its port stands for.

The inventory weighs the evidence, by the rule that also gives each flow its answer.
"""

from collections.abc import Iterator

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.core.endpoints import SERVER
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.ports import PortMap
from trafficd.core.times import HOUR
from trafficd.core.verdicts import Basis, VerdictRow
from trafficd.protocols import FAMILY_OF

LIKELY = 0.6  # that the port lies; its prior has already given it the benefit of the doubt
REPEAT_AFTER = HOUR  # for one service: a reminder that does not bury other alerts
MAX_REMEMBERED = 1 << 16  # services; it bounds memory, and past it all are forgotten


class WrongPorts:
    """At most one notice for a service in an hour."""

    def __init__(self) -> None:
        self._reported: dict[tuple[int, ...], int] = {}  # when, by service

    def notices(self, flows: FlowBatch, ports: PortMap, service_names: list[str]) -> Iterator[Alert]:
        """Those that these flows raise. A flow that is itself what the port stands for raises none."""
        rows, _, verdicts = flows
        suspects = np.flatnonzero((verdicts[VerdictRow.port_lies] > LIKELY) & (rows[FlowRow.seen][:, SERVER] > 0))
        owners = ports.owners[FAMILY_OF[rows[FlowRow.proto][suspects]], rows[FlowRow.port][suspects, SERVER]]
        is_owner = (owners == verdicts[VerdictRow.answer][suspects, None]).any(axis=1)
        wrong = suspects[~(is_owner & (verdicts[VerdictRow.basis][suspects] != Basis.NONE))]

        hosts = rows[FlowRow.high][:, SERVER], rows[FlowRow.low][:, SERVER], rows[FlowRow.tenant]
        columns = *hosts, rows[FlowRow.proto], rows[FlowRow.port][:, SERVER]
        keys = zip(*(column[wrong].tolist() for column in columns), strict=True)
        for i, key, end in zip(wrong.tolist(), keys, rows[FlowRow.end][wrong].tolist(), strict=True):
            if self._is_due(key, end):
                flow, verdict = rows[int(i)], verdicts[int(i)]
                details = {
                    "label": service_names[verdict.service],
                    "confidence": round(float(verdict.port_lies), 3),
                    "expected": ports.owners_of(flow.proto, flow.port[SERVER])[0],
                }
                time = flow.start if end - flow.start < REPEAT_AFTER else end
                yield Alert.between(flow, "wrong-port", time, flow.interface, details, flow.id)

    def _is_due(self, key: tuple[int, ...], time: int) -> bool:
        """If so, it is noted as reported."""
        if key in self._reported and abs(time - self._reported[key]) < REPEAT_AFTER:
            return False
        if len(self._reported) == MAX_REMEMBERED:
            self._reported.clear()
        self._reported[key] = time
        return True
