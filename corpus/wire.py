"""A path with delay and loss between two TAP devices. It does netem's job, which many kernels lack."""

import fcntl
import os
import random
import select
import struct
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
LARGEST_FRAME = 1 << 16


class Path(NamedTuple):
    round_trip: float  # seconds
    jitter: float  # the most that a frame is held longer, as a share of the delay. Frames keep their order
    loss: float  # the share of frames dropped
    bytes_per_second: float


def open_tap(name: str) -> int:
    """A new TAP device in this network namespace, which lasts while the descriptor is open."""
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TAP | IFF_NO_PI))
    return descriptor


def carry(one: int, other: int, path: Path, rng: random.Random) -> None:
    """Copy each frame that leaves one device into the other, when the path would deliver it. Never returns."""
    os.nice(-20)  # or a busy machine would add delays of its own
    on_the_way: dict[int, deque[tuple[float, bytes]]] = {one: deque(), other: deque()}  # by the device that it is for
    while True:
        due = [queue[0][0] for queue in on_the_way.values() if queue]
        wait = max(min(due) - time.monotonic(), 0) if due else None
        for source in select.select([one, other], [], [], wait)[0]:
            frame, queue = os.read(source, LARGEST_FRAME), on_the_way[other if source == one else one]
            if rng.random() >= path.loss:
                arrival = time.monotonic() + path.round_trip / 2 * (1 + path.jitter * rng.random())
                after_the_last = queue[-1][0] + len(frame) / path.bytes_per_second if queue else 0
                queue.append((max(arrival, after_the_last), frame))
        for target, queue in on_the_way.items():
            while queue and queue[0][0] <= time.monotonic():
                with suppress(OSError):  # the device is down
                    os.write(target, queue.popleft()[1])
