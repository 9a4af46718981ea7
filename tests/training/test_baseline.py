"""Learning what is normal at a site."""

import json
import random

import pytest
from attacked import amid_traffic, repeated
from running import PCAPS, records, trafficd
from scapy.layers.inet import ICMP, IP

from scenarios import attacks


@pytest.fixture(autouse=True)
def short_attacks(monkeypatch):
    monkeypatch.setattr(attacks, "MOST", 400)


@pytest.mark.parametrize("with_capture", [True, False])
def test_accepted_alerts_stop_and_real_attacks_do_not(with_capture, tmp_path):
    capture, accepted, baseline = (tmp_path / name for name in ("a.pcap", "accepted.json", "site.npz"))
    odd = repeated(lambda i: IP(src="10.0.0.9", dst="10.0.0.1") / ICMP(type=13), 1500, 300)
    capture.write_bytes(amid_traffic(odd, attacks.syn_flood(random.Random(0), 300, True, True)))

    def replayed(*more):
        return {
            alert["trafficd"]["kind"]: alert
            for alert in records(trafficd("replay", capture, "--eve", "-", *more).stdout, "alert")
        }

    accepted.write_text(json.dumps(replayed()["header-anomaly"]))
    trafficd("baseline", capture if with_capture else PCAPS / "mail.pcap", "--accept", accepted, "--output", baseline)
    assert set(replayed("--baseline", baseline)) == {"syn-flood"}


def test_a_site_baseline_learns_what_is_normal_there(tmp_path):
    capture, baseline = tmp_path / "a.pcap", tmp_path / "site.npz"
    capture.write_bytes(amid_traffic(attacks.ping_flood(random.Random(0), 100, False, True)))
    assert (
        "1 ping-flood"
        in trafficd("baseline", capture, "--alone", "--trainer", "ant-colony", "--output", baseline).stderr
    )
    assert "Alerts: none" in trafficd("replay", capture, "--baseline", baseline).stdout
