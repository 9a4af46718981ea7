import functools
import itertools
import json
import os
import random

import numpy as np
import pytest
from conftest import PCAPS, records, trafficd
from scapy.layers.inet import ICMP, IP, TCP, UDP
from traffic import Frame, conversation, framed, frames_of, pcap, replay, replay_files, shipped_baseline

from scenarios import attacks, harmless, wire
from scenarios.attacks import ATTACKER, VICTIM
from trafficd.config import AnomalySettings, Config, Suppression
from trafficd.hmm import ants, ergodic
from trafficd.hmm.ergodic import STATES, Ergodic, Runs

START = wire.EPOCH + 5


def alarms(result):
    return [alert for alert in result.alerts if alert["alert"]["severity"] < 3]


@functools.cache
def background():
    """The victim in normal use, beside real recordings."""
    rng = np.random.default_rng(1)
    times = harmless.arrivals(rng, 100, 0, 14)
    rows = wire.records(
        harmless.connections(rng, times, harmless.hosts(rng, 300, len(times)), wire.ip(VICTIM), 443, 0.01)
    )
    busy = [Frame(row["header"][0] + row["header"][1] / 1e6, row.tobytes()[16:], int(row["header"][3])) for row in rows]
    return busy + attacks.read(PCAPS / "web.pcap", START)


def amid_traffic(*timed):
    return pcap(sorted(background() + [frame for attack in timed for frame in attacks.frames(attack, START)]))


@pytest.fixture(autouse=True)
def short_attacks(monkeypatch):
    monkeypatch.setattr(attacks, "MOST", 400)


CASES = [
    (kind, rate, *ways)
    for kind, (_, rates) in attacks.ATTACKS.items()
    for rate in rates
    for ways in itertools.product((False, True), repeat=2)
]


@pytest.mark.parametrize(("kind", "rate", "spoofed", "answered"), CASES)
def test_each_attack_is_named_soon_and_alarms_without_its_name_too(kind, rate, spoofed, answered):
    content = amid_traffic(attacks.ATTACKS[kind][0](random.Random(1), rate, spoofed, answered))
    named = alarms(replay(content))
    assert 1 <= len(named) <= 3
    first = named[0]
    assert first["trafficd"]["kind"] == kind
    assert first["src_ip"] == ATTACKER if kind == "host-sweep" else first["dest_ip"] == VICTIM
    assert "2023-11-14T22:13:25" <= first["timestamp"] < "2023-11-14T22:13:30"
    assert first["trafficd"]["score"] < first["trafficd"]["threshold"]
    unnamed = alarms(replay(content, config=Config(anomaly=AnomalySettings(name_attacks=False))))
    assert [alert["trafficd"]["kind"] for alert in unnamed] == ["header-anomaly"] * len(named)


def repeated(make, count=400, rate=200):
    return ((i / rate, make(i)) for i in range(count))


def spoofed(i):
    return IP(src=f"198.18.{i // 200}.{i % 200 + 1}", dst=VICTIM)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: IP(src=ATTACKER, dst=VICTIM) / TCP(dport=i + 1, flags="FPU"),
        lambda i: spoofed(i) / TCP(flags="A", sport=2000 + i),
        lambda i: spoofed(i) / TCP(flags="R", sport=2000 + i),
        lambda i: IP(src=ATTACKER, dst=VICTIM) / ICMP(type=13),
        lambda i: IP(src=ATTACKER, dst=VICTIM, id=i, frag=9, proto=17) / bytes(80),
        lambda i: IP(src=ATTACKER, dst=VICTIM, id=i // 2, frag=i % 2 * 3, flags=1 - i % 2) / UDP() / bytes(28),
    ],
    ids=["xmas scan", "ack flood", "reset flood", "timestamp flood", "fragment flood", "teardrop"],
)
def test_attacks_without_a_name(make):
    assert [alert["trafficd"]["kind"] for alert in alarms(replay(amid_traffic(repeated(make, 1200, 600))))] == [
        "header-anomaly"
    ]


