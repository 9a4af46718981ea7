"""What is fitted on flows left out of training: the channels' weights, the confidence and the cascade."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import Codebook
from trafficd.classify.confidence import BIAS, LOG_ODDS, MIN_LOGIT, PREDICTORS, UNANSWERED, find_best
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.config import ClassifierSettings
from trafficd.core.jit import kernel
from trafficd.core.rows import Array
from trafficd.core.sequences import Sequences
from trafficd.core.verdicts import CONFIDENT, NO_CLASS, VerdictRow
from trafficd.hmm.bank import SCALE, SIDE_PAIRS, Bank, transition_row
from trafficd.hmm.mixture import add_ungapped
from trafficd.hmm.search import Cascade
from trafficd.hmm.symbols import CHANNELS, Symbols

# A channel's scores are multiplied by a weight, since channels are not really independent. None is worth more than 1.
WEIGHT_CHOICES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
MIN_MAIN_WEIGHT = 0.2  # of the first channel and of the transitions, without which there would be no model
MAX_OPTIONAL_WEIGHT = 0.4  # of the others; what more they earn on held-out flows does not carry to other networks
FITTING_WEIGHT = 0.5  # that of the banks on which the weights are fitted; at 1, bytes would saturate
MIN_SAVING = 0.003  # the share of the loss that a further channel must save to be kept; less may be chance
MISLABELLED = 1e-3  # added to each posterior, so that one hopeless flow cannot decide the weights

# Until the data says otherwise, the confidence is the posterior as it stands.
PRIOR_COEFFICIENTS = np.eye(PREDICTORS)[LOG_ODDS]
# That prior's pull, in groups. What the other predictors teach holds on other networks only if much data taught it.
RIDGES = np.where(np.isin(np.arange(PREDICTORS), (BIAS, LOG_ODDS, UNANSWERED)), 2.0, 2000.0)
CLASS_RIDGE = 4.0  # on a class's own bias
CAUTION = 0.85  # on the fitted log-odds: flows of another network are harder than those that are held out
NEWTON_STEPS, NEWTON_DAMPING = 40, 0.5  # half steps cannot overshoot where classes are separable
UNSEEN_SHARE = 0.1  # the weight of a flow as a stand-in for an unknown protocol, beside its own of 1
# The threshold stays between "likelier right than wrong" and "sure enough to act on".
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.5, CONFIDENT

MIN_AGREEMENT = 0.996  # of a cascade with the exhaustive bank: a little above the 99.5% that the tests hold it to
CASCADES = [  # from fastest to most thorough
    Cascade(lead=7.0, drop=10.0, beam=5.0, max_survivors=4),
    Cascade(lead=8.0, drop=12.0, beam=6.0, max_survivors=6),
    Cascade(lead=9.0, drop=16.0, beam=7.0, max_survivors=8),
    Cascade(lead=12.0, drop=20.0, beam=8.0, max_survivors=12),
    Cascade(lead=18.0, drop=24.0, beam=8.0, max_survivors=12),
]


class HeldOut(NamedTuple):
    """Flows that a model has not seen."""

    sequences: Sequences
    classes: Array
    weights: Array


def fit_weights(banks: list[Bank], codebooks: list[Codebook], held: list[HeldOut]) -> Array:
    """The weight of each channel, and last that of the transitions, under which the right classes are likeliest.

    Two rounds of coordinate descent on the cross-entropy of the ungapped scores. Each bank has its own codebook and
    held-out flows.
    """
    parts = [
        _ungapped_parts(bank, codebook.encode(flows.sequences, len(bank.ungapped)))
        for bank, codebook, flows in zip(banks, codebooks, held, strict=True)
    ]
    rights = [bank.classes == flows.classes[:, None] for bank, flows in zip(banks, held, strict=True)]

    def loss(weights: Array) -> float:
        total = 0.0
        for part, is_right, flows in zip(parts, rights, held, strict=True):
            scores = np.tensordot(weights.astype(np.float32), part, 1)
            odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))  # denormal numbers are slow
            posterior = (odds * is_right).sum(axis=1) / odds.sum(axis=1)
            total -= flows.weights @ np.log(posterior + MISLABELLED)
        return total

    is_weighed = np.append(codebooks[0].features > 0, True)
    weights: Array = is_weighed * MIN_MAIN_WEIGHT
    for _ in range(2):
        for part in np.flatnonzero(is_weighed):
            is_optional = 0 < part < CHANNELS
            least, most = (0.0, MAX_OPTIONAL_WEIGHT) if is_optional else (MIN_MAIN_WEIGHT, 1.0)
            choices = [choice for choice in WEIGHT_CHOICES if least <= choice <= most]
            is_this = np.arange(len(weights)) == part
            losses = np.array([loss(np.where(is_this, choice, weights)) for choice in choices])
            is_useless = is_optional and losses.min() > losses[0] - MIN_SAVING * abs(losses[0])
            weights[part] = 0 if is_useless else choices[losses.argmin()]
    return weights


def _ungapped_parts(bank: Bank, symbols: Symbols) -> Array:
    """[channel or transitions, sequence, profile]: what each adds to the ungapped score, in nats at weight one."""
    profiles, sides = len(bank.priors), symbols.sides.astype(int)
    last_sides = np.where(symbols.positions > 0, np.roll(sides, 1), 0)
    transition_rows = transition_row(bank.ungapped.shape[1] - SIDE_PAIRS, last_sides, sides)
    parts = np.zeros((CHANNELS + 1, len(symbols.lengths), bank.ungapped.shape[2]), np.float32)
    for part, rows in zip(parts, [*symbols.codes.T, transition_rows], strict=True):
        add_ungapped(part, bank.ungapped, rows.astype(int), symbols.bounds)
    parts[CHANNELS, :, :profiles] += SCALE * (bank.priors + bank.length_scores[symbols.lengths])
    return np.asarray(parts[:, :, :profiles] / (SCALE * FITTING_WEIGHT))


class _Scored(NamedTuple):
    """Held-out flows, with the scores of the classes."""

    scores: Array  # [flow, class]
    lengths: Array  # in symbols
    one_sided: Array
    classes: Array
    weights: Array

    @staticmethod
    def join(parts: list["_Scored"]) -> "_Scored":
        return _Scored(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: Array) -> "_Scored":
        return _Scored(*(column[chosen] for column in self))


def fit_confidence(models: list[Submodel], held: list[HeldOut], rejection: float) -> tuple[Array, float]:
    """The logistic curve of each class, and the least confidence that gives a label.

    That threshold rejects this share of the flows of `other`: of those with data from both sides, if there are any.
    """
    other = len(models[0].classes)
    scored = _Scored.join([_score(model, flows) for model, flows in zip(models, held, strict=True)])
    own_scores = scored.scores[np.arange(len(scored.classes)), scored.classes]
    flows = scored.take(np.isfinite(own_scores))  # else the model that scored it never saw its class
    if other not in scored.classes:
        flows = _Scored.join([flows, _as_unseen_protocols(scored)])

    best, predictors = _find_all_best(flows)
    coefficients = CAUTION * _fit_logistic(predictors, best, best == flows.classes, flows.weights, other)
    is_other = flows.classes == other
    if (is_other & ~flows.one_sided).any():
        is_other &= ~flows.one_sided
    if not is_other.any():
        return coefficients, LOWEST_THRESHOLD
    confidences = _sigmoid((predictors[is_other] * coefficients[best[is_other]]).sum(axis=1))
    threshold = np.quantile(confidences, rejection, weights=flows.weights[is_other], method="inverted_cdf")
    return coefficients, float(np.clip(threshold, LOWEST_THRESHOLD, HIGHEST_THRESHOLD))


def _score(model: Submodel, flows: HeldOut) -> _Scored:
    scores = np.zeros((len(flows.classes), len(model.classes) + 1))
    verdicts = Scorer(model, ClassifierSettings(exhaustive=True)).classify(flows.sequences, scores)
    scores[:, :-1][:, np.diff(model.bank.class_bounds)[:-1] == 0] = -np.inf  # the classes that it never saw
    one_sided = ~flows.sequences.cut(verdicts[VerdictRow.packets_read]).are_two_sided
    return _Scored(scores, verdicts[VerdictRow.symbols_read], one_sided, flows.classes, flows.weights)


def _as_unseen_protocols(flows: _Scored) -> _Scored:
    """For want of examples of `other`: with its own class's score hidden, a flow is like one of no known class."""
    is_own = np.arange(flows.scores.shape[1]) == flows.classes[:, None]
    hidden = flows._replace(scores=np.where(is_own, -np.inf, flows.scores), weights=UNSEEN_SHARE * flows.weights)
    has_another_class = np.isfinite(hidden.scores[:, :-1]).any(axis=1)
    return hidden.take(np.flatnonzero(has_another_class))


