"""A flow's answer, `app_proto`: the likeliest protocol by its port, its service's other flows and its own shape.

The model is that of `consensus`, with the port as a prior on the service's protocol. For each class c, and for none:

    service(c)  ~  prior(c) * exp(the evidence of the service's other flows for c, discounted)
    answer(c)   ~  shape(c) * (1 + COUPLING * service(c))

The answer is the class that is likelier than all else together. With the flow's own evidence included, `service` also
says whether the port lies. The odds here were chosen by trial, on the data that `docs/classifier.md` describes.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowRow
from trafficd.core.jit import inline, int64, routine
from trafficd.core.ports import PortMap
from trafficd.core.rows import Array, aligned_zeros
from trafficd.core.sequences import TraitRow
from trafficd.core.verdicts import NO_CLASS, RIVALS, Basis, UnknownReason, VerdictRow
from trafficd.inventory.consensus import COUPLING, evidence_of, flows_that_count
from trafficd.inventory.service import CANDIDATES, NO_PROTOCOL, ServiceRow
from trafficd.protocols import FAMILY_OF, TCP, UDP

# Prior odds, against any one class that the port does not stand for.
OWNER_ODDS = 4000.0
HTTPS_ODDS, HTTP_ODDS = 38.0, 80.0  # firewalls let everything through to 443 and 80, so it is there that ports lie
CLIENT_PORT_ODDS = 100.0  # for the owner of the client's port, if the server's has one too
CUSTOMARY_ODDS = 120.0  # for the protocol that a port without an owner hints at
ROAMING_ODDS = 2.5  # where no port has an owner, for a protocol that is often found on any port
UNLISTED_ODDS = 9.0  # of none of the classes, where no port has an owner: most such services are something else
HTTPS_PORT, HTTP_PORT = 443, 80
FIRST_DYNAMIC_PORT = 1024  # no protocol negotiates a lower one

# A service's flows come from the same software, so the classifier errs on them alike. With this correlation, n of them
# count as n / (1 + (n - 1) * CORRELATION) independent ones.
CORRELATION = 0.75
SIBLING_WEIGHT = 0.6  # of the others' evidence for a flow that was seen as well as they, and so repeats much of it
PARTIAL_POWER = 0.7  # flattens the shape of a connection seen in part, of which less is known on a new network

MAJORITY = 0.55  # the least probability of an answer


class Answerer(NamedTuple):
    """What the rule needs of the model and the ports, and then room to work in. There, the last class is none."""

    owners: Array  # these five: as in `PortMap`
    hints: Array
    carries: Array
    roams: Array
    negotiated: Array
    numbers: Array  # by class: the inventory's number for it
    classes: Array  # by the inventory's number: the class, or `NO_CLASS` if the model lacks it
    shape: Array
    prior: Array
    evidence: Array
    posterior: Array

    @staticmethod
    def of(ports: PortMap, names: list[str]) -> "Answerer":
        """`names` are the inventory's, and include the model's classes."""
        numbers = np.array([*map(names.index, ports.classes), NO_PROTOCOL])
        classes = np.full(len(names), NO_CLASS)
        classes[numbers] = np.arange(len(numbers))
        room = (aligned_zeros(len(numbers)) for _ in range(4))
        return Answerer(
            ports.owners, ports.hints, ports.carries, ports.roams, ports.negotiated, numbers, classes, *room
        )


@routine
def answer(
    rule: Answerer, flow: FlowRow, traits: TraitRow, verdict: VerdictRow, service: ServiceRow, has_voted: bool
) -> None:
    """Fill in the answer of a flow that was scored, given the consensus in its verdict.

    `service` may have no flows. `has_voted` says that this flow is one of them.
    """
    _fill_shape(rule, flow, traits, verdict)
    _fill_prior(rule, flow, traits)
    _fill_evidence(rule, service)
    flows = flows_that_count(service)
    if has_voted:
        _judge_port(rule, flow, verdict, flows)
        _withdraw_vote(rule, verdict)
        flows -= 1
    _infer_service(rule, flows, SIBLING_WEIGHT if has_voted else 1.0)

    best, top, total = 0, 0.0, 0.0
    for c in range(len(rule.shape)):
        odds = rule.shape[c] * (1 + COUPLING * rule.posterior[c])
        total += odds
        if odds > top:
            best, top = c, odds
    if best < len(rule.shape) - 1 and top > MAJORITY * total:
        verdict.answer = best
        verdict.basis = _basis(rule, verdict, flows)


@inline
def _basis(rule: Answerer, verdict: VerdictRow, other_flows: float) -> Basis:
    """The first that gives the answer by itself: the flow's label, the consensus with other flows, or its port."""
    if verdict.reason == UnknownReason.NONE and verdict.best == verdict.answer:
        return Basis.SHAPE
    has_history = other_flows > 0.5
    if has_history and verdict.service == rule.numbers[verdict.answer]:
        return Basis.SERVICE
    if rule.prior[verdict.answer] > ROAMING_ODDS:
        return Basis.PORT
    return Basis.SERVICE if has_history else Basis.SHAPE


