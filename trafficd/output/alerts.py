"""Alerts as EVE records, as lines of Snort's fast log, and as a table."""

from typing import Any

from trafficd.anomaly.alerts import NOTICE, Alert
from trafficd.output.eve import moment
from trafficd.records import PROTOCOLS, TCP, UDP
from trafficd.text import Table

MOST_KEPT = 500


def eve_fields(alert: Alert, interface: str) -> dict[str, Any]:
    signature = alert.signature
    fields: dict[str, Any] = {"flow_id": alert.flow_id, "in_iface": interface or None}
    fields |= {"src_ip": str(alert.src), "dest_ip": str(alert.dest), "proto": PROTOCOLS.get(alert.proto, "IP")}
    if alert.proto in (TCP, UDP):
        fields |= {"src_port": alert.ports[0], "dest_port": alert.ports[1]}
    fields["alert"] = {
        "action": "allowed",
        "gid": 1,
        "signature_id": signature.id,
        "rev": 1,
        "signature": signature.text,
        "category": signature.category,
        "severity": signature.severity,
    }
    return {key: value for key, value in fields.items() if value is not None} | {
        "trafficd": {"kind": alert.kind} | alert.details
    }


def fast_line(alert: Alert) -> bytes:
    """In local time, as Snort's is."""
    signature = alert.signature
    src, dest = (
        f"{host}:{port}" if alert.proto in (TCP, UDP) else host
        for host, port in zip((alert.src, alert.dest), alert.ports, strict=True)
    )
    return (
        f'{moment(alert.time).astimezone():%m/%d-%H:%M:%S.%f} [**] [1:{signature.id}:1] "{signature.text}" [**] '
        f"[Classification: {signature.category}] [Priority: {signature.severity}] "
        f"{{{alert.transport}}} {src} -> {dest}\n"
    ).encode()


def when(time: int) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M:%S}"


class FirstAlerts:
    """The first alarms and the first notices, apart so that neither crowds out the other."""

    def __init__(self) -> None:
        self.alarms, self.notices = list[Alert](), list[Alert]()

    def add(self, alert: Alert) -> None:
        kept = self.notices if alert.signature.severity == NOTICE else self.alarms
        if len(kept) < MOST_KEPT:
            kept.append(alert)

    def table(self, alarms: int, notices: int, heading: str = "Alert") -> Table:
        in_order = sorted(self.alarms[:alarms] + self.notices[:notices], key=lambda alert: alert.time)
        rows = [(when(alert.time), alert.kind, alert.origin, alert.dest, alert.evidence) for alert in in_order]
        return Table(f"Time (UTC)|{heading}|Source|Destination|Evidence", rows)
