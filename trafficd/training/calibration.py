"""What is fitted on flows left out of training: the streams' weights, the confidence and the cascade."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.confidence import EVIDENCE, weigh
from trafficd.classify.model import Model
from trafficd.config import ClassifierSettings
from trafficd.hmm.bank import SCALE, Bank
from trafficd.hmm.mixture import add_ungapped
from trafficd.hmm.search import Cascade
from trafficd.hmm.symbols import STREAMS, Symbols
from trafficd.jit import kernel
from trafficd.records import NO_CLASS, Array, Reason, Sequences

WEIGHTS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
UNIT_WEIGHT = 0.5  # that of the banks on which the weights are fitted; at 1, bytes would saturate
WORTH = 0.003  # the share of the loss that a further stream must save to be kept

COEFFICIENTS = np.array([-3.0, 0.6, 0.6, 0.5, 0.0])  # believed until the data says otherwise
STIFFNESS, CLASS_STIFFNESS = 2.0, 4.0
UNSEEN_SHARE = 0.1
LEAST_CONFIDENCE, MOST_CONFIDENCE = 0.5, 0.9

AGREEMENT = 0.996
CASCADES = [  # from fastest to most thorough
    Cascade(7.0, 10.0, 5.0, 4),
    Cascade(8.0, 12.0, 6.0, 6),
    Cascade(9.0, 16.0, 7.0, 8),
    Cascade(12.0, 20.0, 8.0, 12),
]


class HeldOut(NamedTuple):
    """Flows that a model has not seen."""

    sequences: Sequences
    symbols: Symbols
    classes: Array
    weights: Array


def fit_weights(banks: list[Bank], held: list[HeldOut], in_use: Array) -> Array:
    """The weight of each stream, and last that of the transitions, under which the right classes are likeliest."""
    parts = [_ungapped_parts(bank, flows.symbols) for bank, flows in zip(banks, held, strict=True)]
    rights = [bank.classes == flows.classes[:, None] for bank, flows in zip(banks, held, strict=True)]

    def loss(weights: Array) -> float:
        total = 0.0
        for part, right, flows in zip(parts, rights, held, strict=True):
            scores = np.tensordot(weights.astype(np.float32), part, 1)
            odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
            total -= flows.weights @ np.log((odds * right).sum(axis=1) / odds.sum(axis=1) + 1e-3)
        return total

    weights: Array = np.append(in_use, True) * 0.2
    for _ in range(2):
        for stream in np.flatnonzero(np.append(in_use, True)):
            options = WEIGHTS if 0 < stream < STREAMS else WEIGHTS[4:]
            losses = np.array([loss(np.where(np.arange(STREAMS + 1) == stream, w, weights)) for w in options])
            useless = options[0] == 0 and losses.min() > losses[0] - WORTH * abs(losses[0])
            weights[stream] = 0 if useless else options[losses.argmin()]
    return weights


def _ungapped_parts(bank: Bank, symbols: Symbols) -> Array:
    """[stream or transitions, sequence, profile], at weight one."""
    profiles, codewords, _ = bank.emissions.shape
    sides = symbols.sides.astype(int)
    steps = codewords + 2 * np.where(symbols.positions > 0, np.roll(sides, 1), 0) + sides
    parts = np.zeros((STREAMS + 1, len(symbols.lengths), bank.ungapped.shape[2]), np.float32)
    for part, codes in zip(parts, [*symbols.codes.T, steps], strict=True):
        add_ungapped(part, bank.ungapped, codes.astype(int), symbols.bounds)
    parts[STREAMS, :, :profiles] += SCALE * (bank.priors + bank.stops[symbols.lengths])
    return np.asarray(parts[:, :, :profiles] / (SCALE * UNIT_WEIGHT))


def fit_confidence(models: list[Model], held: list[HeldOut], rejection: float) -> tuple[Array, float]:
    """The logistic curve of each class, and the least confidence that gives a label.

    Without examples of `other`, each flow also stands in for a protocol never seen, by hiding its own class's score.
    """
    other = len(models[0].classes)
    scored = [_score(model, flows) for model, flows in zip(models, held, strict=True)]
    scores, lengths, classes, weights = (np.concatenate(column) for column in zip(*scored, strict=True))
    taught = np.isfinite(scores[np.arange(len(scores)), classes])
    hidden = np.where(np.arange(other + 1) == classes[:, None], -np.inf, scores)
    unseen = (classes != other) & np.isfinite(hidden[:, :-1]).any(axis=1) & (other not in classes)
    best, evidence = _evidence(
        np.concatenate((scores[taught], hidden[unseen])), np.append(lengths[taught], lengths[unseen])
    )
    right = best == np.append(classes[taught], classes[unseen])
    coefficients = _logistic(evidence, best, right, np.append(weights[taught], UNSEEN_SHARE * weights[unseen]), other)

    others = np.flatnonzero(classes[taught] == other)
    if not len(others):
        return coefficients, LEAST_CONFIDENCE
    confidences = _sigmoid((evidence[others] * coefficients[best[others]]).sum(axis=1))
    cut = np.quantile(confidences, rejection, weights=weights[taught][others], method="inverted_cdf")
    return coefficients, float(np.clip(cut, LEAST_CONFIDENCE, MOST_CONFIDENCE))


def _score(model: Model, flows: HeldOut) -> tuple[Array, Array, Array, Array]:
    scores = np.zeros((len(flows.classes), len(model.classes) + 1))
    verdicts = Classifier(model, ClassifierSettings(exhaustive=True)).classify(flows.sequences, scores)
    kept = verdicts["reason"] != Reason.TOO_SHORT
    return scores[kept], verdicts["symbols"][kept], flows.classes[kept], flows.weights[kept]


def _evidence(scores: Array, lengths: Array) -> tuple[Array, Array]:
    best, evidence = np.zeros(len(scores), int), np.zeros((len(scores), EVIDENCE))
    _weigh_all(scores, lengths, best, evidence)
    return best, np.nan_to_num(evidence, nan=0.0, neginf=-50.0)


@kernel
def _weigh_all(scores: Array, lengths: Array, best: Array, evidence: Array) -> None:
    for i in range(len(scores)):
        best[i] = weigh(scores[i], lengths[i], evidence[i])


def _sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _logistic(evidence: Array, best: Array, right: Array, weights: Array, classes: int) -> Array:
    """Ridge regression by Newton's method: shared slopes, and a bias for each class."""
    design = np.hstack((evidence, np.eye(classes)[best]))
    believed = np.append(COEFFICIENTS, np.zeros(classes))
    stiffness = np.append(np.full(EVIDENCE, STIFFNESS), np.full(classes, CLASS_STIFFNESS))
    fitted = np.zeros_like(believed)
    for _ in range(40):
        p = _sigmoid(design @ fitted)
        slope = design.T @ (weights * (right - p)) - stiffness * (fitted - believed)
        fitted += 0.5 * np.linalg.solve(design.T * (weights * p * (1 - p)) @ design + np.diag(stiffness), slope)
    coefficients = np.tile(fitted[:EVIDENCE], (classes, 1))
    coefficients[:, 0] += fitted[EVIDENCE:]
    return coefficients


def fit_cascade(models: list[Model], held: list[HeldOut]) -> Cascade:
    """The fastest cascade that gives the exhaustive bank's labels. Few flows cannot vouch for a fast one."""

    def labels(cascade: Cascade | None) -> Array:
        settings = ClassifierSettings(exhaustive=cascade is None)
        verdicts = [
            Classifier(replace(model, cascade=cascade or model.cascade), settings).classify(flows.sequences)
            for model, flows in zip(models, held, strict=True)
        ]
        return np.concatenate([np.where(verdict["reason"], NO_CLASS, verdict["best"]) for verdict in verdicts])

    truth = labels(None)
    trusted = (c for c in CASCADES if (labels(c) == truth).sum() / (len(truth) + 1) >= AGREEMENT)
    return next(trusted, CASCADES[-1])
