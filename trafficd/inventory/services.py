"""The inventory: a bounded table of services, and its file."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from trafficd import archive
from trafficd.bits import stir
from trafficd.inventory.consensus import NONE, SERVICE, consensus, follow, vote
from trafficd.jit import inline, kernel
from trafficd.records import CLIENT, MOMENT, SECOND, SERVER, TCP, UNKNOWN, Array, Reason, Row, address, joined

KIND, VERSION = "service inventory", 1
CAPACITY, WAYS = 1 << 17, 8
HALF_LIFE = 86400 * SECOND  # of a service's claim to its place
MOST_NAMES = 30_000
MISSING = -1


class Header(msgspec.Struct):
    names: Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(min_length=1, max_length=MOST_NAMES)]


class Service(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int
    label: str
    flows: int
    bytes: int
    former: str | None  # the protocol before its last change


class Inventory:
    """Protocols have numbers of its own, which outlast any model. `names` spells them."""

    def __init__(self) -> None:
        self.names = [UNKNOWN]
        self._rows = np.zeros(CAPACITY, SERVICE)

    def use(self, classes: list[str]) -> None:
        self.names = list(dict.fromkeys([*self.names, *classes]))
        self._numbers = np.array([*map(self.names.index, classes), NONE])

    def learn(self, rows: Array, verdicts: Array) -> list[tuple[int, str, str]]:
        """Count finished flows and fill in their verdicts' `service`. Returns each change: flow, before and after."""
        formers = np.zeros(len(rows), np.int64)
        _learn(self._rows, self._numbers, rows, verdicts, formers)
        changed = np.flatnonzero(formers).tolist()
        return [(i, self.names[formers[i]], self.names[self._numbers[verdicts["best"][i]]]) for i in changed]

    def consult(self, rows: Array, verdicts: Array) -> None:
        """Only fill in `service`."""
        _consult(self._rows, rows, verdicts)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._rows["flows"]))

    def services(self) -> Iterator[Service]:
        """The busiest first."""
        rows = joined([self._rows], np.argsort(-self._rows["flows"], kind="stable")[: len(self)])
        labels = np.zeros(len(rows), np.int64)
        _label(rows, labels)
        columns = (rows[name].tolist() for name in ("version", "high", "low", "port", "flows", "bytes"))
        formers = [self.names[former] if former else None for former in rows["formers"][:, 0].tolist()]
        for label, former, version, high, low, port, flows, size in zip(
            labels.tolist(), formers, *columns, strict=True
        ):
            yield Service(address(version, high, low), port, self.names[label], flows, size, former)

    def save(self, path: Path) -> None:
        slots = np.flatnonzero(self._rows["flows"])
        rows = joined([self._rows], slots)
        archive.save(path, KIND, VERSION, Header(self.names), {"slots": slots} | {name: rows[name] for name in _FIELDS})

    @staticmethod
    def load(path: Path) -> "Inventory":
        inventory = Inventory()
        with archive.opened(path, KIND, VERSION, Header, {"slots": np.int64} | _FIELDS) as (header, arrays):
            slots, inventory.names = arrays["slots"], header.names
            archive.require(header.names[0] == UNKNOWN and len(set(header.names)) == len(header.names), "names")
            archive.require(slots.ndim == 1 and ((slots >= 0) & (slots < CAPACITY)).all(), "slots")
            for name in ("candidates", "usual", "challenger", "formers"):
                archive.require(((arrays[name] >= 0) & (arrays[name] < len(header.names))).all(), name)
            archive.require(np.isfinite(arrays["field"]).all(), "field")
            for name in _FIELDS:
                inventory._rows[name][slots] = arrays[name]
        return inventory


_FIELDS = {name: SERVICE[name].base.type for name in SERVICE.names or ()}


@inline
def _first_way(flow: Row) -> int:
    """Stored inventories depend on this hash."""
    return stir(stir(stir(flow.high[SERVER], flow.low[SERVER]), flow.port[SERVER]), flow.tenant) & CAPACITY - WAYS


@inline
def _find(services: Array, flow: Row) -> int:
    for slot in range(_first_way(flow), _first_way(flow) + WAYS):
        service = services[slot]
        same_host = service.low == flow.low[SERVER] and service.high == flow.high[SERVER]
        if same_host and (service.port, service.version, service.tenant) == (
            flow.port[SERVER],
            flow.version,
            flow.tenant,
        ):
            return slot
    return MISSING


@inline
def _admit(services: Array, flow: Row) -> int:
    """In place of the one among a few that has been used least, and least lately."""
    slot, least = MISSING, np.inf
    for way in range(_first_way(flow), _first_way(flow) + WAYS):
        claim = services[way].flows / (1 + abs(flow.end - services[way].last) / HALF_LIFE) ** 2
        if claim < least:
            slot, least = way, claim
    service = services[slot]
    service.high, service.low, service.port = flow.high[SERVER], flow.low[SERVER], flow.port[SERVER]
    service.version, service.tenant, service.first, service.last = flow.version, flow.tenant, flow.start, flow.end
    service.flows = service.bytes = service.agreeing = service.straying = 0
    service.lead = service.held_agreeing = service.held_straying = service.changed = 0
    service.usual = service.challenger = service.formers[0] = service.formers[1] = NONE
    for i in range(len(service.field)):
        service.candidates[i], service.field[i] = NONE, 0
    return slot


@kernel
def _learn(services: Array, numbers: Array, rows: Array, verdicts: Array, formers: Array) -> None:
    """Flows that left their table at one moment are all counted before any is told the consensus."""
    told = 0
    for i in range(len(rows)):
        flow, verdict = rows[i], verdicts[i]
        scored = verdict.reason in (Reason.NONE.value, Reason.POOR_FIT.value, Reason.AMBIGUOUS.value)
        if flow.proto == TCP and scored:
            slot = _find(services, flow)
            service = services[_admit(services, flow) if slot == MISSING else slot]
            service.bytes += flow.bytes[CLIENT] + flow.bytes[SERVER]
            service.first, service.last = min(service.first, flow.start), max(service.last, flow.end)
            if not (flow.reported_before and service.flows):
                service.flows += 1
                vote(service, numbers[verdict.best], numbers[verdict.rival], verdict.confidence)
                formers[i] = NONE if verdict.reason else follow(service, numbers[verdict.best])
        if i + 1 == len(rows) or rows[i + 1].left // MOMENT != flow.left // MOMENT:
            _tell(services, rows[told : i + 1], verdicts[told : i + 1])
            told = i + 1


@inline
def _tell(services: Array, rows: Array, verdicts: Array) -> None:
    for i in range(len(rows)):
        slot = _find(services, rows[i]) if rows[i].proto == TCP else MISSING
        verdicts[i].service = NONE if slot == MISSING else consensus(services[slot])


@kernel
def _consult(services: Array, rows: Array, verdicts: Array) -> None:
    _tell(services, rows, verdicts)


@kernel
def _label(services: Array, labels: Array) -> None:
    for i in range(len(services)):
        labels[i] = consensus(services[i])
