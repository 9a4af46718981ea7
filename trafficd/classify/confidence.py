"""From the scores of the classes to the probability that the best one is right: a logistic curve."""

import math

from trafficd.hmm.trellis import IMPOSSIBLE, combine
from trafficd.jit import inline
from trafficd.records import Array

BIAS, MARGIN, LEAD, FIT, BREVITY = range(5)
EVIDENCE = 5
DECISIVE = 6.0  # nats; more adds little, so the cascade need not find a rival that is further behind


@inline
def weigh(scores: Array, n: int, evidence: Array) -> int:
    """Returns the best real class after n symbols, and fills in the evidence for it."""
    best, rivals = 0, IMPOSSIBLE
    for c in range(1, len(scores) - 1):
        if scores[c] > IMPOSSIBLE:
            rivals = combine(rivals, min(scores[c], scores[best]), True)
            best = c if scores[c] > scores[best] else best
    evidence[BIAS] = 1.0
    evidence[MARGIN] = -combine(rivals - scores[best], -DECISIVE, True)
    evidence[LEAD] = -combine(scores[-1] - scores[best], -DECISIVE, True)  # over `other` and the background
    evidence[FIT] = min(scores[best] / n, 2.0)
    evidence[BREVITY] = 2 / max(n, 2)
    return best


@inline
def runner_up(scores: Array, best: int) -> int:
    rival = len(scores) - 1
    for c in range(len(scores) - 1):
        rival = c if c != best and scores[c] > scores[rival] else rival
    return rival


@inline
def confidence(evidence: Array, coefficients: Array) -> float:
    logit = 0.0
    for i in range(EVIDENCE):
        logit += evidence[i] * coefficients[i]
    return 1 / (1 + math.exp(-logit)) if logit > -50 else 0.0
