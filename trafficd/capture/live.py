"""Several interfaces as one source, which outlasts their going down, vanishing and returning.

Each interface has a ring for each worker, so that the kernel's cores do not contend for one. The kernel's hash
may part the two directions of a tunnel, so the rings are merged again, and flows are shared out by our own.
"""

import errno
import logging
import os
import select
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from trafficd.capture.interfaces import Interfaces
from trafficd.config import Config
from trafficd.files import InputError
from trafficd.records import SECOND, Batch, Horizon

if sys.platform == "linux":
    from trafficd.capture.ring import RETIRE, Ring

log = logging.getLogger(__name__)

TICK = 0.25  # seconds between turns on a silent link
SHORTEST_TURN = 0.03  # on a busy one, so that batches are large
RETRY = 1.0


class Tap:
    def __init__(self, config: Config, interfaces: Interfaces) -> None:
        """Any fault but an interface that is down is an error now; later, all are waited out."""
        if not hasattr(socket, "AF_PACKET"):
            raise InputError("live capture", _ELSEWHERE)
        self._config, self._interfaces, self._retried = config, interfaces, 0.0
        self._turned = 0.0
        self.names = list(dict.fromkeys(config.interfaces))
        self._workers = config.workers
        self.rings: dict[str, list[Ring]] = {}
        self.packets, self.drops = Counter(dict.fromkeys(self.names, 0)), Counter(dict.fromkeys(self.names, 0))
        for name in self.names:
            try:
                self._open(name)
            except OSError as error:
                if error.errno != errno.ENETDOWN:
                    raise InputError(name, _remedy(error)) from error

    @property
    def _every_ring(self) -> list["Ring"]:
        return [ring for rings in self.rings.values() for ring in rings]

    def _open(self, name: str) -> None:
        rings, group, config = list[Ring](), None, self._config
        with ExitStack() as undo:
            for _ in range(self._workers):
                rings.append(Ring(name, self._interfaces.number(name), config.capture))
                undo.callback(rings[-1].close)
                group = rings[-1].share(group) if self._workers > 1 else None
            for ring in rings:  # only now, or each would take a copy of every packet until it joined
                ring.filter(config.filter, config.capture.snap_length)
            undo.pop_all()
        self.rings[name] = rings

    def refilter(self, config: Config) -> None:
        for ring in self._every_ring:
            ring.filter(config.filter, config.capture.snap_length)
        self._config = config

    def turn(self, wait: float = TICK) -> Iterator[Batch | Horizon]:
        """Wait briefly for packets, and yield those that have come."""
        time.sleep(max(self._turned + SHORTEST_TURN - time.monotonic(), 0))
        self._turned, poll = time.monotonic(), select.poll()
        for ring in self._every_ring:
            poll.register(ring, select.POLLIN)
        poll.poll(wait * 1000)
        horizon = time.time_ns() - 2 * RETIRE
        for name, rings in list(self.rings.items()):
            failure = max(ring.failure() for ring in rings)
            if failure:
                time.sleep(2 * RETIRE / SECOND)  # for its last block
            for ring in rings:
                for batch in ring.batches():
                    yield batch._replace(interleaved=len(self.names) * len(rings) > 1)
                packets, drops = ring.statistics()
                self.packets[name] += packets
                self.drops[name] += drops
            if failure:
                log.warning("%s: %s; waiting for it to return", name, os.strerror(failure).lower())
                self._close(name)
        yield Horizon(horizon, passing=True)
        self._reopen()

    def last_turn(self) -> Iterator[Batch | Horizon]:
        time.sleep(2 * RETIRE / SECOND)
        yield from self.turn(0)

    def _reopen(self) -> None:
        if time.monotonic() - self._retried >= RETRY:
            self._retried = time.monotonic()
            for name in set(self.names) - set(self.rings):
                try:
                    self._open(name)
                except (OSError, InputError):
                    continue
                log.info("%s: capturing again", name)

    def close(self) -> None:
        for name in list(self.rings):
            self._close(name)

    def _close(self, name: str) -> None:
        for ring in self.rings.pop(name):
            ring.close()


def no_such_interface() -> str:
    return f"no such interface; this host has {', '.join(name for _, name in socket.if_nameindex())}"


_ELSEWHERE = "it needs Linux's AF_PACKET; here, use `tcpdump -U -w - | trafficd replay - --eve -`"


def _remedy(error: OSError) -> str:
    if error.errno == errno.EAFNOSUPPORT:
        return _ELSEWHERE
    if isinstance(error, PermissionError):
        return "capturing needs CAP_NET_RAW; run as root, or as the service (`trafficd install-service`)"
    if error.errno == errno.ENODEV:
        return no_such_interface()
    return f"cannot capture: {error.strerror}"
