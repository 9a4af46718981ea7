"""Examples from what users bring: flow files, and captures labelled by a file or by their folders."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.config import FlowSettings
from trafficd.core.endpoints import CLIENT, SERVER, Endpoints, to_integers
from trafficd.core.errors import InputError
from trafficd.core.flows import FlowRow, is_final
from trafficd.core.rows import Array, Rows, take
from trafficd.core.sequences import DataPacket, Traits
from trafficd.core.times import SECOND
from trafficd.core.verdicts import CLASSIFIED_NAMES, has_verdict
from trafficd.engine.assembler import FlowAssembler
from trafficd.inventory.sample import Sampled, SampledFlow
from trafficd.protocols import KNOWN_NAMES, our_name, runs_on
from trafficd.training import flowfile
from trafficd.training.examples import ConnectionKey, Example, ServiceKey
from trafficd.training.labels import Labels, canonical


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


def _sampled_connections(path: Path) -> Iterator[Connection]:
    """Those in a sensor's sample."""
    rows, sequences, _ = Sampled.load(path)
    starts, traits = (rows[SampledFlow.start] / SECOND).tolist(), map(Traits._make, sequences.traits.tolist())
    return map(Connection, _keys(rows), starts, map(sequences.at, range(len(rows))), traits)


def _is_sample(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _keys(rows: Array) -> Iterator[ConnectionKey]:
    """Of any rows that are `Endpoints`."""
    highs, lows, ports = rows[Endpoints.high], rows[Endpoints.low], rows[Endpoints.port]
    return map(
        ConnectionKey,
        to_integers(highs[:, CLIENT], lows[:, CLIENT]),
        ports[:, CLIENT].tolist(),
        to_integers(highs[:, SERVER], lows[:, SERVER]),
        ports[:, SERVER].tolist(),
        rows[Endpoints.proto].tolist(),
    )


def find_inputs(paths: Sequence[Path], labels_files: Sequence[Path] = ()) -> list[Path]:
    """As `find_captures`, but a folder's samples and flow files count too, unless they are labels files."""
    taken = {file.resolve() for file in labels_files}

    def is_wanted(file: Path) -> bool:
        if _is_sample(file):
            return file.name.startswith("sample")
        return ".jsonl" in file.name.lower() and flowfile.is_flow_file(file) and file.resolve() not in taken

    return find_captures(paths, also=is_wanted)


def read_examples(
    files: Sequence[Path], labels: Labels | None, connections: ConnectionReader, by_folder: bool = True
) -> Iterator[Example]:
    """The flows of all these files. Labels that fit none of them are an error."""
    for path in files:
        yield from examples_in(path, labels, connections, by_folder=by_folder)
    if labels:
        require_match(labels, files, labels.matched)


def examples_in(
    name: Path, labels: Labels | None, connections: ConnectionReader, base: Path = Path(), by_folder: bool = True
) -> Iterator[Example]:
    """With a labels file, a connection that has no row has no label. Without, its capture's folder may name it,
    unless that is a protocol of another transport: the lookups in a capture of SSH are not SSH.
    A relative name starts from `base`. The name alone is the group or, in a sensor's sample, the service.
    """
    path, group = base / name, str(name).encode(errors="replace").decode()
    if flowfile.is_flow_file(path):
        yield from flowfile.read(path)
    elif _is_sample(path):
        numbers: dict[ServiceKey, int] = {}  # since a flow file is to hold no address
        for key, start, packets, traits in _sampled_connections(path):
            service = f"{group} {numbers.setdefault(key.service, len(numbers))}"
            yield Example(labels.find(path, key, start) if labels else "", service, packets, traits, key, start)
    else:
        folder = canonical(path.absolute().parent.resolve().name) if by_folder else ""
        if folder.lower() in KNOWN_NAMES:
            folder = our_name(folder.lower())
        for key, start, packets, traits in connections.read(path):
            of_folder = folder if runs_on(folder, key.proto) else ""
            yield Example(labels.find(path, key, start) if labels else of_folder, group, packets, traits, key, start)
        return
    connections.reader.progress(path.stat().st_size)


def require_match(labels: Labels, files: Sequence[Path], matched: int) -> None:
    """Raise an `InputError` if there were captures, and the labels fitted none of their connections."""
    if not matched and not all(map(flowfile.is_flow_file, files)):
        raise InputError(labels.name, "no row matches a connection by its ports, `start` and `capture`")


def usable(read: Iterable[Example], source: Path) -> list[Example]:
    """Those that a model can learn from or be scored on. If there are none, the error names the source."""
    flows = [flow for flow in read if flow.label and is_classifiable(flow)]
    if not flows:
        raise InputError(source, f"found no labelled {CLASSIFIED_NAMES} flow with data")
    return flows


def is_classifiable(flow: Example) -> bool:
    return len(flow.packets) > 0 and bool(has_verdict(flow.traits.proto))
