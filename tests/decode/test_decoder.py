"""Every link, tunnel and way of fragmenting, and every reason to skip a packet."""

import subprocess

import pytest
from forms import LINKS, MACS, TUNNELS, typed
from running import need, trafficd
from scapy.layers.dot11 import Dot11
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import (
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    fragment6,
)
from scapy.layers.l2 import ARP, Dot1Q
from traffic import (
    CLIENT,
    SERVER,
    SIZES,
    START,
    Frame,
    conversation,
    datagrams,
    enhanced,
    ether,
    framed,
    interface,
    pcap,
    replay,
    section,
    sequences,
)

from trafficd.config import Config, FlowSettings

V6 = {"client": "2001:db8::7", "server": "2001:db8:0:1::10"}
BOTH = pytest.mark.parametrize("hosts", [{"client": CLIENT, "server": SERVER}, V6], ids=["v4", "v6"])


def check(content, hosts, sizes=SIZES):
    result = replay(content)
    assert [(f["src_ip"], f["src_port"], f["dest_ip"], f["dest_port"]) for f in result.flows] == [
        (hosts["client"], 51000, hosts["server"], 443)
    ]
    assert (sequences(content), result.skipped) == ([sizes], {})
    return result.flows[0]


@BOTH
@pytest.mark.parametrize("name", LINKS)
def test_links(name, hosts):
    link, wrap = LINKS[name]
    flow = check(pcap(framed(conversation(**hosts), wrap), link), hosts)
    assert flow.get("vlan") == {"vlan": [7], "qinq": [7, 8], "three tags": [7, 8, 9]}.get(name)  # of its first packet


@BOTH
@pytest.mark.parametrize("name", TUNNELS)
def test_tunnels(name, hosts):
    check(pcap(framed(map(TUNNELS[name], conversation(**hosts)))), hosts)


def test_tunnels_are_followed_four_deep():
    packets = conversation()
    for _ in range(4):
        packets = list(map(TUNNELS["gre"], packets))
    assert sequences(pcap(framed(packets))) == [SIZES]
    assert replay(pcap(framed(map(TUNNELS["gre"], packets)))).skipped == {"too-deep": len(packets)}


def test_a_datagram_on_a_tunnel_port_need_not_be_a_tunnel():
    (flow,) = replay(pcap(framed([IP(src=CLIENT, dst=SERVER) / UDP(sport=53, dport=4789) / (b"\x12" * 40)]))).flows
    assert flow["dest_port"] == 4789


def test_tenants_are_kept_apart_by_a_setting():
    content = pcap(framed([Dot1Q(vlan=tag) / packet for packet in conversation() for tag in (1, 2)]))
    assert len(replay(content).flows) == 1
    assert [flow["vlan"] for flow in replay(content, config=Config(flows=FlowSettings(key_by_tag=True))).flows] == [
        [1],
        [2],
    ]


@pytest.mark.parametrize("snap", [54, 68])
def test_short_snap_lengths(snap):
    packets = conversation()
    for packet in packets:
        packet[TCP].options = [("Timestamp", (1, 2)), ("SAck", (1, 2))]
    whole = framed(packets)
    cut = [Frame(frame.time, frame.data[:snap], len(frame.data)) for frame in whole]
    assert replay(pcap(cut)).flows == replay(pcap(whole)).flows
    assert sequences(pcap(cut)) == [SIZES]


@BOTH
def test_offload_leaves_no_length_and_no_checksum(hosts):
    packets = conversation([100, -70000, 5], **hosts)
    for packet in packets:
        packet[TCP].chksum = 0xBAD
        setattr(packet, "len" if packet.version == 4 else "plen", 0)
    check(pcap(framed(packets)), hosts, [100, -70000, 5])


def test_ipv6_extension_headers():
    extended = [
        IPv6(src=p.src, dst=p.dst) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / p[TCP] for p in conversation(**V6)
    ]
    check(pcap(framed(extended)), V6)


def split(packet, identity):
    if packet.version == 6:
        return fragment6(IPv6(src=packet.src, dst=packet.dst) / IPv6ExtHdrFragment(id=identity) / packet.payload, 448)
    packet.id = identity
    return fragment(packet, 400)


@BOTH
@pytest.mark.parametrize("tunnel", [lambda p: p, TUNNELS["vxlan"]], ids=["plain", "tunnelled"])
@pytest.mark.parametrize(
    "order",
    [list, reversed, lambda pieces: [p for p in pieces for _ in range(2)]],
    ids=["in order", "reversed", "twice"],
)
def test_fragments(order, tunnel, hosts):
    frames = framed(
        [piece for i, packet in enumerate(conversation(**hosts)) for piece in order(split(tunnel(packet), i))]
    )
    counts = check(pcap(frames), hosts)["flow"]
    assert counts["bytes_toserver"] + counts["bytes_toclient"] == sum(len(frame.data) for frame in frames)


