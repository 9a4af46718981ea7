"""Weak labels from ports, as in Wright et al. (2006), without those of the services that lie about theirs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier, Verdict, is_sure, name_verdicts
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.ports import PortMap
from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import Sequences
from trafficd.core.verdicts import UnknownReason, VerdictRow
from trafficd.inventory.services import Inventory
from trafficd.protocols import APPLICATIONS, UDP, WITH_PORTS, our_name, runs_on, spelt_as
from trafficd.training.examples import ConnectionKey, Example, ServiceKey, factorize, sequences_of

# The probability of a lie at which a service is left out. It is far below that of a `wrong-port` notice, since a lie
# that is learnt can never be exposed again, and an honest service that is left out costs little.
SUSPECT = 0.1


class Liar(NamedTuple):
    """A service whose shape contradicts its port."""

    service: ServiceKey
    flows: int
    expected: str  # what its port stands for
    label: str  # that most of its flows get


class PortLabels:
    """Labels flows by their ports. The model judges whether to believe them."""

    def __init__(self, model: Model, config: Config) -> None:
        self._model, self._config = model, config
        named = {spelt_as([*model.classes, *APPLICATIONS], name) for name, _, _ in config.site_ports()}
        classes = sorted({*APPLICATIONS, *named})
        classes_on = {proto: {name for name in classes if runs_on(our_name(name), proto)} for proto in WITH_PORTS}
        self._ports = PortMap(classes, classes_on, config.site_ports())

    def label(self, flows: Iterable[Example]) -> Iterator[Example]:
        """The same flows, in which those that had no label have their port's, if it has one."""
        owners: dict[tuple[int, int], str] = {}  # by transport and port. The last is the site's own word

        def owner_of(proto: int, port: int) -> str:
            if (proto, port) not in owners:
                owners[proto, port] = ["", *self._ports.owners_of(proto, port)][-1]
            return owners[proto, port]

        for flow in flows:
            if flow.key and not flow.label:
                key, label = flow.key, owner_of(flow.key.proto, flow.key.server_port)
                if not label and (name := owner_of(key.proto, key.client_port)) and _may_be_reversed(flow, name):
                    key, label = key.reversed, name
                flow = flow._replace(label=label, key=key, is_by_port=bool(label))
            yield flow

    def vet(self, flows: Sequence[Example]) -> tuple[list[Example], list[Liar]]:
        """The same flows, but those of liars have lost their label. Among a port's owners, the shape chooses."""
        sequences = sequences_of(list(flows))
        verdicts = Classifier(self._model, self._config.classifier).classify(sequences)
        shapes = name_verdicts(verdicts, self._model.classes)
        lies = self._probabilities_of_lies(flows, sequences, verdicts)
        members = defaultdict(list)
        for i, flow in enumerate(flows):
            if flow.key and flow.is_by_port:
                members[flow.key.service, flow.label].append(i)

        vetted, liars = list(flows), []
        for (service, label), places in members.items():
            ((usual, _),) = Counter(shapes[i].label for i in places).most_common(1)
            if usual in self._ports.owners_of(service.proto, service.port):
                label = usual
            elif self._is_lie(label, service.proto, lies[places].max(), [shapes[i] for i in places]):
                liars.append(Liar(service, len(places), label, usual))
                label = ""
            for i in places:
                vetted[i] = flows[i]._replace(label=label)
        return vetted, sorted(liars, key=lambda liar: -liar.flows)

    def _is_lie(self, label: str, proto: int, probability: float, shapes: list[Verdict]) -> bool:
        """A model cannot weigh a class that it lacks. Then only a sure label contradicts a port, and none the site."""
        if spelt_as(self._model.classes, label) in self._model.classes_on(proto):
            return probability > SUSPECT
        sure = sum(is_sure(shape) for shape in shapes)
        return label in APPLICATIONS and sure > len(shapes) / 2

    def _probabilities_of_lies(
        self, flows: Sequence[Example], sequences: Sequences, verdicts: Rows[VerdictRow]
    ) -> Array:
        """By flow: that its service is not what its port stands for, by the rule of the notice `wrong-port`."""
        model = self._model
        keys = [flow.key or ConnectionKey(0, 0, 0, 0, flow.traits.proto) for flow in flows]
        services = factorize(key.service for key in keys)
        rows = FlowRow.zeros(len(flows))
        rows[FlowRow.proto] = [key.proto for key in keys]
        rows[FlowRow.port] = [(0, key.server_port) for key in keys]
        rows[FlowRow.low] = services[:, None]  # as an address, it only has to tell them apart
        rows[FlowRow.seen] = 1  # so even a lone datagram is evidence
        rows[FlowRow.exit_serial] = services  # so all of a service's flows are counted before any is judged

        inventory = Inventory()
        site_ports = [each for each in self._config.site_ports() if spelt_as(model.classes, each[0]) in model.classes]
        inventory.set_ports(
            PortMap(model.classes, {proto: model.classes_on(proto) for proto in WITH_PORTS}, site_ports)
        )
        order = np.argsort(services, kind="stable")
        batch = FlowBatch(rows, sequences, verdicts).take(order)
        inventory.learn(batch)
        return np.asarray(batch.verdicts[VerdictRow.port_lies][np.argsort(order)])


def _may_be_reversed(flow: Example, name: str) -> bool:
    """Whether the client's port may be the well-known one: if the sides are a guess, or the server connects."""
    are_guessed = flow.traits.proto == UDP or flow.traits.missed == UnknownReason.MID_STREAM
    return are_guessed or (name in APPLICATIONS and APPLICATIONS[name].negotiated)
