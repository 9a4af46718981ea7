"""Names and lies on other people's networks, cross-validated: python -m benchmarks.networks {scores,parts} FOLDER

Each capture is replayed alone, by a model that saw no capture of its fold. The recordings are in every training set.
"""

import argparse
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

import msgspec
import numpy as np

from benchmarks.corpus import ROOT, Corpus, Row, match, score, score_at_rejection
from benchmarks.peers import FeatureTable
from trafficd.anomaly.wrong_ports import WrongPorts
from trafficd.api import Flow, to_flows
from trafficd.capture.reader import Reader
from trafficd.classify.model import Model
from trafficd.classify.scoring import Scorer
from trafficd.config import Config, load_config
from trafficd.core.endpoints import SERVER
from trafficd.core.flows import FlowBatch
from trafficd.core.rows import copy
from trafficd.core.sequences import Ending, FlowKind, TraitRow
from trafficd.core.verdicts import CONFIDENT, VerdictRow
from trafficd.engine.pipeline import Outputs
from trafficd.engine.replay import start_replay
from trafficd.engine.setup import Setup
from trafficd.inventory.services import Inventory
from trafficd.protocols import OTHER, TCP, UDP, UNKNOWN, parse_transport
from trafficd.training.examples import ConnectionKey, Examples
from trafficd.training.recipe import TrainingSet, settings_for
from trafficd.training.trainer import train

SETTINGS = load_config(ROOT / "profiles/training.yaml").training
VIEWS = {
    "whole TCP": (TCP, "whole"),
    "whole UDP": (UDP, "whole"),
    "other TCP": (TCP, "partial"),
    "other UDP": (UDP, "brief"),
}


@dataclass
class Outcome:
    """What became of one labelled flow."""

    row: Row
    by_port: str | None
    flow: Flow | None = None  # None if it could not be decoded
    alone: str | None = None  # its answer without its service's other flows
    accused: bool = False  # its service got a `wrong-port`
    exposed: bool = False  # it would have on port 443, or for TLS on port 80


def answer_again(flows: FlowBatch, setup: Setup, **changes: np.ndarray) -> tuple[list[Flow], set[tuple[int, int]]]:
    """With other values in these columns, on which no verdict depends. Also the accused servers and tenants."""
    flows = flows._replace(rows=copy(flows.rows), verdicts=copy(flows.verdicts))
    for column, values in changes.items():
        flows.rows[column] = values
    inventory = Inventory()
    inventory.set_ports(setup.ports)
    inventory.learn(flows)
    tenants = dict(zip(flows.rows["id"].tolist(), flows.rows["tenant"].tolist(), strict=True))
    accused = {
        (int(each.dest), tenants[each.flow_id]) for each in WrongPorts().notices(flows, setup.ports, inventory.names)
    }
    return list(to_flows(flows, setup.model.classes, inventory.names)), accused


def replay(capture: Path, rows: list[Row], setup: Setup) -> list[Outcome]:
    def owner(row: Row) -> str | None:
        owners = (setup.ports.owners_of(row.key.proto, port) for port in (row.key.server_port, row.key.client_port))
        return next((names[0] for names in owners if names), None)

    outcomes, alerts = [Outcome(row, owner(row)) for row in rows], []
    pipeline, batches = start_replay([capture], setup, Outputs(on_alert=alerts.append), Reader())
    if not (batches := list(batches)):
        return outcomes
    joined = FlowBatch.join(batches)
    flows = list(to_flows(joined, setup.model.classes, pipeline.inventory.names))
    keys = [
        ConnectionKey(int(f.src_ip), f.src_port, int(f.dest_ip), f.dest_port, parse_transport(f.proto)) for f in flows
    ]
    places = match(rows, [(key, flow.start) for key, flow in zip(keys, flows, strict=True)])
    accused = {(int(each.dest), each.ports[1], each.proto) for each in alerts if each.kind == "wrong-port"}

    # A tenant keeps services apart: each flow from all others, or those of one host once they share a port.
    alone, _ = answer_again(joined, setup, tenant=np.arange(len(flows)))
    labels = {row.key[2:]: row.label for row in rows}
    ports = joined.rows["port"].copy()
    ports[:, SERVER] = [80 if labels.get(key[2:]) == "tls" else 443 for key in keys]
    _, exposed = answer_again(joined, setup, port=ports, tenant=joined.rows["port"][:, SERVER])

    for outcome, place in zip(outcomes, places, strict=True):
        if place is not None:
            outcome.flow, outcome.alone = flows[place], alone[place].app_proto
            outcome.accused, outcome.exposed = keys[place][2:] in accused, keys[place][2:4] in exposed
    return outcomes


