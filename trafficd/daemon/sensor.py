"""The daemon: a pipeline on live interfaces, and what happens between its batches."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from trafficd import config as settings
from trafficd.capture import bpf
from trafficd.capture.interfaces import Interfaces
from trafficd.capture.layers import RAW_IP
from trafficd.capture.live import Tap
from trafficd.config import Config, FlowSettings
from trafficd.daemon import state, systemd
from trafficd.daemon.metrics import Metrics
from trafficd.files import STANDARD_STREAM, InputError, describe, refuse_overwrite
from trafficd.output.alerts import fast_line
from trafficd.output.eve import record
from trafficd.output.log import Log
from trafficd.pipeline import Outputs, Pipeline
from trafficd.records import FRAME, SECOND, Batch, Horizon
from trafficd.setup import Setup

log = logging.getLogger(__name__)

SAVE_EVERY = 300.0  # seconds
GRACE = 4.0  # seconds in which a stalled reader may take the last records
FIXED = (
    "interfaces",
    "inventory",
    "workers",
    "metrics",
    "capture.promiscuous",
    "capture.ring_megabytes",
    "flows.capacity",
    "flows.key_by_tag",
    "anomaly.streams",
)


class Sensor:
    def __init__(self, configure: Callable[[], Config]) -> None:
        """`configure` reads the settings, now and at each reload."""
        self._configure, self._stopping, self._hung_up = configure, False, False
        self._loading: Future[Setup] | None = None
        self._files = ThreadPoolExecutor(1)  # reads and writes them, while capture goes on
        signal.signal(signal.SIGHUP, self._on_signal)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))  # there is nothing to save yet, and compiling is slow

        config, interfaces = configure(), Interfaces()
        Tap(config, interfaces).close()  # fail before compiling, and capture only after
        setup, known = check(config), state.restore(config)
        self._logs = {name: Log(path) for name, path in log_paths(config).items()}
        self._metrics, self._started_with = Metrics(), config
        compile_all(setup)
        eve, fast = self._logs["eve"], self._logs["fast"]
        outputs = Outputs(eve.write, lambda alert: fast.write(fast_line(alert)), self._metrics.decided)
        self._pipeline = Pipeline(setup, interfaces, outputs, live=True, known=known)
        self._tap = Tap(config, interfaces)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self._metrics.serve(config.metrics, self._pipeline, self._tap, self._logs)

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._hung_up = True
        else:
            self._stopping = True

    def run(self) -> None:
        self._began = time.monotonic()
        for name in self._tap.names:
            if name not in self._tap.rings:
                log.warning("%s: it is down; waiting for it", name)
        log.info("capturing on %s", ", ".join(self._tap.names))
        systemd.notify("READY=1")
        self._pipeline.run(self._source())
        self._write_stats()
        self._save().result()
        for output in self._logs.values():
            output.flush()
        dropped = sum(output.dropped for output in self._logs.values())
        if not any(output.abandoned for output in self._logs.values()):
            log.info(
                "stopped: %d packets, %d dropped by the kernel, %d records dropped",
                self._tap.packets.total(),
                self._tap.drops.total(),
                dropped,
            )

    def _source(self) -> Iterator[Batch | Horizon]:
        petted = reported = saved = self._began
        while not (self._stopping or any(output.abandoned for output in self._logs.values())):
            yield from self._tap.turn()
            self._reload()
            self._metrics.tick()
            now = time.monotonic()
            if now - petted >= 0.2:
                petted = now
                systemd.notify("WATCHDOG=1")
            if now - reported >= self._pipeline.setup.config.stats_interval:
                reported = now
                self._write_stats()
            if now - saved >= SAVE_EVERY:
                saved = now
                self._save()
        systemd.notify("STOPPING=1")
        for output in self._logs.values():
            output.be_patient(time.monotonic() + GRACE)
        yield from self._tap.last_turn()

    def _save(self) -> Future[None]:
        return self._files.submit(state.store, self._pipeline.inventory, state.inventory_path(self._started_with))

    def _write_stats(self) -> None:
        stats = self._pipeline.stats() | {
            "uptime": int(time.monotonic() - self._began),
            "capture": {"kernel_packets": self._tap.packets.total(), "kernel_drops": self._tap.drops.total()},
            "output": {"dropped_records": sum(output.dropped for output in self._logs.values())},
        }
        self._logs["eve"].write(record(time.time_ns(), "stats", {"stats": stats}, self._pipeline.setup.config.hostname))

    def _reload(self) -> None:
        """Logs reopen at once. The files are read on another thread, while capture goes on."""
        if self._hung_up and not self._loading:
            self._hung_up = False
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            for output in self._logs.values():
                output.reopen(output.path)
            self._loading = self._files.submit(lambda: check(self._configure()))
        if self._loading and self._loading.done():
            loaded, self._loading = self._loading, None
            try:
                self._use(loaded.result())
            except (InputError, OSError, MemoryError) as error:
                log.error("%s; keeping the settings, model and baseline in use", describe(error))
                self._metrics.last_reload_worked = False
            else:
                log.info("reloaded")
                self._metrics.last_reload_worked = True
            self._metrics.reloads["success" if self._metrics.last_reload_worked else "failure"] += 1
            systemd.notify("READY=1")

    def _use(self, setup: Setup) -> None:
        if setup.model.packet_cap > self._pipeline.packet_cap:
            raise InputError(setup.config.model, "this model reads more packets of a flow, which takes a restart")
        self._tap.refilter(setup.config)
        self._pipeline.setup = setup
        for name, path in log_paths(setup.config).items():
            self._logs[name].reopen(path)
        if waiting := [key for key in FIXED if attrgetter(key)(setup.config) != attrgetter(key)(self._started_with)]:
            log.warning("changes to %s take a restart", ", ".join(waiting))


def log_paths(config: Config) -> dict[str, Path | None]:
    """Under systemd EVE goes to the service's log folder, and elsewhere to standard output, unless told otherwise."""
    eve, fast = settings.path(config.eve), settings.path(config.fast)
    if eve == fast == STANDARD_STREAM:
        raise InputError("eve and fast", "they cannot both be standard output")
    folder = os.environ.get("LOGS_DIRECTORY")
    usual = Path(folder, "eve.json") if folder else None if fast == STANDARD_STREAM else STANDARD_STREAM
    return {"eve": eve or usual, "fast": fast}


