"""All that raises alerts, behind the settings that suppress them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from ipaddress import ip_network

import numpy as np

from trafficd.anomaly.alerts import SIGNATURES, Alert
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.detector import Detector
from trafficd.anomaly.incidents import Incidents
from trafficd.anomaly.notices import Beacons, WrongPorts, service_changed
from trafficd.config import AnomalySettings
from trafficd.records import Array, Ending


class Watchman:
    def __init__(self, settings: AnomalySettings, baseline: Baseline) -> None:
        """Call `use` before anything else."""
        self.detector = Detector(baseline, settings)
        self.raised = Counter(dict.fromkeys(SIGNATURES, 0))
        self.suppressed = 0
        self._incidents, self._beacons, self._told = Incidents(), Beacons(), dict[tuple[int, ...], int]()
        self._alerted: set[int] = set()  # open flows that raised a notice

    def use(self, settings: AnomalySettings, baseline: Baseline, classes: list[str]) -> None:
        self.detector.use(baseline)
        self._enabled, self._naming = settings.enabled, settings.name_attacks
        self._wrong_ports = WrongPorts(classes, self._told)
        self._rules = [
            (rule.kind, rule.network and ip_network(rule.network, strict=False)) for rule in settings.suppress
        ]

    def on_events(self, events: Array) -> list[Alert]:
        alarms = self._incidents.alerts(self.detector.watch(events), events, self.detector.thresholds, self._naming)
        return [alert for alert in (*alarms, *self._beacons.alerts(events)) if self._admit(alert)]

    def on_flows(self, rows: Array, verdicts: Array, changes: Iterable[tuple[int, str, str]] = ()) -> Iterator[Alert]:
        """For flows that are decided or finished. Those that have raised a notice, now or before, are marked."""
        changed = ((i, service_changed(rows[i], before, after)) for i, before, after in changes)
        for i, alert in (*self._wrong_ports.alerts(rows, verdicts), *changed) if self._enabled else ():
            if self._admit(alert):
                self._alerted.add(int(rows["id"][i]))
                yield alert
        if self._alerted:
            rows["alerted"] = np.isin(rows["id"], list(self._alerted))
            self._alerted -= set(rows["id"][rows["alerted"] & (rows["ending"] != Ending.ACTIVE)].tolist())

    def _admit(self, alert: Alert) -> bool:
        """A network matches a flood's source only if there is just one, or forging it would hide the flood."""
        hosts = [alert.dest] * ("targets" not in alert.details) + [alert.src] * (alert.details.get("sources", 1) == 1)
        for kind, network in self._rules:
            if kind in (None, alert.kind) and (not network or any(host in network for host in hosts)):
                self.suppressed += 1
                return False
        self.raised[alert.kind] += 1
        return True
