"""One service's consensus, and whether it has lastingly changed.

A service's connections are neighbours in a hidden Markov random field with a Potts prior: each has the
service's protocol, except that a share e of them has any of the K. Summing a connection's own protocol out
leaves log(1 + q(c) K (1 - e) / e) as its evidence for protocol c, where q is what its HMM scores say. These add up
to the service's field. Old evidence fades, and only the strongest few protocols are kept.
"""

import math

from trafficd.jit import inline, wide
from trafficd.records import Row, row

NONE = 0  # the number of "no protocol that the model knows"
CANDIDATES = 4
COUPLING = 250.0  # K (1 - e) / e, for some 27 protocols and an e of a tenth
FADING = 0.95  # for each connection

SETTLED, PURITY = 12, 3  # connections of the usual protocol, and how many of them for each of another
LASTING, SETBACK = 14, 3  # a challenger's lead that is a change, and what a usual connection takes from it
LONGEST = 60  # each earlier stray adds one to the lead that is needed, up to this, since mixtures come in bursts
MEMORY = 1000  # connections

SERVICE = row(
    high="i8",
    low="i8",
    tenant="i8",
    port="u2",
    version="u1",
    flows="i8",
    bytes="i8",
    first="i8",
    last="i8",
    candidates=("i2", CANDIDATES),
    field=("f4", CANDIDATES),
    # What the connections' own labels have been:
    usual="i2",
    agreeing="i4",
    straying="i4",
    challenger="i2",
    lead="i4",
    disputed=("i4", 2),  # agreeing and straying since the challenge began, which count once it has failed
    former="i2",
)


@inline
def vote(service: Row, best: int, rival: int, confidence: float) -> None:
    """What is not the best class's goes to its rival, up to as much again, and the rest to no protocol."""
    for i in range(CANDIDATES):
        service.field[i] *= FADING
    second = 0.0 if rival == NONE else min(confidence, 1 - confidence)
    _support(service, NONE, 1 - confidence - second)
    _support(service, rival, second)
    _support(service, best, confidence)


@inline
def _support(service: Row, protocol: int, probability: float) -> None:
    """A newcomer wears the weakest candidate down, and takes its place with what is left."""
    evidence, weakest = math.log1p(COUPLING * max(probability, 0.0)), 0
    for i in range(CANDIDATES):
        if service.candidates[i] == protocol:
            service.field[i] += evidence
            return
        weakest = i if service.field[i] < service.field[weakest] else weakest
    if evidence > service.field[weakest]:
        service.candidates[weakest] = protocol
    service.field[weakest] = abs(evidence - service.field[weakest])


@inline
def consensus(service: Row) -> int:
    """The protocol that is likelier than all others together, or `NONE`."""
    top, total = 0, 0.0
    for i in range(CANDIDATES):
        top = i if service.field[i] > service.field[top] else top
    for i in range(CANDIDATES):
        total += math.exp(service.field[i] - service.field[top])
    return wide(service.candidates[top]) if total <= 2 else NONE


@inline
def follow(service: Row, label: int) -> int:
    """Take a connection's own label. If that completes a change, returns the protocol left behind, else `NONE`."""
    service.disputed[wide(label != service.usual)] += 1
    if label == service.usual:
        service.lead = max(service.lead - SETBACK, 0)
    else:
        if service.lead == 0:
            service.challenger = label
        service.lead += 1 if label == service.challenger else -1
    if service.lead == 0:
        service.agreeing += service.disputed[0]
        service.straying += service.disputed[1]
        service.disputed[0] = service.disputed[1] = 0
    if service.agreeing + service.straying > MEMORY:
        service.agreeing, service.straying, service.former = service.agreeing // 2, service.straying // 2, NONE
    needed = min(LASTING + service.straying, LONGEST) if service.agreeing >= SETTLED else service.agreeing + 1
    return _succeed(service) if service.lead >= needed else NONE


@inline
def _succeed(service: Row) -> int:
    """The challenger becomes the usual protocol. Going back to the one before is a mixture's habit, not news."""
    was = wide(service.usual)
    settled = service.agreeing >= max(SETTLED, PURITY * service.straying)
    news = settled and service.challenger != service.former
    service.straying = service.disputed[0] + (0 if settled else service.straying + service.agreeing)
    service.former = was if settled else service.former
    service.usual, service.agreeing = service.challenger, service.disputed[1]
    service.lead = service.disputed[0] = service.disputed[1] = 0
    for i in range(CANDIDATES):
        service.field[i] *= not settled or service.candidates[i] == service.usual
    return was if news else NONE
