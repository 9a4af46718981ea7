"""Examples from what users bring: flow files, and captures labelled by a file or by their folders."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.config import FlowSettings
from trafficd.core.endpoints import CLIENT, SERVER, to_integers
from trafficd.core.errors import InputError
from trafficd.core.flows import FlowRow, is_final
from trafficd.core.rows import Rows, take
from trafficd.core.sequences import DataPacket, Traits
from trafficd.core.times import SECOND
from trafficd.core.verdicts import CLASSIFIED_NAMES, has_verdict
from trafficd.engine.assembler import FlowAssembler
from trafficd.protocols import KNOWN_NAMES, our_name, runs_on
from trafficd.training import flowfile
from trafficd.training.examples import Example, Examples
from trafficd.training.labels import ConnectionKey, Labels, canonical


class Connection(NamedTuple):
    """A flow that a model could label: one of TCP or UDP with data."""

    key: ConnectionKey
    start: float  # Unix seconds
    packets: Rows[DataPacket]
    traits: Traits


class ConnectionReader:
    """Finds the connections in one capture after another."""

    def __init__(self, packet_cap: int, settings: FlowSettings | None = None, reader: Reader | None = None) -> None:
        self._assembler = FlowAssembler(settings or FlowSettings(), packet_cap)
        self.reader = reader or Reader()

    def read(self, capture: Path) -> Iterator[Connection]:
        """Each capture stands alone."""
        for rows, sequences, _ in self._assembler.flows(self.reader.read(capture)):
            chosen = np.flatnonzero((sequences.lengths > 0) & is_final(rows))
            chosen = chosen[np.argsort(rows[FlowRow.start][chosen], kind="stable")]
            kept, bounds = take(rows, chosen), sequences.bounds.tolist()
            starts = (kept[FlowRow.start] / SECOND).tolist()
            traits = map(Traits._make, sequences.traits[chosen].tolist())
            for i, key, start, its_traits in zip(chosen.tolist(), _keys(kept), starts, traits, strict=True):
                yield Connection(key, start, sequences.packets[bounds[i] : bounds[i + 1]], its_traits)


def _keys(rows: Rows[FlowRow]) -> Iterator[ConnectionKey]:
    highs, lows, ports = rows[FlowRow.high], rows[FlowRow.low], rows[FlowRow.port]
    return map(
        ConnectionKey,
        to_integers(highs[:, CLIENT], lows[:, CLIENT]),
        ports[:, CLIENT].tolist(),
        to_integers(highs[:, SERVER], lows[:, SERVER]),
        ports[:, SERVER].tolist(),
        rows[FlowRow.proto].tolist(),
    )


def find_inputs(paths: Sequence[Path], labels_files: Sequence[Path] = ()) -> list[Path]:
    """As `find_captures`, but a folder's flow files count too, unless they are labels files."""
    taken = {file.resolve() for file in labels_files}

    def is_wanted(file: Path) -> bool:
        return ".jsonl" in file.name.lower() and flowfile.is_flow_file(file) and file.resolve() not in taken

    return find_captures(paths, also=is_wanted)


def read_examples(files: Sequence[Path], labels: Labels | None, connections: ConnectionReader) -> Iterator[Example]:
    """The flows of all these files. Labels that fit none of them are an error."""
    for path in files:
        yield from examples_in(path, labels, connections)
    if labels:
        require_match(labels, files, labels.matched)


def examples_in(
    name: Path, labels: Labels | None, connections: ConnectionReader, base: Path = Path()
) -> Iterator[Example]:
    """With a labels file, a connection that has no row has no label. Without, its capture's folder names it,
    unless that is a protocol of another transport: the lookups in a capture of SSH are not SSH.
    A relative name starts from `base`. The name alone is the group.
    """
    path, group = base / name, str(name).encode(errors="replace").decode()
    if flowfile.is_flow_file(path):
        yield from flowfile.read(path)
        connections.reader.progress(path.stat().st_size)
        return
    folder = canonical(path.absolute().parent.resolve().name)
    if folder.lower() in KNOWN_NAMES:
        folder = our_name(folder.lower())
    for key, start, packets, traits in connections.read(path):
        by_folder = folder if runs_on(folder, key.proto) else ""
        yield Example(labels.find(path, key, start) if labels else by_folder, group, packets, traits)


def require_match(labels: Labels, files: Sequence[Path], matched: int) -> None:
    """Raise an `InputError` if there were captures, and the labels fitted none of their connections."""
    if not matched and not all(map(flowfile.is_flow_file, files)):
        raise InputError(labels.name, "no row matches a connection by its ports, `start` and `capture`")


def usable(read: Iterable[Example], source: Path) -> Examples:
    """Those that a model can learn from or be scored on. If there are none, the error names the source."""
    labelled = (each for each in read if each.label and len(each.packets))
    examples = Examples.of(each for each in labelled if has_verdict(each.traits.proto))
    if not len(examples):
        raise InputError(source, f"found no labelled {CLASSIFIED_NAMES} flow with data")
    return examples
