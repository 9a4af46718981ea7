"""Whether a service has lastingly changed its protocol, by its flows' own labels.

A flow of another protocol starts a challenge. The challenger's lead is a CUSUM: it gains one with each of its own
flows, and loses with every other. If it falls to zero the challenge has failed, and if it is high enough the challenger
becomes the usual protocol. That is worth a notice only if the service was settled, and has not just gone back.
"""

from trafficd.core.jit import inline, int64
from trafficd.core.times import DAY
from trafficd.inventory.consensus import keep_only
from trafficd.inventory.service import NO_PROTOCOL, ServiceRow

SETTLED = 16  # flows of the usual protocol that make a service settled: more than one run of mistakes
PURITY = 3  # and it must have so many of them for each of another, or it is a mixture
MIN_LEAD = 16  # that is a change: as much as it took to settle
MAX_LEAD = 60  # each earlier stray adds one to the lead that is needed, up to this, since mixtures come in bursts
SETBACK = 3  # that a usual flow costs the challenger, which so gains only if it is as pure as `PURITY`
MEMORY = 1000  # flows; past it the counts are halved, so that old strays are forgiven
FORMERS_KEPT = 30 * DAY  # after a change, so that daily and weekly swings are reported once


@inline
def follow(service: ServiceRow, label: int) -> int:
    """Take a flow's label. If that completes a change worth a notice, returns the protocol left, else `NO_PROTOCOL`."""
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
        service.agreeing //= 2
        service.straying //= 2

    needed = service.agreeing + 1  # to replace a protocol that never settled
    if service.agreeing >= SETTLED:
        needed = min(MIN_LEAD + service.straying, MAX_LEAD)
    return _promote_challenger(service) if service.lead >= needed else NO_PROTOCOL


@inline
def _promote_challenger(service: ServiceRow) -> int:
    """It becomes the usual protocol. Returns the one before, if this is worth a notice."""
    before, formers = int64(service.usual), service.formers
    if service.last_seen - service.changed > FORMERS_KEPT:
        formers[0] = formers[1] = NO_PROTOCOL
    was_settled = service.agreeing >= max(SETTLED, PURITY * service.straying)
    goes_back = service.challenger in (formers[0], formers[1])

    if was_settled:
        if formers[0] != service.challenger:
            formers[1] = formers[0]
        formers[0] = before
        service.changed = service.last_seen
        keep_only(service, service.challenger)
        service.straying = service.held_agreeing
    else:  # all that came before counts against the new one too
        service.straying += service.agreeing + service.held_agreeing
    service.usual = service.challenger
    service.agreeing = service.held_straying
    service.lead = service.held_agreeing = service.held_straying = 0
    return before if was_settled and not goes_back else NO_PROTOCOL
