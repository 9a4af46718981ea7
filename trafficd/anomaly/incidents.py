"""From alarms to alerts. The model has said that something is wrong; the window's evidence says what to call it."""

from collections import Counter
from collections.abc import Iterator

from trafficd.anomaly.alerts import Address, Alert
from trafficd.anomaly.alphabet import Role, Symbol, Variety, model_of
from trafficd.records import ICMP, ICMPV6, SECOND, TCP, UDP, Array, Row, Sign, address

QUIET = 60 * SECOND  # without an alarm, after which an incident is over
MOST_OPEN = 1 << 14
UNNAMED = "header-anomaly"
PROBE_RATE, PROBE_SIZE = 2000, 100  # UDP to many ports is a scan below both, and a flood otherwise

FAILED_OPENINGS = {Sign.REFUSED, Sign.UNANSWERED, Sign.RETRIED, Sign.HALF_OPEN, Sign.CHATTER}


def evidence(alarm: Row) -> Symbol:
    """The sign and variety that cost the window most. In a scan of a few ports a host, hosts count as ports."""
    costs: Counter[tuple[Sign, Variety]] = Counter()
    symbols = [Symbol.numbered(number) for number in alarm.symbols[: alarm.length]]
    for symbol, score in zip(symbols, alarm.scores.tolist(), strict=False):
        costs[symbol.sign, symbol.variety] -= score
    sign, variety = costs.most_common(1)[0][0]
    return symbols[-1]._replace(sign=sign, variety=variety)


def name(symbol: Symbol, event: Row, rate: float) -> tuple[str, bool]:
    """The kind of attack, and whether the event's sender is the victim, not its receiver."""
    role, sign, pace, variety = symbol
    is_icmp = event.proto in (ICMP, ICMPV6)
    if sign == Sign.LAND:
        return "land", False
    if sign == Sign.OVERRUN and is_icmp:
        return "ping-of-death", False
    if is_icmp and sign == Sign.BROADCAST:
        return "smurf", True  # the forged sender gets the replies
    if is_icmp and sign == Sign.UNASKED:
        backscatter = role == Role.SOURCE and variety == Variety.NEW_PEER
        return ("ping-flood", True) if backscatter else ("smurf", False)
    if event.proto == TCP and sign == Sign.UNASKED and role == Role.SOURCE and variety != Variety.SAME and pace > 1:
        return "syn-flood", True  # only its answers are seen
    if sign in FAILED_OPENINGS and role == Role.SOURCE and variety == Variety.NEW_PEER:
        return "host-sweep", False
    if sign in FAILED_OPENINGS and variety == Variety.NEW_PORT:
        probing = event.proto == TCP or (rate < PROBE_RATE and event.size < PROBE_SIZE)
        return "port-scan" if probing else "udp-flood", False
    if sign in FAILED_OPENINGS or sign in (Sign.ECHO, Sign.TORRENT) or (event.proto, sign) == (UDP, Sign.UNASKED):
        return {TCP: "syn-flood", UDP: "udp-flood"}.get(event.proto, "ping-flood"), False
    return UNNAMED, False


class Incidents:
    """An incident is known by its kind and by its victim, its lone attacker, or both."""

    def __init__(self) -> None:
        self._open: dict[
            Address, dict[tuple[str, bool], tuple[int, Alert]]
        ] = {}  # by host, kind and whether it is the victim

    def alerts(self, alarms: Array, events: Array, thresholds: Array, naming: bool) -> Iterator[Alert]:
        for alarm in alarms:
            event = events[alarm.event]
            kind, reflected = name(evidence(alarm), event, alarm.rate)
            ends = [address(event.version, event.high[end], event.low[end]) for end in Role]
            if alarm.lone:
                ends[1 - alarm.role] = address(event.version, *alarm.suspect)
            known = [end for end in Role if end == alarm.role or alarm.lone]
            parties = [(ends[end], (end == Role.DESTINATION) != reflected) for end in known]
            if kind == "smurf":
                parties = [(ends[not reflected], True)]
            src, dest = ends[::-1] if reflected else ends
            ports = event.port.tolist()
            details = {
                "sources": int(alarm.peers) if (alarm.role == Role.DESTINATION) != reflected else 1,
                "rate": round(float(alarm.rate), 1),
                "score": round(float(alarm.score), 1),
                "threshold": round(float(thresholds[model_of(event.proto)]), 1),
                "stream": str(ends[alarm.role]),
                "window": [str(Symbol.numbered(number)) for number in alarm.symbols[: alarm.length]],
            }
            details = ({"targets": int(alarm.peers)} if kind == "host-sweep" else {"victim": str(dest)}) | details
            turned = reflected and event.proto == TCP
            pair = (ports[1], ports[0]) if turned else (ports[0], ports[1])
            alert = Alert(
                kind if naming else UNNAMED,
                int(event.time),
                int(event.proto),
                src,
                dest,
                pair,
                int(event.interface),
                details,
            )
            if self._incident(kind, parties, int(event.clock), alert) is alert:
                yield alert

    def _incident(self, kind: str, parties: list[tuple[Address, bool]], clock: int, alert: Alert) -> Alert:
        """The alert that opened this incident. What has no name is taken for a side effect of any that is open."""
        opening = alert
        for host, is_victim in parties:
            for entry, (last, earlier) in self._open.get(host, {}).items():
                if clock - last < QUIET and (kind == UNNAMED or entry == (kind, is_victim)):
                    opening = earlier
        opening.until = alert.time
        for host, is_victim in parties:
            self._open[host] = self._open.pop(host, {}) | {(kind, is_victim): (clock, opening)}
        while len(self._open) > MOST_OPEN:
            del self._open[next(iter(self._open))]
        return opening
