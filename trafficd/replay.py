"""Captures through the pipeline, for the commands and for Python programs."""

from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv6Address
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from trafficd import config as settings
from trafficd.anomaly.alerts import Alert
from trafficd.capture import bpf
from trafficd.capture.reader import Reader, find
from trafficd.classify.classifier import spell
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.pipeline import Outputs, Pipeline, Sink
from trafficd.records import PROTOCOLS, SECOND, TCP, Judged, address
from trafficd.setup import Setup


class Flow(NamedTuple):
    """As in a flow record. Only TCP flows have anything from `label` on."""

    id: int
    start: float
    end: float
    proto: str
    src_ip: IPv4Address | IPv6Address
    src_port: int
    dest_ip: IPv4Address | IPv6Address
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


class Replay:
    """Files and folders as one sensor's stream. Iterate over it once for its flows, as they finish."""

    def __init__(
        self,
        *captures: str | PathLike[str],
        model: Model | str | PathLike[str] | None = None,
        config: str | PathLike[str] | Config | Setup | None = None,
        on_alert: Callable[[Alert], object] | None = None,
        on_records: Sink | None = None,
        reader: Reader | None = None,
    ) -> None:
        if not isinstance(config, Config | Setup):
            config = settings.load(Path(config) if config else None)
        model = model if isinstance(model, Model | None) else Model.load(Path(model))
        setup = config if isinstance(config, Setup) else Setup.load(config, model)
        self.reader = reader = reader or Reader()
        self._source = bpf.filtered(reader.stream(find(map(Path, captures))), setup.config.filter)
        self.pipeline = Pipeline(setup, reader.interfaces, Outputs(on_records, on_alert or Outputs.alert))

    def batches(self) -> Iterator[Judged]:
        """The flows as arrays, with no Python for each."""
        return self.pipeline.flows(self._source)

    def run(self) -> None:
        self.pipeline.run(self._source)

    def __iter__(self) -> Iterator[Flow]:
        for rows, sequences, verdicts in self.batches():
            columns = ("id", "start", "end", "proto", "version", "high", "low", "port", "packets", "bytes")
            spelt, services = spell(verdicts, self.pipeline.setup.model.classes), verdicts["service"].tolist()
            for i, fields in enumerate(zip(*(rows[name].tolist() for name in columns), strict=True)):
                number, start, end, proto, version, highs, lows, ports, packets, sizes = fields
                src, dest = map(address, (version, version), highs, lows)
                times, ends = (start / SECOND, end / SECOND), (src, ports[0], dest, ports[1])
                flow = Flow(number, *times, PROTOCOLS[proto], *ends, sum(packets), sum(sizes))
                if proto == TCP:
                    steps = {name + "s": tuple(sequences.at(i)[name].tolist()) for name in ("size", "gap")}
                    service = self.pipeline.inventory.names[services[i]]
                    flow = flow._replace(**spelt[i]._asdict(), service=service, **steps)  # type: ignore[arg-type]
                yield flow
