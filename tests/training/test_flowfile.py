"""Flow files."""

import json

import pytest

from trafficd.core.errors import InputError
from trafficd.protocols import TCP, UDP
from trafficd.training import flowfile, sources
from trafficd.training.examples import Examples


def read(tmp_path, *lines):
    (tmp_path / "f.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return list(flowfile.read(tmp_path / "f.jsonl"))


def test_a_flow_keeps_its_transport_and_is_of_tcp_without_one(tmp_path):
    examples = read(tmp_path, {"label": "a", "sizes": [1]}, {"label": "b", "sizes": [2], "transport": "udp"})
    assert Examples.of(examples).take([1, 0]).sequences.traits["proto"].tolist() == [UDP, TCP]
    lines = map(json.loads, b"".join(flowfile.encode(examples)).splitlines())
    assert [line.get("transport") for line in lines] == [None, "UDP"]


def test_only_transports_that_get_a_verdict_are_trained_on(tmp_path):
    examples = read(tmp_path, {"label": "a", "sizes": [1]}, {"label": "b", "sizes": [2], "transport": "ICMP"})
    assert [flow.label for flow in sources.usable(examples, tmp_path)] == ["a"]


def test_an_unknown_transport_is_named(tmp_path):
    with pytest.raises(InputError, match=r"line 1.*transport"):
        read(tmp_path, {"sizes": [1], "transport": "smoke"})


def test_traits_survive_a_round_trip_and_an_older_release_would_refuse_what_it_cannot_read(tmp_path):
    lines = [
        {"sizes": [1], "gaps": [0], "ending": "server-reset", "version": 1},
        {"sizes": [1], "gaps": [0], "missed": "one-way", "ending": "open", "version": 2},
        {"transport": "UDP", "sizes": [1], "gaps": None, "multicast": True, "version": 2},
    ]
    lines = [{"label": "a", "group": "g"} | line for line in lines]
    assert list(map(json.loads, b"".join(flowfile.encode(read(tmp_path, *lines))).splitlines())) == lines
    with pytest.raises(InputError, match=r"line 1.*`ending` is none of open, "):
        read(tmp_path, {"sizes": [1], "ending": "fin"})
