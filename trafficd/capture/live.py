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

from trafficd.capture.interfaces import Interfaces, require_interfaces
from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.core.frames import FrameBatch, Watermark
from trafficd.core.times import SECOND

if sys.platform == "linux":
    from trafficd.capture.ring import BLOCK_TIMEOUT, Ring

log = logging.getLogger(__name__)

IDLE_WAIT = 0.25  # seconds between polls of a silent link: timers and signals stay prompt, at almost no cost
MIN_INTERVAL = 0.03  # seconds between polls of a busy one, so that batches are large
REOPEN_INTERVAL = 1.0  # seconds; about the most that is missed when an interface returns

_NEEDS_LINUX = "it needs Linux's AF_PACKET; here, use `tcpdump -U -w - | trafficd replay - --eve -`"


class LiveCapture:
    """The rings of all the interfaces in the settings."""

    def __init__(self, config: Config, interfaces: Interfaces) -> None:
        """Any fault but an interface that is down is an error now; later, all are waited out."""
        if not hasattr(socket, "AF_PACKET"):
            raise InputError("live capture", _NEEDS_LINUX)
        require_interfaces(config.interfaces)
        self._config = config
        self._interfaces = interfaces
        self._workers = config.workers
        self._polled = self._retried = 0.0  # when, by `time.monotonic`
        self._refused: set[str] = set()  # interfaces that the filter does not suit; the user has been told
        self.names = list(dict.fromkeys(config.interfaces))
        self.rings: dict[str, list[Ring]] = {}  # of the interfaces that are up
        self.packets = Counter(dict.fromkeys(self.names, 0))  # by interface, as Linux counts them
        self.drops = Counter(dict.fromkeys(self.names, 0))
        for name in self.names:
            try:
                self._open(name)
            except OSError as error:
                if error.errno != errno.ENETDOWN:
                    raise InputError(name, _remedy(error)) from error

    @property
    def _all_rings(self) -> list["Ring"]:
        return [ring for rings in self.rings.values() for ring in rings]

    def _open(self, name: str) -> None:
        """Open all of an interface's rings, or none."""
        rings, group, config = list[Ring](), None, self._config
        with ExitStack() as undo:
            for _ in range(self._workers):
                rings.append(Ring(name, self._interfaces.number(name), config.capture))
                undo.callback(rings[-1].close)
                if self._workers > 1:
                    group = rings[-1].join_fanout(group)
            for ring in rings:  # only now, or each would take a copy of every packet until it joined
                ring.set_filter(config.filter, config.capture.snap_length)
            undo.pop_all()
        self.rings[name] = rings

    def set_filter(self, config: Config) -> None:
        """Take up the filter and snap length of new settings: on every interface, or on none."""
        with ExitStack() as undo:
            for name, rings in self.rings.items():
                for ring in rings:
                    try:
                        ring.set_filter(config.filter, config.capture.snap_length)
                    except (InputError, OSError) as error:
                        raise InputError(name, describe(error)) from error
                    undo.callback(ring.set_filter, self._config.filter, self._config.capture.snap_length)
            undo.pop_all()
        self._config = config

    def poll(self, wait: float = IDLE_WAIT) -> Iterator[FrameBatch | Watermark]:
        """Wait briefly for packets, and yield those that have come."""
        time.sleep(max(self._polled + MIN_INTERVAL - time.monotonic(), 0))
        self._polled = time.monotonic()
        readable = select.poll()
        for ring in self._all_rings:
            readable.register(ring, select.POLLIN)
        readable.poll(wait * 1000)
        watermark = time.time_ns() - 2 * BLOCK_TIMEOUT  # every block with an earlier packet has been handed over
        for name, rings in list(self.rings.items()):
            failure = max(ring.last_error() for ring in rings)
            if failure:
                time.sleep(2 * BLOCK_TIMEOUT / SECOND)  # for its last block
            for ring in rings:
                for batch in ring.batches():
                    yield batch._replace(interleaved=len(self.names) * len(rings) > 1)
                packets, drops = ring.statistics()
                self.packets[name] += packets
                self.drops[name] += drops
            if failure:
                log.warning("%s: %s; waiting for it to return", name, os.strerror(failure).lower())
                self._close(name)
        yield Watermark(watermark, is_now=True)
        self._reopen()

    def drain(self) -> Iterator[FrameBatch | Watermark]:
        """Wait for the blocks that are still filling, and yield the last packets."""
        time.sleep(2 * BLOCK_TIMEOUT / SECOND)
        yield from self.poll(0)

    def _reopen(self) -> None:
        """Now and then, try the interfaces that are down."""
        if time.monotonic() - self._retried >= REOPEN_INTERVAL:
            self._retried = time.monotonic()
            for name in set(self.names) - set(self.rings):
                try:
                    self._open(name)
                except InputError as error:
                    if name not in self._refused:
                        log.error("%s: it is up, but cannot be captured: %s", name, error)
                    self._refused.add(name)
                    continue
                except OSError:
                    continue
                self._refused.discard(name)
                log.info("%s: capturing again", name)

    def close(self) -> None:
        for name in list(self.rings):
            self._close(name)

    def _close(self, name: str) -> None:
        for ring in self.rings.pop(name):
            ring.close()


def _remedy(error: OSError) -> str:
    """Why an interface could not be opened, and what to do about it."""
    if error.errno == errno.EAFNOSUPPORT:
        return _NEEDS_LINUX
    if isinstance(error, PermissionError):
        return "capturing needs CAP_NET_RAW; run as root, or as the service (`trafficd install-service`)"
    return f"cannot capture: {error.strerror}"
