"""What profiles emit, and how counts of it become probabilities.

A symbol comes from one of two sides and has a codeword in each of `CHANNELS` channels, which are independent given
the state. Speech recognition calls this an HMM with multiple codebooks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array

CHANNELS = 4  # one for each feature of a burst. The scoring loops are written out for this many
SILENT = 0  # the codeword of a channel that is not in use: certain in every state, so it scores nothing

# Smoothing; see `Alphabet.odds`.
UNSEEN_PER_SEEN = 2.0  # Witten and Bell take 1, but flows of one capture repeat each other and seem too alike
BACKGROUND_SHARE = 0.05  # so that no one codeword can cost a profile more than 3 nats
BACKGROUND_COUNT = 0.1  # a pseudocount that makes a state with next to no data the background
UNSMOOTHED_FLOOR = 1e-4  # the least odds of a codeword without smoothing: just under what a bank can hold
QUANTILES = 1024  # steps in which `neighbours` draws: finer than the codewords that a cluster lends much to
TINY = 1e-300  # stands in for 0 as a divisor


class Symbols(NamedTuple):
    """Many sequences end to end: sequence i is rows `bounds[i] : bounds[i + 1]`."""

    sides: Array  # 0 or 1
    codes: Array  # [symbol, channel]
    bounds: Array

    @property
    def lengths(self) -> Array:
        """How many symbols each sequence has."""
        return np.diff(self.bounds)

    @property
    def owners(self) -> Array:
        """The sequence of each symbol."""
        return ragged.owners(self.bounds)

    @property
    def positions(self) -> Array:
        """The place of each symbol in its sequence."""
        return ragged.positions(self.bounds)

    def take(self, chosen: Array) -> "Symbols":
        """The sequences at these indices."""
        rows, bounds = ragged.select(self.bounds, chosen)
        return Symbols(self.sides[rows], self.codes[rows], bounds)


@dataclass(frozen=True)
class Alphabet:
    """The codewords. Those of one channel and side form a subalphabet, whose probabilities sum to one.

    Neighbouring codewords share a cluster, and `spread[a, b]` is the odds that a count in cluster a lends to cluster b.
    Without `spread`, estimates are the plain frequencies.
    """

    background: Array  # by codeword: its probability within its subalphabet, over all classes
    subalphabet: Array  # by codeword
    cluster: Array  # by codeword
    spread: Array | None = None
    floor: float = UNSMOOTHED_FLOOR

    def __len__(self) -> int:
        return len(self.background)

    def restricted_to(self, symbols: Symbols) -> tuple["Alphabet", Symbols, Array]:
        """Only the codewords that occur, the symbols renumbered to match, and each one's old number."""
        kept = np.union1d(symbols.codes, [SILENT])
        codes = np.searchsorted(kept, symbols.codes).astype(symbols.codes.dtype)
        clusters, cluster = np.unique(self.cluster[kept], return_inverse=True)
        spread = None if self.spread is None else self.spread[np.ix_(clusters, clusters)]
        narrow = replace(
            self, background=self.background[kept], subalphabet=self.subalphabet[kept], cluster=cluster, spread=spread
        )
        return narrow, symbols._replace(codes=codes), kept

    def odds(self, counts: Array) -> Array:
        """[state, codeword]: counts as emission probabilities, divided by the background's.

        Estimates are interpolated, as by Witten and Bell (1991). If a subalphabet has N counts of D codewords,

            seen = N / (N + UNSEEN_PER_SEEN * D)
            P = (1 - vague) * (seen * frequency + (1 - seen) * what neighbours lend) + vague * background

        So a state that always had one size trusts that size, and one whose sizes vary trusts their neighbourhood.
        """
        total = self._sum_by_subalphabet(counts)
        frequency = counts / np.maximum(total, TINY) / self.background
        if self.spread is None:
            return np.where(total > 0, (1 - self.floor) * frequency + self.floor, 1.0)

        in_clusters = np.zeros((len(counts), len(self.spread)))
        states, codes = np.nonzero(counts)
        np.add.at(in_clusters, (states, self.cluster[codes]), counts[states, codes] / total[states, codes])
        lent = (in_clusters @ self.spread)[:, self.cluster]

        distinct = self._sum_by_subalphabet(np.minimum(counts, 1))
        seen = total / np.maximum(total + UNSEEN_PER_SEEN * distinct, TINY)
        vague = BACKGROUND_SHARE + (1 - BACKGROUND_SHARE) * BACKGROUND_COUNT / (total + BACKGROUND_COUNT)
        odds: Array = (1 - vague) * (seen * frequency + (1 - seen) * lent) + vague
        odds[:, SILENT] = 1
        return odds

    def _sum_by_subalphabet(self, counts: Array) -> Array:
        """[state, codeword]: the state's total over that codeword's subalphabet."""
        return np.asarray((counts @ self._membership)[:, self.subalphabet])

    def neighbours(self, codes: Array, rng: np.random.Generator) -> Array:
        """For each codeword, one drawn from those to which it lends its counts."""
        if self.spread is None:
            return codes
        neighbours: Array = self._quantiles[self.cluster[codes], rng.integers(QUANTILES, size=codes.shape)]
        return neighbours

    @cached_property
    def _quantiles(self) -> Array:
        """[cluster, quantile]: the inverse distribution function of the codewords that the cluster lends to."""
        assert self.spread is not None
        totals = np.cumsum(self.spread[:, self.cluster] * self.background, axis=1)
        steps = (np.arange(QUANTILES) + 0.5) / QUANTILES
        return np.array([np.searchsorted(total, steps * total[-1]) for total in totals], np.int32)

    @cached_property
    def _membership(self) -> Array:
        """[codeword, subalphabet]: 1 where it belongs."""
        return np.eye(self.subalphabet.max() + 1)[self.subalphabet]
