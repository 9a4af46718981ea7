"""All that raises alerts, behind the settings that suppress them."""

from collections import Counter
from collections.abc import Iterable
from ipaddress import ip_network

import numpy as np

from trafficd.anomaly.alerts import SIGNATURES, Alert
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.beacons import Beacons
from trafficd.anomaly.detector import Detector
from trafficd.anomaly.incidents import Incidents
from trafficd.anomaly.wrong_ports import WrongPorts
from trafficd.config import AnomalySettings
from trafficd.core.events import Event
from trafficd.core.flows import FlowBatch, FlowRow, is_final
from trafficd.core.rows import Rows
from trafficd.inventory.services import Inventory, ServiceChange


class AlertEngine:
    """One sensor's alerts. A rule on events belongs in `on_events`, and one on flows in `on_flows`."""

    def __init__(self, settings: AnomalySettings, baseline: Baseline) -> None:
        self.detector = Detector(baseline, settings.streams)
        self.raised = Counter[str](dict.fromkeys(SIGNATURES, 0))  # by kind
        self.suppressed = 0
        self._incidents = Incidents()
        self._beacons = Beacons()
        self._wrong_ports = WrongPorts()
        self._alerted_flows: set[int] = set()  # the ids of open flows that have raised a notice
        self._use_settings(settings)

    def reconfigure(self, settings: AnomalySettings, baseline: Baseline) -> None:
        """After a reload. Streams, incidents and counts stay."""
        self.detector.baseline = baseline

        self._use_settings(settings)

    def _use_settings(self, settings: AnomalySettings) -> None:
        self._settings = settings
        self._suppressions = [
            (rule.kind, ip_network(rule.network, strict=False) if rule.network else None) for rule in settings.suppress
        ]

    def on_events(self, events: Rows[Event]) -> list[Alert]:
        """The alerts that these events raise."""
        anomalies, thresholds = self.detector.detect(events), self.detector.baseline.thresholds
        alarms = self._incidents.alarms(anomalies, events, thresholds, self._settings.name_attacks)
        return self._admit([*alarms, *self._beacons.notices(events)])

    def on_flows(self, flows: FlowBatch, inventory: Inventory, changes: Iterable[ServiceChange] = ()) -> list[Alert]:
        """The alerts that these flows raise, once the inventory has answered them.

        Those that raise one, now or before, are marked. They are of every transport, labelled or not. One flow may come
        several times: when it is decided, at each active timeout, and when it is finished.
        """
        alerts = []
        if self._settings.enabled:
            lies = self._wrong_ports.notices(flows, inventory.ports, inventory.names)
            alerts = self._admit([*lies, *map(_service_changed, changes)])
        self._alerted_flows.update(alert.flow_id for alert in alerts if alert.flow_id is not None)
        if self._alerted_flows:
            ids = flows.rows[FlowRow.id]
            alerted = np.isin(ids, list(self._alerted_flows))
            flows.rows[FlowRow.alerted] = alerted
            self._alerted_flows -= set(ids[alerted & is_final(flows.rows)].tolist())
        return alerts

    def _admit(self, alerts: list[Alert]) -> list[Alert]:
        """Count them, and return those that are not suppressed."""
        admitted = [alert for alert in alerts if not self._is_suppressed(alert)]
        self.raised.update(alert.kind for alert in admitted)
        self.suppressed += len(alerts) - len(admitted)
        return admitted

    def _is_suppressed(self, alert: Alert) -> bool:
        """A network matches a flood's source only if there is just one, or forging it would hide the flood."""
        hosts = []
        if not alert.has_many_targets:
            hosts.append(alert.dest)
        if alert.sources == 1:
            hosts.append(alert.src)
        return any(
            kind in (None, alert.kind) and (network is None or any(host in network for host in hosts))
            for kind, network in self._suppressions
        )


def _service_changed(change: ServiceChange) -> Alert:
    flow, details = change.flow, {"before": change.before, "after": change.after}
    return Alert.between(flow, "service-changed", flow.end, flow.interface, details, flow.id)
