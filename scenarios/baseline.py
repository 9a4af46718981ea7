"""Learn the shipped baseline: python -m scenarios.baseline OUTPUT CAPTURE..."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scenarios import harmless, wire
from trafficd.anomaly.baseline import Baseline
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.config import AnomalySettings, Config, FlowSettings
from trafficd.training.baseline import blank_baseline, learn_baseline
from trafficd.training.normal import NormalSample, observe

TAKES = 70
SMALL = Config(flows=FlowSettings(capacity=1 << 17))


def synthetic(seed: int = 0, takes: int = TAKES) -> NormalSample:
    sample, blank, rng = NormalSample(), blank_baseline(), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for make in list(harmless.KINDS.values()) * takes:
            capture = wire.write(Path(folder, "harmless.pcap"), make(rng))
            observe(sample, Reader().read(capture), SMALL, blank)
    return sample


def with_captures(known: Baseline, captures: Iterable[Path], settings: AnomalySettings | None = None) -> Baseline:
    """Public captures hold some scans, so a stream that alarms against what is known is not learnt."""
    sample = NormalSample()
    sample.add_baseline(known)
    for capture in captures:
        observe(sample, Reader().read(capture), SMALL, known, accepted=[])
    return learn_baseline(sample.runs(), settings or AnomalySettings())


if __name__ == "__main__":
    first = learn_baseline(synthetic().runs(), AnomalySettings())
    with_captures(first, find_captures(map(Path, sys.argv[2:]))).save(Path(sys.argv[1]))
