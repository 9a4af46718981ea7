"""What a new model has gained on an old one, and what it has lost."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier, is_sure
from trafficd.classify.model import Model
from trafficd.classify.sampling import FlowSampler
from trafficd.core.rows import Array
from trafficd.core.sequences import FlowKind, Sequences
from trafficd.protocols import OTHER, UNKNOWN, spelt_as
from trafficd.training.examples import Examples

ALL = "(all)"  # in place of a class
# A fall in recall that is worth a warning: of all together, and of one class that has enough held-out flows.
NOTABLE_FALL, NOTABLE_CLASS_FALL, ENOUGH_FLOWS = 0.02, 0.1, 10
PROBES = 100  # flows drawn of each class
MIN_KEPT = 0.8  # of the flows of a class that the old model is sure of
MIN_REJECTION = 0.2  # of flows of other protocols. A model that names more of them is of no use on a real network


class Gain(NamedTuple):
    """Of one class. Each group counts once towards a recall."""

    name: str
    flows: int  # that were held out
    before: float
    after: float

    @property
    def is_loss(self) -> bool:
        fall = NOTABLE_FALL if self.name == ALL else NOTABLE_CLASS_FALL
        return self.flows >= ENOUGH_FLOWS and self.after < self.before - fall


def compare(old: Model, new: Model, held_out: Examples) -> list[Gain]:
    """For each class, and then for all. It counts the flows that `evaluate` scores together."""
    flows = held_out.take(held_out.is_scored_together)
    weights = flows.weights
    rights = [_are_right(model, flows.sequences, flows.labels) for model in (old, new)]

    def gain(name: str, mine: Array) -> Gain:
        before, after = (float(np.average(right[mine], weights=weights[mine])) for right in rights)
        return Gain(name, int(mine.sum()), before, after)

    gains = [gain(name, flows.labels == name) for name in np.unique(flows.labels).tolist()]
    return [*gains, gain(ALL, np.ones(len(flows), bool))] if gains else []


def _are_right(model: Model, sequences: Sequences, labels: Array) -> Array:
    said = [verdict.label for verdict in Classifier(model).predict(sequences)]
    wanted = {label: UNKNOWN if label == OTHER else spelt_as(model.classes, label) for label in set(labels.tolist())}
    return np.array([wanted[label] == answer for label, answer in zip(labels.tolist(), said, strict=True)])


def probes(model: Model, kind: FlowKind, rng: np.random.Generator) -> tuple[Sequences, Array]:
    """Flows drawn from the model of which it is sure, and their labels. They stand for classes that a site lacks."""
    submodel = model.submodels[kind]
    sampler, classes = FlowSampler(submodel, kind), np.unique(submodel.bank.classes).tolist()
    drawn = Sequences.join([sampler.draw(c, PROBES, rng) for c in classes])
    verdicts = Classifier(model).predict(drawn)
    sure = [i for i, each in enumerate(verdicts) if is_sure(each)]
    return drawn.take(np.array(sure, int)), np.array([verdicts[i].label for i in sure], str)


def forgotten_classes(base: Model, new: Model, rng: np.random.Generator) -> list[str]:
    """Those of the base whose typical flows no longer get their label."""
    forgotten = set()
    for kind in base.submodels.keys() - {FlowKind.PARTIAL_TCP}:
        sequences, labels = probes(base, kind, rng)
        is_kept = _are_right(new, sequences, labels)
        names, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        forgotten |= set(names[(np.bincount(classes, is_kept) < MIN_KEPT * counts) & (counts >= ENOUGH_FLOWS)].tolist())
    return sorted(forgotten)


def contradicted_labels(base: Model, examples: Examples) -> dict[str, list[str]]:
    """The labels most of whose flows the base is sure to be something else, and what, the commonest first."""
    verdicts = Classifier(base).predict(examples.sequences)
    sure = np.array([each.label if is_sure(each) else UNKNOWN for each in verdicts])
    found = {}
    for name in np.unique(examples.labels).tolist():
        said = sure[examples.labels == name]
        others = said[(said != UNKNOWN) & (said != name)]
        if len(others) > len(said) / 2:
            found[name] = [other for other, _ in Counter(others.tolist()).most_common(3)]
    return found


def kinds_that_name_everything(model: Model, rng: np.random.Generator) -> list[FlowKind]:
    """Those whose submodel gives a label even to the shipped model's flows of protocols that it has not learnt."""
    shipped, failed = Model.load(), []
    for kind in sorted(model.submodels.keys() & (shipped.submodels.keys() - {FlowKind.PARTIAL_TCP})):
        sequences, labels = probes(shipped, kind, rng)
        classes = model.submodels[kind].classes
        foreign = np.flatnonzero([spelt_as(classes, label) not in classes for label in labels.tolist()])
        if len(foreign) < PROBES:
            continue
        is_rejected = _are_right(model, sequences.take(foreign), np.full(len(foreign), OTHER))
        if is_rejected.mean() < MIN_REJECTION:
            failed.append(kind)
    return failed
