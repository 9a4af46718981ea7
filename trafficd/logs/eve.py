"""Reading EVE, whether Suricata's or our own. Only the fields that trafficd uses are declared, and checked."""

from typing import TypeVar

import msgspec

from trafficd.logs.json_lines import JsonObject

Scalar = int | float | str | None  # tools that pass records on may turn numbers to text, or the other way


class Record(msgspec.Struct):
    """What flow and alert records share."""

    timestamp: Scalar = None
    proto: Scalar = None
    src_ip: str | None = None
    src_port: Scalar = None
    dest_ip: str | None = None
    dest_port: Scalar = None


class FlowDetails(msgspec.Struct):
    """Under `flow`."""

    start: Scalar = None


class FlowRecord(Record):
    """A record of the type `flow`."""

    flow: FlowDetails | None = None
    app_proto: str | None = None
    app_proto_orig: str | None = None  # after STARTTLS `app_proto` is tls, and this is the protocol's own name


class Rule(msgspec.Struct):
    """Under `alert`."""

    signature_id: int | None = None
    gid: int = 1
    signature: Scalar = None


class AlarmDetails(msgspec.Struct):
    """Under `trafficd`, in one of our alarms."""

    stream: str = ""
    rate: float = 0.0
    window: list[str] = []


class AlertRecord(Record):
    """A record of the type `alert`."""

    alert: Rule = msgspec.field(default_factory=Rule)
    trafficd: AlarmDetails | None = None


R = TypeVar("R", bound=Record)


def is_eve(fields: JsonObject) -> bool:
    return "event_type" in fields


def parse_flow(fields: JsonObject) -> FlowRecord | None:
    """None if the record is of another type."""
    return _parse(fields, "flow", FlowRecord)


def parse_alert(fields: JsonObject) -> AlertRecord | None:
    """None if the record is of another type."""
    return _parse(fields, "alert", AlertRecord)


def _parse(fields: JsonObject, event_type: str, record_type: type[R]) -> R | None:
    if str(fields.get("event_type")).strip().lower() != event_type:
        return None
    try:
        return msgspec.convert(fields, record_type, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
