"""What users stored with a released trafficd opens whole, and gives what it gave then. These tests stay for good.

`released/` has a folder for each release, with a file of each format that it wrote. Never change those files.
"""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from attacked import alarms
from running import PCAPS, records, trafficd
from traffic import conversation, framed, pcap, replay, replay_files

from trafficd.anomaly.baseline import Baseline
from trafficd.classify.model import Model
from trafficd.inventory.services import Inventory
from trafficd.protocols import TCP
from trafficd.training import flowfile

RELEASED = Path(__file__).parent / "released"


def every(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def assert_keeps_every_array(stored, saved_again, prefix=""):
    """A later version may have renamed them, and added columns of zeros."""
    with np.load(stored) as before, np.load(saved_again) as after:
        for name in set(before) - {"header"}:
            added = [(0, new - old) for old, new in zip(before[name].shape, after[prefix + name].shape, strict=True)]
            np.testing.assert_array_equal(after[prefix + name], np.pad(before[name], added), err_msg=name)
        old, new = (json.loads(bytes(archive["header"])) for archive in (before, after))
        if prefix:
            new |= new["submodels"][prefix.removesuffix(".")]
        assert new | old == new | {"version": old["version"]}


@every("model-*.npz")
def test_a_model_gives_its_recorded_labels(path, tmp_path):
    with path.with_name(f"labels-of-{path.stem}.csv").open() as file:
        recorded = sorted(map(tuple, csv.reader(file)))
    done = trafficd("replay", path.with_name("capture.pcapng.gz"), "--model", path, "--eve", "-")
    flows = [flow for flow in records(done.stdout, "flow") if flow["proto"] == "TCP"]
    assert sorted((flow["community_id"], flow["trafficd"]["label"]) for flow in flows) == recorded != []
    Model.load(path).save(tmp_path / "again.npz")
    assert_keeps_every_array(path, tmp_path / "again.npz", "tcp.")


@every("model-*.npz")
def test_a_model_without_udp_says_so(path):
    flows = replay_files([PCAPS / "udp.pcap"], model=Model.load(path)).flows
    assert {(flow.get("app_proto"), flow["trafficd"]["reason"]) for flow in flows} == {(None, "no-model")}


@every("baseline-*.npz")
def test_a_baseline_stays_quiet_on_what_it_learnt_and_alarms_on_attacks(path, tmp_path):
    baseline = Baseline.load(path)
    learnt = replay_files([path.with_name("harmless-health-checks.pcap.gz")], baseline=baseline)
    assert learnt.flows
    assert alarms(learnt) == []
    attacked = replay_files([PCAPS / "attacks.pcap"], baseline=baseline)
    assert {alarm["trafficd"]["kind"] for alarm in alarms(attacked)} == {"land", "port-scan", "syn-flood"}
    baseline.save(tmp_path / "again.npz")
    assert_keeps_every_array(path, tmp_path / "again.npz")


@every("flows-*.jsonl.gz")
def test_a_flow_file_gives_every_flow(path):
    stored = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    examples = list(flowfile.read(path))
    assert len(examples) == len(stored) > 0
    for example, line in zip(examples, stored, strict=True):
        assert (example.label, example.group, example.traits.proto) == (line["label"], line["group"], TCP)
        assert example.packets["size"].tolist() == line["sizes"]
        assert example.packets["gap"].tolist() == pytest.approx(line["gaps"])


def test_inventory_1_has_its_services_and_finds_them_again(tmp_path):
    path = RELEASED / "05b4897/inventory-1.npz"
    inventory = Inventory.load(path)
    assert [(str(each.host), *each[1:]) for each in inventory.services()] == [
        ("10.77.0.1", 8443, TCP, "tls", 40, 154941, None),
        ("10.77.0.1", 7443, TCP, "tls", 39, 151479, None),
        ("10.77.0.1", 9443, TCP, "tls", 39, 151848, None),
        ("10.77.0.1", 22, TCP, "ssh", 32, 21322470, None),
        ("10.77.0.1", 443, TCP, "ftp", 3, 13845, None),
        ("10.77.0.1", 6443, TCP, "tls", 1, 26769, None),
    ]
    inventory.save(tmp_path / "again.npz")
    assert_keeps_every_array(path, tmp_path / "again.npz")

    without_data = pcap(framed(conversation([], server="10.77.0.1", ports=(50000, 22))))
    (flow,) = replay(without_data, inventory=inventory).flows
    assert flow["trafficd"]["service"] == "ssh"


@every("settings.yaml")
def test_a_settings_file_is_still_valid(path):
    assert "valid" in trafficd("check", "--config", path).stdout
