"""Maximum mutual information: move the scores so that each sequence's own class beats its rivals.

The gradient of log P(class | sequence) is, for each profile, its posterior among the right profiles less its
posterior among all. It falls on the codewords along the profile's best path, in AdaGrad steps. The bank stays
packed throughout, so what is trained is exactly what will score.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.hmm.bank import HIGHEST, LOWEST, MAX_PROFILES, SCALE, Bank, align, fetch, score
from trafficd.hmm.search import (
    DEAD,
    Cascade,
    Search,
    best_between,
    clearly_ahead,
    conclude,
    extend,
    leader,
    shortlist,
    strike,
)
from trafficd.hmm.symbols import SILENT, STREAMS, Alphabet, Symbols
from trafficd.hmm.trellis import DELETE, IMPOSSIBLE, INSERT, combine
from trafficd.jit import inline, kernel
from trafficd.records import Array

RIVALS, PER_CLASS = Cascade(beam=8.0, most=24), 4
MARGIN = 2.0  # the right class must win by this much to be left alone
DROPOUT = 0.15  # codewords hidden in each round, so that no single one is relied on
RATE, PRIOR_RATE, INERTIA = 0.2, 0.01, 0.3
SMALL = 0.003
STRIDE = 1 << 12


class Learner(NamedTuple):
    exact: Array  # `Bank.emissions` before rounding
    squares: Array  # of the gradients so far
    rates: Array  # by stream
    profiles: Array  # those in play for one sequence
    scores: Array


class Lessons(NamedTuple):
    symbols: Symbols
    classes: Array
    weights: Array


class Plan(NamedTuple):
    rounds: int
    rates: Array  # by stream
    jitter: float  # the share of codewords swapped for a neighbour, so that few examples teach a smooth boundary


def sharpen(bank: Bank, alphabet: Alphabet, lessons: Lessons, plan: Plan, rng: np.random.Generator) -> None:
    """Re-estimate the bank in place."""
    room, codes = RIVALS.most + 2 * PER_CLASS + 1, lessons.symbols.codes
    exact, squares = bank.emissions.astype(np.float32), np.zeros(bank.emissions.shape, np.float32)
    learner = Learner(exact, squares, plan.rates * RATE * SCALE, np.zeros(room, np.int64), np.zeros(room))
    for _ in range(plan.rounds):
        chance = rng.random(codes.shape)
        blurred = np.where(chance > 1 - plan.jitter, alphabet.neighbours(codes, rng), codes) * (chance > DROPOUT)
        noisy = lessons._replace(symbols=lessons.symbols._replace(codes=blurred))
        order = rng.permutation(len(lessons.classes))
        for start in range(0, len(order), STRIDE):  # a new search takes up the new priors
            _learn(bank, Search.of(bank), learner, noisy, order[start : start + STRIDE])


@kernel
def _learn(bank: Bank, search: Search, learner: Learner, lessons: Lessons, order: Array) -> None:
    symbols, classes, weights = lessons
    for i in order:
        n = symbols.bounds[i + 1] - symbols.bounds[i]
        for t in range(n):
            search.sides[t] = symbols.sides[symbols.bounds[i] + t]
            for stream in range(STREAMS):
                search.codes[t, stream] = symbols.codes[symbols.bounds[i] + t, stream]
            extend(bank, search, t, RIVALS.drop)
        conclude(bank, search, n)
        if leader(bank, search, n) == classes[i] and clearly_ahead(bank, search, n, MARGIN + RIVALS.beam):
            continue
        right, count = _contenders(bank, search, n, classes[i], learner.profiles)

        is_other = classes[i] == len(bank.first) - 2  # then the background is a right answer too
        among_right, among_all = (-MARGIN, -MARGIN) if is_other else (IMPOSSIBLE, 0.0)
        for k in range(count):
            fetch(bank, learner.profiles[min(k + 1, count - 1)], search.codes[:n])
            gapped = score(bank, learner.profiles[k], search.sides[:n], search.codes[:n], False, search.trellis)
            learner.scores[k] = gapped + bank.stops[n, learner.profiles[k]] - (MARGIN if k < right else 0.0)
            among_all = combine(among_all, learner.scores[k], True)
            if k < right:
                among_right = combine(among_right, learner.scores[k], True)
        for k in range(count):
            own = math.exp(learner.scores[k] - among_right) if k < right else 0.0
            gradient = own - math.exp(learner.scores[k] - among_all)
            if abs(gradient) > SMALL:
                _step(bank, search, learner, n, learner.profiles[k], gradient * weights[i])


@inline
def _contenders(bank: Bank, search: Search, n: int, c: int, profiles: Array) -> tuple[int, int]:
    """List the best profiles of class c, then its rivals. Returns how many of the first, and of both."""
    right = 0
    while right < PER_CLASS:
        key = best_between(search, n, bank.first[c], bank.first[c + 1])
        if key <= DEAD:
            break
        profiles[right] = key % MAX_PROFILES
        strike(search, n, profiles[right], profiles[right] + 1)
        right += 1
    strike(search, n, bank.first[c], bank.first[c + 1])
    count = right
    for p in search.survivors[: shortlist(bank, search, n, RIVALS, PER_CLASS)]:
        profiles[count] = p
        count += 1
    return right, count


@inline
def _step(bank: Bank, search: Search, learner: Learner, n: int, p: int, gradient: float) -> None:
    bank.priors[p] += PRIOR_RATE * gradient
    bank.stops[n, p] += PRIOR_RATE * gradient
    t = 0
    for step in search.trellis.path[align(bank, p, search.sides[:n], search.codes[:n], search.trellis) :]:
        j, state = step[0] - 1, step[1]
        for stream in range(STREAMS if state < INSERT else 0):
            k = search.codes[t, stream]
            if k != SILENT:
                learner.squares[p, k, j] += gradient * gradient
                learner.exact[p, k, j] += (
                    learner.rates[stream] * gradient / math.sqrt(INERTIA + learner.squares[p, k, j])
                )
                packed = min(max(round(learner.exact[p, k, j]), LOWEST), HIGHEST)
                bank.emissions[p, k, j] = bank.ungapped[j, k, p] = packed
        t += state != DELETE
