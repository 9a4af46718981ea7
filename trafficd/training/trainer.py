"""From examples to a model. For each kind of flow the recipe is first tried on a part, to calibrate on the rest."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from trafficd.classify.codebook import Feature
from trafficd.classify.model import Model
from trafficd.classify.submodel import MAX_CLASSES, Submodel
from trafficd.config import TrainingSettings
from trafficd.core.display import display_name
from trafficd.core.errors import InputError
from trafficd.core.rows import Array, copy
from trafficd.core.sequences import FlowKind, TraitRow
from trafficd.core.verdicts import CLASSIFIED_TRANSPORTS, CONFIDENT
from trafficd.hmm.symbols import CHANNELS
from trafficd.protocols import OTHER, TRANSPORT_NAMES
from trafficd.training import calibration
from trafficd.training.adaptation import adapt
from trafficd.training.examples import Examples
from trafficd.training.provenance import provenance
from trafficd.training.recipe import Progress, TrainingSet, held_out, settings_for

FOLDS = 3  # for calibration. Each costs a training, and with two the trial models would see only half the data
ENOUGH_HELD_OUT = 6000  # flows, for the few numbers that calibration fits; large data needs only a part of one fold
MIN_GROUPS = 20  # that it takes for a less usual kind to get a submodel, and for one-sided connections to get labels
# A class with less gets a warning: it cannot give each fold of the calibration a few flows, or a group of its own.
THIN_FLOWS, THIN_GROUPS = 10, FOLDS


def train(examples: Examples, settings: TrainingSettings, progress: Progress = lambda _: None) -> Model:
    """A model of these examples alone. The same examples and settings give the same model."""
    _require_classes(set(examples.labels.tolist()))
    if FlowKind.MULTICAST not in _learnable_kinds(examples):
        examples = _as_unicast(examples)
    kinds = _learnable_kinds(examples)
    if not kinds:
        raise InputError(
            "the labels", "no class has two whole connections or two UDP flows, and calibration needs that"
        )

    flows = np.bincount(examples.kinds)

    def train_kind(kind: FlowKind) -> Submodel:
        share = flows[kind] / flows[kinds].sum()
        return _train_submodel(examples, kind, settings_for(kind, settings), lambda done: progress(done * share))

    return _described(
        {kind: train_kind(kind) for kind in kinds}, examples.take(np.isin(examples.kinds, kinds)), settings
    )


def build_on(
    base: Model, examples: Examples, weights: Array, settings: TrainingSettings, progress: Progress = lambda _: None
) -> Model:
    """The base, having also learnt these examples, which have these weights. Some may have no label.

    A transport that it lacks is learnt from them alone.
    """
    _require_classes({*base.classes, *examples.labels.tolist()} - {""})
    if FlowKind.MULTICAST not in base.submodels:
        examples = _as_unicast(examples)
    submodels, kinds = dict(base.submodels), examples.kinds
    labelled = examples.take(examples.labels != "")
    for kind in map(FlowKind, np.unique(labelled.kinds).tolist()):
        mine = kinds == kind
        if kind in submodels:
            submodels[kind] = adapt(submodels[kind], kind, examples.take(mine), weights[mine], settings)
        elif kind == kind.usual and kind in _learnable_kinds(labelled):
            submodels[kind] = _train_submodel(labelled, kind, settings_for(kind, settings), lambda _: None)
        progress(mine.mean())
    model = _described(submodels, labelled.take(np.isin(labelled.kinds, list(submodels))), settings)
    return replace(
        model, training=model.training | {"base": {"date": base.training.get("date"), "classes": base.classes}}
    )


def is_learnable(examples: Examples) -> bool:
    """Whether a model can be trained on these alone."""
    return bool(_learnable_kinds(_as_unicast(examples)))


def _require_classes(labels: set[str]) -> None:
    classes = len(labels - {OTHER})
    if not 1 <= classes <= MAX_CLASSES:
        raise InputError("the labels", f"they name {classes} classes; a model takes 1 to {MAX_CLASSES}")


def _as_unicast(examples: Examples) -> Examples:
    """Without a submodel for multicast, UDP's scores such flows, and so learns from them."""
    traits = copy(examples.sequences.traits)
    traits[TraitRow.multicast] = False
    return replace(examples, sequences=examples.sequences._replace(traits=traits))


def _described(submodels: dict[FlowKind, Submodel], examples: Examples, settings: TrainingSettings) -> Model:
    """A model, with notes on how it came about."""
    weights = {display_name(kind): _named_weights(submodel) for kind, submodel in submodels.items()}
    return Model(
        submodels, provenance(settings=msgspec.to_builtins(settings), weights=weights, examples=_census(examples))
    )


def _learnable_kinds(examples: Examples) -> list[FlowKind]:
    """Those that have a class to learn, and flows to spare for calibration."""
    kinds = []
    for kind in FlowKind:
        own = examples.take(examples.kinds == kind)
        names, counts = np.unique(own.labels, return_counts=True)
        has_enough_groups = kind == kind.usual or len(np.unique(own.groups)) >= MIN_GROUPS
        if (names != OTHER).any() and counts.max() > 1 and has_enough_groups:
            kinds.append(kind)
    return kinds


