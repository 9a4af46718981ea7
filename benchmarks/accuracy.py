"""Accuracy and speed beside scikit-learn's random forest: accuracy.py {apps,protocols,parts} DATA_FOLDER"""

import argparse
import resource
import time
import zlib
from pathlib import Path

import msgspec
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from trafficd.classify.classifier import Classifier
from trafficd.classify.codebook import measure_all, signed_sizes
from trafficd.config import ClassifierSettings, Config, TrainingSettings, load_config
from trafficd.protocols import OTHER, UNKNOWN
from trafficd.training import evaluation, sources
from trafficd.training.evaluation import Answers
from trafficd.training.examples import Examples
from trafficd.training.labels import Labels
from trafficd.training.trainer import train

ROOT = Path(__file__).parent.parent
EXHAUSTIVE_SAMPLE = 20_000
FOLDS = 5


def load(path: Path, labels: Path | None = None) -> Examples:
    read = sources.read_examples(sources.find_inputs([path]), labels and Labels(labels), sources.ConnectionReader(48))
    return sources.usable(read, path)


def bursts(examples: Examples, length: int = 10) -> np.ndarray:
    units, bounds = measure_all(examples.sequences, True, length)
    table = np.zeros((len(examples), length), np.float32)
    table[np.arange(length) < np.diff(bounds)[:, None]] = signed_sizes(units)
    return table


def fastest(function, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def apps(data: Path) -> None:
    seen, test = load(data / "apps/train.jsonl.gz"), load(data / "apps/test.jsonl.gz")
    start = time.perf_counter()
    model = train(seen, TrainingSettings())
    print(
        f"training: {time.perf_counter() - start:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )
    print("weights:", model.training["weights"], "profiles:", len(model.bank.priors), model.cascade)
    scores = evaluation.score(test, evaluation.answer(model, test, Config()))
    sample = test.take(np.random.default_rng(0).permutation(len(test))[:EXHAUSTIVE_SAMPLE])
    fast, full = (
        evaluation.answer(model, sample, Config(classifier=ClassifierSettings(exhaustive=e))) for e in (False, True)
    )

    forest = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(bursts(seen), seen.labels).set_params(n_jobs=1)
    _, our_time = fastest(Classifier(model).classify, test.sequences)
    guesses, their_time = fastest(forest.predict, bursts(test))
    theirs = evaluation.score(test, Answers(guesses, guesses, np.zeros(len(test))))
    print(f"trafficd: macro F1 {scores['macro_f1_best']:.4f}, {len(test) / our_time:,.0f} flows/s")
    print(f"forest:   macro F1 {theirs['macro_f1_best']:.4f}, {len(test) / their_time:,.0f} flows/s")
    print(f"speed: {their_time / our_time:.1f}x")
    print(f"same label as the exhaustive bank: {np.mean(fast.labels == full.labels):.2%}")
    print(
        f"confidence 0.9 or more: {scores['confident_share']:.1%} of flows, {scores['confident_precision']:.1%} right"
    )


def forest_answers(public: Examples, recorded: Examples) -> Answers:
    """The same folds, weights and rejection target; the threshold comes from inner folds, as ours does."""

    def fit_and_guess(seen: Examples, asked: Examples) -> tuple[np.ndarray, np.ndarray]:
        _, classes = np.unique(seen.labels, return_inverse=True)
        weights = seen.weights / np.sqrt(np.bincount(classes, seen.weights))[classes]
        forest = RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(bursts(seen), seen.labels, weights)
        odds = forest.predict_proba(bursts(asked)) * (forest.classes_ != OTHER)
        return forest.classes_[odds.argmax(axis=1)], odds.max(axis=1)

    answers = Answers(np.empty(len(public), object), np.empty(len(public), object), np.zeros(len(public)))
    fold = public.folds(FOLDS, np.random.default_rng(0))
    for k in range(FOLDS):
        seen = public.take(fold != k) + recorded
        inner, sureness = seen.folds(3, np.random.default_rng(0)), np.zeros(len(seen))
        for j in range(3):
            sureness[inner == j] = fit_and_guess(seen.take(inner != j), seen.take(inner == j))[1]
        others = seen.labels == OTHER
        cut = np.quantile(
            sureness[others], TrainingSettings().rejection, weights=seen.weights[others], method="inverted_cdf"
        )
        best, confidence = fit_and_guess(seen, public.take(fold == k))
        for column, values in zip(answers, (np.where(confidence > cut, best, UNKNOWN), best, confidence), strict=True):
            column[fold == k] = values
    return answers


def protocols(data: Path) -> None:
    folder = data / "protocols"
    read = list(
        sources.read_examples(
            sources.find_inputs([folder]), Labels(folder / "labels.csv"), sources.ConnectionReader(48)
        )
    )
    public, recorded = sources.usable(read, folder), load(ROOT / "corpus/flows")
    # Errors were studied only on the captures whose names hash to even.
    unseen = np.array([zlib.crc32(Path(e.group).name[:26].encode()) % 2 == 1 for e in read if e.label])
    ours = evaluation.cross_validate(public, FOLDS, load_config(ROOT / "profiles/training.yaml"), extra=recorded)
    for name, answers in (("trafficd", ours), ("forest", forest_answers(public, recorded))):
        for part, chosen in (("all", np.ones(len(public), bool)), ("other half", unseen)):
            scores = evaluation.score(public.take(chosen), Answers(*(column[chosen] for column in answers)))
            recalls = {label: round(c["group_recall"], 2) for label, c in scores["classes"].items() if c["groups"] >= 3}
            print(
                f"{name}, {part}: macro recall {scores['macro_recall']:.3f}, rejection {scores['rejection']:.3f},",
                end=" ",
            )
            print(f"right at 0.9 or more {scores['confident_precision']:.3f}\n  {recalls}")


PAPERS = TrainingSettings(
    unit="packet", length=24, features=("joint",), codewords=144, exact_sizes=0, smoothing=False, gapped=True,
    surgery=False, max_profiles=1, discriminative_rounds=0,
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
    "the same without inserts and deletes": {"gapped": False},
}


def parts(data: Path) -> None:
    """Each row adds to the one above. For speed, on an eighth of the training groups and a fifth of the test flows."""
    seen, test, settings = load(data / "apps/train.jsonl.gz"), load(data / "apps/test.jsonl.gz"), PAPERS
    seen, test = seen.take(seen.folds(8, np.random.default_rng(0)) == 0), test.take(np.arange(0, len(test), 5))
    for name, change in PARTS.items():
        model = train(seen, settings := msgspec.structs.replace(settings, **change))
        for scoring in ("viterbi", "forward")[: 1 + ("discriminative_rounds" in change)]:
            answers = evaluation.answer(model, test, Config(classifier=ClassifierSettings(scoring=scoring)))
            print(f"{evaluation.score(test, answers)['macro_f1_best']:.3f}  {name}, by {scoring}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["apps", "protocols", "parts"])
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    {"apps": apps, "protocols": protocols, "parts": parts}[args.which](args.data)
