"""Trying settings quickly.

A silent codeword scores nothing, which for a generative model is the same as never having known the feature. So one
model that was trained on every feature can stand in for a model of any subset of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.codebook import first_units
from trafficd.classify.model import Model
from trafficd.config import TrainingSettings
from trafficd.files import InputError
from trafficd.records import OTHER, Array, Sequences
from trafficd.training import calibration
from trafficd.training.course import Course
from trafficd.training.examples import Examples

FOLDS, SEARCH, CHECK = 5, 0, 1
MOST_SEARCHED, MOST_CHECKED, MOST_WEIGHED = 8000, 30_000, 2000  # flows


class Result(NamedTuple):
    accuracy: float  # of the best class, each group of a class weighing as one
    sureness: float  # the same, each answer counting by its confidence; this moves more smoothly


class Trials:
    """Groups are split three ways: to train on, to search on, and to check the search's answer on."""

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        folds, named = examples.folds(FOLDS, rng), examples.labels != OTHER
        self._training = rng.permutation(np.flatnonzero(folds > CHECK))
        taught = named & np.isin(examples.labels, examples.labels[self._training])
        searched, checked = (rng.permutation(np.flatnonzero(taught & (folds == k))) for k in (SEARCH, CHECK))
        if min(len(set(examples.labels[part].tolist())) for part in (searched, checked)) < 2:
            raise InputError("the labels", f"tuning needs two classes or more, with {FOLDS} captures or groups each")
        self._examples, self._weighed = examples, searched[:MOST_WEIGHED]
        self.searched, self.checked = examples.take(searched[:MOST_SEARCHED]), examples.take(checked[:MOST_CHECKED])
        self.available = len(self._training)
        self._weights, self._cuts = self.searched.weights, dict[int, Sequences]()

    def train(self, settings: TrainingSettings, flows: int) -> Model:
        """The usual recipe on so many flows, without the calibration, which no best class depends on."""
        seen = self._examples.take(self._training[:flows])
        weighed = self._examples.take(self._weighed[np.isin(self._examples.labels[self._weighed], seen.labels)])
        course, chosen = Course.of(seen + weighed, settings), np.arange(len(seen))
        bank, held = course.bank(chosen, lambda _: None), course.held_out(len(seen) + np.arange(len(weighed)))
        return course.model(bank, calibration.fit_weights([bank], [held], course.codebook.features > 0), chosen)

    def try_subset(self, model: Model, length: int, heeded: Array) -> Result:
        """As if it read only `length` units, and only those features of them."""
        if length not in self._cuts:
            self._cuts[length] = first_units(self.searched.sequences, model.codebook.bursts, length)
        stops = model.bank.stops.copy()
        stops[length] *= length == len(heeded)  # a sequence that was cut did not stop
        narrowed = replace(
            model, codebook=model.codebook._replace(heeded=heeded), bank=model.bank._replace(stops=stops)
        )
        return _result(narrowed, self._cuts[length], self.searched.labels, self._weights)

    def check(self, model: Model) -> float:
        return _result(model, self.checked.sequences, self.checked.labels, self.checked.weights).accuracy


def _result(model: Model, sequences: Sequences, labels: Array, weights: Array) -> Result:
    verdicts = Classifier(model).classify(sequences)
    right = np.array(model.classes)[verdicts["best"]] == labels
    return Result(*(float(np.average(x, weights=weights)) for x in (right, right * verdicts["confidence"])))
