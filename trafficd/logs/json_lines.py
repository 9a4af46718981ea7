"""Logs with one JSON object on each line, as Suricata, Zeek, Snort and trafficd all write."""

from typing import Any, TypeAlias

import msgspec

JsonObject: TypeAlias = dict[str, Any]

_DECODER = msgspec.json.Decoder(JsonObject)


def parse_object(line: str) -> JsonObject:
    """A blank line is an empty object."""
    try:
        return _DECODER.decode(line.strip() or "{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
