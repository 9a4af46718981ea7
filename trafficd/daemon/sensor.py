"""The daemon: a pipeline on live interfaces, and what happens between its batches."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter

from trafficd.capture.interfaces import Interfaces
from trafficd.capture.live import LiveCapture
from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.core.frames import FrameBatch, Watermark
from trafficd.daemon import preflight, state, systemd
from trafficd.daemon.metrics import Metrics
from trafficd.engine.pipeline import Outputs, Pipeline
from trafficd.engine.setup import Setup
from trafficd.output.alerts import fast_line
from trafficd.output.eve import eve_record
from trafficd.output.log import LogWriter

log = logging.getLogger(__name__)

# Seconds.
WATCHDOG_INTERVAL = 0.2  # far within any timeout that a unit would set
SAVE_INTERVAL = 300.0  # of the inventory and the sample: the most that a crash loses
STOP_LIMIT = 25.0  # in which a slow reader may take the last records: within the unit's `TimeoutStopSec`

# The settings that a reload cannot change.
NEED_RESTART = (
    "interfaces",
    "inventory",
    "sample",
    "workers",
    "metrics",
    "capture.promiscuous",
    "capture.ring_megabytes",
    "flows.capacity",
    "flows.key_by_tag",
    "anomaly.streams",
)


class Sensor:
    """Once made, it is capturing. `run` takes the packets until a signal stops it."""

    def __init__(self, read_config: Callable[[], Config]) -> None:
        """`read_config` is called now and at each reload."""
        self._read_config = read_config
        self._stop_asked = self._reload_asked = False
        self._loading: Future[Setup] | None = None
        self._file_thread = ThreadPoolExecutor(1)  # reads and writes files, while capture goes on
        signal.signal(signal.SIGHUP, self._on_signal)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))  # there is nothing to save yet, and compiling is slow

        config, interfaces = read_config(), Interfaces()
        self._first_config = config
        LiveCapture(config, interfaces).close()  # fail before compiling, and capture only after
        setup = preflight.load_and_check(config)
        inventory = state.restore_inventory(config)
        self._sample = state.restore_sample(config, setup.model.packet_cap)
        self._logs = {name: LogWriter(path) for name, path in preflight.log_paths(config).items()}
        preflight.compile_all(setup)

        self._metrics = Metrics()
        eve, fast = self._logs["eve"], self._logs["fast"]
        outputs = Outputs(eve.write, lambda alert: fast.write(fast_line(alert)), self._metrics.on_decided)
        self._pipeline = Pipeline(setup, interfaces, outputs, live=True, inventory=inventory)
        self._capture = LiveCapture(config, interfaces)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self._metrics.serve(config.metrics, self._pipeline, self._capture, self._logs)
        self._started = time.monotonic()

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._reload_asked = True
        else:
            self._stop_asked = True

    def run(self) -> None:
        """At the end, every open flow is written and the inventory and the sample are saved."""
        for name in self._capture.names:
            if name not in self._capture.rings:
                log.warning("%s: it is down; waiting for it", name)
        log.info("capturing on %s", ", ".join(self._capture.names))
        systemd.notify("READY=1")
        for flows in self._pipeline.flows(self._source()):
            self._sample.add(flows)

        self._write_stats()
        self._save_state().result()
        for output in self._logs.values():
            output.close()
        if not self._reader_has_left:
            counts = self._capture.packets.total(), self._capture.drops.total(), self._dropped_records
            level = logging.WARNING if self._dropped_records else logging.INFO
            log.log(level, "stopped: %d packets, %d dropped by the kernel, %d records dropped", *counts)

    @property
    def _reader_has_left(self) -> bool:
        return any(output.abandoned for output in self._logs.values())

    @property
    def _dropped_records(self) -> int:
        return sum(output.dropped for output in self._logs.values())

    def _source(self) -> Iterator[FrameBatch | Watermark]:
        """The frames, with the periodic work between them. If the pipeline hangs, so does the watchdog's signal."""
        notified = reported = saved = self._started
        while not (self._stop_asked or self._reader_has_left):
            yield from self._capture.poll()
            self._start_reload()
            self._finish_reload()
            self._metrics.age_scores()
            now = time.monotonic()
            if now - notified >= WATCHDOG_INTERVAL:
                notified = now
                systemd.notify("WATCHDOG=1")
            if now - reported >= self._pipeline.setup.config.stats_interval:
                reported = now
                self._write_stats()
            if now - saved >= SAVE_INTERVAL:
                saved = now
                self._save_state()
        systemd.notify("STOPPING=1")
        for output in self._logs.values():
            output.wait_for_room_until(time.monotonic() + STOP_LIMIT)
        yield from self._capture.drain()

    def _save_state(self) -> Future[None]:
        return self._file_thread.submit(
            state.store, self._first_config, self._pipeline.inventory, self._sample.contents()
        )

    def _write_stats(self) -> None:
        stats = self._pipeline.stats() | {
            "uptime": int(time.monotonic() - self._started),
            "capture": {"kernel_packets": self._capture.packets.total(), "kernel_drops": self._capture.drops.total()},
            "output": {"dropped_records": self._dropped_records},
        }
        host = self._pipeline.setup.config.hostname
        self._logs["eve"].write(eve_record(time.time_ns(), "stats", {"stats": stats}, host))

    def _start_reload(self) -> None:
        """If one was asked for: the logs reopen at once, and the files are read on another thread."""
        if self._reload_asked and not self._loading:
            self._reload_asked = False
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            for output in self._logs.values():
                output.reopen(output.path)
            self._loading = self._file_thread.submit(lambda: preflight.load_and_check(self._read_config()))
            self._save_state()

    def _finish_reload(self) -> None:
        """If the files have been read: use all of them, or none."""
        if not (self._loading and self._loading.done()):
            return
        loaded, self._loading = self._loading, None
        try:
            self._use(loaded.result())
        except (InputError, OSError, MemoryError) as error:
            log.error("%s; keeping the settings, model and baseline in use", describe(error))
            self._metrics.on_reload(worked=False)
        else:
            log.info("reloaded")
            self._metrics.on_reload(worked=True)
        systemd.notify("READY=1")

    def _use(self, setup: Setup) -> None:
        if setup.model.packet_cap > self._pipeline.packet_cap:
            raise InputError(setup.config.model, "this model reads more packets of a flow, which takes a restart")
        self._capture.set_filter(setup.config)
        self._pipeline.setup = setup
        for name, path in preflight.log_paths(setup.config).items():
            self._logs[name].reopen(path)
        ignored = [key for key in NEED_RESTART if attrgetter(key)(setup.config) != attrgetter(key)(self._first_config)]
        if ignored:
            log.warning("changes to %s take a restart", ", ".join(ignored))
