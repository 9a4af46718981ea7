"""Maximum mutual information (Bahl et al., 1986): move the scores so that each sequence's own class beats its rivals.

The gradient of log P(class | sequence) is, for each profile, its posterior among the right profiles less its
posterior among all. It falls on the codewords along the profile's best path, in AdaGrad steps (Duchi et al., 2011):

    squares += gradient ** 2
    score += rate * gradient / sqrt(DAMPING + squares)

The bank stays packed throughout, so what is trained is exactly what will score.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array
from trafficd.hmm.bank import HIGHEST, LOWEST, SCALE, Bank, align, other_class, prefetch_emissions, score
from trafficd.hmm.search import (
    ELIMINATED,
    Cascade,
    Search,
    add_length_scores,
    best_between,
    eliminate,
    extend,
    has_clear_lead,
    leader,
    profile_of,
    select_survivors,
)
from trafficd.hmm.symbols import CHANNELS, SILENT, Alphabet, Symbols
from trafficd.hmm.trellis import DELETE, IMPOSSIBLE, is_match, log_add

RIVALS = Cascade(beam=8.0, max_survivors=24)  # a profile further behind has next to no posterior
PER_CLASS = 4  # profiles in play, so that one large class cannot crowd out the other rivals
MARGIN = 2.0  # nats by which the right class must win to be left alone, which leaves room for unseen flows
DROPOUT = 0.15  # the share of codewords hidden in each round, so that no single one is relied on
RATE = 0.2  # nats: about the largest step of an emission, which moves its packed score by three
PRIOR_RATE = 0.01  # far less, since every sequence of a profile moves its prior
DAMPING = 0.3  # or the first gradient, however slight, would make a full step
FINE = 254  # steps within one of a packed score; half of that fits in a byte
MIN_GRADIENT = 0.003  # a smaller one is not worth an alignment
SEQUENCES_PER_CALL = 1 << 12  # between calls the prefilter takes up the new priors


class LabelledSymbols(NamedTuple):
    """The training set."""

    symbols: Symbols
    classes: Array  # by sequence
    weights: Array  # by sequence


class MmiSettings(NamedTuple):
    """How long and how hard to train."""

    rounds: int
    rates: Array  # by channel, as factors of `RATE`
    is_trainable: Array  # by profile; the others are only rivals
    jitter: float  # the share of codewords swapped for a neighbour, so that few examples teach a smooth boundary


class _Optimizer(NamedTuple):
    """AdaGrad's state, and room for the profiles in play for one sequence."""

    remainders: Array  # as `Bank.emissions`: what rounding has left out of each, in units of 1 / `FINE`
    squares: Array  # of the gradients so far
    rates: Array  # by channel, in nats times `SCALE`
    is_trainable: Array
    profiles: Array
    scores: Array


def train_mmi(
    bank: Bank, alphabet: Alphabet, training: LabelledSymbols, settings: MmiSettings, rng: np.random.Generator
) -> None:
    """Re-estimate the bank in place, by stochastic gradient ascent."""
    room = RIVALS.max_survivors + 2 * PER_CLASS + 1  # beside the rivals: the right class's, `other`'s and one real
    optimizer = _Optimizer(
        remainders=np.zeros(bank.emissions.shape, np.int8),
        squares=np.zeros(bank.emissions.shape, np.float32),
        rates=settings.rates * RATE * SCALE,
        is_trainable=settings.is_trainable,
        profiles=np.zeros(room, np.int64),
        scores=np.zeros(room),
    )
    codes = training.symbols.codes
    for _ in range(settings.rounds):
        chance = rng.random(codes.shape)
        noisy_codes = np.where(chance > 1 - settings.jitter, alphabet.neighbours(codes, rng), codes)
        noisy_codes[chance <= DROPOUT] = SILENT
        noisy = training._replace(symbols=training.symbols._replace(codes=noisy_codes))
        order = rng.permutation(len(training.classes))
        for start in range(0, len(order), SEQUENCES_PER_CALL):
            _train(bank, Search.of(bank), optimizer, noisy, order[start : start + SEQUENCES_PER_CALL])


