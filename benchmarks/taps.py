"""How many confident labels a faulty tap changes: python -m benchmarks.taps FOLDER [--model FILE]

FOLDER has captures and a labels.csv. Each capture is decoded once; then the packets of one direction are stamped late,
or each packet is dropped at random, and the labelled connections are classified again.
"""

import argparse
import csv
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from trafficd.capture.reader import Reader
from trafficd.classify.classifier import Classifier, name_verdicts
from trafficd.classify.model import Model
from trafficd.config import FlowSettings
from trafficd.core.flows import FlowBatch, is_final
from trafficd.core.packets import PacketBatch
from trafficd.core.rows import concatenate, copy, take
from trafficd.core.times import MILLISECOND, SECOND
from trafficd.core.verdicts import CONFIDENT
from trafficd.engine.intake import Intake
from trafficd.flows.table import FlowTable
from trafficd.protocols import TCP, UNKNOWN

Fault = Callable[[np.ndarray, np.ndarray], np.ndarray]  # given packets, and whether each is a client's


def skew(packets: np.ndarray, from_client: np.ndarray, milliseconds: int) -> np.ndarray:
    """The server's packets are late or, if that is negative, the client's."""
    late = from_client == (milliseconds < 0)
    for column in ("time", "clock"):
        packets[column][late] += abs(milliseconds) * MILLISECOND
    return take(packets, np.argsort(packets["clock"], kind="stable"))


def lose(packets: np.ndarray, _: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return take(packets, np.flatnonzero(rng.random(len(packets)) >= share))


def faults() -> dict[str, Fault]:
    skews = {
        f"{'server' if each > 0 else 'client'} {abs(each)} ms late": partial(skew, milliseconds=each)
        for each in (20, -20, 200, -200)
    }
    rng = np.random.default_rng(0)
    return skews | {f"{share:.0%} lost": partial(lose, share=share, rng=rng) for share in (0.01, 0.05)}


def flows_of(table: FlowTable, packets: np.ndarray) -> FlowBatch | None:
    packets["position"] = np.arange(len(packets))
    batch = PacketBatch(packets, range(len(packets)), int(packets["clock"].max(initial=0)), 0, last=True)
    parts = [output.finished for output in table.track(batch) if output.finished]
    return FlowBatch.join(parts) if parts else None


def verdicts_of(flows: FlowBatch | None, wanted: list[tuple[int, int, float]], classifier: Classifier) -> list:
    """For each wanted connection, the verdict on the flow with its ports that has data and starts nearest to it."""
    found = defaultdict(list)
    if flows:
        verdicts = name_verdicts(classifier.classify(flows.sequences), classifier.model.classes)
        for i in np.flatnonzero(is_final(flows.rows) & (flows.rows["proto"] == TCP) & (flows.sequences.lengths > 0)):
            found[frozenset(flows.rows[i].port.tolist())].append((flows.rows[i].start / SECOND, verdicts[i]))
    return [
        min(found[frozenset(ports)], key=lambda each: abs(each[0] - start), default=(0, None))[1]
        for *ports, start in wanted
    ]


def measure(folder: Path, model: Model) -> dict[str, Counter]:
    """By fault: how many of the confident labels stay the `same`, turn `unknown`, or become an `other`."""
    connections = defaultdict(list)
    with (folder / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            connections[row["capture"]].append((int(row["src_port"]), int(row["dest_port"]), float(row["start"])))

    classifier, intake, all_faults = Classifier(model), Intake(by_tenant=False), faults()
    table, tallies = FlowTable(FlowSettings(), model.packet_cap), defaultdict(Counter)
    for capture, wanted in connections.items():
        packets = concatenate([batch.packets for batch in intake.batches(Reader().read(folder / capture))])
        ports = (packets["src_port"].astype(int) << 16) | packets["dest_port"]
        from_client = np.isin(ports, [(client << 16) | server for client, server, _ in wanted])
        clean = verdicts_of(flows_of(table, copy(packets)), wanted, classifier)
        for name, fault in all_faults.items():
            faulty = verdicts_of(flows_of(table, fault(copy(packets), from_client)), wanted, classifier)
            for before, after in zip(clean, faulty, strict=True):
                if before and before.label != UNKNOWN and before.confidence >= CONFIDENT:
                    label = after.label if after else UNKNOWN
                    tallies[name][{before.label: "same", UNKNOWN: UNKNOWN}.get(label, "other")] += 1
    return tallies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    for name, tally in measure(arguments.folder, Model.load(arguments.model)).items():
        print(f"{name:20} {tally['same'] / tally.total():.4f} of {tally.total():,} unchanged;", end=" ")
        print(f"{tally[UNKNOWN]} unknown, {tally['other']} another label")
