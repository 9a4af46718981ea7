"""Attacks, built with scapy. Each yields (seconds from its start, packet)."""

import ipaddress
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.l2 import Ether
from scapy.utils import PcapWriter, RawPcapReader

VICTIM, ATTACKER = "192.0.2.10", "203.0.113.66"
SECONDS = 6
MOST = 3000  # packets from the attacker, which cuts the fastest attacks short

Timed = Iterator[tuple[float, IP]]


def _times(rng: random.Random, rate: float) -> Iterator[float]:
    now = 0.0
    for _ in range(min(int(rate * SECONDS), MOST)):
        yield now
        now += rng.expovariate(rate)


def _source(rng: random.Random, spoofed: bool) -> str:
    return str(ipaddress.ip_address("198.18.0.0") + rng.randrange(1 << 17)) if spoofed else ATTACKER


def _syn(rng: random.Random, src: str, dst: str, port: int) -> IP:
    return IP(src=src, dst=dst) / TCP(sport=rng.randrange(1024, 65536), dport=port, seq=rng.getrandbits(31))


def _answer(syn: IP, flags: str) -> IP:
    return IP(src=syn.dst, dst=syn.src) / TCP(sport=syn.dport, dport=syn.sport, flags=flags, seq=9, ack=syn.seq + 1)


def land(rng, rate, spoofed, answered) -> Timed:
    for time in _times(rng, rate):
        yield time, IP(src=VICTIM, dst=VICTIM) / TCP(sport=139, dport=139)


def ping_of_death(rng, rate, spoofed, answered) -> Timed:
    for time in _times(rng, rate):
        ping = IP(src=_source(rng, spoofed), dst=VICTIM, id=rng.getrandbits(16))
        pieces = [*fragment(ping / ICMP() / bytes(65120 - 8), 1480), ping / bytes(1000)]
        pieces[-2].flags, pieces[-1].frag, pieces[-1].proto = "MF", 65120 // 8, 1
        yield from ((time + i * 1e-4, piece) for i, piece in enumerate(pieces))


def syn_flood(rng, rate, spoofed, answered) -> Timed:
    for time in _times(rng, rate):
        yield time, (syn := _syn(rng, _source(rng, spoofed), VICTIM, 443))
        if answered:
            yield time + 1e-4, _answer(syn, "SA")


def ping_flood(rng, rate, spoofed, answered) -> Timed:
    for i, time in enumerate(_times(rng, rate)):
        yield time, IP(src=(source := _source(rng, spoofed)), dst=VICTIM) / ICMP(seq=i) / bytes(56)
        if answered:
            yield time + 1e-4, IP(src=VICTIM, dst=source) / ICMP(type=0, seq=i) / bytes(56)


def smurf(rng, rate, spoofed, answered) -> Timed:
    """The forged requests are seen if `spoofed`, and the replies if `answered` or otherwise nothing would be."""
    for i, time in enumerate(_times(rng, rate / 20)):
        if spoofed:
            yield time, IP(src=VICTIM, dst="198.51.100.255") / ICMP(seq=i)
        for host in range(1, 21) if answered or not spoofed else ():
            yield time + host * 1e-4, IP(src=f"198.51.100.{host}", dst=VICTIM) / ICMP(type=0, seq=i)


def udp_flood(rng, rate, spoofed, answered) -> Timed:
    """If `answered`, at ports chosen at random, with the victim's few complaints."""
    for i, time in enumerate(_times(rng, rate)):
        ports = UDP(sport=rng.randrange(1024, 65536), dport=rng.randrange(1, 65536) if answered else 80)
        yield time, (datagram := IP(src=_source(rng, spoofed), dst=VICTIM) / ports / bytes(512))
        if answered and i % 50 == 0:
            yield time + 1e-4, IP(src=VICTIM, dst=datagram.src) / ICMP(type=3, code=3) / bytes(datagram)[:28]


def port_scan(rng, rate, spoofed, answered) -> Timed:
    """If `spoofed`, among decoys."""
    decoys = [ATTACKER, *(_source(rng, spoofed) for _ in range(2))]
    for time, port in zip(_times(rng, rate), rng.sample(range(1, 10000), MOST), strict=False):
        yield time, (syn := _syn(rng, rng.choice(decoys), VICTIM, port))
        if answered:
            yield time + 1e-3, _answer(syn, "SA" if port % 97 == 0 else "RA")


def host_sweep(rng, rate, spoofed, answered) -> Timed:
    """By ping if `spoofed` is set, and by SYN if not. A tenth of the hosts may answer."""
    for i, time in enumerate(_times(rng, rate)):
        host = str(ipaddress.ip_address("10.9.0.1") + i)
        yield time, (probe := IP(src=ATTACKER, dst=host) / ICMP() if spoofed else _syn(rng, ATTACKER, host, 445))
        if answered and rng.random() < 0.1:
            yield time + 1e-3, IP(src=host, dst=ATTACKER) / ICMP(type=0) if spoofed else _answer(probe, "RA")


# Each with the rates, in packets a second, at which it is tried.
ATTACKS = {
    "land": (land, (0.2, 50)),
    "ping-of-death": (ping_of_death, (0.2, 2)),
    "syn-flood": (syn_flood, (50, 300, 5000)),
    "ping-flood": (ping_flood, (100, 2000)),
    "smurf": (smurf, (400, 4000)),
    "udp-flood": (udp_flood, (200, 5000)),
    "port-scan": (port_scan, (30, 1000)),
    "host-sweep": (host_sweep, (20, 500)),
}


def frames(attack: Timed, start: float) -> list[tuple[float, bytes, int]]:
    link = bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02", type=0x0800))
    return [(start + time, frame := link + bytes(packet), len(frame)) for time, packet in attack]


def read(capture: Path, start: float) -> list[tuple[float, bytes, int]]:
    """The frames of an Ethernet pcap, moved to begin at `start`."""
    with RawPcapReader(str(capture)) as reader:
        timed = [(meta.sec + meta.usec / 1e6, frame, meta.wirelen) for frame, meta in reader]
    return [(time - timed[0][0] + start, frame, length) for time, frame, length in timed]


def mix(path: Path, *parts: Iterable[tuple[float, bytes, int]], snap: int = 65535) -> Path:
    with PcapWriter(str(path), linktype=1, snaplen=snap) as writer:
        writer.write_header(None)
        for time, frame, length in sorted(frame for part in parts for frame in part):
            seconds, micros = divmod(round(time * 1e6), 10**6)
            writer.write_packet(frame[:snap], sec=seconds, usec=micros, wirelen=length)
    return path
