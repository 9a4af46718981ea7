"""Errors of the flows' own labels and of their services' consensus: python -m benchmarks.services DATA_FOLDER

Each public capture is replayed alone, by a model from the cross-validation that never saw it.
"""

import argparse
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.accuracy import FOLDS, ROOT, load
from trafficd import Replay, config
from trafficd.records import OTHER, UNKNOWN
from trafficd.training import sources
from trafficd.training.labels import Labels
from trafficd.training.trainer import train

SHARED = 5  # connections


def count(capture: Path, model, labels: Labels) -> Counter:
    replay, counts, named = Replay(capture, model=model), Counter(), []
    for flow in replay:
        key = int(flow.src_ip), flow.src_port, int(flow.dest_ip), flow.dest_port
        if flow.sizes and (truth := labels.find(capture, key, flow.start)):
            named.append(((flow.dest_ip, flow.dest_port), UNKNOWN if truth == OTHER else truth, flow))
    final = {(service.host, service.port): service.label for service in replay.pipeline.inventory.services()}
    sizes = Counter(service for service, _, _ in named)
    counts["services"] = sum(size >= SHARED for size in sizes.values())
    for service, truth, flow in named:
        if sizes[service] >= SHARED:
            answers = {"label": flow.label, "service": flow.service, "final": final.get(service, UNKNOWN)}
            counts["flows"] += 1
            counts.update(f"{name} wrong" for name, answer in answers.items() if answer != truth)
            counts.update(f"{name} misnamed" for name, answer in answers.items() if answer not in (truth, UNKNOWN))
    counts["changes"] = replay.pipeline.watchman.raised["service-changed"]
    return counts


def main(folder: Path) -> None:
    labels = Labels(folder / "labels.csv")
    read = [e for e in sources.read_examples(sources.find_inputs([folder]), labels, sources.Connections(48)) if e.label]
    public, recorded = sources.labelled(read, folder), load(ROOT / "corpus/flows")
    settings, halves = config.load(ROOT / "profiles/training.yaml").training, [Counter(), Counter()]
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
