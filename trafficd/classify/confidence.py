"""From the scores of the classes to the probability that the best one is right.

Raw posteriors of HMMs are far too sure of themselves, so a logistic regression, fitted on held-out flows, maps a few
predictors to a probability, as in Platt scaling:

    confidence = 1 / (1 + exp(-sum of coefficient[i] * predictor[i]))

Scores are by class, in nats, and the last is that of `other` and the background together.
"""

import math

from trafficd.core.jit import inline
from trafficd.core.rows import Array
from trafficd.hmm.trellis import IMPOSSIBLE, log_add

# The predictors. Stored models have their coefficients in this order.
BIAS = 0  # always 1
MARGIN = 1  # nats by which the best class beats all the other real classes together
OVER_OTHER = 2  # nats by which it beats `other` and the background
FIT = 3  # its score for each symbol
BREVITY = 4  # 1 for two symbols or fewer, and falling towards 0
PREDICTORS = 5

DECISIVE = 6.0  # nats, or odds of 400 to 1; more adds little, so the cascade need not find a rival further behind
MAX_FIT = 2.0  # nats a symbol; a few exact sizes can score far more, which must not outweigh a close rival
MIN_LOGIT = -50.0  # below it the confidence is 0, and `exp` might overflow


@inline
def find_best(scores: Array, n: int, predictors: Array) -> int:
    """Returns the best real class after n symbols, and fills in its predictors."""
    best, rivals = 0, IMPOSSIBLE
    for c in range(1, len(scores) - 1):
        if scores[c] > IMPOSSIBLE:
            rivals = log_add(rivals, min(scores[c], scores[best]))  # the loser of the two
            if scores[c] > scores[best]:
                best = c
    predictors[BIAS] = 1.0
    predictors[MARGIN] = _advantage(scores[best], rivals)
    predictors[OVER_OTHER] = _advantage(scores[best], scores[-1])
    predictors[FIT] = min(scores[best] / n, MAX_FIT)
    predictors[BREVITY] = 2 / max(n, 2)
    return best


@inline
def _advantage(score: float, rival: float) -> float:
    """`score - rival`, levelling off smoothly at `DECISIVE`."""
    return -log_add(rival - score, -DECISIVE)


@inline
def runner_up(scores: Array, best: int) -> int:
    """The next best, which may be the last: none of the real classes."""
    rival = len(scores) - 1
    for c in range(len(scores) - 1):
        if c != best and scores[c] > scores[rival]:
            rival = c
    return rival


@inline
def confidence(predictors: Array, coefficients: Array) -> float:
    """The logistic curve."""
    logit = 0.0
    for i in range(PREDICTORS):
        logit += predictors[i] * coefficients[i]
    return 1 / (1 + math.exp(-logit)) if logit > MIN_LOGIT else 0.0
