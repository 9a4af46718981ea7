"""Examples from what users bring: flow files, and captures labelled by a file or by their folders."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trafficd.assembler import Assembler
from trafficd.capture import reader
from trafficd.capture.reader import Reader
from trafficd.config import FlowSettings
from trafficd.files import InputError
from trafficd.records import CLIENT, SECOND, SERVER, Array, Ending, addresses, joined, witnessed
from trafficd.training import flowfile
from trafficd.training.examples import Example, Examples
from trafficd.training.labels import Key, Labels, canonical


class Connection(NamedTuple):
    key: Key
    start: float
    steps: Array


class Connections:
    """The TCP connections that a model could label: with data, a handshake, and packets in both directions."""

    def __init__(self, packet_cap: int, settings: FlowSettings | None = None, source: Reader | None = None) -> None:
        self._assembler = Assembler(settings or FlowSettings(), packet_cap)
        self.reader = source or Reader()

    def of(self, capture: Path) -> Iterator[Connection]:
        """Each capture stands alone."""
        for rows, sequences in self._assembler.flows(self.reader.read(capture)):
            chosen = np.flatnonzero((rows["count"] > 0) & (witnessed(rows) == 0) & (rows["ending"] != Ending.ACTIVE))
            chosen = chosen[np.argsort(rows["start"][chosen], kind="stable")]
            kept, bounds = joined([rows], chosen), sequences.bounds.tolist()
            clients, servers = addresses(kept, CLIENT), addresses(kept, SERVER)
            keys = zip(
                clients, kept["port"][:, CLIENT].tolist(), servers, kept["port"][:, SERVER].tolist(), strict=True
            )
            for i, key, start in zip(chosen.tolist(), keys, (kept["start"] / SECOND).tolist(), strict=True):
                yield Connection(key, start, sequences.steps[bounds[i] : bounds[i + 1]])


def find_inputs(paths: Sequence[Path], labels: Path | None = None) -> list[Path]:
    def is_flows(file: Path) -> bool:
        return ".jsonl" in file.name.lower() and flowfile.is_flow_file(file) and not (labels and file.samefile(labels))

    return reader.find(paths, also=is_flows)


def read_examples(inputs: Sequence[Path], labels: Labels | None, connections: Connections) -> Iterator[Example]:
    for path in inputs:
        yield from examples_in(path, labels, connections)
    if labels:
        require_match(labels, inputs, labels.matched)


def examples_in(name: Path, labels: Labels | None, connections: Connections, base: Path = Path()) -> Iterator[Example]:
    """With a labels file, a connection that has no row has no label. Without, its capture's folder names it."""
    path, group = base / name, str(name).encode(errors="replace").decode()
    if flowfile.is_flow_file(path):
        yield from flowfile.read(path)
        connections.reader.progress(path.stat().st_size)
        return
    folder = canonical(path.absolute().parent.resolve().name)
    for key, start, steps in connections.of(path):
        yield Example(labels.find(path, key, start) if labels else folder, group, steps)


def require_match(labels: Labels, inputs: Sequence[Path], matched: int) -> None:
    if not matched and not all(map(flowfile.is_flow_file, inputs)):
        raise InputError(labels.path, "no row matches a connection by its ports, `start` and `capture`")


def labelled(read: Iterable[Example], source: Path) -> Examples:
    examples = Examples.of(example for example in read if example.label and len(example.steps))
    if not len(examples):
        raise InputError(source, "found no labelled connection with a handshake and data")
    return examples
