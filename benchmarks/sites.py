"""What a site gains by training: python -m benchmarks.sites FOLDER [--models DIR] [LESSON ...]

Each fold of a labelled corpus is a site, with a base model that never saw it. Half of its captures are learnt from and
the other half scored, and then the other way round.
"""

import argparse
import itertools
import logging
import random
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.corpus import Corpus, Row, score
from benchmarks.networks import SETTINGS, VIEWS, base_model, replay
from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.core.sequences import Traits
from trafficd.engine.setup import Setup
from trafficd.protocols import OTHER, TCP, UNKNOWN
from trafficd.training import lesson, sources
from trafficd.training.examples import Example
from trafficd.training.ports import PortLabels
from trafficd.training.trainer import train

MOVED_SHARE, NAMED_FLOWS = 0.05, 20
HIDDEN = (("ssh", "mysql", "smb", "ldap", "ntp", "stun"), ("smtp", "pgsql", "krb5", "ftp", "modbus", "quic", "snmp"))


class Site:
    """One half of a fold to learn from, and the other to score."""

    def __init__(self, corpus: Corpus, base: Model, captures: list[Path], half: int = 0) -> None:
        self.corpus, self.base = corpus, base
        self.seen, self.unseen = captures[half::2], captures[1 - half :: 2]

    def places(self, captures: list[Path]) -> np.ndarray:
        rows = {row for capture in captures for row in self.corpus.rows[capture]}
        return np.flatnonzero([row in rows for row in self.corpus.found])

    def unlabelled(self) -> list[Example]:
        """All the flows of the first half, as a sensor has them."""
        return list(sources.read_examples(self.seen, None, sources.ConnectionReader(48), by_folder=False))

    def labelled(self, places: np.ndarray) -> list[Example]:
        rows, flows = self.corpus.found, self.corpus.examples.sequences
        traits = flows.traits.tolist()
        return [
            Example(rows[i].label, rows[i].capture, flows.at(i), Traits(*traits[i]), rows[i].key, rows[i].start)
            for i in places
        ]

    def by_ports(self, flows: list[Example]) -> Model:
        ports = PortLabels(self.base, Config())
        return self.teach(ports.vet(list(ports.label(flows)))[0])

    def teach(self, flows: list[Example]) -> Model:
        flows = lesson.prepare(flows, self.base, np.random.default_rng(0))
        return lesson.fit(flows, self.base, Config().training, lambda _: None)

    def answers(self, model: Model, places: np.ndarray | None = None) -> list[tuple[Row, str | None]]:
        places = self.places(self.unseen) if places is None else places
        verdicts = Classifier(model).predict(self.corpus.examples.sequences.take(places))
        return [
            (self.corpus.found[i], None if each.label == UNKNOWN else each.label)
            for i, each in zip(places, verdicts, strict=True)
        ]


def no_lesson(site: Site) -> list:
    return site.answers(site.base)


def ports(site: Site) -> list:
    return site.answers(site.by_ports(site.unlabelled()))


def true_labels(site: Site) -> list:
    return site.answers(site.teach(site.labelled(site.places(site.seen))))


def web_only(site: Site) -> list:
    flows = site.labelled(site.places(site.seen))
    return site.answers(site.teach([flow for flow in flows if flow.label in ("http", "tls")]))


def moved(site: Site) -> list:
    """For each service that is moved, in either half: whether it is exposed before the lesson, and after."""
    found, honest = [], {}
    for capture in site.seen + site.unseen:
        rows = [row for row in site.corpus.rows[capture] if (row.key.proto, row.view) == (TCP, "whole")]
        honest[capture] = {row.key.service for row in rows if row.label not in ("tls", OTHER)}
    for draw in range(4):

        def is_moved(capture: Path, key, draw=draw) -> bool:
            lot = random.Random(repr((draw, key.service))).random()
            return key.service in honest[capture] and lot < MOVED_SHARE

        flows = [
            flow._replace(key=flow.key._replace(server_port=443)) if is_moved(Path(flow.group), flow.key) else flow
            for flow in site.unlabelled()
        ]
        setups = [Setup.load(Config(), model) for model in (site.base, site.by_ports(flows))]
        for capture in honest:
            if rows := [row for row in site.corpus.rows[capture] if is_moved(capture, row.key)]:
                before, after = (
                    {each.row.key.service: each.exposed for each in replay(capture, site.corpus.rows[capture], setup)}
                    for setup in setups
                )
                found += [
                    (capture in site.seen, before[each], after[each]) for each in {row.key.service for row in rows}
                ]
    return found


def new_protocols(corpus: Corpus, models: Path, hidden: tuple[str, ...]) -> dict[str, list[float]]:
    """A base is trained without these. For each, and each fold that has enough of it: the recall of its other flows."""
    path = models / f"without-{'-'.join(hidden)}.npz"
    if not path.exists():
        everything = corpus.examples + corpus.recordings
        train(everything.take(~np.isin(everything.labels, hidden)), SETTINGS).save(path)
    site, recalls, rng = Site(corpus, Model.load(path), []), defaultdict(list), np.random.default_rng(0)
    for name, fold in itertools.product(hidden, corpus.folds):
        places = [i for i, row in enumerate(corpus.found) if (row.label, row.view, row.fold) == (name, "whole", fold)]
        if len(places) >= 1.5 * NAMED_FLOWS:
            named, rest = np.split(rng.permutation(places), [NAMED_FLOWS])
            model = site.teach(site.labelled(named))
            recalls[name].append(mean(answer == name for _, answer in site.answers(model, rest)))
    return recalls


LESSONS = {"none": no_lesson, "ports": ports, "labels": true_labels, "web": web_only, "moved": moved}


def run(corpus: Corpus, models: Path, name: str, fold_and_half: tuple[int, int]) -> list:
    fold, half = fold_and_half
    captures = sorted(capture for capture, rows in corpus.rows.items() if rows[0].fold == fold)
    return LESSONS[name](Site(corpus, base_model(corpus, models, fold), captures, half))


def report(name: str, results: list) -> None:
    if name == "moved":
        for which, its in (("learnt from", [each for each in results if each[0]]), ("all", results)):
            before, after = (sum(each[i] for each in its) for i in (1, 2))
            still = sum(each[1] and each[2] for each in its)
            print(f"moved, {which}: {len(its)} services; exposed before {before}, after {after}, both times {still}")
        return
    views = {"all flows": None, **{view: VIEWS[view] for view in ("whole TCP", "whole UDP")}}
    for view, kind in views.items():
        scores = score((row, answer) for row, answer in results if kind in (None, (row.key.proto, row.view)))
        print(
            f"{name:7} {view:10}",
            "  ".join(f"{key} {scores[key]:.3f}" for key in ("macro", "right", "wrong", "rejection")),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("lessons", nargs="*", default=[*LESSONS, "new"], help=f"of {', '.join(LESSONS)} and new")
    parser.add_argument("--models", type=Path, help="a folder in which to keep the base models")
    arguments = parser.parse_args()
    logging.disable()
    corpus = Corpus(arguments.folder)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        models = arguments.models or Path(scratch)
        list(pool.map(partial(base_model, corpus, models), corpus.folds))
        for name in arguments.lessons:
            if name == "new":
                for results in pool.map(partial(new_protocols, corpus, models), HIDDEN):
                    print(
                        "\n".join(
                            f"new {name}: " + ", ".join(f"{each:.2f}" for each in recalls)
                            for name, recalls in results.items()
                        )
                    )
            else:
                halves = [(fold, half) for fold in corpus.folds for half in (0, 1)]
                report(name, [each for part in pool.map(partial(run, corpus, models, name), halves) for each in part])
