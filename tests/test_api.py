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
    assert [(f.id, str(f.src_ip), f.dest_port, f.label, f.reason, f.service) for f in flows] == [
        (r["flow_id"], r["src_ip"], r["dest_port"], *map(r["trafficd"].get, ("label", "reason", "service")))
        for r in written
    ]
    verdicts = Classifier(Model.load()).predict([f.sizes for f in flows], [f.gaps for f in flows])
    assert verdicts == [(f.label, f.best, f.confidence, f.reason) for f in flows]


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
