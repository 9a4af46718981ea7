"""The inventory as the rest of trafficd uses it, and its file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from trafficd.core.endpoints import Address, to_address
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.ports import PortMap
from trafficd.core.rows import take
from trafficd.inventory import table
from trafficd.inventory.answer import Answerer
from trafficd.inventory.service import NO_PROTOCOL, ServiceRow
from trafficd.protocols import MAX_LABEL_LENGTH, TCP, UNKNOWN
from trafficd.storage.archive import Format, require
from trafficd.storage.atomic import PRIVATE

MAX_NAMES = 30_000  # the classes of many models, and within the 16 bits that number them


class Header(msgspec.Struct):
    """The JSON part of the file."""

    names: Annotated[list[Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]], Meta(min_length=1, max_length=MAX_NAMES)]


FORMAT = Format("service inventory", 2, Header, PRIVATE)  # version 1 had no `proto`, only TCP, and four candidates
MAX_EVIDENCE = 500  # nats; flows can give under half of it

# The file has an array of `slots`, and one for each field. By field, its name in the file:
_STORED_NAMES = {field: field for field in ServiceRow.FORMATS} | {
    ServiceRow.first_seen: "first",
    ServiceRow.last_seen: "last",
    ServiceRow.evidence: "field",
}


class Service(NamedTuple):
    """One service, for a person to read."""

    host: Address
    port: int
    proto: int
    label: str  # the consensus
    flows: int
    bytes: int
    former: str | None  # the protocol before its last change


class ServiceChange(NamedTuple):
    """A settled service has taken up another protocol."""

    flow: FlowRow  # that completed the change
    before: str
    after: str


class Inventory:
    """The services that a sensor has seen. Protocols have numbers of its own, which outlast any model."""

    def __init__(self) -> None:
        self.names = [UNKNOWN]  # by number
        self._services = ServiceRow.zeros(table.CAPACITY)
        self._room = ServiceRow.zeros(2)

    def set_ports(self, ports: PortMap) -> None:
        """Take up the classes of the model that gives the verdicts, and their ports. This comes before any flow."""
        self.names = list(dict.fromkeys([*self.names, *ports.classes]))
        self.ports = ports
        self._rule = Answerer.of(ports, self.names)

    def learn(self, flows: FlowBatch) -> list[ServiceChange]:
        """Count finished flows, and give them their consensus and answer. Returns the changes that they complete."""
        formers, numbers = np.full(len(flows.rows), NO_PROTOCOL), self._rule.numbers
        table.learn(self._services, self._rule, self._room, flows, formers)
        return [
            ServiceChange(flows.rows[i], self.names[formers[i]], self.names[numbers[flows.verdicts[i].best]])
            for i in map(int, np.flatnonzero(formers != NO_PROTOCOL))
        ]

    def consult(self, flows: FlowBatch) -> None:
        """Give open flows their consensus and answer, without counting them."""
        table.consult(self._services, self._rule, self._room, flows)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._services[ServiceRow.flows]))

    def services(self) -> Iterator[Service]:
        """The busiest first."""
        rows = take(self._services, np.argsort(-self._services[ServiceRow.flows], kind="stable")[: len(self)])
        labels = np.zeros(len(rows), np.int64)
        table.consensus_of_each(rows, labels)
        for row, label in zip(rows, labels, strict=True):
            former = row.formers[0]
            yield Service(
                host=to_address(row.version, row.high, row.low),
                port=int(row.port),
                proto=int(row.proto),
                label=self.names[label],
                flows=int(row.flows),
                bytes=int(row.bytes),
                former=None if former == NO_PROTOCOL else self.names[former],
            )

    def save(self, path: Path) -> None:
        """Write it atomically, in the newest format."""
        slots = np.flatnonzero(self._services[ServiceRow.flows])
        columns = np.asarray(take(self._services, slots))
        arrays = {stored_name: columns[field] for field, stored_name in _STORED_NAMES.items()}
        FORMAT.save(path, Header(self.names), {"slots": slots} | arrays)

    @staticmethod
    def load(path: Path) -> "Inventory":
        """The inventory in a file of any version."""
        inventory = Inventory()
        services = inventory._services
        with path.open("rb") as file, FORMAT.open(file, path) as stored:
            inventory.names = names = stored.header.names
            require(names[0] == UNKNOWN and len(set(names)) == len(names), "names")
            slots = stored.array("slots", np.int64)
            require(slots.ndim == 1 and ((slots >= 0) & (slots < table.CAPACITY)).all(), "slots")
            for field, stored_name in _STORED_NAMES.items():
                column = np.asarray(services)[field]
                if stored.version == 1 and field == ServiceRow.proto:
                    column[slots] = TCP
                elif stored.version == 1 and field in (ServiceRow.candidates, ServiceRow.evidence):
                    column[slots, :4] = stored.array(stored_name, column.dtype.type)
                else:
                    column[slots] = stored.array(stored_name, column.dtype.type)

            for field in (ServiceRow.candidates, ServiceRow.usual, ServiceRow.challenger, ServiceRow.formers):
                protocols = services[field][slots]
                require(((protocols >= 0) & (protocols < len(names))).all(), field)
            require((abs(services[ServiceRow.evidence][slots]) <= MAX_EVIDENCE).all(), "field")
        return inventory
