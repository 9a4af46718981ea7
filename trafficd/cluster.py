"""Independent captures on a Dask cluster.

A task writes nothing. It returns its records, which the client writes once, so it may be run again after a
worker's death and nothing is doubled.
"""

import functools
import logging
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from isal import isal_zlib

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.baseline import SHIPPED_BASELINE, Baseline
from trafficd.capture.reader import Reader
from trafficd.classify.model import SHIPPED_MODEL, Model
from trafficd.config import Config
from trafficd.files import STANDARD_STREAM, InputError, describe, size_of
from trafficd.output.tally import Totals
from trafficd.replay import Replay
from trafficd.setup import Setup
from trafficd.training import flowfile, sources
from trafficd.training.labels import Labels

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_WITHIN, LOOK_EVERY = 10, 2  # seconds
TASKS_AHEAD = 3  # for each of the cluster's threads; finished ones wait in its memory for their turn
PARCEL_FILES, PARCEL_BYTES = 32, 1 << 26  # small captures are exported several to a task
CLIENT_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


@dataclass
class Parcel(Generic[T]):
    """What a task sends back."""

    result: T | None = None
    packed: list[bytes] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def add(self, records: bytes | memoryview) -> None:
        self.packed.append(isal_zlib.compress(records, 1))

    def records(self) -> Iterator[bytes]:
        return map(isal_zlib.decompress, self.packed)

    def reader(self, precious: Path | None) -> Reader:
        return Reader(precious, warnings=self.warnings, faults=self.faults)


class Cluster:
    def __init__(self, client: Any, precious: Path | None, progress: Callable[[int], None]) -> None:
        self._client, self._precious, self._progress = client, precious, progress
        self.faults = 0

    def replay(self, files: Sequence[Path], config: Config) -> Iterator[Parcel[tuple[Totals, list[Alert]]]]:
        """A parcel for each folder, in the order of their names."""
        folders = defaultdict(list)
        for file in files:
            folders[file.absolute().parent].append(file.absolute())
        contents = (
            Path(config.model or SHIPPED_MODEL).read_bytes(),
            Path(config.baseline or SHIPPED_BASELINE).read_bytes(),
        )
        config = msgspec.structs.replace(config, host=config.hostname)  # not that of whichever worker
        return self._run(_replay, [folders[folder] for folder in sorted(folders)], (config, *contents))

    def export(self, files: Sequence[Path], labels: Labels | None, config: Config) -> Iterator[Parcel[int]]:
        """Parcels in the order of the files. The result of each is how many of its flows have a label."""
        groups, size = list[list[Path]](), 0
        for file in files:
            if not groups or len(groups[-1]) == PARCEL_FILES or size > PARCEL_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += size_of([file])
        return self._run(_export, groups, (Path.cwd(), labels, config))

    def _run(self, task: Callable[..., Parcel[T]], groups: list[list[Path]], common: Any) -> Iterator[Parcel[T]]:
        shared = self._client.submit(tuple, common, pure=False)  # unlike scattered data, this outlives a worker
        waiting, running = deque(groups), deque[tuple[list[Path], Any, str]]()
        while waiting or running:
            threads = self._client.nthreads() or {"": 1}
            load = Counter(worker for _, future, worker in running if not future.done())
            while waiting and len(running) < TASKS_AHEAD * sum(threads.values()):
                # Left to itself, Dask would queue every task on the one worker that holds `shared`.
                files, worker = waiting.popleft(), min(threads, key=lambda name: load[name] / threads[name])
                place = {"workers": [worker], "allow_other_workers": True} if worker else {}
                running.append(
                    (files, self._client.submit(task, files, self._precious, shared, pure=False, **place), worker)
                )
                load[worker] += 1
            files, future, _ = running.popleft()
            yield self._receive(future, files)
            self._progress(size_of(files))

    def _wait(self, future: Any) -> Any:
        told = False
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=LOOK_EVERY)
            if not (told or self._client.nthreads()):
                told = True
                log.info("the cluster has no workers; waiting for one")

    def _receive(self, future: Any, files: list[Path]) -> Parcel[T]:
        from distributed import KilledWorker

        try:
            parcel: Parcel[T] = self._wait(future)
        except KilledWorker:
            parcel = Parcel(faults=[f"{files[0].parent}: every worker that tried these captures died"])
        except CancelledError as error:
            raise InputError("the cluster", "the scheduler has gone, or has cancelled the work") from error
        except InputError:
            raise
        except Exception as error:
            cause = describe(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError("the cluster", f"{cause}; is it up, with this trafficd on every machine?") from error
        for warning in parcel.warnings:
            log.warning("%s", warning)
        for fault in parcel.faults:
            log.error("on the cluster, %s", fault)
        self.faults += len(parcel.faults)
        return parcel


@contextmanager
def connect(
    address: str, files: Sequence[Path], precious: Path | None, progress: Callable[[int], None]
) -> Iterator[Cluster]:
    if pipes := [file for file in files if file == STANDARD_STREAM or file.is_fifo()]:
        raise InputError(pipes[0], "a cluster cannot read a pipe")
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("--scheduler", "the address is empty")
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler", "it needs Dask; install trafficd with its extra: '.[cluster]'") from error
    for name in [*logging.root.manager.loggerDict, "asyncio"]:  # what matters comes as an exception
        if name.startswith(("distributed", "tornado", "asyncio")):
            logging.getLogger(name).disabled = True
    with dask.config.set(CLIENT_SETTINGS):
        try:
            client = Client(address, timeout=CONNECT_WITHIN, set_as_default=False)
        except (OSError, ValueError, AssertionError, TypeError) as error:
            raise InputError(address, "no Dask scheduler answers there; give one such as tcp://host:8786") from error
        with client:
            yield Cluster(client, precious, progress)


@functools.lru_cache(maxsize=1)
def _load(*contents: bytes) -> tuple[Model, Baseline]:
    """The client's own model and baseline, which the workers need not be able to reach."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "model"), Path(folder, "baseline")
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return Model.load(paths[0]), Baseline.load(paths[1])


def _replay(
    files: list[Path], precious: Path | None, common: tuple[Config, bytes, bytes]
) -> Parcel[tuple[Totals, list[Alert]]]:
    config, parcel, alerts = common[0], Parcel[tuple[Totals, list[Alert]]](), list[Alert]()
    setup, sink = Setup(config, *_load(*common[1:])), parcel.add if config.eve else None
    run = Replay(*files, config=setup, on_alert=alerts.append, on_records=sink, reader=parcel.reader(precious))
    run.run()
    parcel.result = run.pipeline.totals(), alerts
    return parcel


def _export(files: list[Path], precious: Path | None, common: tuple[Path, Labels | None, Config]) -> Parcel[int]:
    folder, labels, config = common
    parcel = Parcel[int]()
    connections = sources.Connections(config.training.packet_cap, config.flows, parcel.reader(precious))
    labelled = 0
    for file in files:
        try:
            for examples in flowfile.in_batches(sources.examples_in(file, labels, connections, folder)):
                parcel.add(flowfile.encode(examples))
                labelled += sum(bool(example.label) for example in examples)
        except (InputError, OSError) as error:  # of a flow file, or of this capture's labels
            parcel.faults.append(describe(error))
    parcel.result = labelled
    return parcel
