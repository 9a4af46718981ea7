"""What a capture's report needs, gathered in bounded memory as the flows pass."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import measure_all, signed_sizes
from trafficd.core.endpoints import SERVER
from trafficd.core.flows import FlowBatch, FlowRow, is_final
from trafficd.core.ports import PortMap
from trafficd.core.rows import Array
from trafficd.core.sequences import TraitRow
from trafficd.core.verdicts import (
    NO_CLASS,
    UNCLASSIFIED_NAMES,
    Basis,
    UnknownReason,
    VerdictRow,
    has_verdict,
    is_confident,
)
from trafficd.output.counters import NO_DATA
from trafficd.output.report.timeline import Timeline
from trafficd.protocols import FAMILIES, FAMILY_OF, UNKNOWN

# Past these, the rarer half is forgotten. Both are far more than a page shows.
MAX_SERVICES = 20_000
MAX_PORTS = 100  # of a group

# Unknown flows are alike if their first so many bursts agree in direction, and in size to a power of this. That is
# coarse enough to keep one protocol together.
SHAPE_BURSTS, SHAPE_BASE = 3, 3.0
SHAPE_VALUES = 64  # more than a signed power or a reason can take


@dataclass
class UnknownGroup:
    """Unknown flows that behave alike."""

    proto: int
    reason: UnknownReason  # why they have no label; `NONE` if they have one, but it is too weak for an answer
    example: int  # a flow's id
    bursts: list[int]  # the signed sizes of its first
    flows: int = 0
    ports: Counter[int] = field(default_factory=Counter)  # the servers'
    best_classes: Counter[int] = field(default_factory=Counter)


class LabelledService(NamedTuple):
    """A service, as in `Endpoints`, and a class that it was seen to speak."""

    version: int
    high: int
    low: int
    tenant: int
    proto: int
    port: int
    best: int


class Digest:
    """One replay's traffic over time, its unknown flows, and its labels on unusual ports."""

    def __init__(self, ports: PortMap, active_timeout: int) -> None:
        self.ports = ports
        self.classes = classes = ports.classes
        self.series = [*classes, UNKNOWN, NO_DATA, *UNCLASSIFIED_NAMES.values()]  # of the timeline
        self.timeline = Timeline(len(self.series), active_timeout)
        self.start, self.end = np.inf, -np.inf  # times, of all flows
        self.unknown_groups: dict[int, UnknownGroup] = {}  # by their transport, reason and shape, packed
        self.on_unusual_ports = Counter[LabelledService]()  # flows

        self._series_of_family = np.zeros(len(FAMILIES), int)
        self._series_of_family[list(UNCLASSIFIED_NAMES)] = np.arange(len(classes) + 2, len(self.series))
        # [family, class]: whether it has ports to keep to
        self._has_ports = (
            np.array([np.isin(np.arange(len(classes)), owners) for owners in ports.owners]) & ~ports.negotiated
        )

    def add(self, flows: FlowBatch) -> None:
        """Take in finished flows."""
        rows, _, verdicts = flows
        self.start = min(self.start, rows[FlowRow.start].min())
        self.end = max(self.end, rows[FlowRow.end].max())
        is_classified = has_verdict(rows[FlowRow.proto])
        has_answer = verdicts[VerdictRow.basis] != Basis.NONE
        has_data = verdicts[VerdictRow.reason] != UnknownReason.NO_DATA
        by_answer = np.where(has_answer, verdicts[VerdictRow.answer], len(self.classes) + ~has_data)
        by_family = self._series_of_family[FAMILY_OF[rows[FlowRow.proto]]]
        self.timeline.add(rows, np.where(is_classified, by_answer, by_family))

        is_last_record = is_classified & is_final(rows)
        is_sure = is_confident(verdicts) & (verdicts[VerdictRow.basis] == Basis.SHAPE)
        self._add_confident(flows.take(np.flatnonzero(is_last_record & is_sure)))
        if len(unknown := np.flatnonzero(is_last_record & has_data & ~has_answer)):
            self._add_unknown(flows.take(unknown))

    def _add_confident(self, flows: FlowBatch) -> None:
        rows, _, verdicts = flows
        protos, ports, best = rows[FlowRow.proto], rows[FlowRow.port][:, SERVER], verdicts[VerdictRow.best]

        owners = self.ports.owners[FAMILY_OF[protos, None], rows[FlowRow.port]]  # of both its ports
        chosen = self._has_ports[FAMILY_OF[protos], best] & (owners != best[:, None, None]).all(axis=(1, 2))
        hosts = rows[FlowRow.version], rows[FlowRow.high][:, SERVER], rows[FlowRow.low][:, SERVER], rows[FlowRow.tenant]
        columns = (column[chosen].tolist() for column in (*hosts, protos, ports, best))
        self.on_unusual_ports.update(map(LabelledService, *columns))
        if len(self.on_unusual_ports) > MAX_SERVICES:
            self.on_unusual_ports = Counter(dict(self.on_unusual_ports.most_common(MAX_SERVICES // 2)))

    def _add_unknown(self, flows: FlowBatch) -> None:
        """Put each in the group of its reason and shape. Python runs for each group, and not for each flow."""
        rows, sequences, verdicts = flows
        reasons = verdicts[VerdictRow.reason]
        has_shape = sequences.traits[TraitRow.missed] == UnknownReason.NONE
        units, bounds = measure_all(sequences, True, SHAPE_BURSTS)
        bursts = np.zeros((len(rows), SHAPE_BURSTS), int)
        bursts[np.arange(SHAPE_BURSTS) < np.diff(bounds)[:, None]] = signed_sizes(units)
        bursts[~has_shape] = 0
        keys = _group_keys(rows[FlowRow.proto], reasons, bursts)

        order = np.argsort(keys, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            first = int(members[0])
            example_bursts = [size for size in bursts[first].tolist() if size]
            new = UnknownGroup(
                int(rows[first].proto), UnknownReason(reasons[first]), int(rows[first].id), example_bursts
            )
            group = self.unknown_groups.setdefault(int(keys[first]), new)
            group.flows += len(members)
            group.ports.update(rows[FlowRow.port][members, SERVER].tolist())
            if has_shape[first] and verdicts[first].best != NO_CLASS:
                group.best_classes.update(verdicts[VerdictRow.best][members].tolist())
            if len(group.ports) > MAX_PORTS:
                group.ports = Counter(dict(group.ports.most_common(MAX_PORTS // 2)))


def _group_keys(protos: Array, reasons: Array, bursts: Array) -> Array:
    """A number for each flow, whose digits in base `SHAPE_VALUES` are its proto, reason and bursts' signed powers."""
    powers = 1 + np.emath.logn(SHAPE_BASE, np.maximum(abs(bursts), 1)).astype(int)
    digits = np.column_stack((protos, reasons, np.sign(bursts) * powers))
    return np.asarray(digits @ SHAPE_VALUES ** np.arange(digits.shape[1]))
