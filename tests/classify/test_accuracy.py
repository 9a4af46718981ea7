"""A floor under the shipped model's accuracy, on real connections from sources that it was not trained on."""

import csv
import ipaddress
from collections import defaultdict
from statistics import mean

from traffic import shipped_model

from trafficd.api import Replay

TRAINED_ON = {"deepflow", "iot_sentinel", "ndpi", "pcapplusplus", "peafowl", "trex-profiles", "zeek"}


def whole_connections(folder):
    """The rows of the labels file, by capture."""
    rows = defaultdict(list)
    with (folder / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            if (row["proto"], row["view"]) == ("TCP", "whole") and row["capture"].split("/")[0] not in TRAINED_ON:
                rows[row["capture"]].append(row)
    return rows


def label_of(row, flows):
    ends = [(ipaddress.ip_address(row[f"{end}_ip"]), int(row[f"{end}_port"])) for end in ("src", "dest")]
    fitting = [flow for flow in flows if [(flow.src_ip, flow.src_port), (flow.dest_ip, flow.dest_port)] == ends]
    return min(fitting, key=lambda flow: abs(flow.start - float(row["start"]))).label if fitting else "unknown"


def test_connections_from_other_networks(data):
    """Each capture counts once. The floors are a little under what was measured."""
    assert {path.name for path in (data / "networks").iterdir()} > TRAINED_ON
    right, wrong, rejected = [], [], []
    for capture, rows in whole_connections(data / "networks").items():
        flows = list(Replay(data / "networks" / capture, model=shipped_model()))
        answers = [(row["label"], label_of(row, flows)) for row in rows]
        if named := [(truth, label) for truth, label in answers if truth != "other"]:
            right.append(mean(label == truth for truth, label in named))
            wrong.append(mean(label not in (truth, "unknown") for truth, label in named))
        if others := [label for truth, label in answers if truth == "other"]:
            rejected.append(mean(label == "unknown" for label in others))
    assert len(right) > 100
    assert mean(right) > 0.68
    assert mean(wrong) < 0.115
    assert mean(rejected) > 0.58