def check(config: Config) -> Setup:
    """Everything that can be verified without capturing."""
    setup = Setup.load(config)
    if config.filter:
        bpf.compile_filter(config.filter)
    paths = [path for path in log_paths(config).values() if path and path != STANDARD_STREAM]
    refuse_overwrite(paths, map(settings.path, (config.model, config.baseline, config.inventory)))
    for path in [*paths, *([Path(config.inventory)] if config.inventory else [])]:
        if path.is_dir() or not path.absolute().parent.is_dir():
            raise InputError(
                path, "cannot write there: it is a folder" if path.is_dir() else "cannot write there: no such folder"
            )
    if config.inventory:
        state.restore(config)
    return setup


def compile_all(setup: Setup) -> None:
    """Take a made-up request and reply through every kernel, so that none is compiled while capturing."""
    from trafficd.capture.ring import BLOCK, index_block

    packets = bytearray.fromhex(
        "45000029 00000000 40060000 c0000201 c0000202 04000050 00000001 00000000 50020000 00000000 00"
        "45000029 00000000 40060000 c0000202 c0000201 00500400 00000001 00000003 50140000 00000000 00"
    )
    frames, block, length = np.zeros(2, FRAME), np.zeros(BLOCK, np.uint8), len(packets) // 2
    index_block(block, block.view(np.uint32), 0, 0, 0, frames)
    frames[["time", "captured", "length", "link"]] = SECOND, length, length, RAW_IP
    frames["offset"] = 0, length
    anomaly = msgspec.structs.replace(setup.config.anomaly, enabled=True)
    small = msgspec.structs.replace(setup.config, flows=FlowSettings(capacity=16), anomaly=anomaly)
    pipeline = Pipeline(Setup(small, setup.model, setup.baseline), Interfaces(), Outputs(len), live=True)
    pipeline.run([Batch(np.frombuffer(packets, np.uint8), frames), Horizon(3 * SECOND, passing=True)])
