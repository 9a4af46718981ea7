"""The table of services, and the kernels that take flows to it.

It is a set-associative cache: a service can lie in one of a few slots, and a new one displaces the least used of those.
Stored inventories keep their services' slots, so they depend on the hash and on both sizes.
"""

import numpy as np

from trafficd.core.bits import hash_mix
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowBatch, FlowKey, FlowRow
from trafficd.core.jit import inline, kernel, routine
from trafficd.core.rows import Array, Rows
from trafficd.core.times import DAY
from trafficd.core.verdicts import CONFIDENT, NO_CLASS, Basis, UnknownReason, VerdictRow, has_verdict
from trafficd.inventory.answer import Answerer, answer
from trafficd.inventory.changes import follow
from trafficd.inventory.consensus import consensus, vote
from trafficd.inventory.service import CANDIDATES, NO_PROTOCOL, ServiceRow
from trafficd.protocols import TCP

CAPACITY = 1 << 17  # 20 MB, with room for a large site's servers and those that its users visit
WAYS = 8  # enough that the busy services seldom compete for the same few
AGEING = DAY  # a service that has been idle so long has a quarter of its claim, so it outlasts a night
NOT_FOUND = -1

STEADY_DATAGRAMS = 8  # so many in one direction show a service, such as syslog's, as well as a reply does
NO_SERVICE, SPARE = range(2)  # the rows of `room`: one that stays blank, and one to work in


@kernel
def learn(services: Rows[ServiceRow], rule: Answerer, room: Rows[ServiceRow], flows: FlowBatch, formers: Array) -> None:
    """Count finished flows, and fill in the inventory's part of their verdicts.

    `formers` receives, for each flow that completes a change, the protocol before. Flows that left their table at one
    packet are all counted before any is answered, so that their order among themselves matters less.
    """
    rows, told = flows.rows, 0
    for i in range(len(rows)):
        if _votes(flows, i):
            slot = _find(services, rows[i], SERVER)
            if slot == NOT_FOUND:
                slot = _admit(services, rows[i])
            formers[i] = _count(services[slot], rule.numbers, rows[i], flows.verdicts[i])
        if i + 1 == len(rows) or rows[i + 1].exit_serial != rows[i].exit_serial:
            for j in range(told, i + 1):
                _tell(services, rule, room, flows, j, False)
            told = i + 1


@kernel
def consult(services: Rows[ServiceRow], rule: Answerer, room: Rows[ServiceRow], flows: FlowBatch) -> None:
    """Fill in the verdicts of open flows as if each had been counted, and change no service."""
    for i in range(len(flows.rows)):
        _tell(services, rule, room, flows, i, True)


@kernel
def consensus_of_each(services: Rows[ServiceRow], protocols: Array) -> None:
    """Fill in the protocols."""
    for i in range(len(services)):
        protocols[i] = consensus(services[i])


@inline
def _votes(flows: FlowBatch, i: int) -> bool:
    """Whether flow i was seen well enough to tell of a service. Even a rejected one is some evidence."""
    flow, verdict = flows.rows[i], flows.verdicts[i]
    if not has_verdict(flow.proto) or verdict.best == NO_CLASS or flows.sequences.traits[i].missed:
        return False
    if flow.proto == TCP:
        return verdict.reason != UnknownReason.TOO_SHORT
    return bool(flow.seen[SERVER]) or flow.data_packets >= STEADY_DATAGRAMS


@inline
def _count(service: ServiceRow, numbers: Array, flow: FlowRow, verdict: VerdictRow) -> int:
    """Add one flow's record to its service. Returns what `follow` does."""
    service.bytes += flow.bytes[CLIENT] + flow.bytes[SERVER]
    service.first_seen = min(service.first_seen, flow.start)
    service.last_seen = max(service.last_seen, flow.end)
    if flow.continued and service.flows:  # it voted with its first record
        return NO_PROTOCOL
    vote(service, verdict, numbers)
    # One client's queries are all alike, and so are the mistakes on them, which must not pass for a change.
    is_reliable = verdict.reason == UnknownReason.NONE and (flow.proto == TCP or verdict.confidence >= CONFIDENT)
    return follow(service, numbers[verdict.best]) if is_reliable else NO_PROTOCOL


@routine
def _tell(
    services: Rows[ServiceRow], rule: Answerer, room: Rows[ServiceRow], flows: FlowBatch, i: int, is_open: bool
) -> None:
    """Fill in flow i's consensus and answer."""
    flow, traits, verdict = flows.rows[i], flows.sequences.traits[i], flows.verdicts[i]
    verdict.service, verdict.basis, verdict.port_lies = NO_PROTOCOL, Basis.NONE, 0.0
    if not has_verdict(flow.proto):
        return
    slot, votes = _find(services, flow, SERVER), _votes(flows, i)
    if slot == NOT_FOUND and traits.missed == UnknownReason.MID_STREAM:  # its sides are a guess
        slot = _find(services, flow, CLIENT)
    service = room[NO_SERVICE] if slot == NOT_FOUND else services[slot]
    if votes and (is_open or slot == NOT_FOUND):  # the latter: another has displaced its service already
        room[SPARE] = service
        service = room[SPARE]
        vote(service, verdict, rule.numbers)
    if service.flows:
        verdict.service = consensus(service)
    if verdict.best != NO_CLASS:
        answer(rule, flow, traits, verdict, service, votes)
    if is_open and verdict.confidence < CONFIDENT:  # its neighbours may be open too, and are not counted until they end
        verdict.port_lies = 0.0


@inline
def _first_slot(key: FlowKey, side: int) -> int:
    """The first of the slots in which the service at this end of a flow may lie."""
    host = hash_mix(key.high[side], key.low[side])
    return hash_mix(hash_mix(host, key.port[side]), key.tenant) & (CAPACITY - WAYS)


@inline
def _find(services: Rows[ServiceRow], key: FlowKey, side: int) -> int:
    first = _first_slot(key, side)
    for slot in range(first, first + WAYS):
        service = services[slot]
        same_host = service.low == key.low[side] and service.high == key.high[side]
        same_network = service.version == key.version and service.tenant == key.tenant
        if same_host and same_network and service.port == key.port[side] and service.proto == key.proto:
            return slot
    return NOT_FOUND


@inline
def _admit(services: Rows[ServiceRow], flow: FlowRow) -> int:
    """Start the flow's service, in place of the one that has been used least, and least lately. Returns its slot."""
    first = _first_slot(flow, SERVER)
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
