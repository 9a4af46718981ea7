"""Incidents that both engines saw, or only one did. Times are Unix seconds."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trafficd.anomaly import incidents
from trafficd.anomaly.alerts import Alert
from trafficd.core.endpoints import Address
from trafficd.core.times import SECOND
from trafficd.logs.alerts import LoggedAlert
from trafficd.output.eve import eve_timestamp
from trafficd.protocols import FAMILIES, FAMILY_OF

# Seconds around one of our incidents in which their alert belongs to it.
BEFORE = 10.0  # a signature can fire on the first packet, and we need some seconds
AFTER = incidents.TIMEOUT / SECOND  # for so long the incident is still open


class TimedAlert(NamedTuple):
    """One of their alerts, placed on the capture's clock."""

    time: float
    alert: LoggedAlert


@dataclass
class SharedIncident:
    """What each engine said of one thing. At least one said something."""

    ours: Alert | None = None
    theirs: list[TimedAlert] = field(default_factory=list)  # in time order

    @property
    def time(self) -> float:
        return self.ours.time / SECOND if self.ours else self.theirs[0].time

    @property
    def seen_by(self) -> str:
        if not self.ours:
            return "only_theirs"
        return "both" if self.theirs else "only_ours"

    def as_json(self) -> dict[str, Any]:
        """As `compare --json` lists it."""
        first = self.ours or self.theirs[0].alert
        rules = Counter((alert.rule, alert.message) for _, alert in self.theirs)
        return {
            "seen_by": self.seen_by,
            "timestamp": eve_timestamp(round(self.time * 10**6) * 1000),
            "src_ip": str(first.src) if first.src else None,
            "dest_ip": str(first.dest) if first.dest else None,
            "ours": self.ours.kind if self.ours else None,
            "theirs": [
                {"rule": rule, "message": message, "alerts": count} for (rule, message), count in rules.most_common()
            ],
        }


def match(alarms: list[Alert], theirs: list[TimedAlert]) -> list[SharedIncident]:
    """Each of their alerts joins the nearest of our incidents that it fits. The rest make incidents of their own."""
    found = [SharedIncident(alarm) for alarm in alarms]
    by_host: dict[Address | None, list[SharedIncident]] = defaultdict(list)
    for incident, alarm in zip(found, alarms, strict=True):
        by_host[alarm.src if alarm.has_many_targets else alarm.dest].append(incident)
    unmatched = []
    for timed in sorted(theirs, key=lambda timed: timed.time):
        near = by_host.get(timed.alert.dest, []) + by_host.get(timed.alert.src, [])
        fitting = [incident for incident in near if incident.ours and _fits(incident.ours, timed)]
        if fitting:
            min(fitting, key=lambda incident: abs(incident.time - timed.time)).theirs.append(timed)
        else:
            unmatched.append(timed)
    return sorted(found + _group(unmatched), key=lambda incident: incident.time)


def _fits(alarm: Alert, timed: TimedAlert) -> bool:
    """By time, by transport if they name one, and by the attacker if we know of just one."""
    time, alert = timed
    if not alarm.time / SECOND - BEFORE <= time <= alarm.last_time / SECOND + AFTER:
        return False
    family = alert.transport.lower()
    if family in FAMILIES and family != FAMILIES[FAMILY_OF[alarm.proto]]:
        return False
    has_many_peers = alarm.sources > 1 or alarm.signature.is_reflected or alarm.has_many_targets
    return has_many_peers or alarm.src in (alert.src, alert.dest)


def _group(theirs: list[TimedAlert]) -> list[SharedIncident]:
    """Alerts are one incident while they keep coming from the same rule about the same busier host."""
    counts = Counter((alert.rule, host) for _, alert in theirs for host in {alert.src, alert.dest})
    latest: dict[tuple[str, Address | None], SharedIncident] = {}
    groups = []
    for timed in theirs:
        time, alert = timed
        busier = alert.src if counts[alert.rule, alert.src] > counts[alert.rule, alert.dest] else alert.dest
        key = alert.rule, busier
        if key not in latest or time - latest[key].theirs[-1].time > AFTER:
            latest[key] = SharedIncident()
            groups.append(latest[key])
        latest[key].theirs.append(timed)
    return groups
