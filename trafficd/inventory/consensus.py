"""One service's consensus.

A service's flows are neighbours in a hidden Markov random field with a Potts prior: each has the service's protocol,
except that a share e of them has any of the K. Summing a flow's own protocol out leaves log(1 + q(c) K (1 - e) / e) as
its evidence for protocol c, where q is its verdict's probability. So with each flow,

    evidence[c] = FADING * evidence[c] + log(1 + COUPLING * q(c))

Only differences matter, so the evidence of the classes that a verdict does not list is taken as 0. Only the strongest
few protocols are kept.
"""

import math

from trafficd.core.jit import inline, int64
from trafficd.core.rows import Array
from trafficd.core.verdicts import NO_CLASS, RIVALS, VerdictRow
from trafficd.inventory.service import CANDIDATES, NO_PROTOCOL, ServiceRow

COUPLING = 25_000.0  # K (1 - e) / e, for some 25 protocols and an e of a thousandth
FADING = 0.95  # about the last twenty flows count: enough to outvote mistakes, and few enough to follow a change


@inline
def vote(service: ServiceRow, verdict: VerdictRow, numbers: Array) -> None:
    """Add one flow. `numbers` has the inventory's number for each of the model's classes."""
    service.flows += 1
    for i in range(CANDIDATES):
        service.evidence[i] *= FADING
    _support(service, numbers[verdict.best], evidence_of(verdict.confidence, verdict))
    _support(service, NO_PROTOCOL, evidence_of(verdict.of_none, verdict))
    for rank in range(RIVALS):
        if verdict.rivals[rank] != NO_CLASS:
            _support(service, numbers[verdict.rivals[rank]], evidence_of(verdict.of_rivals[rank], verdict))


@inline
def evidence_of(probability: float, verdict: VerdictRow) -> float:
    """In nats: what a flow says for a protocol to which its verdict gives this probability."""
    if probability <= verdict.of_each_other:
        return 0.0
    return math.log((1 + COUPLING * probability) / (1 + COUPLING * verdict.of_each_other))


@inline
def flows_that_count(service: ServiceRow) -> float:
    """The sum of its flows' faded weights."""
    return float((1 - FADING ** float(service.flows)) / (1 - FADING))


@inline
def _support(service: ServiceRow, protocol: int, evidence: float) -> None:
    """As in Misra and Gries's counters, a newcomer wears the weakest down, and takes its place with what is left."""

    weakest = 0
    for i in range(CANDIDATES):
        if service.candidates[i] == protocol:
            service.evidence[i] += evidence
            return
        if service.evidence[i] < service.evidence[weakest]:
            weakest = i
    if evidence > service.evidence[weakest]:
        service.candidates[weakest] = protocol
    service.evidence[weakest] = abs(evidence - service.evidence[weakest])


@inline
def consensus(service: ServiceRow) -> int:
    """The protocol that is likelier than all others together, or `NO_PROTOCOL`."""
    top = 0
    for i in range(CANDIDATES):
        if service.evidence[i] > service.evidence[top]:
            top = i
    total_odds = 0.0  # relative to the top's
    for i in range(CANDIDATES):
        total_odds += math.exp(service.evidence[i] - service.evidence[top])
    return int64(service.candidates[top]) if total_odds <= 2 else NO_PROTOCOL


@inline
def keep_only(service: ServiceRow, protocol: int) -> None:
    """Forget the evidence for every other."""
    for i in range(CANDIDATES):
        if service.candidates[i] != protocol:
            service.evidence[i] = 0
