"""The same traffic gives the same flows, labels and alerts in every form, and in spite of a tap's faults."""

import functools
import gzip
import itertools
import subprocess
from collections import defaultdict
from unittest import mock

import pytest
from forms import LINKS, TUNNELS
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from running import PCAPS, need
from scapy.layers.inet import IP, TCP, fragment
from traffic import Frame, frames_of, pcap, pcapng, replay, replay_files

from trafficd.capture import parsing
from trafficd.training.sources import ConnectionReader

NAMES = ("mail", "ssh-on-443", "web", "attacks")


@functools.cache
def recorded(name):
    """(time, IP packet), with zeros for whatever the snap length cut."""
    frames = frames_of(PCAPS / f"{name}.pcap")[:240]
    return [(frame.time, IP(frame.data[14:].ljust(frame.length - 14, b"\0"))) for frame in frames]


def essence(*contents):
    result = replay(*contents)
    assert result.flows
    flows = sorted(
        (flow["community_id"], flow["src_ip"], flow["flow"]["state"], str(flow["trafficd"])) for flow in result.flows
    )
    return flows, sorted((alert["trafficd"]["kind"], alert["dest_ip"]) for alert in result.alerts)


@functools.cache
def expected(name):
    return essence(pcap([Frame(time, bytes(packet)) for time, packet in recorded(name)], 101))


@settings(max_examples=25, phases=[Phase.generate])
@given(
    name=st.sampled_from(NAMES),
    link=st.sampled_from(sorted(LINKS)),
    tunnels=st.lists(st.sampled_from(sorted(TUNNELS)), max_size=2),
    fragmented=st.booleans(),
    copies=st.integers(1, 2),
    snap=st.sampled_from([300, None]),
    swaps=st.sets(st.integers(0, 150), max_size=20),
    form=st.sampled_from([pcap, pcapng, lambda frames, link: gzip.compress(pcap(frames, link, ">", 0xA1B23C4D))]),
    cuts=st.lists(st.integers(1, 150), max_size=3),
    batch=st.sampled_from([1, 7, 8192]),
)
def test_any_combination_of_forms(name, link, tunnels, fragmented, copies, snap, swaps, form, cuts, batch):
    times, packets = map(list, zip(*recorded(name), strict=True))
    for i in swaps:
        if i + 1 < len(packets) and all(len(packet[TCP].payload) for packet in packets[i : i + 2]):
            packets[i : i + 2] = packets[i + 1], packets[i]
    number, wrap = LINKS[link]
    frames = []
    for time, packet in zip(times, packets, strict=True):
        for piece in fragment(packet, 1000) if fragmented else [packet]:
            data = bytes(wrap(functools.reduce(lambda inner, tunnel: TUNNELS[tunnel](inner), tunnels, piece)))
            frames += [Frame(time, data[:snap], len(data))] * copies
    files = [form(frames[start:stop], number) for start, stop in itertools.pairwise([0, *sorted(cuts), None])]
    with mock.patch.object(parsing, "MAX_FRAMES", batch):
        assert essence(*files) == expected(name)


def connections(frames, tmp_path):
    """The bytes that each side of each connection sent, by its sequence; and the labels."""
    (tmp_path / "a.pcap").write_bytes(pcap(frames, 101))
    found = sorted(ConnectionReader(255).read(tmp_path / "a.pcap"), key=lambda each: each.key)
    sent = [(each.key, sum(s for s in each.packets["size"] if s > 0), sum(each.packets["size"])) for each in found]
    flows = replay_files([tmp_path / "a.pcap"]).flows
    return sent, sorted((flow["src_port"], flow["trafficd"]["label"]) for flow in flows)


@settings(max_examples=60, phases=[Phase.generate])
@given(
    name=st.sampled_from(NAMES[:3]),
    skew=st.integers(-200, 200),
    lost=st.sets(st.integers(0, 30), max_size=4),
    cut=st.sampled_from([64, 128, None]),
    strays=st.lists(st.tuples(st.integers(0, 239), st.sampled_from(["S", "SA", "R", "RA"]), st.integers(2**17, 2**31))),
    repeats=st.booleans(),
)
def test_any_combination_of_a_taps_faults(name, skew, lost, cut, strays, repeats, tmp_path):
    """Each eighth packet may be lost. Strays follow a packet of their side, and come before the connection closes."""
    ended = {frozenset((p.sport, p.dport)) for _, p in recorded(name) if "F" in p[TCP].flags}
    packets = [(time, p) for time, p in recorded(name) if frozenset((p.sport, p.dport)) in ended]
    frames, closing = [], set()
    for i, (time, packet) in enumerate(packets):
        sent = [] if i % 8 == 7 and i // 8 in lost else [packet]
        if packet[TCP].flags & "FR":
            closing.add(frozenset((packet.sport, packet.dport)))
        elif repeats and packet[TCP].flags & "S":
            sent.append(packet)
        for place, flags, ahead in strays:
            if place == i and sent and frozenset((packet.sport, packet.dport)) not in closing:
                numbers = {"seq": (packet.seq + ahead) % 2**32, "ack": packet.ack}
                sent.append(
                    IP(src=packet.src, dst=packet.dst)
                    / TCP(sport=packet.sport, dport=packet.dport, flags=flags, **numbers)
                )
        delay = abs(skew) / 1000 if (packet.sport > packet.dport) == (skew < 0) else 0
        frames += [Frame(time + delay, bytes(each)[:cut]) for each in sent]
    clean = [Frame(time, bytes(packet)) for time, packet in packets]
    assert connections(sorted(frames, key=lambda frame: frame.time), tmp_path) == connections(clean, tmp_path)


def test_a_file_for_each_direction():
    frames = frames_of(PCAPS / "web.pcap")
    with mock.patch.object(parsing, "MAX_FRAMES", 9):
        assert essence(*(pcap([f for f in frames if (f.data[29] == 7) == side]) for side in (True, False))) == essence(
            pcap(frames)
        )


@pytest.mark.parametrize("name", NAMES[:3])
def test_sizes_agree_with_tshark(name):
    need("tshark")
    fields = ["-T", "fields", "-e", "tcp.srcport", "-e", "tcp.dstport", "-e", "tcp.len"]
    command = ["tshark", "-r", PCAPS / f"{name}.pcap", "-Y", "tcp.len > 0 && !tcp.analysis.retransmission", *fields]
    theirs = defaultdict(list)
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        src, dest, size = map(int, line.split())
        theirs[max(src, dest)].append(size if src > dest else -size)
    ours = {
        connection.key.client_port: connection.packets["size"].tolist()
        for connection in ConnectionReader(48).read(PCAPS / f"{name}.pcap")
    }
    assert ours == {port: sizes[:48] for port, sizes in theirs.items()}
