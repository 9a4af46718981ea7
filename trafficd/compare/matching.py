"""Incidents that both sides saw or only one did, and each side's record against the truth."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trafficd.anomaly.alerts import Address, Alert
from trafficd.compare.logs import Entry
from trafficd.files import InputError
from trafficd.output.eve import timestamp
from trafficd.records import SECOND, TCP, UDP
from trafficd.text import lines, parse_address, parse_time, table

BEFORE, AFTER = 10.0, 60.0  # seconds around an incident in which an alert belongs to it
ALIASES = {
    "kind": "attack",
    "name": "attack",
    "label": "attack",
    "dest_ip": "victim",
    "target": "victim",
    "src_ip": "attacker",
    "source": "attacker",
}

Sighting = tuple[float, Entry]


@dataclass
class Incident:
    ours: Alert | None = None
    theirs: list[Sighting] = field(default_factory=list)

    @property
    def time(self) -> float:
        return self.ours.time / SECOND if self.ours else self.theirs[0][0]

    def described(self) -> dict[str, Any]:
        ends = self.ours or self.theirs[0][1]
        rules = Counter((entry.rule, entry.message) for _, entry in self.theirs)
        return {
            "seen_by": "both" if self.ours and self.theirs else "only_ours" if self.ours else "only_theirs",
            "timestamp": timestamp(round(self.time * 10**6) * 1000),
            "src_ip": ends.src and str(ends.src),
            "dest_ip": ends.dest and str(ends.dest),
            "ours": self.ours and self.ours.kind,
            "theirs": [
                {"rule": rule, "message": message, "alerts": count} for (rule, message), count in rules.most_common()
            ],
        }


def incidents(alarms: list[Alert], sightings: list[Sighting]) -> list[Incident]:
    found = [Incident(alarm) for alarm in alarms]
    by_host: dict[Address | None, list[Incident]] = defaultdict(list)
    for incident, alarm in zip(found, alarms, strict=True):
        by_host[alarm.src if "targets" in alarm.details else alarm.dest].append(incident)
    left = []
    for time, entry in sorted(sightings, key=lambda sighting: sighting[0]):
        near = by_host.get(entry.dest, []) + by_host.get(entry.src, [])
        if fitting := [incident for incident in near if incident.ours and _concerns(incident.ours, time, entry)]:
            min(fitting, key=lambda incident: abs(incident.time - time)).theirs.append((time, entry))
        else:
            left.append((time, entry))
    return sorted(found + _grouped(left), key=lambda incident: incident.time)


def _concerns(alarm: Alert, time: float, entry: Entry) -> bool:
    if not alarm.time / SECOND - BEFORE <= time <= max(alarm.time, alarm.until) / SECOND + AFTER:
        return False
    ours = {TCP: "TCP", UDP: "UDP"}.get(alarm.proto, "ICMP")
    many = alarm.details["sources"] > 1 or alarm.kind == "smurf" or "targets" in alarm.details
    return (entry.proto == ours or entry.proto not in ("TCP", "UDP", "ICMP")) and (
        many or alarm.src in (entry.src, entry.dest)
    )


def _grouped(sightings: list[Sighting]) -> list[Incident]:
    """Alerts are one incident while they keep coming from the same rule about the same busier host."""
    counts = Counter((entry.rule, host) for _, entry in sightings for host in {entry.src, entry.dest})
    latest: dict[object, Incident] = {}
    groups = []
    for time, entry in sightings:
        key = entry.rule, max((entry.dest, entry.src), key=lambda host: counts[entry.rule, host])
        if key not in latest or time - latest[key].theirs[-1][0] > AFTER:
            latest[key] = Incident()
            groups.append(latest[key])
        latest[key].theirs.append((time, entry))
    return groups


class Attack(NamedTuple):
    name: str
    start: float
    end: float
    hosts: set[Address]

    def delay(self, time: float, *hosts: Address | None) -> float | None:
        """How long after the start an alert came, if it is of this attack."""
        fits = self.start - 1 <= time <= self.end + BEFORE and not self.hosts.isdisjoint(hosts)
        return max(time - self.start, 0.0) if fits else None


def read_truth(path: Path) -> list[Attack]:
    attacks = []
    for number, fields in table(path, lines(path), ("attack", "start", "end"), "a CSV file", ALIASES):
        try:
            start, end = parse_time(fields["start"]), parse_time(fields["end"])
            hosts = {parse_address(fields[name]) for name in ("victim", "attacker") if fields.get(name)}
            if start is None or end is None or end < start or not hosts:
                raise ValueError("an attack needs a start, an end after that, and a victim or an attacker")
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}") from error
        attacks.append(Attack(fields["attack"].lower(), start, end, hosts))
    return attacks


def against_truth(found: list[Incident], attacks: list[Attack]) -> dict[str, Any]:
    """For each side: detections and median delay by attack, and the incidents that match no attack."""
    sides: dict[str, list[list[tuple[float, Address | None, Address | None]]]] = {
        "ours": [[(i.time, i.ours.src, i.ours.dest)] for i in found if i.ours],
        "theirs": [[(time, entry.src, entry.dest) for time, entry in i.theirs] for i in found if i.theirs],
    }
    scores = {}
    for side, groups in sides.items():
        delays: dict[str, list[float | None]] = defaultdict(list)
        true = set()
        for attack in attacks:
            hits = [
                (delay, i)
                for i, group in enumerate(groups)
                for alert in group
                if (delay := attack.delay(*alert)) is not None
            ]
            delays[attack.name].append(min(hits)[0] if hits else None)
            true |= {i for _, i in hits}
        by_attack = {name: _record(each) for name, each in delays.items()}
        every = [delay for each in delays.values() for delay in each]
        scores[side] = _record(every) | {"false_alarms": len(groups) - len(true), "by_attack": by_attack}
    return scores


def _record(delays: list[float | None]) -> dict[str, Any]:
    caught = [delay for delay in delays if delay is not None]
    return {
        "attacks": len(delays),
        "detected": len(caught),
        "detection_rate": len(caught) / len(delays) if delays else None,
        "delay": round(statistics.median(caught), 3) if caught else None,
    }
