"""Each engine's record against a list of the attacks that really happened. Times are Unix seconds."""

import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from trafficd.core.endpoints import Address
from trafficd.core.errors import InputError
from trafficd.logs.csv_files import read_csv
from trafficd.logs.values import parse_address, parse_time
from trafficd.storage.text import read_lines
from trafficd.tools.compare.matching import SharedIncident

EARLY = 1.0  # seconds before an attack in which an alert counts, since its start may have been rounded
LATE = 10.0  # seconds after it; an engine needs a few to see a short one

COLUMN_ALIASES = {
    "kind": "attack",
    "name": "attack",
    "label": "attack",
    "dest_ip": "victim",
    "target": "victim",
    "src_ip": "attacker",
    "source": "attacker",
}


class Detection(NamedTuple):
    """An alert of either engine."""

    time: float
    src: Address | None
    dest: Address | None


class TrueAttack(NamedTuple):
    """A row of the truth file."""

    name: str
    start: float
    end: float
    hosts: set[Address]

    def is_detected_by(self, detection: Detection) -> bool:
        is_timely = self.start - EARLY <= detection.time <= self.end + LATE
        return is_timely and (detection.src in self.hosts or detection.dest in self.hosts)


def read_truth(path: Path) -> list[TrueAttack]:
    """From CSV with `attack`, `start`, `end`, and `victim` or `attacker`."""
    attacks = []
    for number, fields in read_csv(path, read_lines(path), ("attack", "start", "end"), "a CSV file", COLUMN_ALIASES):
        try:
            start, end = parse_time(fields["start"]), parse_time(fields["end"])
            hosts = {parse_address(fields[name]) for name in ("victim", "attacker") if fields.get(name)}
            if start is None or end is None or end < start or not hosts:
                raise ValueError("an attack needs a start, an end after that, and a victim or an attacker")
        except ValueError as error:
            raise InputError(path, f"line {number}: {error}") from error
        attacks.append(TrueAttack(fields["attack"].lower(), start, end, hosts))
    return attacks


def against_truth(incidents: list[SharedIncident], attacks: list[TrueAttack]) -> dict[str, Any]:
    """For each engine: detections and median delay by attack, and the incidents that match no attack."""
    ours = [[Detection(each.time, each.ours.src, each.ours.dest)] for each in incidents if each.ours]
    theirs = [[Detection(time, alert.src, alert.dest) for time, alert in each.theirs] for each in incidents]
    return {"ours": _score(ours, attacks), "theirs": _score([each for each in theirs if each], attacks)}


def _score(incidents: list[list[Detection]], attacks: list[TrueAttack]) -> dict[str, Any]:
    """Of one engine, given the alerts of each of its incidents."""
    delays: dict[str, list[float | None]] = defaultdict(list)  # by name; None for a miss
    true_incidents = set()
    for attack in attacks:
        times = []
        for number, detections in enumerate(incidents):
            for detection in filter(attack.is_detected_by, detections):
                times.append(detection.time)
                true_incidents.add(number)
        delays[attack.name].append(max(min(times) - attack.start, 0.0) if times else None)
    return _summarise([delay for of_name in delays.values() for delay in of_name]) | {
        "false_alarms": len(incidents) - len(true_incidents),
        "by_attack": {name: _summarise(of_name) for name, of_name in delays.items()},
    }


def _summarise(delays: list[float | None]) -> dict[str, Any]:
    caught = [delay for delay in delays if delay is not None]
    return {
        "attacks": len(delays),
        "detected": len(caught),
        "detection_rate": len(caught) / len(delays) if delays else None,
        "delay": round(statistics.median(caught), 3) if caught else None,
    }
