"""Captures of attacks amid normal traffic."""

import functools

import numpy as np
from running import PCAPS
from traffic import Frame, pcap

from scenarios import attacks, harmless, wire
from scenarios.attacks import VICTIM

START = wire.EPOCH + 5


def alarms(result):
    return [alert for alert in result.alerts if alert["alert"]["severity"] < 3]


@functools.cache
def background():
    """The victim in normal use, beside real recordings."""
    rng = np.random.default_rng(1)
    times = harmless.arrivals(rng, 100, 0, 14)
    rows = wire.records(
        harmless.connections(rng, times, harmless.hosts(rng, 300, len(times)), wire.ip(VICTIM), 80, 0.01)
    )
    busy = [Frame(row["header"][0] + row["header"][1] / 1e6, row.tobytes()[16:], int(row["header"][3])) for row in rows]
    return busy + attacks.read(PCAPS / "web.pcap", START)


def amid_traffic(*timed):
    return pcap(sorted(background() + [frame for attack in timed for frame in attacks.frames(attack, START)]))


def repeated(make, count=400, rate=200):
    return ((i / rate, make(i)) for i in range(count))
