"""Profiles as they are scored: log-odds packed into bytes, many profiles to a class.

As with HMMER's optimized profiles, this is built from the trained probabilities, and laid out for vector instructions.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from trafficd.core import ragged
from trafficd.core.jit import inline, kernel, prefetch, routine
from trafficd.core.rows import Array
from trafficd.hmm.profile import Profile
from trafficd.hmm.symbols import CHANNELS
from trafficd.hmm.trellis import DELETE, GAPS, INSERT, MATCHES, STATES, Trellis, forward, traceback, viterbi

SCALE = 16  # a byte counts sixteenths of a nat, which gives it a range of 8 nats either way
LOWEST, HIGHEST = -127, 127
BLOCK = 64  # profiles that the prefilter scores, and drops, together: one cache line of bytes
MAX_PROFILES = 4096  # a profile's number takes 12 bits of the prefilter's 32-bit keys
MAX_EMISSIONS = 1 << 29  # bytes; training needs ten times as much memory as this
SIDE_PAIRS = 4

Side = TypeVar("Side", int, Array)


class Component(NamedTuple):
    """One profile of a mixture."""

    share: float  # its prior probability
    profile: Profile
    length_odds: Array  # [n]: that a sequence has exactly n symbols, against the background


class Bank(NamedTuple):
    """Class c owns profiles `class_bounds[c] : class_bounds[c + 1]`. The last class stands for "none of these"."""

    class_bounds: Array
    columns: Array  # by profile: how many it has
    priors: Array  # by profile, in nats
    length_scores: Array  # [n, profile], in nats
    transitions: Array  # [profile, column, from, to], in nats
    emissions: Array  # [profile, codeword, column - 1], packed: in nats times `SCALE`
    # Derived from those:
    classes: Array  # by profile
    ungapped: Array  # [position, row, profile], packed: a row for each codeword, and then see `transition_row`

    @staticmethod
    def pack(
        class_bounds: Array, columns: Array, priors: Array, length_scores: Array, transitions: Array, emissions: Array
    ) -> "Bank":
        """Add the derived arrays. The ungapped path matches symbol t in column t + 1, and past the last one inserts."""
        profiles, codewords, length = emissions.shape
        blocks = (profiles + BLOCK - 1) // BLOCK
        ungapped = np.zeros((length, codewords + SIDE_PAIRS, blocks * BLOCK), np.int8)
        _transpose(emissions, ungapped)
        for t in range(length):
            for last_side, side in np.ndindex(2, 2):
                source = np.where(t > columns, INSERT, last_side if t else DELETE)
                target = np.where(t < columns, side, INSERT)
                scores = transitions[np.arange(profiles), np.minimum(t, columns), source, target]
                ungapped[t, transition_row(codewords, last_side, side), :profiles] = to_bytes(scores)
        classes = ragged.owners(class_bounds)
        return Bank(class_bounds, columns, priors, length_scores, transitions, emissions, classes, ungapped)

    @staticmethod
    def of(mixtures: Sequence[Sequence[Component]], length: int, weight: float = 1.0) -> "Bank":
        """From a mixture for each class, for sequences of up to `length` symbols, with all scores times `weight`."""
        shares, profiles, length_odds = zip(*(component for mixture in mixtures for component in mixture), strict=True)
        transitions = np.full((len(profiles), length + 1, STATES, STATES), -np.inf, np.float32)
        emissions = np.zeros((len(profiles), profiles[0].odds.shape[1], length), np.int8)
        for p, profile in enumerate(profiles):
            its_transitions, its_emissions = profile.scores
            transitions[p, : len(profile) + 1] = its_transitions * weight
            emissions[p, :, : len(profile)] = to_bytes(its_emissions * weight).T
        return Bank.pack(
            class_bounds=ragged.bounds_of([len(mixture) for mixture in mixtures]),
            columns=np.array([len(profile) for profile in profiles]),
            priors=np.log(shares) * weight,
            length_scores=np.log(np.column_stack(length_odds)) * weight,
            transitions=transitions,
            emissions=emissions,
        )

    def reweighted(self, by_codeword: Array, rest: float, gap_cost: float) -> "Bank":
        """With each codeword's scores times its factor, all others times `rest`, and a further cost to open a gap."""
        emissions = np.stack([to_bytes(profile * (by_codeword[:, None] / SCALE)) for profile in self.emissions])
        transitions = self.transitions * np.float32(rest)
        inside = np.arange(transitions.shape[1]) < self.columns[:, None]  # running past the last column is no gap
        transitions[:, :, MATCHES, GAPS] -= np.float32(gap_cost) * inside[:, :, None, None]
        transitions[:, 0, DELETE, GAPS] -= np.float32(gap_cost)  # from the start
        priors, length_scores = self.priors * rest, self.length_scores * rest
        return Bank.pack(self.class_bounds, self.columns, priors, length_scores, transitions, emissions)

    def extended(self, places: Array, added: "Bank") -> tuple["Bank", Array]:
        """Our profiles and another bank's, in which our class c is `places[c]`. And by profile, whether it is added."""
        classes = np.concatenate((places[self.classes], added.classes))
        order = np.argsort(classes, kind="stable")
        joined = Bank.pack(
            class_bounds=ragged.bounds_of(np.bincount(classes, minlength=len(added.class_bounds) - 1)),
            columns=np.concatenate((self.columns, added.columns))[order],
            priors=np.concatenate((self.priors, added.priors))[order],
            length_scores=np.hstack((self.length_scores, added.length_scores)).take(order, axis=1),
            transitions=np.concatenate((self.transitions, added.transitions))[order],
            emissions=np.concatenate((self.emissions, added.emissions))[order],
        )
        return joined, order >= len(self.classes)