def base_model(corpus: Corpus, models: Path, fold: int) -> Model:
    """The shipped recipe without this fold. It is trained only if the folder lacks it."""
    path = models / f"{fold}.npz"
    if not path.exists():
        train(corpus.training_set(fold), SETTINGS).save(path)
    return Model.load(path)


def run_fold(corpus: Corpus, models: Path, fold: int) -> list[Outcome]:
    setup = Setup.load(Config(), base_model(corpus, models, fold))
    captures = {capture: rows for capture, rows in corpus.rows.items() if rows[0].fold == fold}
    return [outcome for capture, rows in captures.items() for outcome in replay(capture, rows, setup)]


def show(name: str, scores: dict[str, float], classes: bool = False) -> None:
    print(f"{name:52}", "  ".join(f"{key} {scores[key]:.3f}" for key in ("macro", "right", "wrong", "rejection")))
    if classes:
        print("   ", ", ".join(f"{key} {value:.2f}" for key, value in list(scores.items())[4:]))


def share(truths: list[bool]) -> str:
    return f"{sum(truths):,} of {len(truths):,}, {mean(truths):.4f}"


def report(outcomes: list[Outcome]) -> None:
    show("all flows: table of ports", score((each.row, each.by_port) for each in outcomes))
    show("all flows: app_proto without the service", score((each.row, each.alone) for each in outcomes))
    show("all flows: app_proto", score((each.row, each.flow and each.flow.app_proto) for each in outcomes))
    for name, view in VIEWS.items():
        its = [each for each in outcomes if (each.row.key.proto, each.row.view) == view]
        labels = [each.flow.label if each.flow and each.flow.label != UNKNOWN else None for each in its]
        show(f"{name}: label", score(zip((each.row for each in its), labels, strict=True)), classes=view[1] == "whole")
        guesses = [(each.row, each.flow.best, each.flow.confidence or 0) for each in its if each.flow]
        show(f"{name}: label at equal rejection", score_at_rejection(guesses))
        sure = [best == row.label for row, best, confidence in guesses if confidence >= CONFIDENT]
        print(
            f"    confidence of {CONFIDENT} or more: {len(sure) / len(its):.1%} of flows, {mean(sure or [0]):.1%} right"
        )
    sure = [
        each.flow.label == each.row.label for each in outcomes if each.flow and (each.flow.confidence or 0) >= CONFIDENT
    ]
    print(f"all labels with confidence of {CONFIDENT} or more: {len(sure):,}, {mean(sure):.1%} right")

    services = {(each.row.capture, each.row.key[2:]): each for each in outcomes if each.row.view == "whole"}
    named = [each for each in services.values() if each.row.label != OTHER]
    for transport in ("TCP", "UDP"):
        its = [each for each in named if each.row.key.proto == parse_transport(transport)]
        accused = [each.accused for each in its if each.by_port == each.row.label]
        print(f"wrong-port on {transport} services on their own port: {share(accused)}")
    exposed = [each.exposed for each in named if each.row.key.proto == TCP]
    print(f"wrong-port on TCP services moved to 443, or TLS to 80: {share(exposed)}")


def guess_by_trees(corpus: Corpus, fold: int) -> list[tuple[Row, str, float]]:
    """LightGBM, on the flows, variants and weights that the second pass learns from."""
    from lightgbm import LGBMClassifier

    guesses, seen = [], corpus.training_set(fold)
    for kind in FlowKind:
        settings, asked = (
            settings_for(kind, SETTINGS),
            np.flatnonzero((corpus.fold_of == fold) & (corpus.examples.kinds == kind)),
        )
        data = training_set(seen, kind, settings)
        table = FeatureTable(data.sequences, settings)
        trees = LGBMClassifier(
            n_estimators=150, num_leaves=15, colsample_bytree=0.3, reg_lambda=1, n_jobs=1, verbose=-1
        )
        trees.fit(table.of(data.sequences), data.classes, sample_weight=data.balanced)
        odds = trees.predict_proba(table.of(corpus.examples.sequences.take(asked))) * (trees.classes_ < len(data.names))
        guesses += [
            (corpus.found[i], data.names[trees.classes_[its.argmax()]], its.max())
            for i, its in zip(asked, odds, strict=True)
        ]
    return guesses


