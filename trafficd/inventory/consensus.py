"""One service's consensus, and whether it has lastingly changed.

A service's connections are neighbours in a hidden Markov random field with a Potts prior: each has the
service's protocol, except that a share e of them has any of the K. Summing a connection's own protocol out
leaves log(1 + q(c) K (1 - e) / e) as its evidence for protocol c, where q is what its HMM scores say. These add up
to the service's field. Old evidence fades, and only the strongest few protocols are kept.
"""

import math

from trafficd.jit import inline, wide
from trafficd.records import SECOND, Row, row

NONE = 0  # the number of "no protocol that the model knows"
CANDIDATES = 4
COUPLING = 250.0  # K (1 - e) / e, for some 27 protocols and an e of a tenth
FADING = 0.95  # for each connection

SETTLED, PURITY = 16, 3  # connections of the usual protocol, and how many of them for each of another
LASTING, SETBACK = 16, 3  # a challenger's lead that is a change, and what a usual connection takes from it
LONGEST = 60  # each earlier stray adds one to the lead that is needed, up to this, since mixtures come in bursts
MEMORY = 1000  # connections
FAMILIAR = 30 * 86400 * SECOND  # so long after a change, a protocol of before is no news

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
    held_agreeing="i4",  # since the challenge began; these two count once it has failed
    held_straying="i4",
    formers=("i2", 2),
    changed="i8",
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
    if label == service.usual:
        service.held_agreeing += 1
        service.lead = max(service.lead - SETBACK, 0)
    elif label == service.challenger or service.lead == 0:
        service.challenger = label
        service.held_straying += 1
        service.lead += 1
    else:
        service.lead -= 1
    if service.lead == 0:
        service.agreeing += service.held_agreeing
        service.straying += service.held_straying
        service.held_agreeing = service.held_straying = 0
    if service.agreeing + service.straying > MEMORY:
        service.agreeing, service.straying = service.agreeing // 2, service.straying // 2
    needed = min(LASTING + service.straying, LONGEST) if service.agreeing >= SETTLED else service.agreeing + 1
    return _succeed(service) if service.lead >= needed else NONE


@inline
def _succeed(service: Row) -> int:
    """The challenger becomes the usual protocol. Going back to one of before is a mixture's habit, not news."""
    was, formers = wide(service.usual), service.formers
    if service.last - service.changed > FAMILIAR:
        formers[0] = formers[1] = NONE
    settled = service.agreeing >= max(SETTLED, PURITY * service.straying)
    news = settled and service.challenger != formers[0] and service.challenger != formers[1]
    if settled:
        formers[1] = formers[1] if formers[0] == service.challenger else formers[0]
        formers[0], service.changed = was, service.last
        for i in range(CANDIDATES):
            service.field[i] *= service.candidates[i] == service.challenger
    service.straying = service.held_agreeing + (0 if settled else service.straying + service.agreeing)
    service.usual, service.agreeing = service.challenger, service.held_straying
    service.lead = service.held_agreeing = service.held_straying = 0
    return was if news else NONE
