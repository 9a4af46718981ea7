"""An HMM in which any state may follow any other: filtering, and training from counts by Baum-Welch.

The algorithms, with their scaling, are those of Rabiner, "A tutorial on hidden Markov models" (1989).
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from trafficd.core import ragged
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array
from trafficd.hmm.symbols import TINY

STATES = 32  # each symbol costs up to the square of this. Stored baselines depend on it
MAX_ROUNDS, TOLERANCE = 15, 1e-4  # they bound the time of training; the tolerance is a gain in nats a symbol
JUMP = 0.03  # the chance of a step to any state at all, so that no order of known symbols is impossible
OWN_SHARE = 0.9  # of a state's first emissions. Baum-Welch never raises a zero, so the rest is spread over all symbols
NEGLIGIBLE = 1e-9  # a state this unlikely is passed over; most are, and `JUMP` dwarfs what they would add


class Ergodic(NamedTuple):
    """A model's probabilities, or the counts behind them."""

    start: Array
    transitions: Array  # [from, to]
    emissions: Array  # [symbol, state]


class Runs(NamedTuple):
    """Weighted sequences of symbols, end to end: run i is `symbols[bounds[i] : bounds[i + 1]]`."""

    symbols: Array
    bounds: Array
    weights: Array  # by run

    @staticmethod
    def of(runs: list[Array], weights: Array | None = None) -> "Runs":
        """Without weights, each weighs one."""
        symbols = np.concatenate([np.zeros(0, np.int16), *runs]).astype(np.int16)
        bounds = ragged.bounds_of([len(run) for run in runs])
        return Runs(symbols, bounds, np.ones(len(runs)) if weights is None else weights)

    def split(self) -> list[Array]:
        """An array for each run."""
        return np.split(self.symbols, self.bounds[1:-1]) if len(self.weights) else []

    @property
    def symbol_weights(self) -> Array:
        """For each symbol, the weight of its run."""
        return np.repeat(self.weights, np.diff(self.bounds))

    @property
    def total_weight(self) -> float:
        """Of all the symbols."""
        return float(self.weights @ np.diff(self.bounds))


@inline
def _add_product(total: Array, vector: Array, matrix: Array) -> None:
    """`total += vector @ matrix`, without the negligible terms. A loop of fixed length would not vectorise."""
    for i in range(len(matrix)):
        share, row = vector[i], matrix[i]
        if share > NEGLIGIBLE:
            for j in range(len(row)):
                total[j] += share * row[j]


@inline
def observe(model: Ergodic, belief: Array, first: bool, symbol: int, after: Array) -> float:
    """One step of the scaled forward algorithm. Returns P(symbol | those before), and leaves the new belief in `after`.

    A *belief* is the probability of each state, given the symbols so far:

        after[j] = emissions[symbol, j] * sum over i of belief[i] * transitions[i, j] / P(symbol | those before)
    """
    for state in range(STATES):
        after[state] = model.start[state] if first else 0.0
    if not first:
        _add_product(after, belief, model.transitions)
    total = 0.0
    for state in range(STATES):
        after[state] *= model.emissions[symbol, state]
        total += after[state]
    for state in range(STATES):
        after[state] *= 1 / total
    return total


def from_counts(runs: Runs, floor: Array) -> Ergodic:
    """A state for each of the commonest symbols and one for all the rest, joined as often as they follow each other."""
    weights = runs.symbol_weights
    frequency = np.bincount(runs.symbols, weights, len(floor))
    commonest = np.argsort(-frequency, kind="stable")[: STATES - 1]
    state_of = np.full(len(floor), STATES - 1)
    state_of[commonest] = np.arange(len(commonest))

    states, counts = state_of[runs.symbols], _zero_counts(len(floor))
    follows = ragged.positions(runs.bounds) > 0
    np.add.at(counts.start, states[~follows], weights[~follows])
    np.add.at(counts.transitions, (np.roll(states, 1)[follows], states[follows]), weights[follows])
    np.add.at(counts.emissions, (runs.symbols, states), weights)
    shared = frequency[:, None] / max(frequency.sum(), TINY) * counts.emissions.sum(axis=0)
    return estimate(counts._replace(emissions=OWN_SHARE * counts.emissions + (1 - OWN_SHARE) * shared), floor)


def estimate(counts: Ergodic, floor: Array) -> Ergodic:
    """The M-step: counts to probabilities. `floor` is the least probability of each symbol."""
    start = _normalised(_normalised(counts.start, -1) + JUMP / STATES, -1)
    transitions = _normalised(_normalised(counts.transitions, -1) + JUMP / STATES, -1)
    emissions = _normalised(counts.emissions, 0)
    is_unused = ~emissions.any(axis=0)
    emissions[:, is_unused] = _normalised(counts.emissions.sum(axis=1), 0)[:, None]
    return Ergodic(start, transitions, _normalised(emissions + floor[:, None], 0))


