"""The table of services, and the kernels that take flows to it.

It is a set-associative cache: a service can lie in one of a few slots, and a new one displaces the least used of those.
Stored inventories keep their services' slots, so they depend on the hash and on both sizes.
"""

import numpy as np

from trafficd.core.bits import hash_mix
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowKey, FlowRow
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Rows
from trafficd.core.times import DAY
from trafficd.core.verdicts import UnknownReason, VerdictRow, has_verdict
from trafficd.inventory.changes import follow
from trafficd.inventory.consensus import consensus, vote
from trafficd.inventory.service import CANDIDATES, NO_PROTOCOL, ServiceRow

CAPACITY = 1 << 17  # 16 MB, with room for a large site's servers and those that its users visit
WAYS = 8  # enough that the busy services seldom compete for the same few
AGEING = DAY  # a service that has been idle so long has a quarter of its claim, so it outlasts a night
NOT_FOUND = -1

# The verdicts of flows that were seen whole, with data both ways. Even a rejected one is some evidence.
SCORED = (UnknownReason.NONE.value, UnknownReason.POOR_FIT.value, UnknownReason.AMBIGUOUS.value)


@kernel
def learn(
    services: Rows[ServiceRow], numbers: Array, flows: Rows[FlowRow], verdicts: Rows[VerdictRow], formers: Array
) -> None:
    """Count finished flows, and fill in their verdicts' `service`.

    `numbers` has the inventory's number for each of the model's classes. `formers` receives, for each flow that
    completes a change, the protocol before. Flows that left their table at one packet are all counted before any is
    told the consensus, so that their order among themselves matters less.
    """
    told = 0
    for i in range(len(flows)):
        flow, verdict = flows[i], verdicts[i]
        if has_verdict(flow.proto) and verdict.reason in SCORED:
            slot = _find(services, flow)
            if slot == NOT_FOUND:
                slot = _admit(services, flow)
            formers[i] = _count(services[slot], numbers, flow, verdict)
        if i + 1 == len(flows) or flows[i + 1].exit_serial != flow.exit_serial:
            _tell(services, flows[told : i + 1], verdicts[told : i + 1])
            told = i + 1


@kernel
def consult(services: Rows[ServiceRow], flows: Rows[FlowRow], verdicts: Rows[VerdictRow]) -> None:
    """Only fill in the verdicts' `service`."""
    _tell(services, flows, verdicts)


@kernel
def consensus_of_each(services: Rows[ServiceRow], protocols: Array) -> None:
    """Fill in the protocols."""
    for i in range(len(services)):
        protocols[i] = consensus(services[i])


@inline
def _count(service: ServiceRow, numbers: Array, flow: FlowRow, verdict: VerdictRow) -> int:
    """Add one flow's record to its service. Returns what `follow` does."""
    service.bytes += flow.bytes[CLIENT] + flow.bytes[SERVER]
    service.first_seen = min(service.first_seen, flow.start)
    service.last_seen = max(service.last_seen, flow.end)
    if flow.continued and service.flows:  # it voted with its first record
        return NO_PROTOCOL
    service.flows += 1
    vote(service, numbers[verdict.best], numbers[verdict.rival], verdict.confidence)
    return follow(service, numbers[verdict.best]) if verdict.reason == UnknownReason.NONE else NO_PROTOCOL


@inline
def _tell(services: Rows[ServiceRow], flows: Rows[FlowRow], verdicts: Rows[VerdictRow]) -> None:
    for i in range(len(flows)):
        slot = _find(services, flows[i]) if has_verdict(flows[i].proto) else NOT_FOUND
        verdicts[i].service = NO_PROTOCOL if slot == NOT_FOUND else consensus(services[slot])


@inline
def _first_slot(key: FlowKey) -> int:
    """The first of the slots in which the service of a flow may lie."""
    host = hash_mix(key.high[SERVER], key.low[SERVER])
    return hash_mix(hash_mix(host, key.port[SERVER]), key.tenant) & (CAPACITY - WAYS)


@inline
def _find(services: Rows[ServiceRow], key: FlowKey) -> int:
    first = _first_slot(key)
    for slot in range(first, first + WAYS):
        service = services[slot]
        same_host = service.low == key.low[SERVER] and service.high == key.high[SERVER]
        same_network = service.version == key.version and service.tenant == key.tenant
        if same_host and same_network and service.port == key.port[SERVER] and service.proto == key.proto:
            return slot
    return NOT_FOUND


@inline
def _admit(services: Rows[ServiceRow], flow: FlowRow) -> int:
    """Start the flow's service, in place of the one that has been used least, and least lately. Returns its slot."""
    first = _first_slot(flow)
    slot, least = first, np.inf
    for way in range(first, first + WAYS):
        claim = services[way].flows / (1 + abs(flow.end - services[way].last_seen) / AGEING) ** 2
        if claim < least:
            slot, least = way, claim

    service = services[slot]
    service.high, service.low, service.port = flow.high[SERVER], flow.low[SERVER], flow.port[SERVER]
    service.version, service.proto, service.tenant = flow.version, flow.proto, flow.tenant
    service.first_seen, service.last_seen = flow.start, flow.end
    service.flows = service.bytes = service.agreeing = service.straying = 0
    service.lead = service.held_agreeing = service.held_straying = service.changed = 0
    service.usual = service.challenger = service.formers[0] = service.formers[1] = NO_PROTOCOL
    for i in range(CANDIDATES):
        service.candidates[i] = NO_PROTOCOL
        service.evidence[i] = 0
    return slot
