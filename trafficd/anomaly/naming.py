"""What to call an anomaly. The model has said that something is wrong; the window's evidence only names it."""

from collections import Counter
from typing import NamedTuple

from trafficd.anomaly.alphabet import Novelty, Role, Symbol
from trafficd.anomaly.detector import Anomaly
from trafficd.config import AlertKind
from trafficd.core.events import Event, EventType
from trafficd.protocols import ICMP_VERSIONS, TCP, UDP

UNNAMED: AlertKind = "header-anomaly"

# UDP to many ports is a scan below both of these, and a flood otherwise: probes are nearly empty, and await replies.
MAX_PROBE_RATE, MAX_PROBE_SIZE = 2000, 100  # a second; bytes
BACKSCATTER_BUCKET = 2  # from 12 a second, SYN-ACKs to all and sundry answer a flood; fewer may be lost SYNs

FAILED_OPENINGS = {EventType.REFUSED, EventType.UNANSWERED, EventType.RETRIED, EventType.HALF_OPEN, EventType.CHATTER}


class Attack(NamedTuple):
    """A name for an anomaly."""

    kind: AlertKind
    sender_is_victim: bool = False  # its address was forged, or only its answers to the attack are seen


def window_of(anomaly: Anomaly) -> list[Symbol]:
    """The oldest first."""
    return [Symbol.numbered(number) for number in anomaly.symbols[: anomaly.length].tolist()]


def name_attack(anomaly: Anomaly, event: Event) -> Attack:
    """By the first rule that fits the most telling symbol of the window. `event` is the one that set it off."""
    role, event_type, bucket, novelty = _most_telling(anomaly)
    is_icmp, is_source = event.proto in ICMP_VERSIONS, role == Role.SOURCE
    if event_type == EventType.LAND:
        return Attack("land")
    if is_icmp and event_type == EventType.OVERRUN:
        return Attack("ping-of-death")
    if is_icmp and event_type == EventType.BROADCAST:
        return Attack("smurf", sender_is_victim=True)

    if event_type == EventType.UNASKED:
        if is_icmp and is_source and novelty == Novelty.NEW_PEER:  # backscatter: replies to forged addresses
            return Attack("ping-flood", sender_is_victim=True)
        if is_icmp:
            return Attack("smurf")
        if event.proto == TCP and is_source and novelty != Novelty.SAME and bucket >= BACKSCATTER_BUCKET:
            return Attack("syn-flood", sender_is_victim=True)
        if event.proto == UDP:
            return Attack("udp-flood")

    if event_type in FAILED_OPENINGS:
        if is_source and novelty == Novelty.NEW_PEER:
            return Attack("host-sweep")
        if novelty == Novelty.NEW_PORT:
            is_probing = event.proto == TCP or (anomaly.rate < MAX_PROBE_RATE and event.size < MAX_PROBE_SIZE)
            return Attack("port-scan" if is_probing else "udp-flood")

    if event_type in FAILED_OPENINGS or event_type in (EventType.ECHO, EventType.HIGH_RATE):
        if event.proto == TCP:
            return Attack("syn-flood")
        return Attack("udp-flood" if event.proto == UDP else "ping-flood")
    return Attack(UNNAMED)


def _most_telling(anomaly: Anomaly) -> Symbol:
    """The window's last symbol, but with the type and novelty that together cost the window most."""
    window = window_of(anomaly)
    costs: Counter[tuple[EventType, Novelty]] = Counter()
    for symbol, score in zip(window, anomaly.scores[: anomaly.length].tolist(), strict=True):
        costs[symbol.type, symbol.novelty] -= score
    event_type, novelty = max(costs, key=costs.__getitem__)
    return window[-1]._replace(type=event_type, novelty=novelty)
