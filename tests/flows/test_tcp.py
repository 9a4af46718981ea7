"""Connections as their endpoints know them, whatever a tap adds, loses or delays."""

import pytest
from scapy.layers.inet import IP, TCP
from traffic import CLIENT, SERVER, SIZES, START, conversation, framed, pcap, replay, sequences, skewed

from trafficd.config import Config, FlowSettings, Timeouts
from trafficd.core.sequences import Ending, Traits
from trafficd.output.quality import remarks
from trafficd.training.sources import ConnectionReader

PACKETS = conversation()
DATA = range(3, 3 + len(SIZES))  # the places of the data packets
SKEWS = pytest.mark.parametrize("skew", [0.2, 0.02, 0.0045, -0.0045, -0.02, -0.2])


def forged(side, flags, seq, ack=0, size=0):
    hosts, ports = (CLIENT, SERVER), (51000, 443)
    tcp = TCP(sport=ports[side], dport=ports[1 - side], flags=flags, seq=seq, ack=ack)
    return IP(src=hosts[side], dst=hosts[1 - side]) / tcp / bytes(size)


@pytest.fixture
def read(tmp_path):
    """The client's port, traits and sizes of each connection with data."""

    def connections(frames):
        (tmp_path / "a.pcap").write_bytes(pcap(frames))
        found = sorted(ConnectionReader(48).read(tmp_path / "a.pcap"), key=lambda each: each.start)
        return [(each.key.client_port, each.traits, each.packets["size"].tolist()) for each in found]

    return connections


