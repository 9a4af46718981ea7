import itertools

import numpy as np
import pytest
from conftest import PCAPS, ROOT
from traffic import frames_of, pcap, replay, shipped_model

from trafficd.classify.classifier import Classifier
from trafficd.classify.explanation import explain
from trafficd.classify.model import Model
from trafficd.config import ClassifierSettings, Config, TrainingSettings
from trafficd.records import Phase, Reason, steps_of
from trafficd.training import evaluation, flowfile
from trafficd.training.examples import Example, Examples
from trafficd.training.quantizer import kmeans
from trafficd.training.trainer import train

SHAPES = {"a": [200, -3000, 90, -50], "b": [-40, 20, -150, 30, -30], "c": [9, -9, 9, -9, 9, -9]}


def invented(count, seed, shapes=SHAPES):
    rng = np.random.default_rng(seed)
    return Examples.of(
        Example(label, f"{label}{i}", steps_of([round(size * rng.uniform(0.9, 1.1)) for size in sizes]))
        for label, sizes in shapes.items()
        for i in range(count)
    )


@pytest.fixture(scope="module")
def recorded():
    files = sorted((ROOT / "corpus/flows").glob("*.gz"))
    return Examples.of(example for file in files for example in itertools.islice(flowfile.read(file), 0, None, 4))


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
    assert set(classifier.classify(strangers.sequences)["reason"]) == {Reason.POOR_FIT}


def test_twins_are_never_told_apart_with_confidence():
    twins = SHAPES | {"d": SHAPES["a"]}
    verdicts = Classifier(train(invented(60, 0, twins), TrainingSettings())).classify(
        invented(50, 1, {"a": SHAPES["a"]}).sequences
    )
    assert np.median(verdicts["confidence"]) < 0.75


def test_cross_validation_keeps_groups_whole(recorded):
    folds = recorded.folds(5, np.random.default_rng(0))
    assert len(set(zip(recorded.groups, folds, strict=True))) == len(set(recorded.groups))
    assert len(set(folds[recorded.labels == "http"])) == 5
    examples = invented(12, 0)
    assert (evaluation.cross_validate(examples, 2, Config()).labels == examples.labels).mean() > 0.9


def test_scores():
    labels, groups = ["a", "a", "a", "b", "other"], ["1", "1", "2", "3", "4"]
    examples = Examples.of(Example(*pair, steps_of([1])) for pair in zip(labels, groups, strict=True))
    given = np.array(["a", "unknown", "a", "a", "unknown"])
    scores = evaluation.score(examples, evaluation.Answers(given, given, np.ones(5)))
    assert scores["classes"]["a"] == pytest.approx(
        {"flows": 3, "groups": 2, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "group_recall": 0.75}
    )
    assert (scores["rejection"], scores["accuracy"], len(scores["confusions"])) == (1, 0.6, 2)


def test_the_cascade_gives_the_exhaustive_label(recorded):
    fast, full = (
        evaluation.answer(shipped_model(), recorded, Config(classifier=ClassifierSettings(exhaustive=e)))
        for e in (False, True)
    )
    assert np.mean(fast.labels == full.labels) >= 0.995


def test_a_decision_on_an_open_flow_is_the_final_one(recorded):
    classifier, early = Classifier(shipped_model()), 0
    final = classifier.classify(recorded.sequences)
    for count in range(1, 30):
        verdicts = classifier.classify(recorded.sequences.cut(count), phases=np.full(len(recorded), Phase.GROWING))
        decided = ~verdicts["pending"]
        assert verdicts[decided].tolist() == final[decided].tolist()
        early += decided.sum()
    assert early > len(recorded)


def test_splitting_packets_changes_no_label(recorded):
    whole = [steps[:12] for steps in map(recorded.sequences.at, range(len(recorded)))]
    halves = [
        [part for size in steps["size"].tolist() for part in (size // 2, size - size // 2) if part] for steps in whole
    ]
    classifier = Classifier(shipped_model())
    labels = [
        [verdict.label for verdict in classifier.predict(flows)]
        for flows in ([s["size"].tolist() for s in whole], halves)
    ]
    assert labels[0] == labels[1]


@pytest.mark.parametrize("name", ["web", "mail", "ssh-on-443"])
def test_rewriting_every_port_and_cutting_every_payload_changes_no_label(name):
    frames = frames_of(PCAPS / f"{name}.pcap")
    blinded = [
        frame._replace(data=frame.data[:34] + bytes(byte ^ 0xA5 for byte in frame.data[34:38]) + frame.data[38:54])
        for frame in frames
    ]
    before, after = (replay(pcap(version)).flows for version in (frames, blinded))
    assert [flow["trafficd"] for flow in before] == [flow["trafficd"] for flow in after]
    assert before[0]["dest_port"] != after[0]["dest_port"]


def test_an_explanation_adds_up(recorded):
    classifier = Classifier(shipped_model())
    for i in range(0, len(recorded), 97):
        why = explain(classifier, recorded.sequences.at(i))
        parts = why.prior + why.stop + sum(stage.move + stage.emissions.sum() for stage in why.path)
        assert parts == pytest.approx(why.profile_scores[why.profile], abs=1e-3)


def test_kmeans_finds_separate_clusters():
    points = np.array([[-1, -1], [-0.9, -1], [0, 0], [0.1, 0], [1, 1], [1, 0.9]])
    members = kmeans(points, np.ones(6), 3)
    assert (members[::2].tolist(), len(set(members))) == (members[1::2].tolist(), 3)
