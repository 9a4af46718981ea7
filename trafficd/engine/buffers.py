"""Where decoded packets wait in the intake: to make up a full batch, or to be put in time order."""

from bisect import bisect_right

import numpy as np

from trafficd.core.packets import Packet
from trafficd.core.rows import Rows, concatenate, copy, take

MAX_REORDERED = 1 << 20  # packets, or 100 MB; past it, order is given up before memory is
MAX_PARTS = 256  # then they are merged into one, since each watermark looks at every part


class BatchBuffer:
    """Room in which frames are decoded end to end. What is taken is never written to again, so needs no copy."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._room = Packet.empty(0)
        self._used = 0

    def fits(self, count: int) -> bool:
        return self._used + count <= len(self._room)

    def reserve(self, count: int) -> Rows[Packet]:
        """Rows for so many more packets. Unless they fit, what is there must have been taken."""
        if not self.fits(count):
            self._room = Packet.empty(max(count, self._size))
        self._used += count
        return self._room[self._used - count : self._used]

    def take(self) -> Rows[Packet]:
        """Remove all that has been reserved."""
        taken = self._room[: self._used]
        self._room = self._room[self._used :]
        self._used = 0
        return taken


class ReorderBuffer:
    """Packets of files or rings that overlap in time, waiting for a watermark."""

    def __init__(self) -> None:
        self._parts: list[Rows[Packet]] = []  # each in time order

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, packets: Rows[Packet]) -> None:
        is_sorted = (np.diff(packets[Packet.time]) >= 0).all()
        self._parts.append(packets if is_sorted else _sorted_by_time([packets]))
        if len(self._parts) > MAX_PARTS:
            self._parts = [_sorted_by_time(self._parts)]

    def take_until(self, time: int) -> Rows[Packet]:
        """Remove those up to this time, in order. If too many wait, the earlier half goes too."""
        if sum(map(len, self._parts)) > MAX_REORDERED:
            times = np.concatenate([part[Packet.time] for part in self._parts])
            time = max(time, np.partition(times, len(times) // 2)[len(times) // 2])
        due, waiting = [], []
        for part in self._parts:
            cut = bisect_right(part[Packet.time], time)
            if cut > 0:
                due.append(part[:cut])
            if cut < len(part):  # a view of a few would keep all the rest in memory
                waiting.append(copy(part[cut:]) if cut > len(part) // 2 else part[cut:])
        self._parts = waiting
        return _sorted_by_time(due) if due else Packet.empty(0)


def _sorted_by_time(parts: list[Rows[Packet]]) -> Rows[Packet]:
    packets = parts[0] if len(parts) == 1 else concatenate(parts)
    return take(packets, np.argsort(packets[Packet.time], kind="stable"))