def report_trees(guesses: list[tuple[Row, str, float]], outcomes: list[Outcome]) -> None:
    sure = {row: best for row, best, confidence in guesses if confidence >= CONFIDENT}
    surest = {row: best for row, best, confidence in guesses if confidence >= 0.999}
    answers = ((each.row, surest.get(each.row) or each.by_port or sure.get(each.row)) for each in outcomes)
    show("all flows: ports, and LightGBM where it is sure", score(answers))
    for name, view in VIEWS.items():
        its = [guess for guess in guesses if (guess[0].key.proto, guess[0].view) == view]
        show(f"{name}: LightGBM at equal rejection", score_at_rejection(its))


def training_set(seen: Examples, kind: FlowKind, settings) -> TrainingSet:
    sources = seen.take(np.isin(seen.kinds, [kind, FlowKind.TCP] if kind == FlowKind.PARTIAL_TCP else [kind]))
    return TrainingSet.of(sources, kind, sorted(set(sources.labels.tolist()) - {OTHER}), settings)


# Each adds to the one above. The keys that are no settings are read by `try_part`.
PARTS = {
    "profiles of sizes, from the public captures": {
        "features": ("size",), "hidden_units": 0, "augment": False, "recordings": False, "traits": False,
    },
    "the recordings": {"recordings": True},
    "packets within bursts": {"features": ("size", "head", "tail")},
    "gaps": {"features": ("size", "head", "tail", "gap")},
    "the second pass": {"hidden_units": SETTINGS.hidden_units},
    "who closes and how; multicast": {"traits": True},
    "variants and outliers": {"augment": True},
}  # fmt: skip
WEIGHTS = {"size": 0.7, "gap": 0.25, "head": 0.3, "tail": 0.2, "transitions": 0.7}  # about what training fits


def try_part(corpus: Corpus, changes: dict) -> dict[FlowKind, list]:
    """The best classes of whole flows, without calibration."""
    changes, guesses = dict(changes), defaultdict(list)
    has_recordings, has_traits = changes.pop("recordings"), changes.pop("traits")

    def prepared(examples: Examples) -> Examples:
        traits = copy(examples.sequences.traits)
        if not has_traits:
            traits[TraitRow.ending], traits[TraitRow.multicast] = Ending.UNKNOWN, False
        return replace(examples, sequences=examples.sequences._replace(traits=traits))

    is_whole = np.array([row.view == "whole" for row in corpus.found])
    for fold in corpus.folds:
        seen = corpus.training_set(fold) if has_recordings else corpus.examples.take(corpus.fold_of != fold)
        seen, examples = prepared(seen), prepared(corpus.examples)
        for kind in (FlowKind.TCP, FlowKind.UDP, FlowKind.MULTICAST)[: 3 if has_traits else 2]:
            settings = settings_for(kind, msgspec.structs.replace(SETTINGS, **changes))
            data = training_set(seen, kind, settings)
            weights = np.array(
                [WEIGHTS.get(name, 0) for name in (*(*settings.features, "", "", "")[:4], "transitions")]
            )
            submodel = data.make_submodel(data.fit_bank(), weights, data.fit_network())
            asked = np.flatnonzero(is_whole & (corpus.fold_of == fold) & (examples.kinds == kind))
            verdicts = Scorer(submodel).classify(examples.sequences.take(asked))
            best = np.array(submodel.classes)[verdicts[VerdictRow.best]]
            guesses[kind.usual] += zip(
                (corpus.found[i] for i in asked), best, verdicts[VerdictRow.confidence], strict=True
            )
    return guesses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["scores", "parts"])
    parser.add_argument("folder", type=Path, help="of captures, with a labels.csv")
    parser.add_argument("--models", type=Path, help="keep each fold's model in this folder, and reuse those in it")
    parser.add_argument("--folds", type=int, nargs="+", help="score only these")
    parser.add_argument("--no-peer", action="store_true", help="leave out LightGBM")
    args = parser.parse_args()
    corpus = Corpus(args.folder)
    corpus.folds = args.folds or corpus.folds
    with ProcessPoolExecutor() as pool, tempfile.TemporaryDirectory() as scratch:
        if args.which == "parts":
            changes = [
                {key: value for earlier in list(PARTS.values())[: i + 1] for key, value in earlier.items()}
                for i in range(len(PARTS))
            ]
            for name, guesses in zip(PARTS, pool.map(partial(try_part, corpus), changes), strict=True):
                for kind, its in guesses.items():
                    show(f"{kind.name}: {name}", score_at_rejection(its))
            return
        run = partial(run_fold, corpus, args.models or Path(scratch))
        outcomes = [outcome for part in pool.map(run, corpus.folds) for outcome in part]
        report(outcomes)
        if not args.no_peer:
            report_trees(
                [guess for part in pool.map(partial(guess_by_trees, corpus), corpus.folds) for guess in part], outcomes
            )


if __name__ == "__main__":
    main()
