"""The alarms that an analyst has found harmless, read back from their EVE records."""

from pathlib import Path
from typing import NamedTuple

from trafficd.anomaly.alphabet import SYMBOLS, Symbol
from trafficd.core.errors import InputError
from trafficd.logs import eve
from trafficd.logs.json_lines import parse_object
from trafficd.protocols import FAMILY_OF, ICMP, parse_transport
from trafficd.storage.text import read_lines


class AcceptedAlarm(NamedTuple):
    """What a baseline needs of one."""

    family: int
    host: str  # whose stream it was
    window: list[Symbol]
    rate: float  # failures a second


def read_accepted(path: Path) -> list[AcceptedAlarm]:
    """The alarms among some EVE records."""
    symbols = {str(symbol): symbol for symbol in map(Symbol.numbered, range(SYMBOLS))}
    accepted = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            record = eve.parse_alert(parse_object(line))
            if record and record.trafficd and record.trafficd.window:
                family = int(FAMILY_OF[parse_transport(str(record.proto)) or ICMP])
                window = [symbols[name] for name in record.trafficd.window]
                accepted.append(AcceptedAlarm(family, record.trafficd.stream, window, record.trafficd.rate))
        except (ValueError, KeyError) as error:
            raise InputError(path, f"line {number} is not one of trafficd's EVE records: {error}") from error
    if not accepted:
        raise InputError(path, "it holds no alarm from trafficd; notices are silenced with `anomaly.suppress`")
    return accepted
