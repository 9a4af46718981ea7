"""The public captures and the reported cases, through taps that delay and lose packets."""

import pytest
from running import trafficd
from traffic import replay_files, shipped_model

from benchmarks.taps import measure


def test_confident_labels_outlast_skew_and_loss(data):
    tallies = measure(data / "protocols", shipped_model())
    assert min(tally.total() for tally in tallies.values()) > 1500
    for name, tally in tallies.items():
        assert tally["same"] / tally.total() >= (0.97 if "lost" in name else 0.98), name


@pytest.fixture
def cases(data):
    return data.parent / "cases"


def test_every_reported_capture_gives_its_two_flows(cases):
    labels = {
        file.name: [f["trafficd"]["label"] for f in replay_files([file]).flows] for file in (cases / "flows").iterdir()
    }
    assert labels == {name: ["ssh", "tls"] for name in labels} != {}


def test_every_reported_labels_file_gives_its_labels(cases):
    for path in (cases / "labels").iterdir():
        lines = trafficd("export", cases / "flows/clean.pcap", "--labels", path, "-o", "-").stdout.splitlines()
        expected = ['{"label":"ssh"', '{"label":null' if "cut" in path.name else '{"label":"tls"']
        assert [line.partition(",")[0] for line in lines] == expected, path