def _train_submodel(examples: Examples, kind: FlowKind, settings: TrainingSettings, progress: Progress) -> Submodel:
    """Connections seen in part are also learnt from variants of the whole ones."""
    own = examples.take(examples.kinds == kind)
    related = examples.take((examples.kinds == FlowKind.TCP) & (kind == FlowKind.PARTIAL_TCP))
    names = sorted({*own.labels.tolist(), *related.labels.tolist()} - {OTHER})
    splits = _splits(own, np.random.default_rng(settings.seed))

    def advance(done: float) -> None:
        progress(done / (len(splits) + 1))

    def training_set(seen: Array, unseen: Array, settings: TrainingSettings) -> TrainingSet:
        not_held_out = related.take(~np.isin(related.groups, own.groups[unseen]))
        return TrainingSet.of(Examples.join([own.take(seen), not_held_out]), kind, names, settings)

    # Calibrate on trial submodels. Each bank is let go once it has served, since they are large.
    held = [held_out(own, kind, names, unseen) for _, unseen in splits]
    sets = [training_set(seen, unseen, settings) for seen, unseen in splits]
    banks = [data.fit_bank(advance) for data in sets]
    weights = calibration.fit_weights(banks, [data.codebook for data in sets], held)
    trials = [data.make_submodel(banks.pop(0), weights, data.fit_network()) for data in sets]
    coefficients, threshold = calibration.fit_confidence(trials, held, settings.rejection)
    one_sided_groups = len(np.unique(own.groups[~own.sequences.are_two_sided]))
    needs_both_sides = kind == FlowKind.TCP and one_sided_groups < MIN_GROUPS
    if kind == FlowKind.PARTIAL_TCP:
        threshold = CONFIDENT

    def calibrated(submodel: Submodel) -> Submodel:
        return replace(submodel, coefficients=coefficients, min_confidence=threshold, needs_both_sides=needs_both_sides)

    cascade = calibration.fit_cascade([calibrated(trial) for trial in trials], held)
    del trials, sets

    # Train on everything. The bank goes without the channels that earned no weight.
    useful = np.flatnonzero(weights[:CHANNELS])
    features = tuple(settings.features[channel] for channel in useful)
    weights[:CHANNELS] = np.pad(weights[useful], (0, CHANNELS - len(useful)))
    data = training_set(np.arange(len(own)), np.arange(0), msgspec.structs.replace(settings, features=features))
    network = replace(data, settings=settings).fit_network()
    return replace(calibrated(data.make_submodel(data.fit_bank(advance), weights, network)), cascade=cascade)


def _splits(examples: Examples, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Flows to learn from and flows to check on, apart by group unless a class has only one."""
    folds = examples.folds(FOLDS, rng)
    for name in np.unique(examples.labels):
        mine = examples.labels == name
        if mine.sum() == 1:
            folds[mine] = FOLDS  # never held out
        elif len(np.unique(folds[mine])) == 1:
            folds[mine] = rng.permutation(mine.sum()) % FOLDS
    splits: list[tuple[Array, Array]] = []
    for fold in range(FOLDS):
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        if len(unseen) and sum(len(held) for _, held in splits) < ENOUGH_HELD_OUT:
            splits.append((seen, rng.permutation(unseen)[:ENOUGH_HELD_OUT]))
    return splits


def thin_classes(examples: Examples, known: Sequence[str] = ()) -> list[str]:
    """What the user should be warned of. A class that is known already needs few examples."""
    cautions = []
    if len(names := np.unique(examples.labels)) == 1 and not known:
        cautions.append(f"every flow is labelled {names[0]}; give --labels, or a folder for each class")
    for proto in CLASSIFIED_TRANSPORTS:
        census = _census(examples.take(examples.sequences.traits[TraitRow.proto] == proto))
        census = {name: count for name, count in census.items() if name not in known}
        transport = TRANSPORT_NAMES[proto]
        few_flows = [name for name, count in census.items() if count["flows"] < THIN_FLOWS]
        few_groups = [name for name, count in census.items() if count["groups"] < THIN_GROUPS and name not in few_flows]
        if few_flows:
            cautions.append(f"too thin to trust on {transport}, with under {THIN_FLOWS} flows: {', '.join(few_flows)}")
        if few_groups:
            cause = f"from under {THIN_GROUPS} captures or servers, so confidence and scores may mislead"
            cautions.append(f"thin on {transport}, {cause}: {', '.join(few_groups)}")
    return cautions


def _named_weights(submodel: Submodel) -> dict[str, float]:
    names = [*(display_name(Feature(feature)) for feature in submodel.codebook.features), "transitions"]
    return {name: weight for name, weight in zip(names, submodel.weights.tolist(), strict=True) if weight}


def _census(examples: Examples) -> dict[str, dict[str, int]]:
    """How many flows and groups each label has."""
    names, classes = np.unique(examples.labels, return_inverse=True)
    counts = zip(names.tolist(), np.bincount(classes), np.bincount(classes, examples.weights), strict=True)
    return {name: {"flows": int(flows), "groups": round(groups)} for name, flows, groups in counts}
