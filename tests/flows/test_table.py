"""Flows and their sequences, however the packets come."""

import csv
import ipaddress
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP
from traffic import CLIENT, SERVER, SIZES, START, conversation, datagrams, framed, pcap, replay, replay_files, sequences

from trafficd.config import Config, FlowSettings
from trafficd.core.sequences import Ending, Traits
from trafficd.training.sources import ConnectionReader

PACKETS = conversation()


def sizes(packets):
    return sequences(pcap(framed(packets)))


def flows(packets):
    return replay(pcap(framed(packets))).flows


def test_a_connection_and_its_record():
    frames = framed(PACKETS)
    (flow,) = replay(pcap(frames)).flows
    sent = [len(frame.data) for frame, packet in zip(frames, PACKETS, strict=True) if packet.src == CLIENT]
    assert flow["flow"] == {
        "pkts_toserver": len(sent),
        "pkts_toclient": len(frames) - len(sent),
        "bytes_toserver": sum(sent),
        "bytes_toclient": sum(len(frame.data) for frame in frames) - sum(sent),
        "start": "2027-01-15T08:00:00.000000+0000",
        "end": "2027-01-15T08:00:00.120000+0000",
        "age": 0,
        "state": "closed",
        "reason": "shutdown",
        "alerted": True,  # since it is not TLS
    }
    assert 0 < flow["flow_id"] < 2**51
    assert sequences(pcap(frames), "gap") == [pytest.approx([0] + [0.01] * 6)]


def test_every_packet_twice():
    assert sizes([packet for packet in PACKETS for _ in range(2)]) == [SIZES]


@given(st.permutations(PACKETS[3:10]), st.lists(st.sampled_from(PACKETS[3:10])))
def test_data_in_any_order_and_again(shuffled, again):
    assert sizes(PACKETS[:3] + shuffled + again + PACKETS[10:]) == [SIZES]


@pytest.mark.parametrize(
    "order", [(1, 0, 2, 3), (0, 0, 1, 0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 3, 1, 2), (1, 2, 3), (0, 2, 3)]
)
def test_handshakes_out_of_order_or_incomplete(order):
    packets = conversation(ports=(80, 51000))
    packets = [packets[i] for i in order] + packets[4:]
    assert [flow["src_ip"] for flow in flows(packets)] == [CLIENT]
    assert sizes(packets) == [SIZES]


def segment(offset, size, flags="A"):
    return (
        IP(src=CLIENT, dst=SERVER) / TCP(sport=51000, dport=443, flags=flags, seq=1001 + offset, ack=7001) / bytes(size)
    )


def test_overlaps_and_keep_alives_count_each_byte_once():
    data = [segment(-1, 1), segment(0, 100), segment(50, 100), segment(149, 1), segment(200, 10), segment(0, 300)]
    assert sizes(PACKETS[:3] + data) == [[100, 50, 50, 10, 90]]


def test_sequence_numbers_wrap():
    assert sizes(conversation(isn=(2**32 - 50, 2**32 - 1))) == [SIZES]


def test_data_on_the_syn():
    packets = conversation([30, -40])
    packets[0] /= bytes(30)
    packets[1].ack += 30
    assert sizes(packets[:3] + packets[4:]) == [[30, -40]]


def test_data_after_the_first_fin_and_stragglers_stay_in_the_flow():
    packets = conversation([30, -40, -50])
    packets = [*packets[:4], segment(30, 0, "FA"), *packets[4:], packets[-2], segment(31, 0, "R")]
    assert (len(flows(packets)), sizes(packets)) == (1, [[30, -40, -50]])


@pytest.mark.parametrize("closed", [True, False])
def test_ports_reused_make_a_new_flow(closed):
    packets = conversation(close=closed) + conversation([5, -6], isn=(900_000, 40))
    assert sizes(packets) == [SIZES, [5, -6]]
    assert flows(packets)[0]["flow"]["reason"] == "tcp_reuse"


