"""Errors of the flows' own labels and of their services' consensus: python -m benchmarks.services DATA_FOLDER

Each public capture is replayed alone, by a model from the cross-validation that never saw it.
"""

import argparse
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.accuracy import FOLDS, ROOT, load
from trafficd.api import to_flows
from trafficd.capture.reader import Reader
from trafficd.config import Config, load_config
from trafficd.engine.pipeline import Outputs
from trafficd.engine.replay import start_replay
from trafficd.engine.setup import Setup
from trafficd.protocols import OTHER, UNKNOWN, parse_transport
from trafficd.training import sources
from trafficd.training.labels import ConnectionKey, Labels
from trafficd.training.trainer import train

SHARED = 5  # connections


def count(capture: Path, model, labels: Labels) -> Counter:
    pipeline, batches = start_replay([capture], Setup.load(Config(), model), Outputs(), Reader())
    counts, named = Counter(), []
    for flow in (flow for batch in batches for flow in to_flows(batch, model.classes, pipeline.inventory.names)):
        proto = parse_transport(flow.proto)
        key = ConnectionKey(int(flow.src_ip), flow.src_port, int(flow.dest_ip), flow.dest_port, proto)
        if flow.sizes and (truth := labels.find(capture, key, flow.start)):
            named.append(((flow.dest_ip, flow.dest_port), UNKNOWN if truth == OTHER else truth, flow))
    final = {(service.host, service.port): service.label for service in pipeline.inventory.services()}
    sizes = Counter(service for service, _, _ in named)
    counts["services"] = sum(size >= SHARED for size in sizes.values())
    for service, truth, flow in named:
        if sizes[service] >= SHARED:
            answers = {"label": flow.label, "service": flow.service, "final": final.get(service, UNKNOWN)}
            counts["flows"] += 1
            counts.update(f"{name} wrong" for name, answer in answers.items() if answer != truth)
            counts.update(f"{name} misnamed" for name, answer in answers.items() if answer not in (truth, UNKNOWN))
    counts["changes"] = pipeline.alert_engine.raised["service-changed"]
    return counts


def main(folder: Path) -> None:
    labels = Labels(folder / "labels.csv")
    read = [
        e for e in sources.read_examples(sources.find_inputs([folder]), labels, sources.ConnectionReader(48)) if e.label
    ]
    public, recorded = sources.usable(read, folder), load(ROOT / "corpus/flows")
    settings, halves = load_config(ROOT / "profiles/training.yaml").training, [Counter(), Counter()]
    fold = public.folds(FOLDS, np.random.default_rng(settings.seed))
    for k in range(FOLDS):
        model = train(public.take(fold != k) + recorded, settings)
        for capture in map(Path, {example.group for example, its in zip(read, fold, strict=True) if its == k}):
            halves[zlib.crc32(capture.name[:26].encode()) % 2] += count(capture, model, labels)
    for name, counts in (("all", halves[0] + halves[1]), ("other half", halves[1])):
        print(name, dict(sorted(counts.items())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data / "protocols")
