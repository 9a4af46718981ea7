"""The cascade: an ungapped score over all profiles as symbols arrive, then gapped scores for the few that survive.

It follows the filter pipeline of HMMER 3 (Eddy, "Accelerated profile HMM searches", 2011). The prefilter's recurrence
is one vector addition for each symbol:

    score[t + 1, p] = score[t, p] + the emissions of symbol t in column t + 1 of p + the transition into that column

A *key* is such a score, in nats times `SCALE`, above the number of its profile, so that one vector maximum finds both.
The background model, which scores zero, belongs to the bank's last class.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.core.jit import inline, int64
from trafficd.core.rows import Array, aligned_zeros
from trafficd.hmm.bank import (
    BLOCK,
    MAX_PROFILES,
    SCALE,
    SIDE_PAIRS,
    Bank,
    other_class,
    prefetch_emissions,
    score,
    transition_row,
)
from trafficd.hmm.symbols import CHANNELS
from trafficd.hmm.trellis import IMPOSSIBLE, Trellis, log_add

KEY_NAT = SCALE * MAX_PROFILES  # one nat, in a key
ELIMINATED = -(1 << 30)  # the key of a profile that is out of the running, with room below it for more additions

# By how far a profile's packed score is behind the best. Past 6 nats it would add under 0.3% of that to its class.
RELATIVE_ODDS = np.exp(-np.arange(6 * SCALE) / SCALE)


class Cascade(NamedTuple):
    """How hard the prefilter prunes. The defaults prune nothing."""

    lead: float = np.inf  # nats; a class this far ahead of every other is the answer
    drop: float = np.inf  # nats; a block of profiles this far behind is eliminated
    beam: float = np.inf  # nats; profiles within this of the best survive the prefilter
    max_survivors: int = MAX_PROFILES


class Search(NamedTuple):
    """The state of one search, reused for the next."""

    sides: Array  # [t]
    codes: Array  # [t, channel]
    keys: Array  # [n, profile], after n symbols
    peaks: Array  # [n, block]: its best key, or `ELIMINATED`, in which case its keys mean nothing
    survivors: Array  # profiles, the best first
    survivors_by_class: Array  # how many
    scores: Array  # by class, in nats
    trellis: Trellis

    @staticmethod
    def of(bank: Bank) -> "Search":
        """Before any symbol, each profile scores its prior."""
        length, _, width = bank.ungapped.shape
        profiles, classes = len(bank.priors), len(bank.class_bounds) - 1
        keys = np.full((length + 1, width), ELIMINATED, np.int32)
        keys[0, :profiles] = np.rint(bank.priors * SCALE) * MAX_PROFILES + np.arange(profiles)
        return Search(
            sides=aligned_zeros(length, np.int8),
            codes=aligned_zeros((length, CHANNELS), np.int32),
            keys=keys,
            peaks=keys.reshape(length + 1, -1, BLOCK).max(axis=2),
            survivors=aligned_zeros(profiles, np.int64),
            survivors_by_class=aligned_zeros(classes, np.int64),
            scores=aligned_zeros(classes),
            trellis=Trellis.of(length, length),
        )


@inline
def profile_of(key: int) -> int:
    return key % MAX_PROFILES


@inline
def _score_of(key: int) -> int:
    """In nats times `SCALE`."""
    return key // MAX_PROFILES


@inline
def _highest(keys: Array) -> int:
    """The maximum, kept in 32 bits so that it vectorises."""
    best = np.int32(ELIMINATED)
    for i in range(len(keys)):
        best = max(best, keys[i])
    return best  # type: ignore[return-value]


@inline
def _update_peak(search: Search, n: int, block: int) -> None:
    search.peaks[n, block] = _highest(search.keys[n][block * BLOCK : (block + 1) * BLOCK])


@inline
def extend(bank: Bank, search: Search, t: int, drop: float) -> None:
    """Add symbol t to the ungapped scores of the blocks that are within `drop` of the best."""
    table, codes = bank.ungapped[t], search.codes[t]
    a, b, c, d = table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]
    last_side = search.sides[t - 1] if t else 0
    step = table[transition_row(len(table) - SIDE_PAIRS, last_side, search.sides[t])]
    before, after = search.keys[t], search.keys[t + 1]
    floor = max(_highest(search.peaks[t]) - drop * KEY_NAT, ELIMINATED)
    for block in range(search.peaks.shape[1]):
        peak = np.int32(ELIMINATED)
        if search.peaks[t, block] > floor:
            for lane in range(BLOCK):
                p = np.uint64(block * BLOCK + lane)  # an unsigned index needs no test for wrapping, and so vectorises
                key = np.int32(before[p] + (a[p] + b[p] + c[p] + d[p] + step[p]) * MAX_PROFILES)
                after[p] = key
                peak = max(peak, key)
        search.peaks[t + 1, block] = peak


@inline
def add_length_scores(bank: Bank, search: Search, n: int) -> None:
    """That the sequence ends after n symbols is evidence too."""
    keys, length_scores = search.keys[n], bank.length_scores[n]
    for block in range(search.peaks.shape[1]):
        if search.peaks[n, block] > ELIMINATED:
            for p in range(block * BLOCK, min((block + 1) * BLOCK, len(length_scores))):
                keys[np.uint64(p)] += np.int32(length_scores[np.uint64(p)] * SCALE) * MAX_PROFILES
            _update_peak(search, n, block)


@inline
def best_between(search: Search, n: int, start: int, stop: int) -> int:
    """The best key after n symbols among profiles `start:stop`."""
    best = ELIMINATED
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        if search.peaks[n, block] > best:
            low, high = max(start, block * BLOCK), min(stop, (block + 1) * BLOCK)
            is_whole_block = high - low == BLOCK
            best = max(best, search.peaks[n, block] if is_whole_block else _highest(search.keys[n][low:high]))
    return best


@inline
def leader(bank: Bank, search: Search, n: int) -> int:
    """The class of the best profile after n symbols."""
    return int64(bank.classes[profile_of(_highest(search.peaks[n]))])


@inline
def has_clear_lead(bank: Bank, search: Search, n: int, lead: float) -> bool:
    """Whether a real class is so many nats ahead of every other class, and of the background."""
    top, c = _highest(search.peaks[n]), leader(bank, search, n)
    if top < lead * KEY_NAT or c == other_class(bank):
        return False
    before = best_between(search, n, 0, bank.class_bounds[c])
    after = best_between(search, n, bank.class_bounds[c + 1], len(bank.priors))
    return top - max(before, after) >= lead * KEY_NAT


@inline
def eliminate(search: Search, n: int, start: int, stop: int) -> None:
    """Take profiles `start:stop` out of the running."""
    for p in range(start, stop):
        search.keys[n, p] = ELIMINATED
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        if search.peaks[n, block] > ELIMINATED:
            _update_peak(search, n, block)


@inline
def select_survivors(bank: Bank, search: Search, n: int, cascade: Cascade, per_class: int) -> int:
    """Move the prefilter's best profiles to `search.survivors`, at most so many of a class, and return how many.

    The beam hangs from the best profile of a real class, and one such always survives.
    """
    for c in range(len(search.survivors_by_class)):
        search.survivors_by_class[c] = 0
    count, floor, has_real_class = 0, float(ELIMINATED), False
    while count < cascade.max_survivors or not has_real_class:
        key = _highest(search.peaks[n])
        if key <= floor:
            break
        p = profile_of(key)
        c = bank.classes[p]
        search.survivors[count] = p
        search.survivors_by_class[c] += 1
        count += 1
        if c != other_class(bank):
            has_real_class = True
            floor = max(floor, key - cascade.beam * KEY_NAT)
        if search.survivors_by_class[c] == per_class:
            eliminate(search, n, bank.class_bounds[c], bank.class_bounds[c + 1])
        else:
            eliminate(search, n, p, p + 1)
    return count


@inline
def score_classes(bank: Bank, search: Search, n: int, cascade: Cascade, summing: bool, ended: bool) -> None:
    """Fill `search.scores` after n symbols. A class's score is the logarithm of the sum of its profiles' odds.

    Survivors count with gaps. If the sequence has ended, the others count too, by their ungapped scores.
    """
    survivors, scores = search.survivors[: select_survivors(bank, search, n, cascade, MAX_PROFILES)], search.scores
    if ended:
        _sum_ungapped(bank, search, n)
    else:
        for c in range(len(scores)):
            scores[c] = IMPOSSIBLE
    scores[-1] = log_add(scores[-1], 0.0)  # the background

    sides, codes = search.sides[:n], search.codes[:n]
    if len(survivors):
        prefetch_emissions(bank, survivors[0], codes)
    for i, p in enumerate(survivors):
        if i + 1 < len(survivors):
            prefetch_emissions(bank, survivors[i + 1], codes)
        gapped = score(bank, p, sides, codes, summing, search.trellis)
        if ended:
            gapped += bank.length_scores[n, p]
        scores[bank.classes[p]] = log_add(scores[bank.classes[p]], gapped)


@inline
def _sum_ungapped(bank: Bank, search: Search, n: int) -> None:
    """Score each class by its profiles that are still in the running. Odds are summed relative to the best of all."""
    scores = search.scores
    for c in range(len(scores)):
        scores[c] = 0.0
    top = _score_of(_highest(search.peaks[n]))
    floor = max((top - len(RELATIVE_ODDS) + 1) * MAX_PROFILES, ELIMINATED + 1)
    for block in range(search.peaks.shape[1]):
        if search.peaks[n, block] >= floor:
            for key in search.keys[n][block * BLOCK : (block + 1) * BLOCK]:
                if key >= floor:
                    scores[bank.classes[profile_of(key)]] += RELATIVE_ODDS[top - _score_of(key)]
    for c in range(len(scores)):
        scores[c] = top / SCALE + math.log(scores[c]) if scores[c] else IMPOSSIBLE