@kernel
def _train(bank: Bank, search: Search, optimizer: _Optimizer, training: LabelledSymbols, order: Array) -> None:
    """One step for each of these sequences, unless its class already wins by far."""
    symbols, classes, weights = training
    for i in order:
        start, n = symbols.bounds[i], symbols.bounds[i + 1] - symbols.bounds[i]
        for t in range(n):
            search.sides[t] = symbols.sides[start + t]
            for channel in range(CHANNELS):
                search.codes[t, channel] = symbols.codes[start + t, channel]
            extend(bank, search, t, RIVALS.drop)
        add_length_scores(bank, search, n)
        if leader(bank, search, n) != classes[i] or not has_clear_lead(bank, search, n, MARGIN + RIVALS.beam):
            _learn_from(bank, search, optimizer, n, classes[i], weights[i])


@inline
def _learn_from(bank: Bank, search: Search, optimizer: _Optimizer, n: int, c: int, weight: float) -> None:
    """Follow the gradient for the sequence in the search, which is of class c."""
    profiles, scores, sides, codes = optimizer.profiles, optimizer.scores, search.sides[:n], search.codes[:n]
    right, count = _list_contenders(bank, search, n, c, profiles)

    among_right, among_all = IMPOSSIBLE, 0.0  # so far there is only the background
    if c == other_class(bank):  # then that is a right answer too
        among_right = among_all = -MARGIN
    for i in range(count):
        prefetch_emissions(bank, profiles[min(i + 1, count - 1)], codes)
        scores[i] = score(bank, profiles[i], sides, codes, False, search.trellis) + bank.length_scores[n, profiles[i]]
        if i < right:
            scores[i] -= MARGIN
            among_right = log_add(among_right, scores[i])
        among_all = log_add(among_all, scores[i])

    for i in range(count):
        posterior_if_right = math.exp(scores[i] - among_right) if i < right else 0.0
        gradient = posterior_if_right - math.exp(scores[i] - among_all)
        if abs(gradient) > MIN_GRADIENT and optimizer.is_trainable[profiles[i]]:
            _update_profile(bank, search, optimizer, n, profiles[i], gradient * weight)


@inline
def _list_contenders(bank: Bank, search: Search, n: int, c: int, profiles: Array) -> tuple[int, int]:
    """List the best profiles of class c, then its rivals. Returns how many of the first, and of both."""
    start, stop = bank.class_bounds[c], bank.class_bounds[c + 1]
    right = 0
    while right < PER_CLASS:
        key = best_between(search, n, start, stop)
        if key <= ELIMINATED:
            break
        profiles[right] = profile_of(key)
        eliminate(search, n, profiles[right], profiles[right] + 1)
        right += 1
    eliminate(search, n, start, stop)
    count = right
    for p in search.survivors[: select_survivors(bank, search, n, RIVALS, PER_CLASS)]:
        profiles[count] = p
        count += 1
    return right, count


@inline
def _update_profile(bank: Bank, search: Search, optimizer: _Optimizer, n: int, p: int, gradient: float) -> None:
    """Move the scores that profile p's best path uses."""
    bank.priors[p] += PRIOR_RATE * gradient
    bank.length_scores[n, p] += PRIOR_RATE * gradient
    t = 0
    for step in search.trellis.path[align(bank, p, search.sides[:n], search.codes[:n], search.trellis) :]:
        j, state = step[0] - 1, step[1]
        if is_match(state):
            for channel in range(CHANNELS):
                k = search.codes[t, channel]
                if k == SILENT:
                    continue
                optimizer.squares[p, k, j] += gradient * gradient
                change = optimizer.rates[channel] * gradient / math.sqrt(DAMPING + optimizer.squares[p, k, j])
                exact = min(
                    max(bank.emissions[p, k, j] + optimizer.remainders[p, k, j] / FINE + change, LOWEST), HIGHEST
                )
                packed = round(exact)
                optimizer.remainders[p, k, j] = round((exact - packed) * FINE)
                bank.emissions[p, k, j] = bank.ungapped[j, k, p] = packed
        if state != DELETE:
            t += 1
