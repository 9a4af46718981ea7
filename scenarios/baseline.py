"""Learn the shipped baseline: python -m scenarios.baseline OUTPUT CAPTURE..."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scenarios import harmless, wire
from trafficd.anomaly.baseline import Baseline
from trafficd.capture import reader
from trafficd.config import AnomalySettings, Config, FlowSettings
from trafficd.training import normal

TAKES = 70
SMALL = Config(flows=FlowSettings(capacity=1 << 17))


def synthetic(seed: int = 0, takes: int = TAKES) -> normal.Sample:
    sample, blank, rng = normal.Sample(), normal.blank(), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for make in list(harmless.KINDS.values()) * takes:
            capture = wire.write(Path(folder, "harmless.pcap"), make(rng))
            normal.listen(sample, reader.Reader().read(capture), SMALL, blank)
    return sample


def with_captures(known: Baseline, captures: Iterable[Path], settings: AnomalySettings | None = None) -> Baseline:
    """Public captures hold some scans, so a stream that alarms against what is known is not learnt."""
    sample = normal.Sample()
    sample.include(known)
    for capture in captures:
        normal.listen(sample, reader.Reader().read(capture), SMALL, known, accepted=[])
    return normal.learn(sample.runs(), settings or AnomalySettings())


if __name__ == "__main__":
    first = normal.learn(synthetic().runs(), AnomalySettings())
    with_captures(first, reader.find(map(Path, sys.argv[2:]))).save(Path(sys.argv[1]))