def test_reflection_from_a_few_sources():
    replies = repeated(lambda i: spoofed(i % 40) / UDP(sport=123, dport=4444) / bytes(440), 900, 500)
    assert [alert["trafficd"]["kind"] for alert in alarms(replay(amid_traffic(replies)))] == ["udp-flood"]


def test_resets_guessed_at_a_live_connection():
    live = [(i / 100, packet) for i, packet in enumerate(conversation(close=False))]
    guesses = [
        (1 + i / 900, IP(src="192.0.2.7", dst=VICTIM) / TCP(sport=51000, dport=443, flags="R", seq=i << 16))
        for i in range(900)
    ]
    assert [alert["trafficd"]["kind"] for alert in alarms(replay(amid_traffic(live, guesses)))] == ["header-anomaly"]


def test_a_syn_flood_that_never_changes_its_ports():
    found = alarms(replay(amid_traffic(repeated(lambda _: IP(src=ATTACKER, dst=VICTIM) / TCP(dport=80)))))
    assert [alert["trafficd"]["kind"] for alert in found] == ["syn-flood"]


@pytest.mark.parametrize("kind", harmless.KINDS)
def test_harmless_traffic_raises_no_alarm(kind, tmp_path):
    for seed in range(1000, 1003):
        assert (
            alarms(replay_files([wire.write(tmp_path / "a.pcap", harmless.KINDS[kind](np.random.default_rng(seed)))]))
            == []
        )


def test_the_model_does_the_detecting():
    """A baseline to which every symbol is equally likely sees nothing in a flood."""
    known = shipped_baseline()
    flat = known.models._replace(emissions=np.full_like(known.models.emissions, 0.5))
    content = amid_traffic(attacks.syn_flood(random.Random(0), 300, True, True))
    assert alarms(replay(content, baseline=type(known)(flat, known.thresholds, [], {}))) == []


@pytest.mark.parametrize(
    ("rule", "count"),
    [({"kind": "land"}, 0), ({"network": "192.0.2.0/24"}, 0), ({"kind": "land", "network": "10.0.0.0/8"}, 1)],
)
def test_suppression(rule, count):
    config = Config(anomaly=AnomalySettings(suppress=(Suppression(**rule),)))
    assert len(alarms(replay(amid_traffic(attacks.land(random.Random(0), 1, False, False)), config=config))) == count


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
        f"[Priority: 3] {{TCP}} 192.0.2.7:{alert['src_port']} -> 192.0.2.10:443\n"
    )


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


def random_runs(rng):
    return Runs.of([np.cumsum(rng.random(40) < 0.2) % 5 * 2 + rng.integers(2, size=40) for _ in range(30)])


def test_the_forward_algorithm_sums_every_path():
    rng = np.random.default_rng(0)
    model = ergodic.estimate(
        Ergodic(rng.random(STATES), rng.random((STATES, STATES)), rng.random((4, STATES))), np.zeros(4)
    )
    start, a, b = model
    total = sum(
        start[i] * b[2, i] * a[i, j] * b[0, j] * a[j, k] * b[3, k] for i, j, k in np.ndindex(STATES, STATES, STATES)
    )
    assert ergodic.log_probabilities(model, Runs.of([np.array([2, 0, 3])])).sum() == pytest.approx(np.log(total))


def test_both_trainers_raise_the_likelihood():
    rng, floor = np.random.default_rng(0), np.full(10, 1e-9)
    runs = random_runs(rng)
    start = ergodic.from_counts(runs, floor)
    scores = [score for score, _ in itertools.islice(ergodic.reestimate(start, runs, floor), 8)]
    assert np.diff(scores).min() > 0
    assert ergodic.log_likelihood(ants.forage(start, runs, floor, rng), runs) > scores[0]
