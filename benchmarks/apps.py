"""Encrypted flows of Android apps, beside a random forest: python -m benchmarks.apps {scores,parts} FOLDER"""

import argparse
import resource
import time
from pathlib import Path

import msgspec
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.corpus import load_examples
from benchmarks.peers import FeatureTable
from trafficd.classify.classifier import Classifier
from trafficd.config import ClassifierSettings, Config, TrainingSettings
from trafficd.training import evaluation
from trafficd.training.evaluation import Answers
from trafficd.training.trainer import train

EXHAUSTIVE_SAMPLE = 20_000


def fastest(function, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def scores_and_speed(data: Path) -> None:
    seen, test = load_examples(data / "train.jsonl.gz"), load_examples(data / "test.jsonl.gz")
    start = time.perf_counter()
    model = train(seen, TrainingSettings())
    print(
        f"training: {time.perf_counter() - start:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )
    print("weights:", model.training["weights"], "profiles:", model.profiles)
    scores = evaluation.score(test, evaluation.answer(model, test, Config()))
    sample = test.take(np.random.default_rng(0).permutation(len(test))[:EXHAUSTIVE_SAMPLE])
    fast, full = (
        evaluation.answer(model, sample, Config(classifier=ClassifierSettings(exhaustive=e))) for e in (False, True)
    )

    table, forest = (
        FeatureTable(seen.sequences, TrainingSettings()),
        RandomForestClassifier(100, n_jobs=-1, random_state=0),
    )
    forest.fit(table.of(seen.sequences), seen.labels).set_params(n_jobs=1)
    _, our_time = fastest(Classifier(model).classify, test.sequences)
    guesses, their_time = fastest(forest.predict, table.of(test.sequences))
    theirs = evaluation.score(test, Answers(guesses, guesses, np.zeros(len(test))))
    print(f"trafficd: macro F1 {scores['macro_f1_best']:.4f}, {len(test) / our_time:,.0f} flows/s")
    print(f"forest:   macro F1 {theirs['macro_f1_best']:.4f}, {len(test) / their_time:,.0f} flows/s")
    print(f"speed: {their_time / our_time:.1f}x")
    print(f"same label as the exhaustive bank: {np.mean(fast.labels == full.labels):.2%}")
    print(
        f"confidence 0.9 or more: {scores['confident_share']:.1%} of flows, {scores['confident_precision']:.1%} right"
    )


PAPERS = TrainingSettings(
    unit="packet", length=24, features=("joint",), codewords=144, exact_sizes=0, smoothing=False, gapped=True,
    surgery=False, max_profiles=1, discriminative_rounds=0, hidden_units=0, augment=False,
)  # fmt: skip
PARTS = {
    "the papers' setting": {},
    "codebook: exact sizes, smoothing, no time": {
        "features": ("size",),
        "codewords": 256,
        "exact_sizes": 6000,
        "smoothing": True,
    },
    "bursts": {"unit": "burst", "length": 12},
    "time, at a fitted weight": {"features": ("size", "gap")},
    "first and last packet of a burst": {"features": ("size", "gap", "head", "tail")},
    "surgery": {"surgery": True},
    "mixture": {"max_profiles": 1024},
    "discriminative training": {"discriminative_rounds": 25},
    "the second pass": {"hidden_units": TrainingSettings().hidden_units, "augment": True},
    "the same without inserts and deletes": {"gapped": False},
}


def parts(data: Path) -> None:
    """Each row adds to the one above. For speed, on an eighth of the training groups and a fifth of the test flows."""
    seen, test, settings = load_examples(data / "train.jsonl.gz"), load_examples(data / "test.jsonl.gz"), PAPERS
    seen, test = seen.take(seen.folds(8, np.random.default_rng(0)) == 0), test.take(np.arange(0, len(test), 5))
    for name, change in PARTS.items():
        model = train(seen, settings := msgspec.structs.replace(settings, **change))
        for scoring in ("viterbi", "forward")[: 1 + ("discriminative_rounds" in change)]:
            answers = evaluation.answer(model, test, Config(classifier=ClassifierSettings(scoring=scoring)))
            print(f"{evaluation.score(test, answers)['macro_f1_best']:.3f}  {name}, by {scoring}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["scores", "parts"])
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    {"scores": scores_and_speed, "parts": parts}[args.which](args.data)
