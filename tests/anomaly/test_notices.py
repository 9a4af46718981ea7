"""Beacons and wrong ports."""

import os
import random

import pytest
from running import PCAPS, trafficd
from traffic import conversation, framed, frames_of, pcap, replay

from scenarios import wire

START = wire.EPOCH + 5


@pytest.mark.parametrize(("jitter", "count"), [(2, 1), (25, 0)])
def test_a_beacon(jitter, count):
    rng = random.Random(0)
    frames = [
        f
        for i in range(14)
        for f in framed(conversation(ports=(40000 + i, 8443)), start=START + 60 * i + rng.uniform(-jitter, jitter))
    ]
    assert [
        round(a["trafficd"]["period"], -1) for a in replay(pcap(frames)).alerts if a["trafficd"]["kind"] == "beacon"
    ] == [60] * count


def test_a_wrong_port_is_noticed_once_and_written_as_snort_would():
    (alert,) = replay(pcap(frames_of(PCAPS / "ssh-on-443.pcap"))).alerts
    assert (alert["trafficd"]["label"], alert["trafficd"]["expected"], alert["alert"]["severity"]) == ("ssh", "tls", 3)
    when = alert["timestamp"][5:26].replace("-", "/").replace("T", "-")
    assert trafficd("replay", PCAPS / "ssh-on-443.pcap", "--fast", "-", env=os.environ | {"TZ": "UTC"}).stdout == (
        f'{when} [**] [1:1900011:1] "Protocol on another\'s well-known port" [**] [Classification: Misc activity] '
        f"[Priority: 3] {{TCP}} 192.0.2.7:{alert['src_port']} -> 192.0.2.22:443\n"
    )
