"""What raises an alarm, what it is called, and what raises none."""

import itertools
import random
import typing

import numpy as np
import pytest
from attacked import alarms, amid_traffic, repeated
from running import ROOT
from scapy.layers.inet import ICMP, IP, TCP, UDP
from traffic import conversation, replay, replay_files, run_pipeline, shipped_baseline

from scenarios import attacks, harmless, wire
from scenarios.attacks import ATTACKER, VICTIM
from trafficd.anomaly.alerts import SIGNATURES
from trafficd.anomaly.alphabet import SYMBOLS, Symbol
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.streams import WINDOW
from trafficd.config import AlertKind, AnomalySettings, Config, Suppression
from trafficd.core.events import EventType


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
        result = replay_files([wire.write(tmp_path / "a.pcap", harmless.KINDS[kind](np.random.default_rng(seed)))])
        assert result.flows
        assert alarms(result) == []


def with_emissions(probabilities):
    """The shipped baseline, but with these probabilities of the symbols in every state."""
    known = shipped_baseline()
    emissions = np.broadcast_to(probabilities[:, None], known.models.emissions.shape).copy()
    assert emissions.sum(axis=1) == pytest.approx(1)
    return Baseline(known.models._replace(emissions=emissions), np.full(3, -250.0), [], {})


def test_a_flood_raises_nothing_if_every_symbol_is_equally_likely(tmp_path):
    (capture := tmp_path / "a.pcap").write_bytes(amid_traffic(attacks.syn_flood(random.Random(0), 300, True, True)))
    assert alarms(replay_files([capture]))
    pipeline, _ = run_pipeline([capture], baseline=with_emissions(np.full(SYMBOLS, 1 / SYMBOLS)))
    assert pipeline.alert_engine.detector.lowest_scores[0] == pytest.approx(WINDOW * np.log(1 / SYMBOLS))
    assert pipeline.alert_engine.raised.total() == 0


def test_normal_traffic_raises_an_alarm_if_the_model_finds_it_improbable():
    odds = np.array([1e-6 if Symbol.numbered(n).type == EventType.ANSWERED else 1 for n in range(SYMBOLS)])
    assert alarms(replay(amid_traffic())) == []
    assert alarms(replay(amid_traffic(), baseline=with_emissions(odds / odds.sum())))


def test_every_kind_of_alert_has_a_signature_of_its_own_and_is_in_the_manual():
    assert tuple(SIGNATURES) == typing.get_args(AlertKind)
    assert len({signature.id for signature in SIGNATURES.values()}) == len(SIGNATURES)
    manual = (ROOT / "docs/alerts.md").read_text()
    for kind, signature in SIGNATURES.items():
        assert f"| {signature.id} | `{kind}` | {signature.severity} |" in manual


@pytest.mark.parametrize(
    ("rule", "count"),
    [({"kind": "land"}, 0), ({"network": "192.0.2.0/24"}, 0), ({"kind": "land", "network": "10.0.0.0/8"}, 1)],
)
def test_suppression(rule, count):
    config = Config(anomaly=AnomalySettings(suppress=(Suppression(**rule),)))
    assert len(alarms(replay(amid_traffic(attacks.land(random.Random(0), 1, False, False)), config=config))) == count
