"""Alerts as EVE records and as lines of Snort's fast log."""

from typing import Any

from trafficd.anomaly.alerts import Alert
from trafficd.output.eve import moment
from trafficd.records import PROTOCOLS, TCP, UDP


def eve_fields(alert: Alert, interface: str) -> dict[str, Any]:
    signature = alert.signature
    fields: dict[str, Any] = {"flow_id": alert.flow_id, "in_iface": interface or None}
    fields |= {"src_ip": str(alert.src), "dest_ip": str(alert.dest), "proto": _protocol(alert)}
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
        f"{{{_protocol(alert).removeprefix('IPv6-')}}} {src} -> {dest}\n"
    ).encode()


def _protocol(alert: Alert) -> str:
    return PROTOCOLS.get(alert.proto, "IP")
