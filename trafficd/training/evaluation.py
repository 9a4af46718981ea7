"""How well a model's answers match the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.core.display import display_name
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.sequences import FlowKind, TraitRow
from trafficd.core.verdicts import CLASSIFIED_TRANSPORTS, CONFIDENT
from trafficd.protocols import APPLICATIONS, OTHER, UNKNOWN, runs_on, spelt_as
from trafficd.training import lesson
from trafficd.training.examples import Example, Examples
from trafficd.training.recipe import Progress

ENOUGH_GROUPS = 3  # for a class to count in the macro recall; with fewer, one capture would sway it


class Answers(NamedTuple):
    """What a model said of each flow. Classes are given by name."""

    labels: Array
    best: Array
    confidence: Array

    def take(self, chosen: Array) -> "Answers":
        return Answers(*(column[chosen] for column in self))


def in_terms_of(model: Model, examples: Examples) -> tuple[Examples, list[str], list[str]]:
    """The examples with the model's spelling of their labels; the protocols that it lacks; and other names it lacks.

    Only those last become `other`. A protocol that trafficd knows stays itself, so that its flows count as missed.
    A class is lacking on a transport for which the model has not learnt it.
    """
    names, classes = np.unique(examples.labels, return_inverse=True)
    labels = np.array([spelt_as(model.classes, name) for name in names.tolist()])[classes]
    protos = examples.sequences.traits[TraitRow.proto]
    is_lost, is_foreign = np.zeros((2, len(labels)), bool)
    for proto in CLASSIFIED_TRANSPORTS:
        is_lacking = (protos == proto) & ~np.isin(labels, [*model.classes_on(proto), OTHER])
        is_known = np.isin(labels, [name for name in APPLICATIONS if runs_on(name, proto)])
        is_lost |= is_lacking & is_known
        is_foreign |= is_lacking & ~is_known
    lost, foreign = (np.unique(labels[mask]).tolist() for mask in (is_lost, is_foreign))
    return replace(examples, labels=np.where(is_foreign, OTHER, labels)), lost, foreign


def answer(model: Model, examples: Examples, config: Config) -> Answers:
    """The model's verdicts on these examples."""
    labels, best, confidence, _ = zip(*Classifier(model, config.classifier).predict(examples.sequences), strict=True)
    return Answers(
        np.array(labels), np.array([name or UNKNOWN for name in best]), np.array([each or 0.0 for each in confidence])
    )


def cross_validate(
    flows: Sequence[Example], folds: int, config: Config, base: Model | None, progress: Progress = lambda _: None
) -> Answers:
    """Each flow answered by a model that never saw its group, and that builds on the base if there is one."""
    examples = Examples.of(flows)
    groups = len(np.unique(examples.groups))
    if groups < folds:
        raise InputError("--folds", f"{folds} folds need {folds} captures, servers or flows, and there are {groups}")
    fold = examples.folds(folds, np.random.default_rng(config.training.seed))
    parts = []
    for k in np.unique(fold):
        seen = [flows[i]._replace(label=str(examples.labels[i])) for i in np.flatnonzero(fold != k).tolist()]
        model = lesson.fit(seen, base, config.training, lambda done: progress(done / folds))
        parts.append(answer(model, examples.take(fold == k), config))
    order = np.argsort(np.argsort(fold, kind="stable"))  # from fold by fold back to that of the examples
    return Answers(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def score(examples: Examples, answers: Answers) -> dict[str, Any]:
    """What `evaluate --json` prints: the scores of all that `is_scored_together`, and under `kinds` of each kind."""
    kinds, together = examples.kinds, examples.is_scored_together
    by_kind = {
        display_name(kind): _score(examples.take(kinds == kind), answers.take(kinds == kind))
        for kind in map(FlowKind, np.unique(kinds))
    }
    return _score(examples.take(together), answers.take(together)) | {"kinds": by_kind}


def _score(examples: Examples, answers: Answers) -> dict[str, Any]:
    """`unknown` is the right answer for `other`, and a wrong one for every class."""
    truth, weights = examples.labels, examples.weights
    given = np.where(answers.labels == UNKNOWN, OTHER, answers.labels)
    right, is_real = given == truth, truth != OTHER
    classes: dict[str, dict[str, Any]] = {}
    for name in np.unique(truth).tolist():
        mine = truth == name
        classes[name] = {
            "flows": int(mine.sum()),
            "groups": round(weights[mine].sum()),
            **_precision_recall(mine, given == name),
            "group_recall": float(np.average(right[mine], weights=weights[mine])),
        }
    real = {name: scores for name, scores in classes.items() if name != OTHER}
    f1_of_best = [_precision_recall(truth[is_real] == name, answers.best[is_real] == name)["f1"] for name in real]
    recalls = [scores["group_recall"] for scores in real.values() if scores["groups"] >= ENOUGH_GROUPS]
    confident = (answers.labels != UNKNOWN) & (answers.confidence >= CONFIDENT)
    confusions = Counter(zip(truth[~right].tolist(), answers.labels[~right].tolist(), strict=True))
    return {
        "flows": len(truth),
        "accuracy": _mean(right),
        "macro_f1": _mean([scores["f1"] for scores in real.values()]),
        "macro_f1_best": _mean(f1_of_best),
        "macro_recall": _mean(recalls),
        "rejection": classes.get(OTHER, {}).get("group_recall"),
        "confident_share": _mean(confident),
        "confident_precision": _mean(right[confident]),
        "classes": classes,
        "confusions": [{"label": a, "answer": b, "flows": count} for (a, b), count in confusions.most_common()],
    }


def _precision_recall(is_true: Array, was_said: Array) -> dict[str, float]:
    """Of one class, which some flow must have."""
    both, true, said = int((is_true & was_said).sum()), int(is_true.sum()), int(was_said.sum())
    return {"precision": both / max(said, 1), "recall": both / true, "f1": 2 * both / (true + said)}


def _mean(values: Array | list[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None
