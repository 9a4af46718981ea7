"""Alerts as EVE records, as lines of Snort's fast log, and as a table."""

from typing import Any

from trafficd.anomaly.alerts import Alert
from trafficd.core.display import Table
from trafficd.core.times import to_datetime
from trafficd.output.eve import eve_record
from trafficd.protocols import TRANSPORT_NAMES, WITH_PORTS

MAX_KEPT = 500  # alarms, and as many notices: what one chart can show


def alert_record(alert: Alert, interface: str, host: str) -> bytes:
    """One line of EVE."""
    fields: dict[str, Any] = {}
    if alert.flow_id is not None:
        fields["flow_id"] = alert.flow_id
    if interface:
        fields["in_iface"] = interface
    fields |= {"src_ip": str(alert.src), "dest_ip": str(alert.dest), "proto": TRANSPORT_NAMES.get(alert.proto, "IP")}
    if alert.proto in WITH_PORTS:
        fields["src_port"], fields["dest_port"] = alert.ports
    fields["alert"] = {
        "action": "allowed",
        "gid": 1,
        "signature_id": alert.signature.id,
        "rev": 1,
        "signature": alert.signature.text,
        "category": alert.signature.category,
        "severity": alert.signature.severity,
    }
    fields["trafficd"] = {"kind": alert.kind} | alert.details
    return eve_record(alert.time, "alert", fields, host)


def fast_line(alert: Alert) -> bytes:
    """In local time, as Snort's is."""
    signature = alert.signature
    src, dest = str(alert.src), str(alert.dest)
    if alert.proto in WITH_PORTS:
        src, dest = f"{src}:{alert.ports[0]}", f"{dest}:{alert.ports[1]}"
    return (
        f'{to_datetime(alert.time).astimezone():%m/%d-%H:%M:%S.%f} [**] [1:{signature.id}:1] "{signature.text}" [**] '
        f"[Classification: {signature.category}] [Priority: {signature.severity}] "
        f"{{{alert.transport}}} {src} -> {dest}\n"
    ).encode()


def format_time(time: int) -> str:
    """To the second, in UTC."""
    return f"{to_datetime(time):%Y-%m-%d %H:%M:%S}"


class FirstAlerts:
    """The first alarms and the first notices, apart so that neither crowds out the other."""

    def __init__(self) -> None:
        self.alarms: list[Alert] = []
        self.notices: list[Alert] = []

    def add(self, alert: Alert) -> None:
        kept = self.notices if alert.signature.is_notice else self.alarms
        if len(kept) < MAX_KEPT:
            kept.append(alert)

    def table(self, alarms: int, notices: int, heading: str = "Alert") -> Table:
        """At most so many of each, in time order."""
        in_order = sorted(self.alarms[:alarms] + self.notices[:notices], key=lambda alert: alert.time)
        rows = [(format_time(alert.time), alert.kind, alert.origin, alert.dest, alert.evidence) for alert in in_order]
        return Table(f"Time (UTC)|{heading}|Source|Destination|Evidence", rows)
