"""Verdicts, and what must not change them."""

import numpy as np
import pytest
from running import PCAPS
from traffic import frames_of, pcap, replay, shipped_model

from trafficd.classify.classifier import Classifier, Phase
from trafficd.classify.explanation import explain
from trafficd.config import ClassifierSettings, Config
from trafficd.training import evaluation


def test_the_cascade_gives_the_exhaustive_label(recorded):
    fast, full = (
        evaluation.answer(shipped_model(), recorded, Config(classifier=ClassifierSettings(exhaustive=e)))
        for e in (False, True)
    )
    assert np.mean(fast.labels == full.labels) >= 0.995
    assert np.mean(full.labels != "unknown") > 0.5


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
    assert len(set(labels[0])) > 20


@pytest.mark.parametrize("name", ["web", "mail", "ssh-on-443"])
def test_rewriting_every_port_and_cutting_every_payload_changes_no_label(name):
    frames = frames_of(PCAPS / f"{name}.pcap")
    blinded = [
        frame._replace(data=frame.data[:34] + bytes(byte ^ 0xA5 for byte in frame.data[34:38]) + frame.data[38:54])
        for frame in frames
    ]
    before, after = (replay(pcap(version)).flows for version in (frames, blinded))
    assert [flow["trafficd"] for flow in before] == [flow["trafficd"] for flow in after]
    assert any("app_proto" in flow for flow in before)
    assert before[0]["dest_port"] != after[0]["dest_port"]


def test_an_explanation_adds_up(recorded):
    classifier = Classifier(shipped_model())
    for i in range(0, len(recorded), 97):
        why = explain(classifier, recorded.sequences.take(np.array([i])))
        parts = why.prior + why.length_score + sum(step.score for step in why.path)
        assert parts == pytest.approx(why.profile_scores[why.profile], abs=1e-3)