def ip(**fields):
    return IP(src=CLIENT, dst=SERVER, **fields)


@pytest.mark.parametrize(
    ("packet", "reason"),
    [
        (ip(ihl=3) / TCP(), "bad-ip-header"),
        (ip(len=10) / TCP(), "bad-ip-header"),
        (ip(len=900) / TCP(), "bad-ip-header"),
        (ip() / TCP(dataofs=2), "bad-tcp-header"),
        (ip() / TCP(dataofs=15), "bad-tcp-header"),
        (ip() / UDP(len=3), "bad-udp-header"),
        (ip(proto=6) / b"short", "truncated"),
        (ip(proto=50) / bytes(30), "other-protocol"),
        (ip(proto=17, frag=9) / bytes(30), "lone-fragment"),
        (ip(proto=17, frag=8190) / bytes(90), "bad-fragment"),
        (ARP(hwsrc=MACS["addr1"], psrc=CLIENT, pdst=SERVER), "not-ip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_skipped_packets_have_a_named_reason(packet, reason):
    assert replay(pcap(framed([packet]))).skipped == {reason: 1}


def test_encrypted_wifi():
    frame = Frame(START, bytes(Dot11(type=2, FCfield=0x41, **MACS) / bytes(50)))
    assert replay(pcap([frame], 105)).skipped == {"encrypted-link": 1}


def test_a_ping_and_its_reply_are_one_flow():
    (flow,) = replay(
        pcap(framed([ip() / ICMP(), IP(src=SERVER, dst=CLIENT) / ICMP(type=0)], lambda p: ether() / p))
    ).flows
    assert (flow["proto"], flow["icmp_type"], flow["flow"]["pkts_toclient"], "trafficd" in flow) == (
        "ICMP",
        8,
        1,
        False,
    )


def test_tshark_finds_the_same_segment_in_every_form(tmp_path):
    need("tshark")
    forms = LINKS | {name: (1, lambda p, wrap=wrap: ether() / wrap(p)) for name, wrap in TUNNELS.items()}
    del forms["nflog big-endian"], forms["pseudowire"]  # a file has one byte order; tshark guesses by known vendors
    content = b"".join(
        section() + interface(link) + enhanced(*framed(conversation()[3:4], wrap)) for link, wrap in forms.values()
    )
    (tmp_path / "a.pcapng").write_bytes(content)
    command = ["tshark", "-r", tmp_path / "a.pcapng", "-T", "fields", "-e", "tcp.len"]
    sizes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert dict(zip(forms, sizes, strict=True)) == dict.fromkeys(forms, str(-SIZES[0]))


@BOTH
@pytest.mark.parametrize("mirror", [None, "erspan ii", "vxlan", "geneve", "tzsp"])
def test_frames_that_the_mirror_has_cut(mirror, hosts):
    def wrap(packet, cut):
        if not mirror:
            return bytes(ether() / packet)[:cut]
        wrapped = IP(bytes(TUNNELS[mirror](packet))[: -len(packet)] + bytes(packet)[:cut])
        wrapped.len = wrapped.chksum = None
        if UDP in wrapped:
            wrapped[UDP].len = None
        return ether() / wrapped

    for packets, sizes in (
        (conversation(**hosts), SIZES),
        (datagrams([40, -900], **hosts, ports=(51000, 443)), [40, -900]),
    ):
        cut, whole = (check(pcap(framed(packets, lambda p, n=n: wrap(p, n))), hosts, sizes) for n in (96, None))
        assert cut == whole


@pytest.mark.parametrize("order", [list, reversed, lambda pieces: pieces[1:] + pieces[:1]], ids=range(3))
def test_a_tcp_header_split_over_fragments(order):
    packets = conversation([5, -30, 17])
    for i, packet in enumerate(packets):
        packet.id, packet[TCP].options = i, [("Timestamp", (1, 2))]
    pieces = [piece for packet in packets for piece in order(fragment(packet, 8))]
    frames = framed(pieces, lambda piece: bytes(ether() / piece).ljust(60, b"\xff"))
    assert check(pcap(frames), {"client": CLIENT, "server": SERVER}, [5, -30, 17])["flow"]["state"] == "closed"


def test_what_is_not_understood_is_named():
    frames = framed([typed(0x88B5, bytes(50))] * 3 + [bytes(ether() / ip(proto=50) / bytes(30))], bytes)
    content = section() + interface() + interface(147) + b"".join(map(enhanced, frames)) + enhanced(frames[0], 1) * 2
    said = trafficd("replay", "-", input=content).stdout
    assert "Not understood: EtherType 0x88b5 (3), link type 147 (2), IP protocol 50 (1)." in said