@inline
def _fill_shape(rule: Answerer, flow: FlowRow, traits: TraitRow, verdict: VerdictRow) -> None:
    power, carries = PARTIAL_POWER if traits.missed else 1.0, rule.carries[FAMILY_OF[flow.proto]]
    unlisted = _flatten(verdict.of_each_other, power)
    for c in range(len(carries)):
        rule.shape[c] = unlisted if carries[c] else 0.0
    rule.shape[-1] = _flatten(verdict.of_none, power)
    rule.shape[verdict.best] = _flatten(verdict.confidence, power)
    for rank in range(RIVALS):
        if verdict.rivals[rank] != NO_CLASS:
            rule.shape[verdict.rivals[rank]] = _flatten(verdict.of_rivals[rank], power)


@inline
def _flatten(probability: float, power: float) -> float:
    return float(probability) if power == 1 else math.pow(probability, power)


@inline
def _fill_prior(rule: Answerer, flow: FlowRow, traits: TraitRow) -> None:
    """The client's port counts too where the sides are a guess, and where the server connects, as in FTP."""
    family = FAMILY_OF[flow.proto]
    for c in range(len(rule.negotiated)):
        rule.prior[c] = 1.0 if rule.carries[family, c] else 0.0
    of_server, of_client = rule.owners[family, flow.port[SERVER]], rule.owners[family, flow.port[CLIENT]]
    has_owner = of_server[0] != NO_CLASS
    client_odds = CLIENT_PORT_ODDS if has_owner else _odds_of_owner(flow, CLIENT)
    sides_are_guessed = flow.proto == UDP or traits.missed == UnknownReason.MID_STREAM
    for c in of_client:
        if c != NO_CLASS and (sides_are_guessed or rule.negotiated[c]):
            rule.prior[c] = client_odds
            has_owner = True
    for c in of_server:
        if c != NO_CLASS:
            rule.prior[c] = _odds_of_owner(flow, SERVER)
    rule.prior[-1] = 1.0
    if not has_owner:
        _favour_the_unlisted(rule, flow, traits)


@inline
def _favour_the_unlisted(rule: Answerer, flow: FlowRow, traits: TraitRow) -> None:
    """The prior where neither port has an owner."""
    family = FAMILY_OF[flow.proto]
    rule.prior[-1] = UNLISTED_ODDS
    for c in range(len(rule.negotiated)):
        if rule.roams[family, c]:
            rule.prior[c] *= ROAMING_ODDS
    hint = rule.hints[family, flow.port[SERVER]]
    if hint == NO_CLASS and traits.missed == UnknownReason.MID_STREAM:
        hint = rule.hints[family, flow.port[CLIENT]]
    if hint != NO_CLASS:
        rule.prior[hint] = CUSTOMARY_ODDS


@inline
def _odds_of_owner(flow: FlowRow, side: int) -> float:
    if flow.proto == TCP and flow.port[side] == HTTPS_PORT:
        return HTTPS_ODDS
    if flow.proto == TCP and flow.port[side] == HTTP_PORT:
        return HTTP_ODDS
    return OWNER_ODDS


@inline
def _fill_evidence(rule: Answerer, service: ServiceRow) -> None:
    for c in range(len(rule.evidence)):
        rule.evidence[c] = 0.0
    for i in range(CANDIDATES):
        c = rule.classes[service.candidates[i]]
        if c != NO_CLASS:
            rule.evidence[c] += service.evidence[i]


@inline
def _withdraw_vote(rule: Answerer, verdict: VerdictRow) -> None:
    """Leave the other flows' evidence. That is inexact if later ones have faded this one's, but then they are many."""
    _withdraw(rule.evidence, int64(verdict.best), evidence_of(verdict.confidence, verdict))
    _withdraw(rule.evidence, len(rule.evidence) - 1, evidence_of(verdict.of_none, verdict))
    for rank in range(RIVALS):
        if verdict.rivals[rank] != NO_CLASS:
            _withdraw(rule.evidence, int64(verdict.rivals[rank]), evidence_of(verdict.of_rivals[rank], verdict))


@inline
def _withdraw(evidence: Array, c: int, amount: float) -> None:
    evidence[c] = max(evidence[c] - amount, 0.0)


@inline
def _infer_service(rule: Answerer, flows: float, weight: float) -> None:
    """Fill in the posterior of the service's protocol, from the prior and the evidence of so many flows."""
    discount, total = weight / (1 + max(flows - 1, 0.0) * CORRELATION), 0.0
    for c in range(len(rule.prior)):
        rule.posterior[c] = rule.prior[c] * math.exp(discount * rule.evidence[c]) if rule.evidence[c] else rule.prior[c]
        total += rule.posterior[c]
    scale = 1 / total
    for c in range(len(rule.prior)):
        rule.posterior[c] *= scale


@inline
def _judge_port(rule: Answerer, flow: FlowRow, verdict: VerdictRow, flows: float) -> None:
    """Fill in `port_lies`. No port lies about the service's own consensus, or about a protocol that negotiates it."""
    if rule.owners[FAMILY_OF[flow.proto], flow.port[SERVER], 0] == NO_CLASS:
        return
    agreed = rule.classes[verdict.service]
    if verdict.service != NO_PROTOCOL and agreed != NO_CLASS:
        may_be_negotiated = rule.negotiated[agreed] and flow.port[SERVER] >= FIRST_DYNAMIC_PORT
        if may_be_negotiated or rule.prior[agreed] > 1:
            return
    _infer_service(rule, flows, 1.0)
    for c in range(len(rule.prior)):
        if rule.prior[c] <= 1:
            verdict.port_lies += rule.posterior[c]
