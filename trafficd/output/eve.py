"""EVE records that are rare enough for Python to write. `flow_records` writes those that come one to a flow."""

import json
from typing import Any

from trafficd.core.times import to_datetime


def eve_record(time: int, event_type: str, fields: dict[str, Any], host: str) -> bytes:
    """One line."""
    record = {"timestamp": eve_timestamp(time), "event_type": event_type, **fields, "host": host}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def eve_timestamp(time: int) -> str:
    """As Suricata writes it, in UTC."""
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%S.%f%z")
