"""Packet time, made safe for timers: it never runs backwards, and one stray packet cannot move it."""

from trafficd.core.jit import inline, kernel
from trafficd.core.packets import Packet
from trafficd.core.rows import Bool, Int64, Row, Rows, concatenate
from trafficd.core.times import SECOND

# A greater step is believed only if the next packet bears it out. Reordering between a NIC's queues stays well
# within it.
LEAP = 2 * SECOND


class ClockState(Row):
    """Where the clock stands."""

    clock: Int64  # it starts at the first packet's time, and only gains
    time: Int64  # the time of day that goes with it
    latest_time: Int64  # the highest that `time` has been
    started: Bool


class Clock:
    """Gives each packet its `clock`, and marks those with a stray time."""

    def __init__(self) -> None:
        self._state = ClockState.new()
        self._held = Packet.zeros(0)

    @property
    def now(self) -> int:
        return int(self._state.clock)

    @property
    def time(self) -> int:
        """The time of day that goes with `now`."""
        return int(self._state.time)

    def stamp(self, packets: Rows[Packet]) -> Rows[Packet]:
        """The packets with their `clock` set. A last one that leaps waits for its successor."""
        if len(self._held):
            packets = concatenate((self._held, packets))
        stamped = _stamp(packets, self._state, False)
        self._held = packets[stamped:]
        return packets[:stamped]

    def release(self) -> Rows[Packet]:
        """The packet that waits, if any, believed as it is."""
        packets = self._held
        self._held = Packet.zeros(0)
        _stamp(packets, self._state, True)
        return packets


@kernel
def _stamp(packets: Rows[Packet], state: ClockState, last: bool) -> int:
    """Returns how many were stamped. A packet that leaps is a stray if the next is nearer the old time than its."""
    for i in range(len(packets)):
        packet = packets[i]
        if not state.started:
            state.clock = state.time = state.latest_time = packet.time
            state.started = True
        if abs(packet.time - state.time) > LEAP:
            if i + 1 < len(packets):
                following = packets[i + 1].time
                packet.stray_time = abs(following - state.time) < abs(following - packet.time)
            elif not last:
                return i
        if not packet.stray_time:
            _advance(state, packet.time)
        packet.clock = state.clock
    return len(packets)


@inline
def _advance(state: ClockState, time: int) -> None:
    """The clock gains what the time gains. A small step back is ignored; after a large one, time goes on from there."""
    step = time - state.time
    if step > LEAP and time > state.latest_time - LEAP:  # coming back from a step into the past takes no time
        state.clock += max(time - state.latest_time, 0)
    elif step > 0:
        state.clock += step
    if step > 0 or step < -LEAP:
        state.time = time
        state.latest_time = max(state.latest_time, time)
