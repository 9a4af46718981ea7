"""The Python API."""

import doctest

import pytest
from running import PCAPS, ROOT, records, trafficd

from trafficd.api import Replay
from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.core.errors import InputError


def test_the_examples_in_the_docs(monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, attempted = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False)
    assert not failed and attempted > 5


def test_flows_are_the_records_and_their_sizes_give_their_verdicts():
    flows, written = list(Replay(PCAPS)), records(trafficd("replay", PCAPS, "--eve", "-").stdout, "flow")
    assert [(f.id, str(f.src_ip), f.dest_port, f.app_proto, f.label, f.reason, f.service, f.basis) for f in flows] == [
        (
            *map(r.get, ("flow_id", "src_ip", "dest_port", "app_proto")),
            *map(r["trafficd"].get, ("label", "reason", "service", "basis")),
        )
        for r in written
    ]
    classifier = Classifier(Model.load())
    udp, tcp = ([f for f in flows if f.proto == proto] for proto in ("UDP", "TCP"))
    verdicts = classifier.predict([f.sizes for f in udp], [f.gaps for f in udp], "udp")
    assert verdicts == [(f.label, f.best, f.confidence, f.reason) for f in udp]
    verdicts = classifier.predict([f.sizes for f in tcp], [f.gaps for f in tcp])  # which do not say who closed
    pairs = [(verdict.label, f.label) for verdict, f in zip(verdicts, tcp, strict=True) if (f.confidence or 0) > 0.9]
    assert len(pairs) > 20
    assert all(predicted == replayed for predicted, replayed in pairs)
    with pytest.raises(ValueError, match="TCP or UDP"):
        classifier.predict([[8]], transport="icmp")


def test_bad_input_is_named():
    with pytest.raises(InputError, match="not a pcap"):
        list(Replay(ROOT / "README.md"))
    classifier = Classifier(Model.load())
    for sizes, gaps in (
        ([1, -1], [0]),
        ([-(2**31)], [0]),
        ([2**31], [0]),
        ([0.5], [0]),
        ([1.5, -2.5], [0, 0]),
        ([1], [-1]),
        ([1], [float("nan")]),
    ):
        with pytest.raises(ValueError, match=r"sizes|gaps"):
            classifier.predict([sizes], [gaps])
