"""From examples to a model. The whole recipe is first tried on part of them, to calibrate on the rest."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.files import InputError
from trafficd.hmm.symbols import STREAMS
from trafficd.records import Array
from trafficd.training import calibration
from trafficd.training.course import Course, Progress
from trafficd.training.examples import Examples

THIN_FLOWS, THIN_GROUPS = 10, 3


def train(examples: Examples, settings: TrainingSettings, progress: Progress = lambda _: None) -> Model:
    """`progress` hears of each share of the work done."""
    course = Course.of(examples, settings)
    splits = course.splits()
    if not splits:
        raise InputError("the labels", "there is only one flow of each class, and calibration needs more")

    def advance(done: float) -> None:
        progress(done / (len(splits) + 1))

    held = [course.held_out(out) for _, out in splits]
    trials = [course.bank(seen, advance) for seen, _ in splits]
    weights = calibration.fit_weights(trials, held, course.codebook.features > 0)
    models = [course.model(trials.pop(0), weights, seen) for seen, _ in splits]
    coefficients, least = calibration.fit_confidence(models, held, settings.rejection)
    cascade = calibration.fit_cascade(
        [replace(m, coefficients=coefficients, min_confidence=least) for m in models], held
    )
    del models

    history = _history(examples, settings, weights)
    useful = np.flatnonzero(weights[:STREAMS])
    course = Course.of(
        examples, msgspec.structs.replace(settings, features=tuple(settings.features[i] for i in useful))
    )
    weights[:STREAMS] = np.pad(weights[useful], (0, STREAMS - len(useful)))
    everything = np.arange(len(examples))
    model = course.model(course.bank(everything, advance), weights, everything)
    return replace(model, coefficients=coefficients, min_confidence=least, cascade=cascade, training=history)


def thin_classes(examples: Examples) -> list[str]:
    """What the user should be warned of."""
    census, cautions = _census(examples), []
    if len(census) == 1:
        cautions.append(f"every flow is labelled {', '.join(census)}; give --labels, or a folder for each class")
    if few := [name for name, count in census.items() if count["flows"] < THIN_FLOWS]:
        cautions.append(f"too thin to trust, with under {THIN_FLOWS} flows: {', '.join(few)}")
    if few := [name for name, count in census.items() if count["groups"] < THIN_GROUPS and name not in few]:
        cautions.append(
            f"thin, from under {THIN_GROUPS} captures, so confidence and scores may mislead: {', '.join(few)}"
        )
    return cautions


def _census(examples: Examples) -> dict[str, dict[str, int]]:
    names, classes = np.unique(examples.labels, return_inverse=True)
    counts = zip(names.tolist(), np.bincount(classes), np.bincount(classes, examples.weights), strict=True)
    return {name: {"flows": int(flows), "groups": round(groups)} for name, flows, groups in counts}


def _history(examples: Examples, settings: TrainingSettings, weights: Array) -> dict[str, Any]:
    return {
        "trafficd": version("trafficd"),
        "date": datetime.now(UTC).date().isoformat(),
        "settings": msgspec.to_builtins(settings),
        "weights": dict(zip(settings.features, weights.tolist(), strict=False)) | {"transitions": float(weights[-1])},
        "examples": _census(examples),
    }
