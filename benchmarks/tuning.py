"""`tune` beside the defaults and a random search of equal budget: python -m benchmarks.tuning DATA_FOLDER

Each result is trained in full on the apps' training flows and scored on their test flows, which no search sees.
"""

import argparse
import time
from pathlib import Path

from benchmarks.corpus import load_examples
from trafficd.classify.classifier import Classifier
from trafficd.config import Config, TrainingSettings
from trafficd.training import evaluation
from trafficd.training.trainer import train
from trafficd.training.tuning import colony
from trafficd.training.tuning.space import count_features
from trafficd.training.tuning.tuner import Tuner

COST = 0.0003  # the command's default


def at_random(priors, score, rng):
    """Draws as the colony's first ants do, and learns nothing."""
    while True:
        score(path := tuple(int(rng.choice(len(options), p=options / options.sum())) for options in priors))
        yield path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", type=int, default=300)
    args = parser.parse_args()
    seen, test = load_examples(args.data / "train.jsonl.gz"), load_examples(args.data / "test.jsonl.gz")
    for name, search in (("defaults", None), ("colony", colony.search), ("random", at_random)):
        settings, start = TrainingSettings(), time.monotonic()
        if search:
            outcome = Tuner(settings, COST, start + args.budget).tune(seen, search)
            settings = outcome.chosen.settings
            print(f"{name}: {time.monotonic() - start:.0f} s, {outcome}")
        model = train(seen, settings)
        scores = evaluation.score(test, evaluation.answer(model, test, Config()))
        packets = Classifier(model).classify(test.sequences)["packets_read"].mean()
        print(f"{name}: macro F1 {scores['macro_f1_best']:.4f}, {count_features(settings)} features,", end=" ")
        print(f"{settings.length} units, {packets:.2f} packets read of a flow", flush=True)


if __name__ == "__main__":
    main()