def to_bytes(nats: Array) -> Array:
    """Scores rounded and clipped to what a byte holds."""
    packed: Array = np.rint(np.clip(nats * SCALE, LOWEST, HIGHEST)).astype(np.int8)
    return packed


@kernel
def _transpose(emissions: Array, ungapped: Array) -> None:
    """Block by block, which stays in cache where numpy's transposition does not."""
    profiles, codewords, columns = emissions.shape
    for start in range(0, profiles, BLOCK):
        for k in range(codewords):
            for p in range(start, min(start + BLOCK, profiles)):
                for j in range(columns):
                    ungapped[j, k, p] = emissions[p, k, j]


@inline
def transition_row(codewords: int, last_side: Side, side: Side) -> Side:
    """The row of `Bank.ungapped` that scores the step from a symbol of one side to the next symbol."""
    row: Side = codewords + 2 * last_side + side
    return row


@inline
def other_class(bank: Bank) -> int:
    """The class that stands for "none of these"."""
    return len(bank.class_bounds) - 2


@inline
def prefetch_emissions(bank: Bank, p: int, codes: Array) -> None:
    """Scoring waits mostly on memory, so ask early for what it will read."""
    _, codewords, columns = bank.emissions.shape
    for t in range(len(codes)):
        for channel in range(CHANNELS):
            prefetch(bank.emissions, (p * codewords + codes[t, channel]) * columns)


@inline
def score(bank: Bank, p: int, sides: Array, codes: Array, summing: bool, trellis: Trellis) -> float:
    """The log-odds of a sequence under profile p, gaps and all, with its prior but without its length's score."""
    emissions = bank.emissions[p]
    for t in range(len(sides)):
        a, b, c, d = emissions[codes[t, 0]], emissions[codes[t, 1]], emissions[codes[t, 2]], emissions[codes[t, 3]]
        for j in range(bank.columns[p]):
            trellis.match[t, j] = (a[j] + b[j] + c[j] + d[j]) / SCALE
    transitions = bank.transitions[p][: bank.columns[p] + 1]
    of_paths = forward(trellis, transitions, sides) if summing else viterbi(trellis, transitions, sides)
    return float(bank.priors[p] + of_paths)


@routine
def align(bank: Bank, p: int, sides: Array, codes: Array, trellis: Trellis) -> int:
    """Find the best path through profile p. Returns where it starts in `trellis.path`."""
    score(bank, p, sides, codes, False, trellis)
    return traceback(trellis, bank.transitions[p][: bank.columns[p] + 1], sides)
