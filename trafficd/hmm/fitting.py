"""Fitting one profile to sequences: uniform segmentation, Viterbi training, surgery and Baum-Welch (Durbin 6.5)."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from trafficd.core.rows import Array
from trafficd.hmm.profile import Counts, Profile
from trafficd.hmm.symbols import TINY, Alphabet, Symbols
from trafficd.hmm.trellis import DELETE, INSERT

# These three bound the time spent on a profile. Its sequences are alike, so it starts close to where it ends.
MAX_ROUNDS = 15
TOLERANCE = 1e-4  # the relative gain in log-odds that is worth another round
MAX_SURGERIES = 3

# Pseudocounts, from each state to (client match, server match, insert, delete). They are small, since a profile may
# have one flow to learn from. As with affine gap costs, a gap is ten times likelier to go on than to open.
GAPPED_PRIOR = 0.02 * np.array([[1, 1, 0.2, 0.2], [1, 1, 0.2, 0.2], [1, 1, 2, 0.2], [1, 1, 0.2, 2]])
UNGAPPED_PRIOR = GAPPED_PRIOR * [1, 1, 0, 0]

NEW_COLUMN = -1


class FitInput(NamedTuple):
    """What one profile is fitted to."""

    symbols: Symbols
    weights: Array  # by sequence
    alphabet: Alphabet
    prior: Array  # pseudocounts of the transitions


def fit(given: FitInput, max_columns: int, surgery: bool) -> Profile:
    """The work is done on the few codewords that occur, and only the result spread over all of them."""
    alphabet, symbols, kept = given.alphabet.restricted_to(given.symbols)
    restricted = given._replace(symbols=symbols, alphabet=alphabet)
    columns = min(round(np.average(symbols.lengths, weights=given.weights)), max_columns)

    counts = _converge(segment_uniformly(restricted, columns), restricted, summing=False)
    if surgery:
        for _ in range(MAX_SURGERIES):
            edited = perform_surgery(counts, max_columns)
            if edited is None:
                break
            counts = _converge(edited, restricted, summing=False)
    counts = _converge(counts, restricted, summing=True)

    emissions = np.zeros((len(counts.emissions), len(given.alphabet)))
    emissions[:, kept] = counts.emissions
    return Profile.estimate(Counts(counts.transitions, emissions), given.alphabet, given.prior)


def segment_uniformly(given: FitInput, columns: int) -> Counts:
    """The first counts. Sequences are beginnings, so each column takes one symbol and the last insert the rest."""
    symbols, counts = given.symbols, Counts.zeros(columns, len(given.alphabet))
    positions, weights = symbols.positions, given.weights[symbols.owners]
    matched = positions < columns
    states = np.where(matched, symbols.sides, INSERT)
    previous = np.where(positions == 0, DELETE, np.roll(states, 1))
    np.add.at(counts.transitions, (np.minimum(positions, columns), previous, states), weights)
    np.add.at(counts.emissions, (positions[matched, None], symbols.codes[matched]), weights[matched, None])
    return counts


def reestimate(counts: Counts, given: FitInput, summing: bool) -> Iterator[tuple[float, Counts]]:
    """Rounds of Baum-Welch or of Viterbi training: the log-odds that some counts achieve, and those counts."""
    while True:
        profile = Profile.estimate(counts, given.alphabet, given.prior)
        score, following = profile.expect(given.symbols, given.weights, summing)
        yield score, counts
        counts = following


def _converge(counts: Counts, given: FitInput, summing: bool) -> Counts:
    """Smoothing can cost a round a little likelihood, so the best round is kept, not the last."""
    best = -np.inf
    for score, candidate in islice(reestimate(counts, given, summing), MAX_ROUNDS):
        if score > best:
            counts = candidate
        if not score - best > TOLERANCE * abs(score):
            break
        best = score
    return counts


def perform_surgery(counts: Counts, max_columns: int) -> Counts | None:
    """Model surgery (Krogh et al., 1994): drop the columns that most paths delete, and add some where most insert.

    Returns None if there is nothing to change.
    """
    plan = _plan_surgery(counts.transitions, max_columns)
    if len(plan) == 1 or plan == list(range(len(counts.transitions))):
        return None
    source = np.array(plan)
    is_old = source != NEW_COLUMN
    # A column's transitions still hold only if the same column follows it.
    same_successor = np.append(source[1:], len(counts.transitions)) == source + 1
    transitions = counts.transitions[source] * (is_old & same_successor)[:, None, None]
    emissions = counts.emissions[np.maximum(source[1:] - 1, 0)] * is_old[1:, None]
    return Counts(transitions, emissions)


def _plan_surgery(transitions: Array, max_columns: int) -> list[int]:
    """For each column after surgery, from 0 on: which it was before, or `NEW_COLUMN`."""
    # [column, to]. Without the steps from an insert state, each path that leaves a column counts once.
    paths = np.delete(transitions, INSERT, axis=1).sum(axis=1)
    steps = transitions.sum(axis=1)
    mostly_inserts = 2 * paths[:, INSERT] > paths.sum(axis=1)
    mean_inserts = steps[:, INSERT] / np.maximum(paths[:, INSERT], TINY)
    wanted = np.where(mostly_inserts, np.ceil(mean_inserts - 1e-9), 0).astype(int)  # rounding must not add one
    next_is_deleted = 2 * steps[:-1, DELETE] > np.delete(steps[:-1], INSERT, axis=1).sum(axis=1)

    room = max_columns - np.count_nonzero(~next_is_deleted)
    plan: list[int] = []
    for j in range(len(transitions)):
        if j == 0 or not next_is_deleted[j - 1]:
            plan.append(j)
        added = min(wanted[j], room)
        plan += [NEW_COLUMN] * added
        room -= added
    return plan