@pytest.mark.parametrize(
    ("packets", "reason"),
    [
        (conversation([]), "no-data"),
        (conversation([300]), "too-short"),
        (conversation([300, -900])[3:], "mid-stream"),
        ([packet for packet in PACKETS if packet.src == CLIENT], "one-way"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reasons_for_unknown(packets, reason):
    (flow,) = flows(packets)
    assert (flow["src_ip"], flow["trafficd"]["label"], flow["trafficd"]["reason"]) == (CLIENT, "unknown", reason)
    assert flow["trafficd"].get("basis") == (None if reason == "no-data" else "port")
    assert ("best" in flow["trafficd"]) == (reason != "no-data")


def traits_and_sizes(packets, tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(framed(packets)))
    return [(each.traits, each.packets["size"].tolist()) for each in ConnectionReader(48).read(tmp_path / "a.pcap")]


def test_a_udp_flows_sequence_is_its_datagrams_with_data(tmp_path):
    assert traits_and_sizes(datagrams([30, 0, -500, -20, 7]), tmp_path) == [(Traits(17), [30, -500, -20, 7])]
    assert len(traits_and_sizes(datagrams([30] * 60), tmp_path)[0][1]) == 48


@pytest.mark.parametrize(
    ("client", "server"), [(CLIENT, "224.0.0.251"), (CLIENT, "192.0.2.255"), ("fe80::1", "ff02::fb")]
)
def test_a_datagram_to_many_is_marked(client, server, tmp_path):
    assert traits_and_sizes(datagrams([40], client, server), tmp_path) == [(Traits(17, multicast=True), [40])]


def test_who_closes_is_told_of_the_sequences_client_whatever_the_ports(tmp_path):
    assert traits_and_sizes(conversation(close=False), tmp_path)[0][0].ending == Ending.OPEN
    assert traits_and_sizes(conversation(), tmp_path)[0][0].ending == Ending.CLIENT_FIN
    for ports in ((51000, 443), (443, 51000)):  # the server speaks first, and so is taken for the client
        ((traits, sizes),) = traits_and_sizes(conversation(ports=ports)[3:], tmp_path)
        assert (traits.ending, sizes[:2]) == (Ending.SERVER_FIN, [21, -40])


@pytest.mark.parametrize("leap", [-3e8, 3e8])
@pytest.mark.parametrize("own", [True, False])
def test_one_stray_time_changes_nothing(leap, own):
    frames = framed(PACKETS)
    stray = frames[5] if own else framed(conversation(ports=(9, 9)))[0]
    frames[5 : 5 + own] = [stray._replace(time=START + leap)]
    assert [flow["flow"]["age"] for flow in replay(pcap(frames)).flows if flow["dest_port"] == 443] == [0]
    (gaps,) = sequences(pcap(frames), "gap")
    assert len(gaps) == len(SIZES)
    assert 0 <= min(gaps) <= max(gaps) < 1


def test_timers_run_on_after_time_steps_back():
    later = framed([segment(0, 0)] * 9, start=START - 9000, gap=300)
    result = replay(pcap(framed(conversation(ports=(5, 6), close=False)) + later))
    assert [flow["flow"]["reason"] for flow in result.flows if flow["dest_port"] == 6] == ["timeout"]


def test_a_long_flow_is_reported_hourly():
    reports = replay(
        pcap(framed(PACKETS[:3]) + framed(conversation([10, -10] * 15)[3:-3], start=START + 1, gap=300))
    ).flows
    assert [flow["flow"]["reason"] for flow in reports] == ["active", "active", "shutdown"]
    assert len({flow["flow_id"] for flow in reports}) == 1


def test_spoofed_syns_evict_each_other_and_spare_real_connections():
    syns = [IP(src=f"10.0.{i // 250}.{i % 250}", dst=SERVER) / TCP(dport=80) for i in range(900)]
    packets = PACKETS[:4] + syns[:450] + PACKETS[4:6] + syns[450:] + PACKETS[6:]
    result = replay(pcap(framed(packets, gap=0.001)), config=Config(flows=FlowSettings(capacity=64)))
    assert result.stats["trafficd"]["evicted"] == 901 - 64
    assert [flow["flow"]["state"] for flow in result.flows if flow["src_ip"] == CLIENT] == ["closed"]


def test_every_labelled_connection_of_the_public_captures_is_found(data):
    wanted = defaultdict(set)
    with (data / "protocols/labels.csv").open() as file:
        for row in csv.DictReader(file):
            hosts = (str(ipaddress.ip_address(row[name])) for name in ("src_ip", "dest_ip"))
            wanted[row["capture"]].add((*hosts, int(row["src_port"]), int(row["dest_port"])))
    assert len(wanted) > 500
    for capture, connections in wanted.items():
        found = replay_files([data / "protocols" / capture]).flows
        assert connections <= {(f["src_ip"], f["dest_ip"], f.get("src_port"), f.get("dest_port")) for f in found}, (
            capture
        )
