"""What a capture's report needs, gathered in bounded memory as the flows pass."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import measure_all, signed_sizes
from trafficd.core.endpoints import SERVER
from trafficd.core.flows import FlowBatch, FlowRow, is_final
from trafficd.core.rows import Array
from trafficd.core.verdicts import UNCLASSIFIED_NAMES, UnknownReason, VerdictRow, has_verdict, is_confident
from trafficd.output.report.timeline import Timeline
from trafficd.protocols import APPLICATIONS, FAMILIES, FAMILY_OF, UNKNOWN

# Past these, the rarer half is forgotten. Both are far more than a page shows.
MAX_SERVICES = 20_000
MAX_PORTS = 100  # of a group

# Unknown flows are alike if their first so many bursts agree in direction, and in size to a power of this. That is
# coarse enough to keep one protocol together.
SHAPE_BURSTS, SHAPE_BASE = 3, 3.0
SHAPE_VALUES = 64  # more than a signed power or a reason can take
HAS_SHAPE = (UnknownReason.TOO_SHORT, UnknownReason.POOR_FIT, UnknownReason.AMBIGUOUS)  # its start was seen


@dataclass
class UnknownGroup:
    """Unknown flows that behave alike."""

    reason: UnknownReason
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
    proto: int
    port: int
    best: int


class Digest:
    """One replay's traffic over time, its unknown flows, and its labels on unusual ports."""

    def __init__(self, classes: list[str], active_timeout: int) -> None:
        self.classes = classes
        self.series = [*classes, UNKNOWN, *UNCLASSIFIED_NAMES.values()]  # of the timeline
        self.timeline = Timeline(len(self.series), active_timeout)
        self.start, self.end = np.inf, -np.inf  # times, of all flows
        self.unknown_groups: dict[int, UnknownGroup] = {}  # by their reason and shape, packed
        self.on_unusual_ports = Counter[LabelledService]()  # flows

        self._series_of_family = np.zeros(len(FAMILIES), int)
        self._series_of_family[list(UNCLASSIFIED_NAMES)] = np.arange(len(classes) + 1, len(self.series))
        self._is_unusual = np.zeros((len(classes), len(FAMILIES), 1 << 16), bool)  # [class, family, port]
        for c, name in enumerate(classes):
            if name in APPLICATIONS:
                for proto, ports in APPLICATIONS[name].ports.items():
                    self._is_unusual[c, FAMILY_OF[proto]] = ~np.isin(np.arange(1 << 16), ports)

    def add(self, flows: FlowBatch) -> None:
        """Take in finished flows."""
        rows, _, verdicts = flows
        self.start = min(self.start, rows[FlowRow.start].min())
        self.end = max(self.end, rows[FlowRow.end].max())
        is_classified = has_verdict(rows[FlowRow.proto])
        is_unknown = verdicts[VerdictRow.reason] != UnknownReason.NONE
        by_label = np.where(is_unknown, len(self.classes), verdicts[VerdictRow.best])
        by_family = self._series_of_family[FAMILY_OF[rows[FlowRow.proto]]]
        self.timeline.add(rows, np.where(is_classified, by_label, by_family))

        is_last_record = is_classified & is_final(rows)
        self._add_confident(flows, is_last_record & is_confident(verdicts))
        if len(unknown := np.flatnonzero(is_last_record & is_unknown)):
            self._add_unknown(flows.take(unknown))

    def _add_confident(self, flows: FlowBatch, is_sure: Array) -> None:
        rows, _, verdicts = flows
        protos, ports, best = rows[FlowRow.proto], rows[FlowRow.port][:, SERVER], verdicts[VerdictRow.best]

        chosen = is_sure & self._is_unusual[best, FAMILY_OF[protos], ports]
        hosts = rows[FlowRow.version], rows[FlowRow.high][:, SERVER], rows[FlowRow.low][:, SERVER]
        columns = (column[chosen].tolist() for column in (*hosts, protos, ports, best))
        self.on_unusual_ports.update(map(LabelledService, *columns))
        if len(self.on_unusual_ports) > MAX_SERVICES:
            self.on_unusual_ports = Counter(dict(self.on_unusual_ports.most_common(MAX_SERVICES // 2)))

    def _add_unknown(self, flows: FlowBatch) -> None:
        """Put each in the group of its reason and shape. Python runs for each group, and not for each flow."""
        rows, sequences, verdicts = flows
        reasons = verdicts[VerdictRow.reason]
        has_shape = np.isin(reasons, HAS_SHAPE)
        units, bounds = measure_all(sequences, True, SHAPE_BURSTS)
        bursts = np.zeros((len(rows), SHAPE_BURSTS), int)
        bursts[np.arange(SHAPE_BURSTS) < np.diff(bounds)[:, None]] = signed_sizes(units)
        bursts[~has_shape] = 0
        keys = _group_keys(reasons, bursts)

        order = np.argsort(keys, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            first = int(members[0])
            example_bursts = [size for size in bursts[first].tolist() if size]
            new = UnknownGroup(UnknownReason(reasons[first]), int(rows[first].id), example_bursts)
            group = self.unknown_groups.setdefault(int(keys[first]), new)
            group.flows += len(members)
            group.ports.update(rows[FlowRow.port][members, SERVER].tolist())
            if has_shape[first]:
                group.best_classes.update(verdicts[VerdictRow.best][members].tolist())
            if len(group.ports) > MAX_PORTS:
                group.ports = Counter(dict(group.ports.most_common(MAX_PORTS // 2)))


def _group_keys(reasons: Array, bursts: Array) -> Array:
    """For each flow one number, whose digits in base `SHAPE_VALUES` are its reason and its bursts' signed powers."""
    powers = 1 + np.emath.logn(SHAPE_BASE, np.maximum(abs(bursts), 1)).astype(int)
    digits = np.column_stack((reasons, np.sign(bursts) * powers))
    return np.asarray(digits @ SHAPE_VALUES ** np.arange(digits.shape[1]))