def _find_all_best(flows: _Scored) -> tuple[Array, Array]:
    """Each flow's best class, and its predictors."""
    best, predictors = np.zeros(len(flows.scores), int), np.zeros((len(flows.scores), PREDICTORS))
    _fill_best(flows.scores, flows.lengths, flows.one_sided, best, predictors)
    return best, np.nan_to_num(predictors, nan=0.0, neginf=MIN_LOGIT)


@kernel
def _fill_best(scores: Array, lengths: Array, one_sided: Array, best: Array, predictors: Array) -> None:
    for i in range(len(scores)):
        best[i] = find_best(scores[i], lengths[i], one_sided[i], predictors[i])


def _sigmoid(logits: Array) -> Array:
    """In a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _fit_logistic(predictors: Array, best: Array, is_right: Array, weights: Array, classes: int) -> Array:
    """[class, predictor]: ridge regression by Newton's method, with shared slopes and a bias for each class."""
    design = np.hstack((predictors, np.eye(classes)[best]))
    prior = np.append(PRIOR_COEFFICIENTS, np.zeros(classes))
    ridge = np.append(RIDGES, np.full(classes, CLASS_RIDGE))
    fitted = np.zeros_like(prior)
    for _ in range(NEWTON_STEPS):
        p = _sigmoid(design @ fitted)
        gradient = design.T @ (weights * (is_right - p)) - ridge * (fitted - prior)
        hessian = design.T * (weights * p * (1 - p)) @ design + np.diag(ridge)
        fitted += NEWTON_DAMPING * np.linalg.solve(hessian, gradient)
    coefficients = np.tile(fitted[:PREDICTORS], (classes, 1))
    coefficients[:, BIAS] += fitted[PREDICTORS:]
    return coefficients


def fit_cascade(models: list[Submodel], held: list[HeldOut]) -> Cascade:
    """The fastest cascade that gives the exhaustive bank's labels."""

    def labels(cascade: Cascade) -> Array:
        parts = []
        for model, flows in zip(models, held, strict=True):
            verdicts = Scorer(replace(model, cascade=cascade)).classify(flows.sequences)
            parts.append(np.where(verdicts[VerdictRow.reason], NO_CLASS, verdicts[VerdictRow.best]))
        return np.concatenate(parts)

    exhaustive = labels(Cascade())
    for cascade in CASCADES:
        # One more flow is taken to disagree, so that a few cannot vouch for a fast cascade.
        if (labels(cascade) == exhaustive).sum() / (len(exhaustive) + 1) >= MIN_AGREEMENT:
            return cascade
    return CASCADES[-1]
