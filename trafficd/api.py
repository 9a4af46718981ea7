"""The part of the Python API that reads captures. `docs/python.md` describes all of it."""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from trafficd.anomaly.alerts import Alert
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.classify.classifier import name_verdicts
from trafficd.classify.model import Model
from trafficd.config import load_config
from trafficd.core.display import display_name
from trafficd.core.endpoints import CLIENT, SERVER, Address, to_address
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.sequences import DataPacket
from trafficd.core.times import SECOND
from trafficd.core.verdicts import Basis, VerdictRow, has_verdict
from trafficd.engine.pipeline import Outputs, ignore
from trafficd.engine.replay import start_replay
from trafficd.engine.setup import Setup
from trafficd.protocols import TRANSPORT_NAMES

BASIS_NAMES = [display_name(basis) if basis else None for basis in Basis]


class Flow(NamedTuple):
    """As in a flow record. Only flows of a transport that is classified have anything from `label` on."""

    id: int
    start: float
    end: float
    proto: str
    src_ip: Address
    src_port: int
    dest_ip: Address
    dest_port: int
    packets: int
    bytes: int
    label: str | None = None
    best: str | None = None
    confidence: float | None = None
    reason: str | None = None
    service: str | None = None
    sizes: tuple[int, ...] = ()
    gaps: tuple[float, ...] = ()
    app_proto: str | None = None
    basis: str | None = None


class Replay:
    """Files and folders, read as one sensor's traffic. Iterate over it once for its flows, as they finish."""

    def __init__(
        self,
        *captures: str | PathLike[str],
        model: Model | str | PathLike[str] | None = None,
        config: str | PathLike[str] | None = None,
        on_alert: Callable[[Alert], object] | None = None,
    ) -> None:
        settings = load_config(Path(config) if config else None)
        setup = Setup.load(settings, model if isinstance(model, Model | None) else Model.load(Path(model)))
        files = find_captures(map(Path, captures))
        self._pipeline, self._batches = start_replay(files, setup, Outputs(on_alert=on_alert or ignore), Reader())

    def __iter__(self) -> Iterator[Flow]:
        for batch in self._batches:
            yield from to_flows(batch, self._pipeline.setup.model.classes, self._pipeline.inventory.names)


def to_flows(batch: FlowBatch, classes: list[str], service_names: list[str]) -> Iterator[Flow]:
    """A batch as Python's values. They are converted a column at a time, which is many times faster than by rows."""
    rows, sequences, verdicts = batch
    versions, highs, lows, ports = rows[FlowRow.version], rows[FlowRow.high], rows[FlowRow.low], rows[FlowRow.port]
    common_fields = zip(
        rows[FlowRow.id].tolist(),
        [time / SECOND for time in rows[FlowRow.start].tolist()],
        [time / SECOND for time in rows[FlowRow.end].tolist()],
        [TRANSPORT_NAMES[proto] for proto in rows[FlowRow.proto].tolist()],
        map(to_address, versions.tolist(), highs[:, CLIENT].tolist(), lows[:, CLIENT].tolist()),
        ports[:, CLIENT].tolist(),
        map(to_address, versions.tolist(), highs[:, SERVER].tolist(), lows[:, SERVER].tolist()),
        ports[:, SERVER].tolist(),
        rows[FlowRow.packets].sum(axis=1).tolist(),
        rows[FlowRow.bytes].sum(axis=1).tolist(),
        strict=True,
    )
    classified = has_verdict(rows[FlowRow.proto]).tolist()
    named = name_verdicts(verdicts, classes)
    services = [service_names[number] for number in verdicts[VerdictRow.service].tolist()]
    bases = [BASIS_NAMES[basis] for basis in verdicts[VerdictRow.basis].tolist()]
    answers = verdicts[VerdictRow.answer].tolist()
    sizes, gaps = sequences.packets[DataPacket.size].tolist(), sequences.packets[DataPacket.gap].tolist()
    bounds = sequences.bounds.tolist()
    for i, fields in enumerate(common_fields):
        if classified[i]:
            own = slice(bounds[i], bounds[i + 1])
            app_proto = classes[answers[i]] if bases[i] else None
            fields += (*named[i], services[i], tuple(sizes[own]), tuple(gaps[own]), app_proto, bases[i])
        yield Flow(*fields)
