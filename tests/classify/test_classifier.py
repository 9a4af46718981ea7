"""Verdicts, and what must not change them."""

import numpy as np
import pytest
from running import PCAPS
from traffic import frames_of, pcap, replay, shipped_model

from trafficd.classify.classifier import Classifier
from trafficd.classify.explanation import explain
from trafficd.classify.scoring import Phase
from trafficd.config import ClassifierSettings, Config
from trafficd.core.sequences import FlowKind, Sequences, Traits, make_sequence
from trafficd.core.verdicts import RIVALS
from trafficd.protocols import UDP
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
        assert verdicts[decided].tobytes() == final[decided].tobytes()
        early += decided.sum()
    assert early > len(recorded)


def resegmented(packets, mss):
    """As if each write had been cut at another segment size."""
    writes = []
    for size, gap in packets.tolist():
        if writes and writes[-1][2] and (size > 0) == (writes[-1][0] > 0):
            writes[-1] = [writes[-1][0] + size, writes[-1][1], abs(size) >= 1200]
        else:
            writes.append([size, gap, abs(size) >= 1200])
    pieces = [
        (int(np.sign(size)) * min(mss, abs(size) - sent), 0 if sent else gap)
        for size, gap, _ in writes
        for sent in range(0, abs(size), mss)
    ]
    return make_sequence(*zip(*pieces, strict=True))


@pytest.mark.parametrize("mss", [1240, 65000], ids=["a small MTU", "offload"])
def test_another_segment_size_changes_hardly_a_label(recorded, mss):
    flows = recorded.sequences.take((recorded.kinds == FlowKind.TCP) & (recorded.sequences.lengths < 30))
    changed = Sequences.of([resegmented(flows.at(i), mss) for i in range(len(flows.traits))])._replace(
        traits=flows.traits
    )
    before, after = (
        [verdict.label for verdict in Classifier(shipped_model()).predict(each)] for each in (flows, changed)
    )
    assert np.mean(flows.lengths != changed.lengths) > 0.1
    assert np.mean(np.equal(before, after)) > 0.995
    assert len(set(before)) > 20


def test_a_remembered_verdict_on_one_datagram_is_the_one_worked_out():
    scorer = Classifier(shipped_model()).scorer(FlowKind.UDP)
    sizes = [40, 300, 40, 300, 40, 5000]
    flows = Sequences.of([make_sequence([size]) for size in sizes], Traits(UDP))
    worked_out = scorer.classify(flows, np.zeros((len(sizes), len(scorer.submodel.classes) + 1)))
    assert scorer.classify(flows).tobytes() == scorer.classify(flows).tobytes() == worked_out.tobytes()
    assert worked_out[0].confidence == worked_out[2].confidence != worked_out[1].confidence


def test_a_verdicts_probabilities_sum_to_one(recorded):
    flows = recorded.sequences.take(recorded.kinds == FlowKind.UDP)
    verdicts = Classifier(shipped_model()).classify(flows)
    unlisted = len(shipped_model().submodels[FlowKind.UDP].classes) - 1 - RIVALS
    listed = verdicts["confidence"] + verdicts["of_rivals"].sum(axis=1) + verdicts["of_none"]
    np.testing.assert_allclose(listed + unlisted * verdicts["of_each_other"], 1, atol=1e-5)


def test_the_shipped_model_heeds_time():
    call = [[172] * 12]
    steady, slow = (Classifier(shipped_model()).predict(call, [[0] + [gap] * 11], "udp")[0] for gap in (0.02, 20))
    assert steady.label == "rtp"
    assert 1 - slow.confidence > 3 * (1 - steady.confidence)


@pytest.mark.parametrize("name", ["web", "mail", "ssh-on-443", "udp"])
def test_rewriting_every_port_and_cutting_every_payload_changes_no_label(name):
    frames = frames_of(PCAPS / f"{name}.pcap")
    blinded = [
        frame._replace(data=frame.data[:34] + bytes(byte ^ 0xA5 for byte in frame.data[34:38]) + frame.data[38:54])
        for frame in frames
    ]
    before, after = (replay(pcap(version)).flows for version in (frames, blinded))
    from_shape = [[flow["trafficd"] | {"basis": None} for flow in flows] for flows in (before, after)]
    assert from_shape[0] == from_shape[1]
    assert any(flow["trafficd"]["label"] != "unknown" for flow in before)
    assert before[0]["dest_port"] != after[0]["dest_port"]


def test_an_explanation_adds_up(recorded):
    classifier = Classifier(shipped_model())
    for i in range(0, len(recorded), 97):
        why = explain(classifier.scorer(FlowKind(recorded.kinds[i])), recorded.sequences.take(np.array([i])))
        parts = why.prior + why.length_score + sum(step.score for step in why.path)
        assert parts == pytest.approx(why.profile_scores[why.profile], abs=1e-3)
