"""One service's consensus.

A service's flows are neighbours in a hidden Markov random field with a Potts prior: each has the service's protocol,
except that a share e of them has any of the K. Summing a flow's own protocol out leaves log(1 + q(c) K (1 - e) / e) as
its evidence for protocol c, where q is what its HMM scores say. So with each flow,

    evidence[c] = FADING * evidence[c] + log(1 + COUPLING * q(c))

Only the strongest few protocols are kept.
"""

import math

from trafficd.core.jit import inline, int64
from trafficd.inventory.service import CANDIDATES, NO_PROTOCOL, ServiceRow

COUPLING = 250.0  # K (1 - e) / e, for some 27 protocols and an e of a tenth
FADING = 0.95  # about the last twenty flows count: enough to outvote mistakes, and few enough to follow a change


@inline
def vote(service: ServiceRow, best: int, rival: int, confidence: float) -> None:
    """Add one flow. What is not its best class's goes to the rival, up to as much again, and the rest to none."""
    for i in range(CANDIDATES):
        service.evidence[i] *= FADING
    for_rival = 0.0 if rival == NO_PROTOCOL else min(confidence, 1 - confidence)
    _support(service, NO_PROTOCOL, 1 - confidence - for_rival)
    _support(service, rival, for_rival)
    _support(service, best, confidence)


@inline
def _support(service: ServiceRow, protocol: int, probability: float) -> None:
    """As in Misra and Gries's counters, a newcomer wears the weakest down, and takes its place with what is left."""
    evidence = math.log1p(COUPLING * max(probability, 0.0))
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
