"""Profiles as they are scored: log-odds packed into bytes, many profiles to a class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trafficd.hmm.profile import Profile
from trafficd.hmm.symbols import STREAMS
from trafficd.hmm.trellis import DELETE, INSERT, Trellis, forward, trace, viterbi
from trafficd.jit import inline, kernel, prefetch, routine
from trafficd.records import Array

SCALE = 16  # a byte counts sixteenths of a nat
LOWEST, HIGHEST = -127, 127
BLOCK = 64  # profiles that the prefilter scores, and drops, together
MAX_PROFILES = 4096
MAX_CELLS = 1 << 29


class Member(NamedTuple):
    """One profile of a mixture."""

    share: float
    profile: Profile
    stops: Array  # [n]: the odds that a sequence has exactly n symbols, against the background


class Bank(NamedTuple):
    """Class c owns profiles `first[c] : first[c + 1]`."""

    first: Array
    lengths: Array
    priors: Array
    stops: Array  # [n, profile], in nats
    moves: Array  # [profile, column, from, to], in nats
    emissions: Array  # [profile, codeword, column - 1], in bytes
    # Derived from those:
    classes: Array
    ungapped: Array  # [position, codeword, profile]; after the codewords, a row for each pair of sides

    @staticmethod
    def pack(first: Array, lengths: Array, priors: Array, stops: Array, moves: Array, emissions: Array) -> "Bank":
        profiles, codewords, columns = emissions.shape
        ungapped = np.zeros((columns, codewords + 4, -(-profiles // BLOCK) * BLOCK), np.int8)
        _transpose(emissions, ungapped)
        for t in range(columns):
            for was, side in np.ndindex(2, 2):
                source = np.where(t > lengths, INSERT, was if t else DELETE)
                step = moves[np.arange(profiles), np.minimum(t, lengths), source, np.where(t < lengths, side, INSERT)]
                ungapped[t, codewords + 2 * was + side, :profiles] = quantize(step)
        classes = np.repeat(np.arange(len(first) - 1), np.diff(first))
        return Bank(first, lengths, priors, stops, moves, emissions, classes, ungapped)

    @staticmethod
    def of(mixtures: Sequence[Sequence[Member]], columns: int, weight: float = 1.0) -> "Bank":
        """From a mixture for each class, with all scores times `weight`."""
        shares, profiles, stops = zip(*(member for mixture in mixtures for member in mixture), strict=True)
        moves = np.full((len(profiles), columns + 1, 4, 4), -np.inf, np.float32)
        emissions = np.zeros((len(profiles), profiles[0].odds.shape[1], columns), np.int8)
        for p, profile in enumerate(profiles):
            steps, scores = profile.scores
            moves[p, : len(steps)] = steps * weight
            emissions[p, :, : len(profile)] = quantize(scores * weight).T
        first, lengths = np.cumsum([0, *map(len, mixtures)]), np.array([len(profile) for profile in profiles])
        return Bank.pack(
            first, lengths, np.log(shares) * weight, np.log(np.column_stack(stops)) * weight, moves, emissions
        )

    def scaled(self, codewords: Array, rest: float, gap_cost: float) -> "Bank":
        """With each codeword's scores times its factor, all others times `rest`, and a further cost to open a gap."""
        emissions = np.stack([quantize(profile * (codewords[:, None] / SCALE)) for profile in self.emissions])
        moves = self.moves * np.float32(rest)
        inside = np.arange(moves.shape[1]) < self.lengths[:, None]  # running past the last column is no gap
        moves[:, :, :INSERT, INSERT:] -= np.float32(gap_cost) * inside[:, :, None, None]
        moves[:, 0, DELETE, INSERT:] -= np.float32(gap_cost)
        return Bank.pack(self.first, self.lengths, self.priors * rest, self.stops * rest, moves, emissions)


def quantize(nats: Array) -> Array:
    packed: Array = np.rint(np.clip(nats * SCALE, LOWEST, HIGHEST)).astype(np.int8)
    return packed


@kernel
def _transpose(emissions: Array, ungapped: Array) -> None:
    profiles, codewords, columns = emissions.shape
    for start in range(0, profiles, BLOCK):
        for k in range(codewords):
            for p in range(start, min(start + BLOCK, profiles)):
                for j in range(columns):
                    ungapped[j, k, p] = emissions[p, k, j]


@inline
def fetch(bank: Bank, p: int, codes: Array) -> None:
    """Scoring waits mostly on memory, so ask early for what it will read."""
    _, codewords, columns = bank.emissions.shape
    for t in range(len(codes)):
        for stream in range(STREAMS):
            prefetch(bank.emissions, (p * codewords + codes[t, stream]) * columns)


@inline
def score(bank: Bank, p: int, sides: Array, codes: Array, summing: bool, trellis: Trellis) -> float:
    """The log-odds of a sequence under profile p, gaps and all."""
    emissions = bank.emissions[p]
    for t in range(len(sides)):
        a, b, c, d = emissions[codes[t, 0]], emissions[codes[t, 1]], emissions[codes[t, 2]], emissions[codes[t, 3]]
        for j in range(bank.lengths[p]):
            trellis.match[t, j] = (a[j] + b[j] + c[j] + d[j]) / SCALE
    moves = bank.moves[p][: bank.lengths[p] + 1]
    return bank.priors[p] + (forward(trellis, moves, sides) if summing else viterbi(trellis, moves, sides))  # type: ignore[no-any-return]


@routine
def align(bank: Bank, p: int, sides: Array, codes: Array, trellis: Trellis) -> int:
    """Find the best path through profile p. Returns where it starts in `trellis.path`."""
    score(bank, p, sides, codes, False, trellis)
    return trace(trellis, bank.moves[p][: bank.lengths[p] + 1], sides)
