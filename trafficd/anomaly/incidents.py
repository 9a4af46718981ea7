"""From anomalies to alarms. One attack makes many anomalies, in several streams; it is one incident, with one alarm."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from trafficd.anomaly.alerts import SIGNATURES, Alert
from trafficd.anomaly.alphabet import Role
from trafficd.anomaly.detector import Anomaly
from trafficd.anomaly.naming import UNNAMED, Attack, name_attack, window_of
from trafficd.config import AlertKind
from trafficd.core.endpoints import Address, to_address
from trafficd.core.events import RECEIVER, SENDER, Event
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND
from trafficd.protocols import FAMILY_OF, WITH_PORTS

TIMEOUT = 60 * SECOND  # without an anomaly, after which an incident is over: six of a stream's reports
MAX_HOSTS = 1 << 14  # in incidents; it bounds memory, and those longest unmentioned are forgotten


class Party(NamedTuple):
    """A host by which an incident is known."""

    host: Address
    is_victim: bool


class Incident(NamedTuple):
    """An incident, as one of its parties knows it."""

    alarm: Alert  # that opened it
    clock: int  # of its latest anomaly


class Incidents:
    """An incident is known by its kind and by its victim, its lone attacker, or both."""

    def __init__(self) -> None:
        # By host, and then by kind and whether that host is the victim. The hosts are in order of their last mention.
        self._open: dict[Address, dict[tuple[AlertKind, bool], Incident]] = {}

    def alarms(
        self, anomalies: Rows[Anomaly], events: Rows[Event], thresholds: Array, name_attacks: bool
    ) -> Iterator[Alert]:
        """An alarm for each anomaly that belongs to no open incident. The others only prolong theirs.

        Without `name_attacks` the alarms show no kind, but they are still merged by it.
        """
        for anomaly in anomalies:
            event = events[anomaly.event]
            attack, hosts = name_attack(anomaly, event), _hosts(anomaly, event)
            alarm = _make_alarm(anomaly, event, attack, hosts, thresholds[FAMILY_OF[event.proto]])
            if not name_attacks:
                alarm.kind = UNNAMED
            parties, clock = _parties(anomaly, attack, hosts), int(event.clock)
            first_alarm = self._find(attack.kind, parties, clock) or alarm
            first_alarm.until = alarm.time
            self._record(attack.kind, parties, Incident(first_alarm, clock))
            if first_alarm is alarm:
                yield alarm

    def _find(self, kind: AlertKind, parties: list[Party], clock: int) -> Alert | None:
        """The alarm of an open incident that a party is in. What has no name is taken for a side effect of any."""
        found = None
        for host, is_victim in parties:
            for key, incident in self._open.get(host, {}).items():
                if clock - incident.clock < TIMEOUT and (kind == UNNAMED or key == (kind, is_victim)):
                    found = incident.alarm
        return found

    def _record(self, kind: AlertKind, parties: list[Party], incident: Incident) -> None:
        """Each party is now in this incident."""
        for host, is_victim in parties:
            incidents = self._open.pop(host, {})
            incidents[kind, is_victim] = incident
            self._open[host] = incidents
        while len(self._open) > MAX_HOSTS:
            del self._open[next(iter(self._open))]


def _hosts(anomaly: Anomaly, event: Event) -> list[Address]:
    """The sender and receiver. The event may be a bystander's, so the stream's suspect stands in for its peer."""
    hosts = [event.address(SENDER), event.address(RECEIVER)]
    if anomaly.has_suspect:
        hosts[1 - anomaly.role] = to_address(event.version, anomaly.suspect_high, anomaly.suspect_low)
    return hosts


def _victim_end(attack: Attack) -> int:
    return SENDER if attack.sender_is_victim else RECEIVER


def _parties(anomaly: Anomaly, attack: Attack, hosts: list[Address]) -> list[Party]:
    """The stream's own host, and its suspect if it has one."""
    victim = _victim_end(attack)
    if SIGNATURES[attack.kind].is_reflected:
        return [Party(hosts[victim], True)]
    ends = [end for end in Role if end == anomaly.role or anomaly.has_suspect]
    return [Party(hosts[end], end == victim) for end in ends]


def _make_alarm(anomaly: Anomaly, event: Event, attack: Attack, hosts: list[Address], threshold: float) -> Alert:
    """Its destination is the victim. `docs/records.md` describes the details."""
    victim = _victim_end(attack)
    details: dict[str, Any] = {}
    if SIGNATURES[attack.kind].is_sweep:
        details["targets"] = int(anomaly.peers)
    else:
        details["victim"] = str(hosts[victim])
    details |= {
        "sources": int(anomaly.peers) if anomaly.role == victim else 1,
        "rate": round(float(anomaly.rate), 1),
        "score": round(float(anomaly.score), 1),
        "threshold": round(float(threshold), 1),
        "stream": str(hosts[anomaly.role]),
        "window": [str(symbol) for symbol in window_of(anomaly)],
    }
    src_port, dest_port = event.port.tolist()
    if attack.sender_is_victim and event.proto in WITH_PORTS:  # ICMP's are a type and its counterpart, and stay
        src_port, dest_port = dest_port, src_port
    return Alert(
        kind=attack.kind,
        time=int(event.time),
        proto=int(event.proto),
        src=hosts[1 - victim],
        dest=hosts[victim],
        ports=(src_port, dest_port),
        interface=int(event.interface),
        details=details,
    )
