"""Fitting one profile to sequences: uniform segmentation, Viterbi training, Baum-Welch and surgery."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficd.hmm.profile import Counts, Profile
from trafficd.hmm.symbols import Alphabet, Symbols
from trafficd.hmm.trellis import DELETE, INSERT
from trafficd.records import Array

ROUNDS = 15
TOLERANCE = 1e-4
SURGERIES = 3

# Pseudocounts, from each state to (client match, server match, insert, delete).
GAPPED = 0.02 * np.array([[1, 1, 0.2, 0.2], [1, 1, 0.2, 0.2], [1, 1, 2, 0.2], [1, 1, 0.2, 2]])
UNGAPPED = GAPPED * [1, 1, 0, 0]


class Sample(NamedTuple):
    symbols: Symbols
    weights: Array
    alphabet: Alphabet
    prior: Array


def fit(sample: Sample, longest: int, surgery: bool) -> Profile:
    """The work is done on the few codewords that occur, and only the result spread over all of them."""
    alphabet, symbols, kept = sample.alphabet.narrowed(sample.symbols)
    narrow = sample._replace(symbols=symbols, alphabet=alphabet)
    columns = min(round(np.average(symbols.lengths, weights=sample.weights)), longest)
    counts = _converge(segment(narrow, columns), narrow, summing=False)
    for _ in range(SURGERIES if surgery else 0):
        operated = operate(counts, longest)
        if operated is None:
            break
        counts = _converge(operated, narrow, summing=False)
    counts = _converge(counts, narrow, summing=True)
    emissions = np.zeros((len(counts.emissions), len(sample.alphabet)))
    emissions[:, kept] = counts.emissions
    return Profile.estimate(Counts(counts.transitions, emissions), sample.alphabet, sample.prior)


def segment(sample: Sample, columns: int) -> Counts:
    """Uniform segmentation. Sequences are beginnings, so each column takes one symbol and the last insert the rest."""
    symbols, counts = sample.symbols, Counts.zeros(columns, len(sample.alphabet))
    positions, weights = symbols.positions, sample.weights[symbols.owners]
    matched = positions < columns
    states = np.where(matched, symbols.sides, INSERT)
    previous = np.where(positions == 0, DELETE, np.roll(states, 1))
    np.add.at(counts.transitions, (np.minimum(positions, columns), previous, states), weights)
    np.add.at(counts.emissions, (positions[matched, None], symbols.codes[matched]), weights[matched, None])
    return counts


def reestimate(counts: Counts, sample: Sample, summing: bool) -> Iterator[tuple[float, Counts]]:
    """Rounds of Baum-Welch or of Viterbi training: the log-odds that some counts achieve, and those counts."""
    while True:
        profile = Profile.estimate(counts, sample.alphabet, sample.prior)
        score, following = profile.expect(sample.symbols, sample.weights, summing)
        yield score, counts
        counts = following


def _converge(counts: Counts, sample: Sample, summing: bool) -> Counts:
    """Smoothing can cost a round a little likelihood, so the best round is kept, not the last."""
    best = -np.inf
    for _, (score, candidate) in zip(range(ROUNDS), reestimate(counts, sample, summing), strict=False):
        if score > best:
            counts = candidate
        if not score - best > TOLERANCE * abs(score):
            break
        best = score
    return counts


def operate(counts: Counts, longest: int) -> Counts | None:
    """Drop the columns that most paths delete, and add blank ones where most insert. None if there are none."""
    transitions = counts.transitions
    leaving = np.delete(transitions, INSERT, axis=1).sum(axis=1)  # each path that goes on from a column, once
    inserting = 2 * leaving[:, INSERT] > leaving.sum(axis=1)
    entering = transitions.sum(axis=1)
    deleted = 2 * entering[:-1, DELETE] > np.delete(entering[:-1], INSERT, axis=1).sum(axis=1)
    added = np.where(inserting, np.ceil(entering[:, INSERT] / np.maximum(leaving[:, INSERT], 1e-300) - 1e-9), 0)

    blank, room = -1, longest - len(deleted) + deleted.sum()
    columns: list[int] = []
    for j, wanted in enumerate(added.astype(int)):
        if j == 0 or not deleted[j - 1]:
            columns.append(j)
        columns += [blank] * min(wanted, room)
        room -= min(wanted, room)
    if len(columns) == 1 or columns == list(range(len(transitions))):
        return None
    source = np.array(columns)
    # A column's transitions still hold only if the same column follows it.
    intact = (source != blank) & (np.append(source[1:], len(transitions)) == source + 1)
    emissions = counts.emissions[np.maximum(source[1:] - 1, 0)] * (source[1:] != blank)[:, None]
    return Counts(transitions[source] * intact[:, None, None], emissions)
