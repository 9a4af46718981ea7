"""Our end of the cluster: connecting, handing out tasks, and taking their results in order."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.storage.paths import STDIO, total_size
from trafficd.tools.cluster.tasks import ExportJob, ReplayJob, ReplaySummary, TaskResult, export_task, replay_task
from trafficd.training.labels import Labels

log = logging.getLogger(__name__)

T = TypeVar("T")
J = TypeVar("J")

CONNECT_TIMEOUT = 10  # seconds; Dask's own 30 is long to wait for a mistyped address
POLL_INTERVAL = 2  # seconds between looks at whether any worker is left
TASKS_AHEAD = 3  # for each of the cluster's threads, so that none idles; finished ones wait in its memory
MAX_TASK_FILES, MAX_TASK_BYTES = 32, 1 << 26  # small captures are exported several to a task, which has its overhead
CLIENT_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}  # a job is large on purpose


class _Running(NamedTuple):
    """A task that has been submitted."""

    files: list[Path]
    future: Any
    worker: str  # that it was offered to, if there was any


class Cluster:
    """A connection to a scheduler. Bad files are logged as their results come, and counted in `faults`."""

    def __init__(self, client: Any, protected_output: Path | None, progress: Callable[[int], None]) -> None:
        self._client = client
        self._protected_output = protected_output
        self._progress = progress
        self.faults = 0

    def replay(self, files: Sequence[Path], config: Config) -> Iterator[TaskResult[ReplaySummary]]:
        """A result for each folder, in the order of their names."""
        folders = defaultdict(list)
        for file in files:
            folders[file.absolute().parent].append(file.absolute())
        config = msgspec.structs.replace(config, host=config.hostname)  # not that of whichever worker
        job = ReplayJob.of(config, self._protected_output)
        return self._run(replay_task, [folders[folder] for folder in sorted(folders)], job)

    def export(self, files: Sequence[Path], labels: Labels | None, config: Config) -> Iterator[TaskResult[int]]:
        """Results in the order of the files."""
        groups: list[list[Path]] = []
        size = 0
        for file in files:
            if not groups or len(groups[-1]) == MAX_TASK_FILES or size > MAX_TASK_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += total_size([file])
        return self._run(export_task, groups, ExportJob(config, labels, Path.cwd(), self._protected_output))

    def _run(
        self, task: Callable[[list[Path], J], TaskResult[T]], groups: list[list[Path]], job: J
    ) -> Iterator[TaskResult[T]]:
        """One task for each group of files, a few at a time. The job is sent once."""
        # As a task's result, and unlike scattered data, the job outlives the worker that holds it.
        shared = self._client.submit(lambda: job, pure=False)
        waiting, running = deque(groups), deque[_Running]()
        while waiting or running:
            threads = self._client.nthreads() or {"": 1}
            load = Counter(each.worker for each in running if not each.future.done())
            while waiting and len(running) < TASKS_AHEAD * sum(threads.values()):
                # Left to itself, Dask would queue every task on the one worker that holds `shared`.
                worker = min(threads, key=lambda name: load[name] / threads[name])
                placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
                files = waiting.popleft()
                future = self._client.submit(task, files, shared, pure=False, **placement)
                running.append(_Running(files, future, worker))
                load[worker] += 1
            oldest = running.popleft()
            yield self._receive(oldest)
            self._progress(total_size(oldest.files))

    def _wait(self, future: Any) -> Any:
        """Its result, however long that takes. If there is no worker to make it, the user is told once."""
        told = False
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=POLL_INTERVAL)
            if not (told or self._client.nthreads()):
                told = True
                log.info("the cluster has no workers; waiting for one")

    def _receive(self, task: _Running) -> TaskResult[Any]:
        """Its result, with whatever went wrong logged or raised in our terms."""
        from distributed import KilledWorker

        try:
            result: TaskResult[Any] = self._wait(task.future)
        except KilledWorker:
            result = TaskResult(faults=[f"{task.files[0].parent}: every worker that tried these captures died"])
        except CancelledError as error:
            raise InputError("the cluster", "the scheduler has gone, or has cancelled the work") from error
        except InputError:
            raise
        except Exception as error:  # raised on another machine, so it may be anything
            cause = describe(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError("the cluster", f"{cause}; is it up, with this trafficd on every machine?") from error
        for warning in result.warnings:
            log.warning("%s", warning)
        for fault in result.faults:
            log.error("on the cluster, %s", fault)
        self.faults += len(result.faults)
        return result


@contextmanager
def connect(
    address: str, files: Sequence[Path], protected_output: Path | None, progress: Callable[[int], None]
) -> Iterator[Cluster]:
    """The cluster whose scheduler is at this address, if it can work on these files."""
    if pipes := [file for file in files if file == STDIO or file.is_fifo()]:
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
            client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError, AssertionError, TypeError) as error:
            raise InputError(address, "no Dask scheduler answers there; give one such as tcp://host:8786") from error
        with client:
            yield Cluster(client, protected_output, progress)
