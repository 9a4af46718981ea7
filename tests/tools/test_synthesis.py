"""Test traffic."""

import io
import subprocess
from collections import Counter
from ipaddress import ip_network

import numpy as np
import pytest
from examples import invented
from running import PCAPS, need, trafficd
from traffic import frames_of, shipped_model

from trafficd.api import Replay
from trafficd.config import TrainingSettings
from trafficd.protocols import TCP, TRANSPORT_NAMES, UDP
from trafficd.tools.synthesis.flows import Synthesizer
from trafficd.tools.synthesis.packets import write_pcap
from trafficd.training.trainer import train


def synthesized(path, model, label, count, proto=None):
    rng, file = np.random.default_rng(0), io.BytesIO()
    write_pcap(file, Synthesizer(model, label, proto).flows(count, rng), 0, 50000, rng)
    path.write_bytes(file.getvalue())
    return list(Replay(path, model=model))


@pytest.mark.parametrize("proto", [TCP, UDP])
def test_every_class_gets_its_label_back(proto, tmp_path):
    for label in sorted(shipped_model().classes_on(proto)):
        flows = synthesized(tmp_path / "x.pcap", shipped_model(), label, 40, proto)
        assert Counter((flow.proto, flow.label) for flow in flows) == {(TRANSPORT_NAMES[proto], label): 40}
        assert len({flow.sizes for flow in flows}) > 1


def test_tshark_accepts_every_udp_checksum(tmp_path):
    need("tshark")
    trafficd("synth", "--label", "dns", "--transport", "udp", "-o", path := tmp_path / "x.pcap")
    checked = ["tshark", "-r", path, "-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE", "-Y"]
    listed = subprocess.run(
        [*checked, "ip.checksum.status == 1 && udp.checksum.status == 1"], capture_output=True, check=True
    )
    assert listed.stdout.count(b"\n") == len(frames_of(path)) > 100
    assert "no whole UDP" in trafficd("synth", "--label", "ssh", "--transport", "udp", "-o", path, status=1).stderr


def test_most_draws_need_no_filter():
    synthesizer = Synthesizer(shipped_model(), "smtp")
    list(synthesizer.flows(1, np.random.default_rng(0)))
    assert synthesizer.kept > 0.5 * synthesizer.drawn


@pytest.mark.parametrize("settings", [{}, {"unit": "packet", "features": ("joint",)}], ids=["bursts", "packets"])
def test_a_users_model(settings, tmp_path):
    model = train(invented(20, 0), TrainingSettings(**settings))
    flows = synthesized(tmp_path / "x.pcap", model, model.classes[0].upper(), 100)
    assert Counter(flow.label for flow in flows)[model.classes[0]] >= 95


def test_tshark_finds_no_fault_and_nothing_in_it_is_real(tmp_path):
    need("tshark")
    flows = synthesized(path := tmp_path / "x.pcap", shipped_model(), "tls", 600)
    checked = ["tshark", "-r", path, "-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE", "-Y"]
    faults = "tcp.analysis.flags || _ws.malformed || _ws.expert.severity >= warning || frame.time_delta < 0"
    sound = f"ip.checksum.status == 1 && tcp.checksum.status == 1 && !({faults})"
    listed = subprocess.run([*checked, sound], capture_output=True, check=True).stdout
    assert listed.count(b"\n") == len(frames_of(path)) == sum(flow.packets for flow in flows)
    assert not any(any(frame.data[54:]) for frame in frames_of(path))
    assert all(f.src_ip in ip_network("198.18.0.0/15") and f.dest_ip in ip_network("192.0.2.0/24") for f in flows)


def test_files_can_be_replayed_together(tmp_path):
    for name, label, seed in (("a", "ssh", 0), ("b", "smtp", 0), ("c", "smtp", 1)):
        trafficd("synth", "--label", label, "--flows", 40, "--seed", seed, "-o", tmp_path / f"{name}.pcap")
    assert Counter((f.label, f.service) for f in Replay(tmp_path)) == {("ssh", "ssh"): 40, ("smtp", "smtp"): 80}


def test_the_command_is_seeded_and_replaces_only_its_own_files(tmp_path):
    def made(seed):
        trafficd("synth", "--label", "ssh", "--flows", 5, "--seed", seed, "--output", tmp_path / "x.pcap")
        return (tmp_path / "x.pcap").read_bytes()

    assert made(1) == made(1) != made(2)
    (real := tmp_path / "real.pcap").write_bytes(made(1) + (PCAPS / "web.pcap").read_bytes()[24:])
    assert "never overwritten" in trafficd("synth", "--label", "ssh", "-o", real, status=1).stderr
    assert "it has bittorrent, " in trafficd("synth", "--label", "shh", "-o", tmp_path / "y.pcap", status=1).stderr
