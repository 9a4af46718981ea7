"""A profile HMM as it is trained, and the expected counts from which it is estimated (Durbin 3.3 and 6.5)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array
from trafficd.hmm.symbols import Alphabet, Symbols
from trafficd.hmm.trellis import (
    DELETE,
    IMPOSSIBLE,
    INSERT,
    NEGLIGIBLE,
    SIDE_ODDS,
    STATES,
    M,
    Trellis,
    backward,
    forward,
    is_match,
    score_onward,
    side_before,
    state_of,
    traceback,
    viterbi,
)


class Counts(NamedTuple):
    """How often some sequences use each part of a profile. The shapes are those in `Profile`."""

    transitions: Array
    emissions: Array

    @staticmethod
    def zeros(columns: int, codewords: int) -> "Counts":
        return Counts(np.zeros((columns + 1, STATES, STATES)), np.zeros((columns, codewords)))


@dataclass(frozen=True)
class Profile:
    """In probabilities. Its length is its number of columns. A `Bank` holds the form that scores quickly."""

    transitions: Array  # [column, from, to], as probabilities; see `trellis`
    odds: Array  # [column - 1, codeword]: its probability in its side's match state, over its background

    def __len__(self) -> int:
        return len(self.odds)

    @staticmethod
    def estimate(counts: Counts, alphabet: Alphabet, prior: Array) -> "Profile":
        """The M-step: counts to probabilities. `prior[from, to]` holds the transitions' pseudocounts."""
        transitions = counts.transitions + prior
        transitions[-1] = 0
        transitions[transitions.sum(axis=2) == 0, INSERT] = 1  # past the last column there are only inserts
        return Profile(transitions / transitions.sum(axis=2, keepdims=True), alphabet.odds(counts.emissions))

    @property
    def scores(self) -> tuple[Array, Array]:
        """Transitions and emissions in logarithms, a match's side being scored with the step into it."""
        with np.errstate(divide="ignore"):
            return np.log(self.transitions) + np.array([SIDE_ODDS, SIDE_ODDS, 0, 0]), np.log(self.odds)

    def expect(self, symbols: Symbols, weights: Array, summing: bool) -> tuple[float, Counts]:
        """The E-step: the weighted log-odds of the sequences, and their counts over all paths or over the best ones."""
        counts = Counts.zeros(*self.odds.shape)
        trellis = Trellis.of(int(symbols.lengths.max()), len(self))
        backward_cells = np.zeros_like(trellis.cells)
        total = _expect(*self.scores, symbols, weights, summing, trellis, backward_cells, counts)
        return total, counts


@kernel
def _expect(
    transitions: Array,
    emissions: Array,
    symbols: Symbols,
    weights: Array,
    summing: bool,
    trellis: Trellis,
    rest: Array,
    counts: Counts,
) -> float:
    """Align each sequence and add to the counts. `rest` is room for the backward scores."""
    total = 0.0
    for i in range(len(weights)):
        sides = symbols.sides[symbols.bounds[i] : symbols.bounds[i + 1]]
        codes = symbols.codes[symbols.bounds[i] : symbols.bounds[i + 1]]
        for t in range(len(sides)):
            for j in range(len(emissions)):
                trellis.match[t, j] = 0.0
                for code in codes[t]:
                    trellis.match[t, j] += emissions[j, code]
        score = forward(trellis, transitions, sides) if summing else viterbi(trellis, transitions, sides)
        total += weights[i] * score
        if score == IMPOSSIBLE:
            continue
        if summing:
            backward(trellis.match, rest, transitions, sides)
            _count_all_paths(trellis, rest, transitions, sides, codes, score, weights[i], counts)
        else:
            _count_path(trellis.path[traceback(trellis, transitions, sides) :], codes, weights[i], counts)
    return total


@inline
def _count_path(path: Array, codes: Array, weight: float, counts: Counts) -> None:
    """Count the steps and emissions of one path."""
    t, column, state = 0, 0, DELETE
    for step in path:
        counts.transitions[column, state, step[1]] += weight
        column, state = step[0], step[1]
        if is_match(state):
            for code in codes[t]:
                counts.emissions[column - 1, code] += weight
        if state != DELETE:
            t += 1


@inline
def _count_all_paths(
    trellis: Trellis,
    rest: Array,
    transitions: Array,
    sides: Array,
    codes: Array,
    score: float,
    weight: float,
    counts: Counts,
) -> None:
    """Count each step and emission by its posterior: forward * transition * backward / total."""
    for t in range(len(sides)):
        for j in range(len(transitions)):
            for kind in range(3):
                so_far = trellis.cells[t, j, kind] - score
                if not so_far + rest[t, j, kind] > -NEGLIGIBLE:
                    continue
                state = state_of(kind, side_before(sides, t))
                for to in range(3):
                    target = state_of(to, sides[t])
                    step = so_far + transitions[j, state, target] + score_onward(trellis.match, rest, sides, t, j, to)
                    if step > -NEGLIGIBLE:
                        share = weight * math.exp(step)
                        counts.transitions[j, state, target] += share
                        if to == M:
                            for code in codes[t]:
                                counts.emissions[j, code] += share