def _normalised(table: Array, axis: int) -> Array:
    """Summing to one along this axis, or else all zeros."""
    return np.asarray(table / np.maximum(table.sum(axis=axis, keepdims=True), TINY))


def log_probabilities(model: Ergodic, runs: Runs) -> Array:
    """Of each symbol, given those before it in its run."""
    return _expect(model, runs, counts=None)


def log_likelihood(model: Ergodic, runs: Runs) -> float:
    """For each symbol, on average."""
    return float(runs.symbol_weights @ log_probabilities(model, runs)) / runs.total_weight


def reestimate(model: Ergodic, runs: Runs, floor: Array) -> Iterator[tuple[float, Ergodic]]:
    """Rounds of Baum-Welch: a model's mean log-likelihood, and that model."""
    while True:
        counts = _zero_counts(len(floor))
        scores = _expect(model, runs, counts)
        yield float(runs.symbol_weights @ scores) / runs.total_weight, model
        model = estimate(counts._replace(transitions=counts.transitions * model.transitions), floor)


def baum_welch(model: Ergodic, runs: Runs, floor: Array) -> Ergodic:
    """Re-estimate until a round gains next to nothing."""
    best = -math.inf
    for score, candidate in islice(reestimate(model, runs, floor), MAX_ROUNDS):
        if score - best < TOLERANCE:
            break
        best, model = score, candidate
    return model


def _zero_counts(symbols: int) -> Ergodic:
    return Ergodic(np.zeros(STATES), np.zeros((STATES, STATES)), np.zeros((symbols, STATES)))


class _Workspace(NamedTuple):
    """Room for the forward and backward passes over one run."""

    transposed: Array  # the transitions, [to, from]
    beliefs: Array  # [t, state]
    beta: Array  # by state: the scaled backward variable
    onward: Array  # by state: emitting the symbol in hand there, and all that follows


def _expect(model: Ergodic, runs: Runs, counts: Ergodic | None) -> Array:
    """The E-step. Returns each symbol's log-probability, and adds to the counts if there are any.

    The counts of the transitions are left still to be multiplied by the model's.
    """
    beliefs = np.zeros((np.diff(runs.bounds).max(initial=1), STATES))
    workspace = _Workspace(model.transitions.T.copy(), beliefs, np.zeros(STATES), np.zeros(STATES))
    scores = np.zeros(len(runs.symbols))
    _forward_backward(model, runs, workspace, scores, counts or _zero_counts(0), counts is not None)
    return scores


@kernel
def _forward_backward(
    model: Ergodic, runs: Runs, workspace: _Workspace, scores: Array, counts: Ergodic, counting: bool
) -> None:
    beliefs = workspace.beliefs
    for run in range(len(runs.weights)):
        start, stop = runs.bounds[run], runs.bounds[run + 1]
        symbols = runs.symbols[start:stop]
        for t in range(len(symbols)):
            scores[start + t] = math.log(observe(model, beliefs[t - 1], t == 0, symbols[t], beliefs[t]))
        if counting:
            _count_backwards(model, symbols, scores[start:stop], runs.weights[run], workspace, counts)


@inline
def _count_backwards(
    model: Ergodic, symbols: Array, scores: Array, weight: float, workspace: _Workspace, counts: Ergodic
) -> None:
    """The backward pass over a run whose beliefs are in the workspace.

    A state's posterior at t is belief[t] * beta[t], and a transition's is belief[t - 1, i] * transitions[i, j] *
    onward[j], where onward[j] = emissions[symbol t, j] * beta[t, j] / P(symbol t | those before), and
    beta[t - 1, i] = sum over j of transitions[i, j] * onward[j].
    """
    transposed, beliefs, beta, onward = workspace
    for state in range(STATES):
        beta[state] = 1.0
    for t in range(len(symbols) - 1, -1, -1):
        scale = math.exp(-scores[t])
        for state in range(STATES):
            posterior = weight * beliefs[t, state] * beta[state]
            counts.emissions[symbols[t], state] += posterior
            if t == 0:
                counts.start[state] += posterior
            onward[state] = model.emissions[symbols[t], state] * beta[state] * scale
            beta[state] = 0.0
        if t == 0:
            break
        _add_product(beta, onward, transposed)
        for source in range(STATES):
            share, row = beliefs[t - 1, source], counts.transitions[source]
            if share > NEGLIGIBLE:
                for state in range(len(row)):
                    row[state] += weight * share * onward[state]
