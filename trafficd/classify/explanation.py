"""Why a flow got its label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.codebook import measure_all
from trafficd.hmm.bank import SCALE, Bank, align, score
from trafficd.hmm.trellis import DELETE, INSERT, Trellis
from trafficd.jit import kernel
from trafficd.records import Array, Row, Sequences


class Stage(NamedTuple):
    """One step of the best path."""

    column: int
    state: int
    symbol: int | None  # none for a delete
    move: float
    emissions: Array  # by stream


@dataclass(frozen=True)
class Explanation:
    verdict: Row
    units: Array
    codes: Array
    profile_scores: Array  # of every profile, alone
    profile: int  # the best of the best class
    prior: float
    stop: float  # the score of ending where it did
    path: list[Stage]


def explain(classifier: Classifier, steps: Array) -> Explanation:
    model, bank = classifier.model, classifier.model.bank
    verdict = classifier.classify(Sequences.of([steps]))[0]
    read = Sequences.of([steps[: verdict.used]])
    units, _ = measure_all(read, model.codebook.bursts, verdict.symbols)
    sides, codes, _ = model.codebook.encode(read, verdict.symbols)

    trellis, each = Trellis.of(len(sides), len(bank.ungapped)), np.zeros(len(bank.priors))
    p, start = _best_alignment(bank, int(verdict.best), sides, codes, trellis, each)
    stops = bank.stops[len(sides)] * (not verdict.settled)
    path, t, before = [], 0, (0, DELETE)
    for column, state in trellis.path[start:].tolist():
        emissions = bank.emissions[p, codes[t], column - 1] / SCALE if state < INSERT else np.zeros(codes.shape[1])
        path.append(
            Stage(column, state, None if state == DELETE else t, float(bank.moves[p, *before, state]), emissions)
        )
        t, before = t + (state != DELETE), (column, state)
    return Explanation(verdict, units, codes, each + stops, p, float(bank.priors[p]), float(stops[p]), path)


@kernel
def _best_alignment(bank: Bank, c: int, sides: Array, codes: Array, trellis: Trellis, each: Array) -> tuple[int, int]:
    best = bank.first[c]
    for p in range(len(each)):
        each[p] = score(bank, p, sides, codes, False, trellis)
        if bank.classes[p] == c and each[p] > each[best]:
            best = p
    return best, align(bank, best, sides, codes, trellis)
