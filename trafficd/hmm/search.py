"""The cascade: an ungapped score over all profiles as symbols arrive, then gapped scores for the few that survive.

A prefilter score is kept above the number of its profile, so that one vector maximum finds both.
The last class stands for "none of these", and the background model, which scores zero, belongs to it.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.hmm.bank import BLOCK, MAX_PROFILES, SCALE, Bank, fetch, score
from trafficd.hmm.symbols import STREAMS
from trafficd.hmm.trellis import IMPOSSIBLE, Trellis, combine
from trafficd.jit import inline
from trafficd.records import Array

NAT = SCALE * MAX_PROFILES  # in a key
DEAD = -(1 << 30)
FADING = np.exp(-np.arange(6 * SCALE) / SCALE)  # a profile further behind adds nothing to its class


class Cascade(NamedTuple):
    """All in nats, but for the count."""

    lead: float = np.inf  # a class this far ahead of every other is the answer
    drop: float = np.inf  # a block of profiles this far behind is eliminated
    beam: float = np.inf  # profiles within this of the best survive the prefilter
    most: int = MAX_PROFILES  # survivors


class Search(NamedTuple):
    """The state of one search, reused for the next. Row t of `keys` and `peaks` is after t symbols."""

    sides: Array
    codes: Array
    keys: Array
    peaks: Array  # the best key of each block
    survivors: Array
    taken: Array  # survivors by class
    scores: Array  # by class
    trellis: Trellis

    @staticmethod
    def of(bank: Bank) -> "Search":
        length, _, width = bank.ungapped.shape
        keys = np.full((length + 1, width), DEAD, np.int32)
        profiles, classes = len(bank.priors), len(bank.first) - 1
        keys[0, :profiles] = np.rint(bank.priors * SCALE) * MAX_PROFILES + np.arange(profiles)
        return Search(
            np.zeros(length, np.int8),
            np.zeros((length, STREAMS), np.int32),
            keys,
            keys.reshape(length + 1, -1, BLOCK).max(axis=2),
            np.zeros(profiles, np.int64),
            np.zeros(classes, np.int64),
            np.zeros(classes),
            Trellis.of(length, length),
        )


@inline
def _highest(keys: Array) -> int:
    best = np.int32(DEAD)
    for i in range(len(keys)):
        best = max(best, keys[i])
    return best  # type: ignore[return-value]


@inline
def extend(bank: Bank, search: Search, t: int, drop: float) -> None:
    """Add symbol t to the ungapped scores of the blocks that still have a chance."""
    table, codes = bank.ungapped[t], search.codes[t]
    a, b, c, d = table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]
    step = table[len(table) - 4 + (2 * search.sides[t - 1] if t else 0) + search.sides[t]]
    before, after = search.keys[t], search.keys[t + 1]
    floor = max(_highest(search.peaks[t]) - drop * NAT, DEAD)
    for block in range(search.peaks.shape[1]):
        peak = np.int32(DEAD)
        if search.peaks[t, block] > floor:
            for lane in range(BLOCK):
                p = np.uint64(block * BLOCK + lane)
                key = np.int32(before[p] + (a[p] + b[p] + c[p] + d[p] + step[p]) * MAX_PROFILES)
                after[p] = key
                peak = max(peak, key)
        search.peaks[t + 1, block] = peak


@inline
def conclude(bank: Bank, search: Search, n: int) -> None:
    """That the sequence stops after n symbols is evidence too."""
    keys, stops = search.keys[n], bank.stops[n]
    for block in range(search.peaks.shape[1]):
        if search.peaks[n, block] > DEAD:
            for p in range(block * BLOCK, min((block + 1) * BLOCK, len(stops))):
                keys[np.uint64(p)] += np.int32(stops[np.uint64(p)] * SCALE) * MAX_PROFILES
            search.peaks[n, block] = _highest(keys[block * BLOCK : (block + 1) * BLOCK])


@inline
def best_between(search: Search, n: int, start: int, stop: int) -> int:
    """The best key after n symbols among live profiles `start:stop`."""
    best = DEAD
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        if search.peaks[n, block] > best:
            low, high = max(start, block * BLOCK), min(stop, (block + 1) * BLOCK)
            best = max(best, search.peaks[n, block] if high - low == BLOCK else _highest(search.keys[n][low:high]))
    return best


@inline
def leader(bank: Bank, search: Search, n: int) -> int:
    return bank.classes[_highest(search.peaks[n]) % MAX_PROFILES]  # type: ignore[no-any-return]


@inline
def clearly_ahead(bank: Bank, search: Search, n: int, lead: float) -> bool:
    top, c = _highest(search.peaks[n]), leader(bank, search, n)
    if top < lead * NAT or c == len(bank.first) - 2:
        return False
    before = best_between(search, n, 0, bank.first[c])
    after = best_between(search, n, bank.first[c + 1], len(bank.priors))
    return top - max(before, after) >= lead * NAT


@inline
def strike(search: Search, n: int, start: int, stop: int) -> None:
    """Take profiles out of the running."""
    for p in range(start, stop):
        search.keys[n, p] = DEAD
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        if search.peaks[n, block] > DEAD:
            search.peaks[n, block] = _highest(search.keys[n][block * BLOCK : (block + 1) * BLOCK])


@inline
def shortlist(bank: Bank, search: Search, n: int, cascade: Cascade, per_class: int) -> int:
    """List the prefilter's survivors and return how many. The beam hangs from the best profile of a real class."""
    none = len(bank.first) - 2
    for c in range(none + 1):
        search.taken[c] = 0
    count, floor = 0, float(DEAD)
    while count < cascade.most or floor == DEAD:
        key = _highest(search.peaks[n])
        if key <= floor:
            break
        p = key % MAX_PROFILES
        c = bank.classes[p]
        search.survivors[count] = p
        search.taken[c] += 1
        count += 1
        if c != none:
            floor = max(floor, key - cascade.beam * NAT, DEAD + 1)
        if search.taken[c] == per_class:
            strike(search, n, bank.first[c], bank.first[c + 1])
        else:
            strike(search, n, p, p + 1)
    return count


@inline
def rank(bank: Bank, search: Search, n: int, cascade: Cascade, summing: bool, stopped: bool) -> None:
    """Fill `search.scores` after n symbols: survivors count with gaps and, if it stopped, the rest without."""
    survivors, scores = search.survivors[: shortlist(bank, search, n, cascade, MAX_PROFILES)], search.scores
    for c in range(len(scores)):
        scores[c] = 0.0
    top = _highest(search.peaks[n]) // MAX_PROFILES
    floor = max((top - len(FADING) + 1) * MAX_PROFILES, DEAD + 1)
    for block in range(search.peaks.shape[1] if stopped else 0):
        for key in search.keys[n][block * BLOCK : (block + 1) * BLOCK if search.peaks[n, block] >= floor else 0]:
            if key >= floor:
                scores[bank.classes[key % MAX_PROFILES]] += FADING[top - key // MAX_PROFILES]
    for c in range(len(scores)):
        scores[c] = top / SCALE + math.log(scores[c]) if scores[c] else IMPOSSIBLE
    scores[-1] = combine(scores[-1], 0.0, True)

    for i, p in enumerate(survivors):
        for ahead in survivors[i + 1 if i else 0 : i + 2]:
            fetch(bank, ahead, search.codes[:n])
        gapped = score(bank, p, search.sides[:n], search.codes[:n], summing, search.trellis)
        gapped += bank.stops[n, p] if stopped else 0.0
        scores[bank.classes[p]] = combine(scores[bank.classes[p]], gapped, True)
