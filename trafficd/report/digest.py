"""What a capture's report needs, gathered in bounded memory as the flows pass."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from trafficd.anomaly.notices import CONFIDENT, WELL_KNOWN
from trafficd.classify.codebook import measure_all
from trafficd.records import SECOND, SERVER, TCP, UDP, UNKNOWN, Array, Ending, Judged, Reason

MOST_BINS, MOST_PIECES = 2048, 128
MOST_KEYS = 20_000  # past this, the rarer half is forgotten
MOST_PORTS = 100  # of a group
SHAPE_BURSTS, SHAPE_STEP = 3, 3.0  # alike flows begin with bursts of the same power of this
SHAPED = (Reason.TOO_SHORT, Reason.POOR_FIT, Reason.AMBIGUOUS)


class Timeline:
    """Flows and bytes by time and series. Only bins with traffic are kept, so a stray timestamp costs just one."""

    def __init__(self, series: int, active_timeout: int) -> None:
        self.width, self._series, self._period = SECOND // 1024, series, active_timeout * SECOND
        self._cells, self._amounts = np.zeros(0, np.int64), np.zeros((2, 0))

    def add(self, rows: Array, series: Array) -> None:
        """A flow counts when it starts, and its bytes are spread over the time that its record covers."""
        ends = np.maximum(rows["end"], rows["start"])
        starts = np.where(rows["reported_before"], np.maximum(rows["start"], ends - self._period), rows["start"])
        pieces = np.minimum((ends - starts) // self.width + 1, MOST_PIECES)
        owner = np.repeat(np.arange(len(rows)), pieces)
        place = np.arange(len(owner)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        times = starts[owner] + place * ((ends - starts) // np.maximum(pieces - 1, 1))[owner]
        amounts = ((place == 0) & ~rows["reported_before"][owner], (rows["bytes"].sum(axis=1) / pieces)[owner])
        cells = times // self.width * self._series + series[owner]
        self._keep(np.append(self._cells, cells), np.hstack((self._amounts, amounts)))
        while np.count_nonzero(np.diff(self._cells // self._series)) >= MOST_BINS:
            self.width *= 2
            self._keep(self._cells // self._series // 2 * self._series + self._cells % self._series, self._amounts)

    def _keep(self, cells: Array, amounts: Array) -> None:
        self._cells, where = np.unique(cells, return_inverse=True)
        self._amounts = np.array([np.bincount(where, amount) for amount in amounts])

    def cells(self) -> tuple[Array, Array, Array]:
        """The bin and the series of each, and their flows and bytes."""
        return self._cells // self._series, self._cells % self._series, self._amounts


@dataclass
class Group:
    """Unknown flows that behave alike."""

    example: int  # a flow's id
    bursts: list[int]  # its first
    flows: int = 0
    ports: Counter[int] = field(default_factory=Counter)
    guesses: Counter[int] = field(default_factory=Counter)


class Digest:
    def __init__(self, classes: list[str], active_timeout: int) -> None:
        self.classes, self.series = classes, [*classes, UNKNOWN, "(udp)", "(icmp)"]
        self.timeline = Timeline(len(self.series), active_timeout)
        self.span = (np.inf, -np.inf)
        self.unknowns: dict[tuple[int, ...], Group] = {}  # by reason and shape
        self.displaced = Counter[tuple[int, ...]]()  # by version, address, port and class
        self._usual = np.ones((len(classes), 1 << 16), bool)
        for c, name in enumerate(classes):
            if ports := WELL_KNOWN.get(name):
                self._usual[c] = np.isin(np.arange(1 << 16), ports)

    def add(self, flows: Judged) -> None:
        rows, _, verdicts = flows
        tcp, unknown, count = rows["proto"] == TCP, verdicts["reason"] > 0, len(self.classes)
        self.span = min(self.span[0], rows["start"].min()), max(self.span[1], rows["end"].max())
        series = np.select([rows["proto"] == UDP, ~tcp, unknown], [count + 1, count + 2, count], verdicts["best"])
        self.timeline.add(rows, series)
        ended, port = tcp & (rows["ending"] != Ending.ACTIVE), rows["port"][:, SERVER]
        if len(chosen := np.flatnonzero(ended & unknown)):
            self._add_unknowns(flows.take(chosen))
        odd = ended & ~unknown & (verdicts["confidence"] >= CONFIDENT) & ~self._usual[verdicts["best"], port]
        columns = rows["version"], rows["high"][:, SERVER], rows["low"][:, SERVER], port, verdicts["best"]
        self.displaced.update(zip(*(column[odd].tolist() for column in columns), strict=True))
        if len(self.displaced) > MOST_KEYS:
            self.displaced = Counter(dict(self.displaced.most_common(MOST_KEYS // 2)))

    def _add_unknowns(self, flows: Judged) -> None:
        rows, sequences, verdicts = flows
        units, bounds = measure_all(sequences, True, SHAPE_BURSTS)
        bursts, shaped = np.zeros((len(rows), SHAPE_BURSTS), int), np.isin(verdicts["reason"], SHAPED)
        bursts[np.arange(SHAPE_BURSTS) < np.diff(bounds)[:, None]] = units["size"] * (1 - 2 * units["side"])
        bursts *= shaped[:, None]
        shapes = np.sign(bursts) * (1 + np.emath.logn(SHAPE_STEP, np.maximum(abs(bursts), 1)).astype(int))
        keys = np.column_stack((verdicts["reason"], shapes))
        packed = keys @ 64 ** np.arange(keys.shape[1])
        order = np.argsort(packed, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(packed[order])) + 1):
            first = members[0]
            new = Group(int(rows["id"][first]), [size for size in bursts[first].tolist() if size])
            group = self.unknowns.setdefault(tuple(keys[first].tolist()), new)
            group.flows += len(members)
            group.ports.update(rows["port"][members, SERVER].tolist())
            group.guesses.update(verdicts["best"][members].tolist() if shaped[first] else ())
            if len(group.ports) > MOST_PORTS:
                group.ports = Counter(dict(group.ports.most_common(MOST_PORTS // 2)))
