"""What runs on the cluster: the replay of one folder, or the export of a few files."""

import functools
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from isal import isal_zlib

from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.baseline import SHIPPED_BASELINE, Baseline
from trafficd.capture.reader import Reader
from trafficd.classify.model import SHIPPED_MODEL, Model
from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.engine.pipeline import Outputs
from trafficd.engine.replay import replay
from trafficd.engine.setup import Setup
from trafficd.output.counters import Totals
from trafficd.storage import archive
from trafficd.training import flowfile, sources
from trafficd.training.examples import Example
from trafficd.training.labels import Labels

T = TypeVar("T")

COMPRESSION = 1  # ISA-L's fast level: records repeat so much that a higher one gains little


@dataclass
class TaskResult(Generic[T]):
    """What a task sends back."""

    value: T | None = None  # None if the task could not be run
    compressed: list[bytes] = field(default_factory=list)  # its records
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # one for each file that could not be read

    def add(self, records: bytes | memoryview) -> None:
        self.compressed.append(isal_zlib.compress(records, COMPRESSION))

    def records(self) -> Iterator[bytes]:
        return map(isal_zlib.decompress, self.compressed)

    def make_reader(self, protected_output: Path | None) -> Reader:
        """One that lists its warnings and faults here."""
        return Reader(protected_output, warnings=self.warnings, faults=self.faults)


class StoredFile(NamedTuple):
    """One of the client's files, which the workers need not be able to reach."""

    name: str
    content: bytes

    @staticmethod
    def read(path: Path | str) -> "StoredFile":
        """The workers check the content. Only what is too large to be right is refused here."""
        if Path(path).stat().st_size > archive.MAX_BYTES:
            raise InputError(path, "too large for a model or a baseline")
        return StoredFile(str(path), Path(path).read_bytes())


class ReplayJob(NamedTuple):
    """What all the tasks of one replay share. The files are sent as they are, being far smaller than when loaded."""

    config: Config
    model: StoredFile
    baseline: StoredFile
    protected_output: Path | None

    @staticmethod
    def of(config: Config, protected_output: Path | None) -> "ReplayJob":
        model = StoredFile.read(config.model or SHIPPED_MODEL)
        return ReplayJob(config, model, StoredFile.read(config.baseline or SHIPPED_BASELINE), protected_output)


class ReplaySummary(NamedTuple):
    """The value of a replay's task."""

    totals: Totals
    alerts: list[Alert]


class ExportJob(NamedTuple):
    """What all the tasks of one export share."""

    config: Config
    labels: Labels | None
    folder: Path  # the client's working folder, from which the files' names start
    protected_output: Path | None


def replay_task(files: list[Path], job: ReplayJob) -> TaskResult[ReplaySummary]:
    """Replay one sensor's files. A bad model or baseline raises its `InputError`, which reaches the user."""
    result = TaskResult[ReplaySummary]()
    alerts: list[Alert] = []
    setup = Setup.of(job.config, *_load(job.model, job.baseline))
    outputs = Outputs(result.add if job.config.eve else None, alerts.append)
    pipeline = replay(files, setup, outputs, result.make_reader(job.protected_output))
    result.value = ReplaySummary(pipeline.totals(), alerts)
    return result


@functools.lru_cache(maxsize=1)
def _load(model: StoredFile, baseline: StoredFile) -> tuple[Model, Baseline]:
    """Once on each worker, for all the tasks of a job."""
    return Model.read(io.BytesIO(model.content), model.name), Baseline.read(io.BytesIO(baseline.content), baseline.name)


def export_task(files: list[Path], job: ExportJob) -> TaskResult[int]:
    """Make the lines of a flow file. The value is how many of them have a label."""
    result = TaskResult[int]()
    config, labelled = job.config, 0
    reader = result.make_reader(job.protected_output)
    connections = sources.ConnectionReader(config.training.packet_cap, config.flows, reader)

    def examples_in(file: Path) -> Iterator[Example]:
        nonlocal labelled
        for example in sources.examples_in(file, job.labels, connections, job.folder):
            labelled += bool(example.label)
            yield example

    for file in files:
        try:
            for lines in flowfile.encode(examples_in(file)):
                result.add(lines)
        except (InputError, OSError) as error:  # of a flow file, or of this capture's labels
            result.faults.append(describe(error))
    result.value = labelled
    return result
