"""Packet time, made safe for timers: it never runs backwards, and one stray packet cannot move it."""

import numpy as np

from trafficd.jit import inline, kernel
from trafficd.records import PACKET, SECOND, Array, Row, joined, row

LEAP = 2 * SECOND  # a greater step is believed only if the next packet bears it out

DIAL = row(clock="i8", time="i8", peak="i8", started="?")


class Clock:
    def __init__(self) -> None:
        self._dial = np.zeros(1, DIAL)
        self._held = np.zeros(0, PACKET)

    @property
    def now(self) -> int:
        return int(self._dial["clock"][0])

    @property
    def time(self) -> int:
        """The time of day that goes with `now`."""
        return int(self._dial["time"][0])

    def stamp(self, packets: Array) -> Array:
        """The packets with their `clock` set. A last one that leaps waits for its successor."""
        if len(self._held):
            packets = joined((self._held, packets))
        settled = _stamp(packets, self._dial, False)
        self._held = packets[settled:]
        return packets[:settled]

    def release(self) -> Array:
        """The packet that waits, if any, believed as it is."""
        packets, self._held = self._held, self._held[:0]
        _stamp(packets, self._dial, True)
        return packets


@kernel
def _stamp(packets: Array, dials: Array, last: bool) -> int:
    dial = dials[0]
    for i in range(len(packets)):
        packet = packets[i]
        if not dial.started:
            dial.clock = dial.time = dial.peak = packet.time
            dial.started = True
        if abs(packet.time - dial.time) > LEAP:
            if i + 1 < len(packets):
                following = packets[i + 1].time
                packet.stray = abs(following - dial.time) < abs(following - packet.time)
            elif not last:
                return i
        if not packet.stray:
            _advance(dial, packet.time)
        packet.clock = dial.clock
    return len(packets)


@inline
def _advance(dial: Row, time: int) -> None:
    step = time - dial.time
    if step > LEAP and time > dial.peak - LEAP:  # coming back from a step into the past takes no time
        dial.clock += max(time - dial.peak, 0)
    elif step > 0:
        dial.clock += step
    if not -LEAP <= step <= 0:
        dial.time, dial.peak = time, max(dial.peak, time)
