"""From the scores of the classes to the probability that the best one is right.

Raw posteriors of HMMs are far too sure of themselves, so a logistic regression, fitted on held-out flows, maps a few
predictors to a probability, as in Platt scaling:

    confidence = 1 / (1 + exp(-sum of coefficient[i] * predictor[i]))

Scores are by class, in nats, and the last is that of `other` and the background together.
"""

import math

from trafficd.core.jit import inline
from trafficd.core.rows import Array
from trafficd.core.verdicts import NO_CLASS, RIVALS, VerdictRow
from trafficd.hmm.trellis import IMPOSSIBLE, log_add

# The predictors. Stored models have their coefficients in this order.
BIAS = 0  # always 1
MARGIN = 1  # nats by which the best class beats all the other real classes together
OVER_OTHER = 2  # nats by which it beats `other` and the background
FIT = 3  # its score for each symbol
BREVITY = 4  # 1 for two symbols or fewer, and falling towards 0
LOG_ODDS = 5  # nats by which it beats everything else together
UNANSWERED = 6  # as `BREVITY` if only one side sent data, and otherwise 0
PREDICTORS = 7

DECISIVE = 6.0  # nats, or odds of 400 to 1; more adds little, so the cascade need not find a rival further behind
MAX_FIT = 2.0  # nats a symbol; a few exact sizes can score far more, which must not outweigh a close rival
MIN_LOGIT = -50.0  # below it the confidence is 0, and `exp` might overflow
MAX_BEHIND = 8.0  # nats that a class is taken to be behind the runner-up; scores cannot tell which bad fit is the worse


@inline
def find_best(scores: Array, n: int, one_sided: bool, predictors: Array) -> int:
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
    predictors[LOG_ODDS] = _advantage(scores[best], log_add(rivals, scores[-1]))
    predictors[UNANSWERED] = predictors[BREVITY] if one_sided else 0.0
    return best


@inline
def _advantage(score: float, rival: float) -> float:
    """`score - rival`, levelling off smoothly at `DECISIVE`."""
    return -log_add(rival - score, -DECISIVE)


@inline
def share_the_rest(scores: Array, best: int, numbers: Array, odds: Array, verdict: VerdictRow) -> None:
    """Share what the verdict's confidence leaves among the other classes, by their odds, and list its rivals.

    `numbers` has the model's number for each class, and `odds` is room for one value for each score.
    """
    classes, second = len(scores) - 1, IMPOSSIBLE
    for c in range(len(scores)):
        if c != best:
            second = max(second, scores[c])
    total = 0.0
    for c in range(len(scores)):
        behind = second - scores[c]
        odds[c] = math.exp(-behind) if behind < MAX_BEHIND else math.exp(-MAX_BEHIND)
        if c != best:
            total += odds[c]
    scale = (1 - verdict.confidence) / total
    verdict.of_none = odds[classes] * scale

    odds[best] = 0  # as are the rivals', once they are listed
    for rank in range(RIVALS):
        rival = best
        for c in range(classes):
            if odds[c] > odds[rival]:
                rival = c
        verdict.rivals[rank] = NO_CLASS if rival == best else numbers[rival]
        verdict.of_rivals[rank] = odds[rival] * scale
        odds[rival] = 0
    unlisted = 0.0
    for c in range(classes):
        unlisted += odds[c]
    verdict.of_each_other = unlisted * scale / max(classes - 1 - RIVALS, 1)


@inline
def confidence(predictors: Array, coefficients: Array) -> float:
    """The logistic curve."""
    logit = 0.0
    for i in range(PREDICTORS):
        logit += predictors[i] * coefficients[i]
    return 1 / (1 + math.exp(-logit)) if logit > MIN_LOGIT else 0.0
