"""A labelled corpus of captures from many networks, and its scores.

Its labels.csv has the columns that `trafficd label` writes, and also `fold` and `view`: `whole` for a connection with
its SYN and data both ways, or a UDP flow with a reply or eight datagrams.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

from trafficd.protocols import OTHER, parse_transport
from trafficd.training import sources
from trafficd.training.examples import ConnectionKey, Example, Examples
from trafficd.training.labels import Labels

ROOT = Path(__file__).parent.parent
ENOUGH_CAPTURES = 3  # for a class to count in the macro recall


class Row(NamedTuple):
    capture: str
    fold: int
    key: ConnectionKey
    start: float
    label: str
    view: str


def load_examples(path: Path, labels: Path | None = None) -> Examples:
    read = sources.read_examples(sources.find_inputs([path]), labels and Labels([labels]), sources.ConnectionReader(48))
    return Examples.of(sources.usable(read, path))


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.rows: dict[Path, list[Row]] = defaultdict(list)  # by capture
        with (folder / "labels.csv").open() as file:
            for row in csv.DictReader(file):
                ends = [(int(ip_address(row[f"{end}_ip"])), int(row[f"{end}_port"])) for end in ("src", "dest")]
                key = ConnectionKey(*ends[0], *ends[1], parse_transport(row["proto"]))
                entry = Row(row["capture"], int(row["fold"]), key, float(row["start"]), row["label"], row["view"])
                self.rows[folder / row["capture"]].append(entry)
        self.folds = sorted({rows[0].fold for rows in self.rows.values()})

        self.found: list[Row] = []  # the row of each example; those of flows that we cannot decode are left out
        found, reader = [], sources.ConnectionReader(48)
        for capture, rows in self.rows.items():
            connections = list(reader.read(capture))
            for row, place in zip(rows, match(rows, [(each.key, each.start) for each in connections]), strict=True):
                if place is not None:
                    self.found.append(row)
                    found.append(Example(row.label, row.capture, *connections[place][2:]))
        self.examples = Examples.of(found)
        self.fold_of = np.array([row.fold for row in self.found])
        self.recordings = load_examples(ROOT / "corpus/flows")

    def training_set(self, fold: int) -> Examples:
        return self.examples.take(self.fold_of != fold) + self.recordings


def match(rows: list[Row], flows: list[tuple[ConnectionKey, float]]) -> list[int | None]:
    """For each row, the place of the flow with its ends that starts nearest to it."""
    places = defaultdict(list)
    for place, (key, _) in enumerate(flows):
        places[key].append(place)
        places[key.reversed].append(place)
    return [min(places[row.key], key=lambda place: abs(flows[place][1] - row.start), default=None) for row in rows]


def score(answered: Iterable[tuple[Row, str | None]]) -> dict[str, float]:
    """Right, wrong, rejection of `other`, macro recall and each class's recall. Each capture counts once."""
    outcomes = defaultdict(lambda: defaultdict(list))
    for row, answer in answered:
        if row.label == OTHER:
            outcomes["rejection"][row.capture].append(answer is None)
        else:
            outcomes["right"][row.capture].append(answer == row.label)
            outcomes["wrong"][row.capture].append(answer not in (None, row.label))
            outcomes[row.label][row.capture].append(answer == row.label)
    means = {name: mean(map(mean, its.values())) for name, its in outcomes.items() if len(its) >= ENOUGH_CAPTURES}
    totals = {name: means.pop(name, float("nan")) for name in ("right", "wrong", "rejection")}
    return totals | {"macro": mean(means.values())} | dict(sorted(means.items()))


def score_at_rejection(guesses: list[tuple[Row, str, float]], rejection: float = 0.75) -> dict[str, float]:
    """Of best classes and their confidences, with the threshold set on these very flows. It serves to compare."""
    others = defaultdict(list)
    for row, _, confidence in guesses:
        if row.label == OTHER:
            others[row.capture].append(confidence)
    weights = [1 / len(its) for its in others.values() for _ in its]
    threshold = np.quantile(np.concatenate(list(others.values())), rejection, weights=weights, method="inverted_cdf")
    return score((row, best if confidence > threshold else None) for row, best, confidence in guesses)
