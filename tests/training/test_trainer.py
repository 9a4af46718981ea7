"""What a trained model can and cannot tell apart."""

import numpy as np
import pytest
from examples import SHAPES, invented

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import ClassifierSettings, Config, TrainingSettings
from trafficd.core.verdicts import UnknownReason
from trafficd.training import evaluation
from trafficd.training.quantizer import kmeans
from trafficd.training.trainer import train


@pytest.mark.parametrize(
    "settings",
    [TrainingSettings(), TrainingSettings(unit="packet", features=("joint",), smoothing=False, max_profiles=1)],
)
@pytest.mark.parametrize("scoring", ["viterbi", "forward"])
def test_ten_flows_a_class_are_enough(settings, scoring, tmp_path):
    train(invented(10, 0), settings).save(tmp_path / "m.npz")
    test, config = invented(30, 1), Config(classifier=ClassifierSettings(scoring=scoring))
    assert evaluation.score(test, evaluation.answer(Model.load(tmp_path / "m.npz"), test, config))["accuracy"] > 0.95


def test_what_was_never_seen_is_unknown():
    classifier = Classifier(train(invented(10, 0), TrainingSettings()))
    strangers = invented(10, 2, {"x": [5000, -12, 70000, -700], "y": [-9000, 4000, -2, 800]})
    assert set(classifier.classify(strangers.sequences)["reason"]) == {UnknownReason.POOR_FIT}


def test_twins_are_never_told_apart_with_confidence():
    twins = SHAPES | {"d": SHAPES["a"]}
    verdicts = Classifier(train(invented(60, 0, twins), TrainingSettings())).classify(
        invented(50, 1, {"a": SHAPES["a"]}).sequences
    )
    assert np.median(verdicts["confidence"]) < 0.75


def test_kmeans_finds_separate_clusters():
    points = np.array([[-1, -1], [-0.9, -1], [0, 0], [0.1, 0], [1, 1], [1, 0.9]])
    members = kmeans(points, np.ones(6), 3)
    assert (members[::2].tolist(), len(set(members))) == (members[1::2].tolist(), 3)
