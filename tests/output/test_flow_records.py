"""What the kernel writes, against independent code."""

import ipaddress
import random
from datetime import UTC, datetime

import communityid
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import (
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    IPv6,
)
from traffic import (
    conversation,
    framed,
    pcap,
    replay,
)


@pytest.mark.parametrize(
    ("packet", "expected"),
    [
        (IP(src="128.232.110.120", dst="66.35.250.204") / TCP(sport=34855, dport=80), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (IP(src="192.168.1.52", dst="8.8.8.8") / UDP(sport=54585, dport=53), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        (IP(src="192.168.0.89", dst="192.168.0.1") / ICMP(), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
    ],
    ids=["tcp", "udp", "icmp"],
)
def test_community_id_vectors(packet, expected):
    assert replay(pcap(framed([packet]))).flows[0]["community_id"] == expected


def test_addresses_and_community_ids_match_independent_code():
    rng, packets = random.Random(0), []
    for _ in range(300):
        if rng.random() < 0.5:
            src, dst = (":".join(rng.choice(["0", "0", "1", "abc", "ff02"]) for _ in range(8)) for _ in range(2))
            under, icmp = (
                IPv6(src=src, dst=dst),
                rng.choice([ICMPv6EchoRequest(), ICMPv6EchoReply(), ICMPv6EchoReply(type=1, code=4)]),
            )
        else:
            src, dst = (str(ipaddress.ip_address(rng.getrandbits(32))) for _ in range(2))
            under, icmp = IP(src=src, dst=dst), ICMP(type=rng.choice([0, 3, 8, 11]), code=rng.randrange(3))
        ports = {"sport": rng.randrange(30000, 65536), "dport": rng.randrange(1, 2000)}
        packets.append(under / rng.choice([TCP(**ports), UDP(**ports), icmp]))
    for packet, flow in zip(packets, replay(pcap(framed(packets))).flows, strict=True):
        assert (flow["src_ip"], flow["dest_ip"]) == tuple(
            str(ipaddress.ip_address(a)) for a in (packet.src, packet.dst)
        )
        top = packet.payload
        proto = {TCP: 6, UDP: 17, ICMP: 1}.get(type(top), 58)
        ports = (top.sport, top.dport) if proto in (6, 17) else (top.type, top.code)
        assert flow["community_id"] == communityid.CommunityID().calc(
            communityid.FlowTuple(proto, packet.src, packet.dst, *ports)
        )


PACKETS = conversation()


@given(st.integers(0, 2**32 - 1))
def test_dates(second):
    start = replay(pcap(framed(PACKETS[:1], start=second))).flows[0]["flow"]["start"]
    assert start == f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%S}.000000+0000"
