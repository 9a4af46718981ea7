"""From a site's labelled flows to a model, and to the evidence of what that has gained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.protocols import OTHER, spelt_as
from trafficd.training import gain, site, trainer
from trafficd.training.examples import Example, Examples
from trafficd.training.gain import Gain
from trafficd.training.recipe import Progress

# Flows that are learnt from. They bound time and memory, and more teach little.
MOST_ALONE, MOST_ON_A_BASE = 160_000, 40_000
SPARE_SHARE = 0.05  # of the flows: so few, once held out, are not worth training again for


class Outcome(NamedTuple):
    """What training came to."""

    model: Model
    examples: Examples  # that it was given, of which the held-out ones may not have been learnt from
    gains: list[Gain]  # empty if nothing could be held out
    held_out_by: str  # such as "capture"


def is_another_task(base: Model, flows: Sequence[Example]) -> bool:
    """Whether the flows have several labels, and none is a class of the base. One alone can only be added to it."""
    names = {label.casefold() for label in {flow.label for flow in flows}} - {OTHER}
    return len(names) > 1 and not any(spelt_as(base.classes, name) in base.classes for name in names)


def prepare(flows: Sequence[Example], base: Model | None, rng: np.random.Generator) -> list[Example]:
    """A fair sample, with one spelling of each class. Without a base, unlabelled flows are of no use."""
    if base is None:
        return site.sample_fairly((flow for flow in flows if flow.label), MOST_ALONE, rng)[0]
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(flow.label for flow in flows):
        spellings[label] = spelt_as([*spellings.values(), *base.classes], label)
    return site.sample_fairly((flow._replace(label=spellings[flow.label]) for flow in flows), MOST_ON_A_BASE, rng)[0]


def fit(flows: Sequence[Example], base: Model | None, settings: TrainingSettings, progress: Progress) -> Model:
    """Build on the base or, without one, train alone."""
    if base is None:
        # It weighs by group, and what a port says is one piece of evidence for a whole service.
        grouped = (
            flow._replace(group=str(flow.key.service)) if flow.key and flow.is_by_port else flow for flow in flows
        )
        return trainer.train(Examples.of(grouped), settings, progress)
    return trainer.build_on(base, Examples.of(flows), site.weigh(flows), settings, progress)


def learn(
    flows: Sequence[Example], old: Model, alone: bool, settings: TrainingSettings, progress: Progress = lambda _: None
) -> Outcome:
    """Train on a part, compare with the old model on the rest, and then train on all."""
    base, rng = None if alone else old, np.random.default_rng(settings.seed)
    sample = prepare(flows, base, rng)
    flows, unlabelled = [flow for flow in sample if flow.label], [flow for flow in sample if not flow.label]
    regrouped, held_out_by = site.regroup(flows, site.HOLD_OUT_GROUPS)
    examples = Examples.of(regrouped)
    if alone:  # which weighs and calibrates by group
        flows = regrouped
    is_held = site.hold_out(examples, rng)
    rest = [flow for flow, held in zip(flows, is_held.tolist(), strict=True) if not held]
    if not is_held.any() or (alone and not trainer.is_learnable(examples.take(~is_held))):
        return Outcome(fit([*flows, *unlabelled], base, settings, progress), examples, [], "")

    _, classes = np.unique(examples.labels, return_inverse=True)
    can_be_spared = is_held.mean() <= SPARE_SHARE and (np.bincount(classes, is_held) <= np.bincount(classes) / 4).all()
    rounds = 1 if can_be_spared else 2
    model = fit(rest + unlabelled, base, settings, lambda done: progress(done / rounds))
    gains = gain.compare(old, model, examples.take(is_held))
    if rounds == 2:
        del model  # to make room
        model = fit([*flows, *unlabelled], base, settings, lambda done: progress(done / rounds))
    return Outcome(model, examples, gains, held_out_by)