WHOLE = (51000, Traits(ending=Ending.CLIENT_FIN), SIZES)
STRAYS = {
    "rival answer": forged(1, "SA", 2**31, 1001),
    "rival answer just behind": forged(1, "SA", 6990, 1001),
    "rival answer just ahead": forged(1, "SA", 7010, 1001),
    "rival answer with data": forged(1, "SA", 99_000, 1001, size=50),
    "answer to another": forged(1, "SA", 2**31, 2**30),
    "client's syn": forged(0, "S", 2**30),
    "client's syn in the window": forged(0, "S", 1500),
    "server's syn": forged(1, "S", 2**30),
    "syn again": PACKETS[0],
    "answer again": PACKETS[1],
    "client's reset": forged(0, "R", 200_000),
    "server's reset": forged(1, "RA", 2**30, 1001),
    "fin": forged(0, "FA", 2**30, 7001),
    "ack": forged(0, "A", 1001, 2**30),
    "data": forged(0, "PA", 2**30, 7001, size=77),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_packet_changes_nothing_wherever_it_comes(name, read):
    for place in range(1, len(PACKETS) - 1):
        frames = framed([*PACKETS[:place], STRAYS[name], *PACKETS[place:]])
        assert (place, read(frames)) == (place, [WHOLE])
        assert (place, len(replay(pcap(frames)).flows)) == (place, 1)


def test_a_forged_answer_and_its_data_give_way_to_the_one_that_the_client_acknowledges(read):
    forgery = [forged(1, "SA", 99_000, 1001), forged(1, "PA", 99_001, 1001, size=50)]
    for place in (1, 2):
        assert read(framed([*PACKETS[:place], *forgery, *PACKETS[place:]])) == [WHOLE]
    assert read(framed([PACKETS[0], forgery[0], *PACKETS[1:3], forgery[1], *PACKETS[3:]])) == [WHOLE]


def test_a_syn_that_is_answered_but_never_completed_changes_nothing(read):
    pair = [forged(0, "S", 2**30), forged(1, "SA", 2**31, 2**30 + 1)]
    assert read(framed([*PACKETS[:5], *pair, *PACKETS[5:]])) == [WHOLE]


@pytest.mark.parametrize("isn", [(900_000, 40), (3000, 12_000)], ids=["far", "near"])
@pytest.mark.parametrize(("skew", "lost"), [(0, 1), (0, 2), (0.02, None), (-0.02, None)])
def test_ports_are_reused_after_a_close_that_the_tap_missed(isn, skew, lost):
    second = [packet for i, packet in enumerate(conversation([30, -40, 50, -60], isn=isn)) if i != lost]
    frames = skewed(PACKETS[:-3], skew) + [frame._replace(time=frame.time + 9) for frame in skewed(second, skew)]
    assert sequences(pcap(frames)) == [SIZES, [30, -40, 50, -60]]
    assert len(replay(pcap(frames)).flows) == 2


@pytest.mark.parametrize("seq", [30_000, 300_000])
def test_what_lies_ahead_and_is_never_acknowledged_is_left_out(seq, read):
    assert read(framed([*PACKETS[:5], forged(0, "PA", seq, 7001, size=77), *PACKETS[5:]])) == [WHOLE]
    assert read(framed([*PACKETS, forged(0, "A", seq, PACKETS[-1].ack)])) == [WHOLE]


@pytest.mark.parametrize("seq", [2**30, 7022], ids=["outside the window", "inside"])
def test_a_forged_reset_starts_no_timeout(seq):
    frames = framed([*PACKETS[:4], forged(1, "R", seq), *PACKETS[4:7]]) + framed(PACKETS[7:], start=START + 100)
    assert sequences(pcap(frames)) == [SIZES]


def test_a_reset_at_another_number_in_the_window_is_ignored_even_before_a_silence():
    frames = framed([*PACKETS[:4], forged(1, "R", 30_000)]) + framed(PACKETS[4:], start=START + 200)
    assert sequences(pcap(frames)) == [SIZES]


def test_a_true_reset_closes_and_stragglers_do_not_undo_that(read):
    packets = [*PACKETS[:5], forged(1, "R", 7022), PACKETS[5], PACKETS[3]]
    assert read(framed(packets)) == [(51000, Traits(ending=Ending.SERVER_RESET), SIZES[:3])]


@pytest.mark.parametrize("delay", [0.0025, 0.2])
def test_a_mirror_that_repeats_everything_late(delay, read):
    frames = sorted(framed(PACKETS, gap=0.001) + framed(PACKETS, start=START + delay, gap=0.001))
    assert (read(frames), len(replay(pcap(frames)).flows)) == ([WHOLE], 1)


def test_a_lone_syn_again_after_the_close_is_no_connection_but_a_whole_one_is():
    assert len(replay(pcap(framed(PACKETS) + framed(PACKETS[:1], start=START + 5))).flows) == 1
    assert sequences(pcap(framed(PACKETS) + framed(PACKETS, start=START + 5))) == [SIZES, SIZES]


@pytest.mark.parametrize(("closed", "skew"), [(True, 0), (True, 0.02), (True, -0.02), (False, 0), (False, -0.02)])
def test_a_confirmed_syn_takes_the_ports_over(closed, skew, read):
    first, second = conversation(close=closed), conversation([5, -6], isn=(900_000, 40))
    frames = skewed(first, skew) + [frame._replace(time=frame.time + 9) for frame in skewed(second, skew)]
    assert [(traits.missed, sizes) for _, traits, sizes in read(frames)] == [(0, SIZES), (0, [5, -6])]
    if not skew:
        counts = [flow["flow"]["pkts_toserver"] + flow["flow"]["pkts_toclient"] for flow in replay(pcap(frames)).flows]
        assert counts == [len(first), len(second)]


def test_a_flood_of_syns_on_the_same_ports_is_still_seen():
    result = replay(pcap(framed([forged(0, "S", 10**6 * i) for i in range(1, 3000)], gap=0.001)))
    assert [alert["trafficd"]["kind"] for alert in result.alerts] == ["syn-flood"]


def test_directions_whose_numbers_a_firewall_has_shifted_keep_their_data():
    packets = conversation()
    for packet in packets:
        packet.ack = (packet.ack + 2**30) % 2**32
    assert sequences(pcap(framed(packets))) == [SIZES]


@SKEWS
def test_skew_changes_neither_order_nor_ending(skew, read):
    assert read(skewed(PACKETS, skew)) == [WHOLE]
    (gaps,) = sequences(pcap(skewed(PACKETS, skew)), "gap")
    assert gaps == pytest.approx([0] + [0.001] * 6, abs=0.00101)


@SKEWS
def test_skew_with_a_reset_and_with_more_packets_than_are_kept(skew, read):
    sizes = [10 + i if i % 3 else -20 - i for i in range(200)]
    assert sequences(pcap(skewed(conversation(sizes), skew))) == [sizes[:48]]
    packets = [*conversation([30, -40], close=False), forged(1, "RA", 7041, 1031)]
    assert read(skewed(packets, skew)) == [(51000, Traits(ending=Ending.SERVER_RESET), [30, -40])]


def test_packets_that_crossed_keep_their_order_under_skew():
    packets = conversation([10, -20, 30, -40, 50])
    packets[5].ack, packets[6].ack = packets[3].ack, packets[4].ack  # neither has seen the other
    for skew in (0.02, -0.02):
        frames = skewed(packets[:3], skew) + [f._replace(time=f.time + 1) for f in skewed(packets[3:], skew, 0.005)]
        assert sequences(pcap(frames)) == [[10, -20, 30, -40, 50]]


@pytest.mark.parametrize("skew", [0, 0.02, -0.02])
@pytest.mark.parametrize("lost", range(len(PACKETS)))
def test_any_one_packet_may_be_lost(lost, skew):
    assert sequences(pcap(skewed(PACKETS[:lost] + PACKETS[lost + 1 :], skew))) == [SIZES]


def test_lost_packets_in_a_row_become_one_for_each_side():
    assert sequences(pcap(framed(PACKETS[:4] + PACKETS[8:]))) == [[-21, 940, -1700, 60, -52]]


def test_a_long_stretch_may_be_lost_if_the_peer_acknowledges_it():
    packets = conversation([10, -60_000, -60_000, 20, -30])
    assert sequences(pcap(framed(packets[:4] + packets[6:]))) == [[10, -120_000, 20, -30]]


def test_a_fin_that_is_sent_again_with_the_next_number_is_no_lost_byte():
    again = PACKETS[-2].copy()
    again.seq += 1
    assert sequences(pcap(framed([*PACKETS, again]))) == [SIZES]


def test_a_lost_packet_gets_a_time_between_its_neighbours():
    for lost in DATA:
        (gaps,) = sequences(pcap(framed(PACKETS[:lost] + PACKETS[lost + 1 :])), "gap")
        assert gaps == pytest.approx([0] + [0.01] * 6, abs=0.0101)


def test_the_direction_that_a_tap_never_sees_is_not_made_up():
    assert sequences(pcap(framed([packet for packet in PACKETS if packet.src == CLIENT]))) == [[40, 900, 60]]


def test_the_summary_tells_of_loss_and_skew():
    def said(frames):
        return [remark.partition(":")[0] for remark in remarks(replay(pcap(frames)).stats)]

    assert said(framed(PACKETS)) == []
    assert said(framed(PACKETS[:5] + PACKETS[6:])) == ["Packet loss"]
    assert said(skewed(PACKETS, -0.02)) == ["Clock skew"]


def test_heartbeats_half_an_hour_apart_are_one_flow_unless_the_settings_say_otherwise():
    content = pcap(framed(PACKETS[:4]) + framed(PACKETS[4:10], start=START + 1810, gap=1810))
    assert len({flow["flow_id"] for flow in replay(content).flows}) == 1
    assert {flow["flow"]["state"] for flow in replay(content).flows} == {"established"}
    hasty = Config(flows=FlowSettings(timeouts=Timeouts(established=900)))
    assert len({flow["flow_id"] for flow in replay(content, config=hasty).flows}) == 7


def test_heartbeats_seen_in_one_direction():
    ours = [packet for packet in conversation([9, 9, 9], close=False) if packet.src == CLIENT]
    assert sequences(pcap(framed(ours[:3]) + framed(ours[3:], start=START + 900, gap=900))) == [[9, 9, 9]]


def test_quiet_connections_make_way_for_live_ones():
    dead = [packet for i in range(64) for packet in conversation([5], ports=(1000 + i, 9), close=False)]
    live = [conversation(ports=(2000 + i, 443)) for i in range(50)]
    frames = framed(dead) + framed([packet for turn in zip(*live, strict=True) for packet in turn], start=START + 700)
    result = replay(pcap(frames), config=Config(flows=FlowSettings(capacity=64)))
    assert (len(result.flows), result.stats["trafficd"]["evicted"]) == (114, 0)
