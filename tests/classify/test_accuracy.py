"""Floors under the shipped recipe's accuracy, on real captures from sources that it was not trained on."""

from statistics import mean

from benchmarks.corpus import Corpus, score
from benchmarks.networks import run_fold
from trafficd.protocols import TCP, UDP

FOLD = 5  # it has the most sources


def test_flows_from_other_networks(data, tmp_path):
    """Each capture counts once. The floors are a little under what was measured."""
    outcomes = run_fold(Corpus(data / "networks"), tmp_path, FOLD)
    answers = score((each.row, each.flow and each.flow.app_proto) for each in outcomes)
    ports = score((each.row, each.by_port) for each in outcomes)
    assert answers["right"] > ports["right"] + 0.01
    assert answers["wrong"] < 0.03

    whole = [each for each in outcomes if each.flow and each.row.view == "whole" and each.row.label != "other"]
    for proto in (TCP, UDP):
        assert score((each.row, each.flow.label) for each in whole if each.row.key.proto == proto)["right"] > 0.7
    connections = [each for each in whole if each.row.key.proto == TCP]
    assert mean(each.exposed for each in connections) > 0.7
    assert mean(each.accused for each in connections if each.by_port == each.row.label) < 0.03
