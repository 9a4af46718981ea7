"""What is worth a look but is no attack on headers: beacons, protocols on each other's ports, changed services."""

from collections.abc import Iterator

import numpy as np

from trafficd.anomaly.alerts import Alert
from trafficd.bits import stir
from trafficd.jit import kernel
from trafficd.records import CLIENT, SECOND, SERVER, TCP, Array, Row, address, row

HABITS = 1 << 18
REPEATS, JITTER, SHORTEST_PERIOD = 9, 0.15, SECOND * 9 // 10
HABIT = row(key="i8", clock="i8", period="f4", repeats="i2", told="?")

CONFIDENT = 0.9
RENOTIFY = 3600 * SECOND
MOST_REMEMBERED = 1 << 16
WELL_KNOWN = {
    "dcerpc": (135,),
    "dnp3": (20000,),
    "dns": (53,),
    "ftp": (21,),
    "http": (80,),
    "imap": (143,),
    "irc": (6667,),
    "krb5": (88,),
    "ldap": (389,),
    "modbus": (502,),
    "mqtt": (1883,),
    "mysql": (3306,),
    "pgsql": (5432,),
    "pop3": (110,),
    "rdp": (3389,),
    "redis": (6379,),
    "rfb": (5900,),
    "sip": (5060,),
    "smb": (139, 445),
    "smtp": (25, 587),
    "ssh": (22,),
    "telnet": (23,),
    "tls": (443, 465, 636, 853, 993, 995, 5061, 8883),
    "xmpp": (5222, 5269),
    "bittorrent": (),
}
OWNERS = {port: name for name, ports in WELL_KNOWN.items() for port in ports}


def _alert(kind: str, time: int, ends: Row, details: dict[str, object], flow_id: int | None = None) -> Alert:
    src, dest = (address(ends.version, ends.high[end], ends.low[end]) for end in (CLIENT, SERVER))
    return Alert(
        kind,
        time,
        TCP,
        src,
        dest,
        (int(ends.port[CLIENT]), int(ends.port[SERVER])),
        int(ends.interface),
        details,
        flow_id,
    )


def service_changed(flow: Row, before: str, after: str) -> Alert:
    return _alert("service-changed", int(flow.end), flow, {"before": before, "after": after}, int(flow.id))


class Beacons:
    """Connections from one host to one service, at a steady period."""

    def __init__(self) -> None:
        self._habits = np.zeros(HABITS, HABIT)

    def alerts(self, events: Array) -> Iterator[Alert]:
        periods = np.zeros(len(events), np.float32)
        _find_beacons(self._habits, events, periods)
        for i in np.flatnonzero(periods):
            details = {"period": round(float(periods[i]) / SECOND, 2), "connections": REPEATS + 1}
            yield _alert("beacon", int(events[i].time), events[i], dict(details))


@kernel
def _find_beacons(habits: Array, events: Array, periods: Array) -> None:
    for i in range(len(events)):
        event = events[i]
        if not event.opens:
            continue
        key = stir(stir(stir(event.high[0], event.low[0]), event.high[1]) + event.port[1], event.low[1])
        habit = habits[key & HABITS - 1]
        if habit.key != key:
            habit.key, habit.clock, habit.period, habit.repeats, habit.told = key, event.clock, 0, 0, False
            continue
        interval, habit.clock = event.clock - habit.clock, event.clock
        if interval >= SHORTEST_PERIOD and abs(interval - habit.period) <= JITTER * habit.period:
            habit.repeats = min(habit.repeats + 1, REPEATS)
            habit.period += (interval - habit.period) / habit.repeats
        else:
            habit.period, habit.repeats = interval, 1
        if habit.repeats == REPEATS and not habit.told:
            habit.told, periods[i] = True, habit.period


class WrongPorts:
    """One notice an hour for each service. Ports are looked at only after the label is given."""

    def __init__(self, classes: list[str], told: dict[tuple[int, ...], int]) -> None:
        self._classes, self._told = classes, told
        self._is_protocol = np.array([name in WELL_KNOWN for name in classes])
        self._owner = np.full(1 << 16, -1, np.int16)  # a model can only tell ports of protocols that it knows
        for port, name in OWNERS.items():
            self._owner[port] = classes.index(name) if name in classes else -1

    def alerts(self, rows: Array, verdicts: Array) -> Iterator[tuple[int, Alert]]:
        """Each with the place of its flow."""
        best, owner = verdicts["best"], self._owner[rows["port"][:, SERVER]]
        sure = (verdicts["reason"] == 0) & (verdicts["confidence"] >= CONFIDENT) & self._is_protocol[best]
        odd = np.flatnonzero(sure & (owner >= 0) & (owner != best))
        services = zip(
            *(rows[name][odd, SERVER].tolist() for name in ("high", "low", "port")), best[odd].tolist(), strict=True
        )
        for i, service, start in zip(odd.tolist(), services, rows["start"][odd].tolist(), strict=True):
            if abs(start - self._told.get(service, -RENOTIFY)) >= RENOTIFY:
                if len(self._told) == MOST_REMEMBERED:
                    self._told.clear()
                self._told[service] = start
                confidence = round(float(verdicts[i].confidence), 3)
                details = {
                    "label": self._classes[best[i]],
                    "confidence": confidence,
                    "expected": self._classes[owner[i]],
                }
                yield i, _alert("wrong-port", start, rows[i], dict(details), int(rows[i].id))
