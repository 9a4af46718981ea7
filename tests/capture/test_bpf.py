"""Filters in a replay."""

import subprocess

import pytest
from running import PCAPS, need, records, trafficd

WEB = PCAPS / "web.pcap"


@pytest.mark.parametrize(
    "expression",
    [
        "tcp port 80",
        "not port 80 and greater 200",
        "tcp[tcpflags] & tcp-syn != 0 or ip[2:2] % 3 * 2 > 2",
        "len > 9 and ip[9] << 2 = 24",
    ],
)
def test_a_filter_takes_what_tcpdump_takes(expression):
    need("tcpdump")
    theirs = subprocess.run(["tcpdump", "-qnr", WEB, expression], capture_output=True, text=True).stdout.count("\n")
    (stats,) = records(trafficd("replay", WEB, "--filter", expression, "--eve", "-").stdout, "stats")
    assert stats["stats"]["trafficd"]["in_flows"] == theirs > 0
    assert stats["stats"]["trafficd"]["skipped"]["filtered"] == stats["stats"]["decoder"]["pkts"] - theirs
