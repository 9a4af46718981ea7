"""Trying settings quickly.

A silent codeword scores nothing, which for a generative model is the same as never having known the feature. So one
model that was trained on every feature can stand in for a model of any subset of them. That is not so of the second
pass, which therefore takes part only in the check.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import first_units
from trafficd.classify.network import Network
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.config import TrainingSettings
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.sequences import FlowKind, Sequences
from trafficd.core.verdicts import VerdictRow
from trafficd.protocols import OTHER
from trafficd.training import calibration
from trafficd.training.examples import Examples
from trafficd.training.recipe import TrainingSet, held_out

FOLDS, SEARCH_FOLD, CHECK_FOLD = 5, 0, 1  # the other three are trained on
# Flows. Hundreds of subsets are scored on the first, a few models on the second, and the third fit only five weights.
MAX_SEARCHED, MAX_CHECKED, MAX_WEIGHED = 8000, 30_000, 2000


class TrialResult(NamedTuple):
    """How well a model did."""

    accuracy: float  # of the best class, each group of a class weighing as one
    soft_accuracy: float  # the same, each answer counting by its confidence; this moves more smoothly


class Trials:
    """Groups are split three ways: to train on, to search on, and to check the search's answer on."""

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        """The settings that are searched are those of whole TCP connections, so only they are used."""
        examples = examples.take(examples.kinds == FlowKind.TCP)
        if not len(examples):
            raise InputError("the labels", "tuning needs TCP connections that were seen whole")
        folds = examples.folds(FOLDS, rng)
        self.training = examples.take(rng.permutation(np.flatnonzero(~np.isin(folds, (SEARCH_FOLD, CHECK_FOLD)))))
        can_be_right = (examples.labels != OTHER) & np.isin(examples.labels, self.training.labels)
        searched = rng.permutation(np.flatnonzero(can_be_right & (folds == SEARCH_FOLD)))
        checked = rng.permutation(np.flatnonzero(can_be_right & (folds == CHECK_FOLD)))
        if min(len(np.unique(examples.labels[part])) for part in (searched, checked)) < 2:
            raise InputError("the labels", f"tuning needs two classes or more, with {FOLDS} captures or groups each")
        self.searched = examples.take(searched[:MAX_SEARCHED])
        self.checked = examples.take(checked[:MAX_CHECKED])
        self._weighed = examples.take(searched[:MAX_WEIGHED])
        self._search_weights = self.searched.weights
        self._cut_to: dict[int, Sequences] = {}  # the searched flows, by the number of units kept

    def train(self, settings: TrainingSettings, flows: int) -> Submodel:
        """The usual recipe on so many flows, without the calibration, which no best class depends on."""
        seen = self.training.take(np.arange(flows))
        weighed = self._weighed.take(np.isin(self._weighed.labels, seen.labels))
        names = sorted(set(seen.labels.tolist()) - {OTHER})
        data = TrainingSet.of(seen, FlowKind.TCP, names, settings)
        bank, held = data.fit_bank(), held_out(weighed, FlowKind.TCP, names, np.arange(len(weighed)))
        return data.make_submodel(bank, calibration.fit_weights([bank], [data.codebook], [held]), data.fit_network())

    def try_subset(self, model: Submodel, length: int, feature_mask: Array) -> TrialResult:
        """On the searched flows, as if the model read only `length` units, and only those features of them."""
        if length not in self._cut_to:
            self._cut_to[length] = first_units(self.searched.sequences, model.codebook.bursts, length)
        length_scores = model.bank.length_scores.copy()
        if length < len(feature_mask):  # a sequence that was cut did not end there
            length_scores[length] = 0
        codebook = model.codebook._replace(feature_mask=feature_mask)
        bank, no_network = model.bank._replace(length_scores=length_scores), Network.absent(len(model.classes) + 1)
        subset = replace(model, codebook=codebook, bank=bank, network=no_network)
        return _result(subset, self._cut_to[length], self.searched.labels, self._search_weights)

    def check(self, model: Submodel) -> float:
        """Its accuracy on the flows that no search has seen."""
        return _result(model, self.checked.sequences, self.checked.labels, self.checked.weights).accuracy


def _result(model: Submodel, sequences: Sequences, labels: Array, weights: Array) -> TrialResult:
    verdicts = Scorer(model).classify(sequences)
    right = np.array(model.classes)[verdicts[VerdictRow.best]] == labels
    return TrialResult(
        accuracy=float(np.average(right, weights=weights)),
        soft_accuracy=float(np.average(right * verdicts[VerdictRow.confidence], weights=weights)),
    )
