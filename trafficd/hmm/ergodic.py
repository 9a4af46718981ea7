"""An HMM in which any state may follow any other: filtering, and training from counts by Baum-Welch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.jit import inline, kernel
from trafficd.records import Array

STATES = 32
ROUNDS, TOLERANCE = 15, 1e-4
JUMP = 0.03  # the chance of a step to any state at all, so that no order of known symbols is impossible
OWN_SHARE = 0.9


class Ergodic(NamedTuple):
    start: Array
    transitions: Array  # [from, to]
    emissions: Array  # [symbol, state]


class Runs(NamedTuple):
    """Weighted sequences of symbols, end to end."""

    symbols: Array
    bounds: Array
    weights: Array

    @staticmethod
    def of(runs: list[Array], weights: Array | None = None) -> "Runs":
        symbols = np.concatenate([np.zeros(0, np.int16), *runs]).astype(np.int16)
        return Runs(symbols, np.cumsum([0, *map(len, runs)]), np.ones(len(runs)) if weights is None else weights)

    def split(self) -> list[Array]:
        return np.split(self.symbols, self.bounds[1:-1]) if len(self.weights) else []

    @property
    def mass(self) -> float:
        return float(self.weights @ np.diff(self.bounds))


@inline
def _add_product(total: Array, vector: Array, matrix: Array, least: float) -> None:
    """`total += vector @ matrix`, without the terms up to `least`. A loop of fixed length would not vectorise."""
    for i in range(len(matrix)):
        share, row = vector[i], matrix[i]
        if share > least:
            for j in range(len(row)):
                total[j] += share * row[j]


@inline
def observe(model: Ergodic, belief: Array, first: bool, symbol: int, after: Array) -> float:
    """One step of the forward algorithm, scaled. Returns P(symbol | those before); `after` is the new belief."""
    for state in range(STATES):
        after[state] = model.start[state] if first else 0.0
    if not first:
        _add_product(after, belief, model.transitions, 1e-9)
    total = 0.0
    for state in range(STATES):
        after[state] *= model.emissions[symbol, state]
        total += after[state]
    for state in range(STATES):
        after[state] *= 1 / total
    return total


def from_counts(runs: Runs, floor: Array) -> Ergodic:
    """A state for each of the commonest symbols and one for all the rest, joined as often as they follow each other."""
    weights = np.repeat(runs.weights, np.diff(runs.bounds))
    frequency = np.bincount(runs.symbols, weights, len(floor))
    state_of = np.full(len(floor), STATES - 1)
    state_of[np.argsort(-frequency, kind="stable")[: STATES - 1]] = np.arange(min(STATES - 1, len(floor)))
    states, counts = state_of[runs.symbols], _no_counts(len(floor))
    follows = np.ones(len(states), bool)
    follows[runs.bounds[:-1]] = False
    np.add.at(counts.start, states[~follows], weights[~follows])
    np.add.at(counts.transitions, (np.roll(states, 1)[follows], states[follows]), weights[follows])
    np.add.at(counts.emissions, (runs.symbols, states), weights)
    shared = frequency[:, None] / max(frequency.sum(), 1e-300) * counts.emissions.sum(axis=0)
    return estimate(counts._replace(emissions=OWN_SHARE * counts.emissions + (1 - OWN_SHARE) * shared), floor)


def estimate(counts: Ergodic, floor: Array) -> Ergodic:
    """`floor` is the least probability of each symbol."""

    def shares(table: Array, axis: int) -> Array:
        scaled: Array = table / np.maximum(table.sum(axis=axis, keepdims=True), 1e-300)
        return scaled

    start, transitions = (shares(shares(table, -1) + JUMP / STATES, -1) for table in counts[:2])
    emissions = shares(counts.emissions, 0)
    emissions += shares(counts.emissions.sum(axis=1), 0)[:, None] * ~emissions.any(axis=0)  # for idle states
    return Ergodic(start, transitions, shares(emissions + floor[:, None], 0))


def log_probabilities(model: Ergodic, runs: Runs) -> Array:
    """Of each symbol, given those before it in its run."""
    scores = np.zeros(len(runs.symbols))
    _expect(model, model.transitions, runs, _beliefs(runs), scores, _no_counts(0), False)
    return scores


def log_likelihood(model: Ergodic, runs: Runs) -> float:
    """For each symbol, on average."""
    return float(np.repeat(runs.weights, np.diff(runs.bounds)) @ log_probabilities(model, runs)) / runs.mass


def reestimate(model: Ergodic, runs: Runs, floor: Array) -> Iterator[tuple[float, Ergodic]]:
    """Rounds of Baum-Welch: a model's mean log-likelihood, and that model."""
    weights = np.repeat(runs.weights, np.diff(runs.bounds))
    while True:
        scores, counts = np.zeros(len(runs.symbols)), _no_counts(len(floor))
        _expect(model, model.transitions.T.copy(), runs, _beliefs(runs), scores, counts, True)
        yield float(weights @ scores) / runs.mass, model
        model = estimate(counts._replace(transitions=counts.transitions * model.transitions), floor)


def baum_welch(model: Ergodic, runs: Runs, floor: Array) -> Ergodic:
    best = -math.inf
    for _, (score, candidate) in zip(range(ROUNDS), reestimate(model, runs, floor), strict=False):
        if score - best < TOLERANCE:
            break
        best, model = score, candidate
    return model


def _no_counts(symbols: int) -> Ergodic:
    return Ergodic(np.zeros(STATES), np.zeros((STATES, STATES)), np.zeros((symbols, STATES)))


def _beliefs(runs: Runs) -> Array:
    return np.zeros((np.diff(runs.bounds).max(initial=0) + 2, STATES))


@kernel
def _expect(
    model: Ergodic, backwards: Array, runs: Runs, beliefs: Array, scores: Array, counts: Ergodic, counting: bool
) -> None:
    """`backwards` is the transitions transposed. Their counts are left still to be multiplied by them."""
    rest, ahead = beliefs[-1], beliefs[-2]
    for run in range(len(runs.weights)):
        first, weight = runs.bounds[run], runs.weights[run]
        symbols = runs.symbols[first : runs.bounds[run + 1]]
        for t in range(len(symbols)):
            scores[first + t] = math.log(observe(model, beliefs[t - 1], t == 0, symbols[t], beliefs[t]))
        if not counting:
            continue
        for state in range(STATES):
            rest[state] = 1.0
        for t in range(len(symbols) - 1, -1, -1):
            scale = math.exp(-scores[first + t])
            for state in range(STATES):
                posterior = weight * beliefs[t, state] * rest[state]
                counts.emissions[symbols[t], state] += posterior
                counts.start[state] += 0.0 if t else posterior
                ahead[state] = model.emissions[symbols[t], state] * rest[state] * scale
                rest[state] = 0.0
            _add_product(rest, ahead, backwards, 1e-9)
            for source in range(STATES if t else 0):
                share, row = beliefs[t - 1, source], counts.transitions[source]
                for state in range(len(row) if share > 1e-9 else 0):
                    row[state] += weight * share * ahead[state]
