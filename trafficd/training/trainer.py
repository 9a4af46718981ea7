"""From examples to a model. The whole recipe is first tried on part of them, to calibrate on the rest."""

from dataclasses import replace

import msgspec
import numpy as np

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.core.errors import InputError
from trafficd.hmm.symbols import CHANNELS
from trafficd.training import calibration
from trafficd.training.examples import Examples
from trafficd.training.provenance import provenance
from trafficd.training.recipe import FOLDS, Progress, TrainingSet

# A class with less gets a warning: it cannot give each fold of the calibration a few flows, or a group of its own.
THIN_FLOWS, THIN_GROUPS = 10, FOLDS


def train(examples: Examples, settings: TrainingSettings, progress: Progress = lambda _: None) -> Model:
    """The same examples and settings give the same model."""
    data = TrainingSet.of(examples, settings)
    splits = data.splits()
    if not splits:
        raise InputError("the labels", "there is only one flow of each class, and calibration needs more")

    def advance(done: float) -> None:
        progress(done / (len(splits) + 1))

    # Calibrate on trial models. Each bank is let go once it has served, since they are large.
    held = [data.held_out(unseen) for _, unseen in splits]
    banks = [data.fit_bank(seen, advance) for seen, _ in splits]
    weights = calibration.fit_weights(banks, held, data.codebook.features > 0)
    trials = [data.make_model(banks.pop(0), weights, seen) for seen, _ in splits]
    coefficients, threshold = calibration.fit_confidence(trials, held, settings.rejection)
    trials = [replace(trial, coefficients=coefficients, min_confidence=threshold) for trial in trials]
    cascade = calibration.fit_cascade(trials, held)
    del trials
    history = provenance(
        settings=msgspec.to_builtins(settings),
        weights=dict(zip(settings.features, weights.tolist(), strict=False)) | {"transitions": float(weights[-1])},
        examples=_census(examples),
    )

    # Train on everything, without the channels that earned no weight.
    useful = np.flatnonzero(weights[:CHANNELS])
    features = tuple(settings.features[channel] for channel in useful)
    weights[:CHANNELS] = np.pad(weights[useful], (0, CHANNELS - len(useful)))
    data = TrainingSet.of(examples, msgspec.structs.replace(settings, features=features))
    everything = np.arange(len(examples))
    model = data.make_model(data.fit_bank(everything, advance), weights, everything)
    return replace(model, coefficients=coefficients, min_confidence=threshold, cascade=cascade, training=history)


def thin_classes(examples: Examples) -> list[str]:
    """What the user should be warned of."""
    census = _census(examples)
    few_flows = [name for name, count in census.items() if count["flows"] < THIN_FLOWS]
    few_groups = [name for name, count in census.items() if count["groups"] < THIN_GROUPS and name not in few_flows]
    cautions = []
    if len(census) == 1:
        cautions.append(f"every flow is labelled {', '.join(census)}; give --labels, or a folder for each class")
    if few_flows:
        cautions.append(f"too thin to trust, with under {THIN_FLOWS} flows: {', '.join(few_flows)}")
    if few_groups:
        names = ", ".join(few_groups)
        cautions.append(f"thin, from under {THIN_GROUPS} captures, so confidence and scores may mislead: {names}")
    return cautions


def _census(examples: Examples) -> dict[str, dict[str, int]]:
    """How many flows and groups each label has."""
    names, classes = np.unique(examples.labels, return_inverse=True)
    counts = zip(names.tolist(), np.bincount(classes), np.bincount(classes, examples.weights), strict=True)
    return {name: {"flows": int(flows), "groups": round(groups)} for name, flows, groups in counts}
