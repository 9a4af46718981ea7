"""A flow that was decided while open leaves with that verdict, but only while the verdict still holds."""

from dataclasses import replace
from unittest import mock

import pytest
from running import records
from traffic import START, conversation, datagrams, framed, pcap, run_pipeline, shipped_baseline, shipped_model, skewed

from trafficd.capture.interfaces import Interfaces
from trafficd.capture.reader import Reader
from trafficd.classify.classifier import Classifier
from trafficd.config import Config
from trafficd.core.flows import EndReason
from trafficd.engine import intake
from trafficd.engine.pipeline import Outputs, Pipeline
from trafficd.engine.setup import Setup

MAIL = [-56, 18, -22, 35, -14, 32, -14, 32, -14, 6]


@pytest.fixture(autouse=True)
def a_look_after_each_packet():
    with mock.patch.object(intake, "MAX_PACKETS", 1):
        yield


def verdicts(tmp_path, packets, early, gap=0.2):
    """Those in the label records, and those in the flow records."""
    (tmp_path / "a.pcap").write_bytes(pcap(framed(packets, gap=gap)))
    _, text = run_pipeline([tmp_path / "a.pcap"], Config(label_records=early))
    return [[record["trafficd"] | {"service": None} for record in records(text, kind)] for kind in ("label", "flow")]


@pytest.mark.parametrize("gap", [0.2, 1.5])
def test_the_early_verdict_is_the_final_one(gap, tmp_path):
    early, final = verdicts(tmp_path, conversation(MAIL), True, gap)
    assert early == final == verdicts(tmp_path, conversation(MAIL), False, gap)[1]
    assert early[0]["label"] == "smtp"


def test_a_udp_flow_is_decided_while_open_but_a_lone_exchange_is_not(tmp_path):
    early, final = verdicts(tmp_path, datagrams([172] * 20), True, 0.02)
    assert early == final == verdicts(tmp_path, datagrams([172] * 20), False, 0.02)[1]
    assert early[0]["label"] == "rtp"
    assert verdicts(tmp_path, datagrams([48, -48]), True)[0] == []


def test_a_packet_that_comes_after_the_verdict_but_belongs_before_it_counts(tmp_path):
    packets = conversation(MAIL)
    packets = packets[:4] + packets[9:] + packets[4:9]
    early, final = verdicts(tmp_path, packets, True)
    assert early != final == verdicts(tmp_path, packets, False)[1]


def test_data_after_the_close_counts(tmp_path):
    packets = conversation(MAIL)
    packets = packets[:4] + packets[-3:] + packets[4:-3]
    early, final = verdicts(tmp_path, packets, True)
    assert early != final == verdicts(tmp_path, packets, False)[1]


def test_a_decided_flow_is_not_classified_again_unless_the_model_changes(tmp_path):
    (capture := tmp_path / "a.pcap").write_bytes(pcap(framed(conversation(MAIL), start=START, gap=0.2)))
    setup = Setup.of(Config(label_records=True), shipped_model(), shipped_baseline())
    label, pending = Classifier.label, []

    def noting(classifier, flows, phases=None):
        if flows.rows[0].end_reason == EndReason.SHUTDOWN and phases is not None:
            pending.append(bool(flows.verdicts[0].pending))
        label(classifier, flows, phases)

    def reload(_):
        pipeline.setup = replace(setup)

    with mock.patch.object(Classifier, "label", noting):
        for outputs in (Outputs(), Outputs(on_decided=reload)):
            pipeline = Pipeline(setup, Interfaces(), outputs)
            pipeline.run(Reader().read(capture))
    assert pending == [False, True]


def test_replay_announces_the_same_flows_however_much_time_a_batch_spans(tmp_path):
    frames = []
    for i in range(12):
        shapes = conversation(MAIL, ports=(50000 + i, 25)), datagrams([172] * 20, ports=(50000 + i, 4000))
        frames += framed(shapes[i % 2], start=START + 3000 * i, gap=0.2)
    frames += framed(datagrams([48, -48]), start=START + 40_000) + framed(conversation(MAIL)[4:], start=START + 50_000)
    (tmp_path / "a.pcap").write_bytes(pcap(frames))

    def announced():
        _, text = run_pipeline([tmp_path / "a.pcap"], Config(label_records=True))
        assert all(
            text.index(f'{r["flow_id"]},"event_type":"label"') < text.index(f'{r["flow_id"]},"event_type":"flow"')
            for r in records(text, "label")
        )
        return sorted((r["timestamp"], r["flow_id"], r["trafficd"]["label"]) for r in records(text, "label"))

    as_if_live = announced()
    with mock.patch.object(intake, "MAX_PACKETS", 1 << 16):
        assert announced() == as_if_live
    assert len(as_if_live) == 12


@pytest.mark.parametrize("skew", [0.2, -0.2])
def test_a_late_direction_is_waited_for(skew, tmp_path):
    packets = conversation(MAIL)
    (tmp_path / "a.pcap").write_bytes(pcap(skewed(packets, skew, gap=0.02) + framed(datagrams([9]), start=START + 3)))
    _, text = run_pipeline([tmp_path / "a.pcap"], Config(label_records=True))
    assert [record["trafficd"]["label"] for record in records(text, "label")] == ["smtp"]
