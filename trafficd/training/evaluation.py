"""How well a model's answers match the labels."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.files import InputError
from trafficd.records import OTHER, UNKNOWN, Array
from trafficd.training.course import Progress
from trafficd.training.examples import Examples
from trafficd.training.trainer import train

CONFIDENT = 0.9
ENOUGH_GROUPS = 3


class Answers(NamedTuple):
    labels: Array
    best: Array
    confidence: Array


def answer(model: Model, examples: Examples, config: Config) -> Answers:
    labels, best, confidence, _ = zip(*Classifier(model, config.classifier).predict(examples.sequences), strict=True)
    return Answers(np.array(labels), np.array(best), np.array(confidence))


def cross_validate(
    examples: Examples, folds: int, config: Config, progress: Progress = lambda _: None, extra: Examples | None = None
) -> Answers:
    """Each flow answered by a model that never saw its group. `extra` joins every training set."""
    if (groups := len(np.unique(examples.groups))) < folds:
        raise InputError("--folds", f"{folds} folds need {folds} captures or groups, and there are {groups}")
    fold = examples.folds(folds, np.random.default_rng(config.training.seed))
    parts = []
    for k in np.unique(fold):
        seen = examples.take(fold != k)
        model = train(seen + extra if extra else seen, config.training, lambda done: progress(done / folds))
        parts.append(answer(model, examples.take(fold == k), config))
    order = np.argsort(np.argsort(fold, kind="stable"))
    return Answers(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def score(examples: Examples, answers: Answers) -> dict[str, Any]:
    """`unknown` is the right answer for `other`, and a wrong one for every class."""
    truth, weights = examples.labels, examples.weights
    given = np.where(answers.labels == UNKNOWN, OTHER, answers.labels)
    right, real = given == truth, truth != OTHER
    classes = {}
    for name in np.unique(truth).tolist():
        mine = truth == name
        classes[name] = {"flows": int(mine.sum()), "groups": round(weights[mine].sum())} | _precision_recall(
            mine, given == name
        )
        classes[name]["group_recall"] = float(np.average(right[mine], weights=weights[mine]))
    named = {name: scores for name, scores in classes.items() if name != OTHER}
    confident = (answers.labels != UNKNOWN) & (answers.confidence >= CONFIDENT)
    confusions = Counter(zip(truth[~right].tolist(), answers.labels[~right].tolist(), strict=True))
    return {
        "flows": len(truth),
        "accuracy": _mean(right),
        "macro_f1": _mean([scores["f1"] for scores in named.values()]),
        "macro_f1_best": _mean(
            [_precision_recall(truth[real] == name, answers.best[real] == name)["f1"] for name in named]
        ),
        "macro_recall": _mean(
            [scores["group_recall"] for scores in named.values() if scores["groups"] >= ENOUGH_GROUPS]
        ),
        "rejection": classes.get(OTHER, {}).get("group_recall"),
        "confident_share": _mean(confident),
        "confident_precision": _mean(right[confident]),
        "classes": classes,
        "confusions": [{"label": a, "answer": b, "flows": count} for (a, b), count in confusions.most_common()],
    }


def _precision_recall(true: Array, said: Array) -> dict[str, float]:
    both, trues, saids = int((true & said).sum()), int(true.sum()), int(said.sum())
    return {"precision": both / max(saids, 1), "recall": both / trues, "f1": 2 * both / (trues + saids)}


def _mean(values: Array | list[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None
