"""Why a flow got its label: its alignment to the profile that fits it best."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import Unit, measure_all
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.core.jit import int64, kernel
from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import Sequences
from trafficd.core.verdicts import VerdictRow
from trafficd.hmm.bank import SCALE, Bank, align, score
from trafficd.hmm.symbols import CHANNELS
from trafficd.hmm.trellis import DELETE, Trellis, is_match


class PathStep(NamedTuple):
    """One step of the best path. Scores are in nats."""

    column: int
    state: int
    symbol: int | None  # the position of the symbol that it emits; none for a delete
    transition: float  # the score of the step into it
    emissions: Array  # the symbol's score in each channel

    @property
    def score(self) -> float:
        return float(self.transition + self.emissions.sum())


@dataclass(frozen=True)
class Explanation:
    """The prior, the length's score and the steps' scores add up to the score of `profile`."""

    submodel: Submodel
    verdict: VerdictRow
    units: Rows[Unit]  # those that were read
    codes: Array  # [unit, channel]
    profile_scores: Array  # of every profile, alone
    profile: int  # the best of the best class
    prior: float
    length_score: float  # of ending where it did
    path: list[PathStep]


def explain(scorer: Scorer, sequence: Sequences) -> Explanation:
    """The reasons for the verdict on one flow, which must have data."""
    submodel = scorer.submodel
    codebook, bank = submodel.codebook, submodel.bank
    verdict = scorer.classify(sequence)[0]
    best = submodel.classes.index(scorer.classes[verdict.best])
    read = sequence.cut(verdict.packets_read)
    units, _ = measure_all(read, codebook.bursts, verdict.symbols_read)
    sides, codes, _ = codebook.encode(read, verdict.symbols_read)

    trellis, scores = Trellis.of(len(sides), len(bank.ungapped)), np.zeros(len(bank.priors))
    profile, start = _best_alignment(bank, best, sides, codes, trellis, scores)
    length_scores = bank.length_scores[len(sides)] * (not verdict.clear_lead)
    return Explanation(
        submodel=submodel,
        verdict=verdict,
        units=units,
        codes=codes,
        profile_scores=scores + length_scores,
        profile=profile,
        prior=float(bank.priors[profile]),
        length_score=float(length_scores[profile]),
        path=_scored_steps(bank, profile, trellis.path[start:], codes),
    )


def _scored_steps(bank: Bank, profile: int, path: Array, codes: Array) -> list[PathStep]:
    steps, t, before = [], 0, (0, DELETE)
    for column, state in path.tolist():
        transition = float(bank.transitions[profile, *before, state])
        emissions = bank.emissions[profile, codes[t], column - 1] / SCALE if is_match(state) else np.zeros(CHANNELS)
        steps.append(PathStep(column, state, None if state == DELETE else t, transition, emissions))
        before = column, state
        if state != DELETE:
            t += 1
    return steps


@kernel
def _best_alignment(bank: Bank, c: int, sides: Array, codes: Array, trellis: Trellis, scores: Array) -> tuple[int, int]:
    """Score every profile. Returns the best of class c, and where its path starts in the trellis."""
    best = int64(bank.class_bounds[c])
    for p in range(len(scores)):
        scores[p] = score(bank, p, sides, codes, False, trellis)
        if bank.classes[p] == c and scores[p] > scores[best]:
            best = p
    return best, align(bank, best, sides, codes, trellis)
