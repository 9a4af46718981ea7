"""Drawing sequences from a bank's profiles.

A bank holds odds against a background, which older models did not keep. That is about the mean of what the profiles
emit, so it can be roughly found again as a fixed point.
"""

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array
from trafficd.hmm.bank import SCALE, Bank
from trafficd.hmm.symbols import CHANNELS, Symbols
from trafficd.hmm.trellis import DELETE, IMPOSSIBLE, INSERT, MATCHES, SIDE_ODDS, STATES

# The background need only be roughly right, so these two bound the time spent on it.
BACKGROUND_ROUNDS = 12
MAX_STATES = 2000  # that are averaged
EVEN_SHARE = 0.2  # of it is spread over all codewords, since the fixed point starves the rare ones

LAST_RESORT = -1e4  # nats; a walk can always insert, if nothing else is open to it
MIN_SCORE = -300  # nats below the best; keeps odds above zero
ONLY_INSERT = np.where(np.arange(STATES) == INSERT, 0, IMPOSSIBLE)
UNMATCHED = -1


def _odds(scores: Array) -> Array:
    """Along the last axis, relative to the best."""
    return np.asarray(np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), MIN_SCORE)))


def recover_background(odds: Array) -> Array:
    """From odds[state, outcome], the b that solves: b = the mean over states of odds * b / sum(odds * b)."""
    background = np.ones(odds.shape[1])
    for _ in range(BACKGROUND_ROUNDS):
        background *= (1 / (odds @ background)) @ odds / len(odds)
    return background


def _draw(weights: Array, rng: np.random.Generator) -> Array:
    """An outcome for each row."""
    totals = np.cumsum(weights, axis=1)
    return np.asarray((totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1))


class Sampler:
    """Runs a bank's profiles as the generative models that they were trained as."""

    def __init__(
        self,
        bank: Bank,
        subalphabets: dict[tuple[int, int], Array],
        weights: Array,
        background: Array,
        alternating: bool,
    ) -> None:
        """`subalphabets` has the codewords of each channel and side.

        `weights` has what the scores were multiplied by: each channel's, and last that of all the other scores.
        `background` is by codeword, or empty. `alternating` forbids two symbols in a row from one side.
        """
        self._bank = bank
        self._subalphabets = subalphabets
        self._channel_weights, self._weight = weights[:CHANNELS], weights[CHANNELS]
        self._alternating = alternating

        self.background = background.astype(float) if len(background) else self._recover_background()
        length_odds = _odds(bank.length_scores[1:].T / self._weight)
        self._length_weights = length_odds * recover_background(length_odds)  # [profile, length - 1]

    def _recover_background(self) -> Array:
        bank, background = self._bank, np.ones(self._bank.emissions.shape[1])
        profiles, columns = np.nonzero(np.arange(bank.emissions.shape[2]) < bank.columns[:, None])
        likelier_side = bank.transitions[profiles, columns, :, MATCHES].max(axis=1).argmax(axis=1)
        for (channel, side), codewords in self._subalphabets.items():
            states = np.flatnonzero(likelier_side == side) if side in likelier_side else np.arange(len(profiles))
            states = states[:: len(states) // MAX_STATES + 1]
            found = recover_background(self._emission_odds(profiles[states], columns[states], channel, side))
            background[codewords] = (1 - EVEN_SHARE) * found / found.sum() + EVEN_SHARE / len(codewords)
        return background

    def _emission_odds(self, profiles: Array, columns: Array, channel: int, side: int) -> Array:
        """[state, codeword of this channel and side], for the match states in these columns of these profiles."""
        scores = self._bank.emissions[profiles[:, None], self._subalphabets[channel, side], columns[:, None]]
        return _odds(scores / (SCALE * self._channel_weights[channel]))

    def draw(self, c: int, count: int, rng: np.random.Generator) -> Symbols:
        """Sequences of class c: for each a profile, then a length, then a path, and then the codewords."""
        own = np.arange(self._bank.class_bounds[c], self._bank.class_bounds[c + 1])
        shares = _odds(self._bank.priors[own] / self._weight)
        profiles = rng.choice(own, count, p=shares / shares.sum())
        lengths = 1 + _draw(self._length_weights[profiles], rng)
        sides, columns = self._walk(profiles, lengths, rng)

        profiles, codes = np.repeat(profiles, lengths), np.zeros((len(sides), CHANNELS), np.int32)
        for (channel, side), codewords in self._subalphabets.items():
            mine = np.flatnonzero(sides == side)
            if_matched = self._emission_odds(profiles[mine], columns[mine], channel, side)
            odds = np.where(columns[mine, None] == UNMATCHED, 1, if_matched)
            codes[mine, channel] = codewords[_draw(odds * self.background[codewords], rng)]
        return Symbols(sides, codes, ragged.bounds_of(lengths))

    def _walk(self, profiles: Array, lengths: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Walk all the profiles in step. Returns each symbol's side, and its column less one or `UNMATCHED`."""
        sides, matched = np.zeros((2, len(profiles), lengths.max()), int)
        column, emitted = np.zeros((2, len(profiles)), int)
        state = np.full(len(profiles), DELETE)
        while len(going := np.flatnonzero(emitted < lengths)):
            scores = self._bank.transitions[profiles[going], column[going], state[going]] / self._weight
            scores[:, MATCHES] -= SIDE_ODDS
            scores[:, INSERT] = np.maximum(scores[:, INSERT], LAST_RESORT)
            scores[column[going] == self._bank.columns[profiles[going]]] = ONLY_INSERT
            must_turn = self._alternating & (emitted[going] > 0)
            last_side = sides[going, emitted[going] - 1]
            scores[must_turn, last_side[must_turn]] = IMPOSSIBLE

            step = _draw(_odds(scores), rng)
            is_match = (step != INSERT) & (step != DELETE)
            side_if_inserted = np.where(must_turn, 1 - last_side, rng.integers(2, size=len(going)))
            # What a delete writes here, the next step overwrites.
            sides[going, emitted[going]] = np.where(is_match, step, side_if_inserted)
            matched[going, emitted[going]] = np.where(is_match, column[going], UNMATCHED)
            state[going] = step
            column[going] += step != INSERT
            emitted[going] += step != DELETE
        kept = np.arange(lengths.max()) < lengths[:, None]
        return sides[kept], matched[kept]
