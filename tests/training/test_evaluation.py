"""Folds and scores."""

import numpy as np
import pytest
from examples import invented, invented_flows

from trafficd.config import Config
from trafficd.core.sequences import make_sequence
from trafficd.training import evaluation
from trafficd.training.examples import Example, Examples


def test_cross_validation_keeps_groups_whole(recorded):
    folds = recorded.folds(5, np.random.default_rng(0))
    assert len(set(zip(recorded.groups, folds, strict=True))) == len(set(recorded.groups))
    assert len(set(folds[recorded.labels == "http"])) == 5
    answers = evaluation.cross_validate(invented_flows(12, 0), 2, Config(), None)
    assert (answers.labels == invented(12, 0).labels).mean() > 0.9


def test_scores():
    labels, groups = ["a", "a", "a", "b", "other"], ["1", "1", "2", "3", "4"]
    examples = Examples.of(Example(*pair, make_sequence([1])) for pair in zip(labels, groups, strict=True))
    given = np.array(["a", "unknown", "a", "a", "unknown"])
    scores = evaluation.score(examples, evaluation.Answers(given, given, np.ones(5)))
    assert scores["classes"]["a"] == pytest.approx(
        {"flows": 3, "groups": 2, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "group_recall": 0.75}
    )
    assert (scores["rejection"], scores["accuracy"], len(scores["confusions"])) == (1, 0.6, 2)
