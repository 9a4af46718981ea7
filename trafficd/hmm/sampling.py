"""Drawing sequences from a bank's profiles.

A bank holds odds against a background that it does not keep. The background is about the mean of what the profiles
emit, so it can be found again as a fixed point.
"""

import numpy as np

from trafficd.hmm.bank import SCALE, Bank
from trafficd.hmm.symbols import STREAMS, Symbols
from trafficd.hmm.trellis import DELETE, IMPOSSIBLE, INSERT, SIDE_ODDS
from trafficd.records import Array

ROUNDS, STATES_SEEN = 12, 2000
LAST_RESORT = -1e4  # a walk can always insert, if nothing else is open to it
ONLY_INSERT = np.where(np.arange(4) == INSERT, 0, IMPOSSIBLE)


def _odds(scores: Array) -> Array:
    return np.asarray(np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -300)))


def _background(odds: Array) -> Array:
    """[state, outcome] to [outcome]."""
    background = np.ones(odds.shape[1])
    for _ in range(ROUNDS):
        background *= (1 / (odds @ background)) @ odds / len(odds)
    return background


def _draw(weights: Array, rng: np.random.Generator) -> Array:
    """An outcome for each row."""
    totals = np.cumsum(weights, axis=1)
    return np.asarray((totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1))


class Sampler:
    def __init__(self, bank: Bank, families: dict[tuple[int, int], Array], weights: Array, alternating: bool) -> None:
        """`families` has the codewords of each stream and side, and `weights` what the scores were multiplied by:
        each stream's, and last the rest's. `alternating` forbids two symbols in a row from one side.
        """
        self._bank, self._families, self._weights, self._alternating = bank, families, weights, alternating
        profiles, columns = np.nonzero(np.arange(bank.emissions.shape[2]) < bank.lengths[:, None])
        likelier = bank.moves[profiles, columns, :, :INSERT].max(axis=1).argmax(axis=1)
        self._backgrounds = {}
        for stream, side in families:
            states = np.flatnonzero(likelier == side) if side in likelier else np.arange(len(profiles))
            states = states[:: len(states) // STATES_SEEN + 1]
            self._backgrounds[stream, side] = _background(
                self._emitted(profiles[states], columns[states], stream, side)
            )
        stops = _odds(bank.stops[1:].T / weights[STREAMS])
        self._lengths = stops * _background(stops)

    def _emitted(self, profiles: Array, columns: Array, stream: int, side: int) -> Array:
        scores = self._bank.emissions[profiles[:, None], self._families[stream, side], columns[:, None]]
        return _odds(scores / (SCALE * self._weights[stream]))

    def draw(self, c: int, count: int, rng: np.random.Generator) -> Symbols:
        """Sequences of class c."""
        own = np.arange(*self._bank.first[c : c + 2])
        shares = _odds(self._bank.priors[own] / self._weights[STREAMS])
        profiles = rng.choice(own, count, p=shares / shares.sum())
        lengths = 1 + _draw(self._lengths[profiles], rng)
        kept = np.arange(lengths.max()) < lengths[:, None]
        sides, columns = (table[kept] for table in self._walk(profiles, lengths, rng))
        profiles, codes = np.repeat(profiles, lengths), np.zeros((len(sides), STREAMS), np.int32)
        for (stream, side), family in self._families.items():
            mine = np.flatnonzero(sides == side)
            odds = np.where(columns[mine, None] < 0, 1, self._emitted(profiles[mine], columns[mine], stream, side))
            codes[mine, stream] = family[_draw(odds * self._backgrounds[stream, side], rng)]
        return Symbols(sides, codes, np.append(0, np.cumsum(lengths)))

    def _walk(self, profiles: Array, lengths: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """[sequence, symbol]: its side, and the column that matched it, or -1 for an insert."""
        sides, matched = np.zeros((2, len(profiles), lengths.max()), int)
        column, done = np.zeros((2, len(profiles)), int)
        state = np.full(len(profiles), DELETE)
        while len(going := np.flatnonzero(done < lengths)):
            moves = self._bank.moves[profiles[going], column[going], state[going]] / self._weights[STREAMS]
            moves[:, :INSERT] -= SIDE_ODDS
            moves[:, INSERT] = np.maximum(moves[:, INSERT], LAST_RESORT)
            moves[column[going] == self._bank.lengths[profiles[going]]] = ONLY_INSERT
            turning = self._alternating & (done[going] > 0)
            was = sides[going, done[going] - 1]
            moves[turning, was[turning]] = IMPOSSIBLE
            step = state[going] = _draw(_odds(moves), rng)
            inserted = np.where(turning, 1 - was, rng.integers(2, size=len(going)))
            sides[going, done[going]] = np.where(step < INSERT, step, inserted)
            matched[going, done[going]] = np.where(step < INSERT, column[going], -1)
            column[going] += step != INSERT
            done[going] += step != DELETE
        return sides, matched
