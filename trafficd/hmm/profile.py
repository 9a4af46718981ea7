"""A profile HMM as it is trained, and the counts from which it is estimated."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trafficd.hmm.symbols import Alphabet, Symbols
from trafficd.hmm.trellis import (
    DELETE,
    IMPOSSIBLE,
    INSERT,
    NEGLIGIBLE,
    SIDE_ODDS,
    M,
    Trellis,
    backward,
    forward,
    onward,
    side_before,
    state_of,
    trace,
    viterbi,
)
from trafficd.jit import inline, kernel
from trafficd.records import Array


class Counts(NamedTuple):
    transitions: Array
    emissions: Array

    @staticmethod
    def zeros(columns: int, codewords: int) -> "Counts":
        return Counts(np.zeros((columns + 1, 4, 4)), np.zeros((columns, codewords)))


@dataclass(frozen=True)
class Profile:
    transitions: Array  # [column, from, to], as probabilities; see `trellis`
    odds: Array  # [column - 1, codeword]: its probability in its side's match state, over its background

    def __len__(self) -> int:
        return len(self.odds)

    @staticmethod
    def estimate(counts: Counts, alphabet: Alphabet, prior: Array) -> "Profile":
        """`prior[from, to]` holds pseudocounts for the transitions."""
        transitions = counts.transitions + prior
        transitions[-1] = 0
        transitions[transitions.sum(axis=2) == 0, INSERT] = 1  # past the last column there are only inserts
        return Profile(transitions / transitions.sum(axis=2, keepdims=True), alphabet.odds(counts.emissions))

    @property
    def scores(self) -> tuple[Array, Array]:
        """Moves and emissions in logarithms, a match's side being scored with the move into it."""
        with np.errstate(divide="ignore"):
            return np.log(self.transitions) + np.array([SIDE_ODDS, SIDE_ODDS, 0, 0]), np.log(self.odds)

    def expect(self, symbols: Symbols, weights: Array, summing: bool) -> tuple[float, Counts]:
        """The weighted log-odds of the sequences, and their counts over all paths or over the best ones."""
        counts = Counts.zeros(*self.odds.shape)
        trellis = Trellis.of(int(symbols.lengths.max()), len(self))
        return _expect(*self.scores, symbols, weights, summing, trellis, trellis.cells.copy(), counts), counts


@kernel
def _expect(
    moves: Array,
    emissions: Array,
    symbols: Symbols,
    weights: Array,
    summing: bool,
    trellis: Trellis,
    rest: Array,
    counts: Counts,
) -> float:
    total = 0.0
    for i in range(len(weights)):
        sides = symbols.sides[symbols.bounds[i] : symbols.bounds[i + 1]]
        codes = symbols.codes[symbols.bounds[i] : symbols.bounds[i + 1]]
        for t in range(len(sides)):
            for j in range(len(emissions)):
                trellis.match[t, j] = 0.0
                for code in codes[t]:
                    trellis.match[t, j] += emissions[j, code]
        score = forward(trellis, moves, sides) if summing else viterbi(trellis, moves, sides)
        total += weights[i] * score
        if score == IMPOSSIBLE:
            continue
        if summing:
            backward(trellis.match, rest, moves, sides)
            _count_all_paths(trellis, rest, moves, sides, codes, score, weights[i], counts)
        else:
            _count_path(trellis.path[trace(trellis, moves, sides) :], codes, weights[i], counts)
    return total


@inline
def _count_path(path: Array, codes: Array, weight: float, counts: Counts) -> None:
    t, column, state = 0, 0, DELETE
    for step in path:
        counts.transitions[column, state, step[1]] += weight
        column, state = step[0], step[1]
        if state < INSERT:
            for code in codes[t]:
                counts.emissions[column - 1, code] += weight
        t += state != DELETE


@inline
def _count_all_paths(
    trellis: Trellis, rest: Array, moves: Array, sides: Array, codes: Array, score: float, weight: float, counts: Counts
) -> None:
    """Each step's posterior is forward * move * backward / total."""
    for t in range(len(sides)):
        for j in range(len(moves)):
            for kind in range(3):
                so_far = trellis.cells[t, j, kind] - score
                if not so_far + rest[t, j, kind] > -NEGLIGIBLE:
                    continue
                state = state_of(kind, side_before(sides, t))
                for to in range(3):
                    target = state_of(to, sides[t])
                    step = so_far + moves[j, state, target] + onward(trellis.match, rest, sides, t, j, to)
                    if step > -NEGLIGIBLE:
                        share = weight * math.exp(step)
                        counts.transitions[j, state, target] += share
                        if to == M:
                            for code in codes[t]:
                                counts.emissions[j, code] += share
