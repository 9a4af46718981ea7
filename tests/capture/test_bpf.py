"""Filters in a replay."""

import subprocess

import pytest
from forms import LINKS
from running import PCAPS, need, records, trafficd
from traffic import conversation, framed, pcap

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


@pytest.mark.parametrize("name", ["null", "loop", "raw", "ppi", "pktap", "erf", "cooked v2"])
def test_a_filter_sees_both_versions_of_ip_on_any_link(name):
    link, wrap = LINKS[name]
    packets = conversation() + conversation(client="2001:db8::1", server="2001:db8::2") + conversation(ports=(5, 6))
    done = trafficd("replay", "-", "--filter", "tcp port 443", "--eve", "-", input=pcap(framed(packets, wrap), link))
    assert sorted(flow["dest_ip"] for flow in records(done.stdout, "flow")) == ["192.0.2.10", "2001:db8::2"]
