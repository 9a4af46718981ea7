"""What profiles emit, and how counts of it become probabilities.

A symbol comes from one of two sides and has a codeword in each of `STREAMS` independent streams.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trafficd.records import Array, gather

STREAMS = 4
SILENT = 0  # the codeword of a stream that is not in use: certain in every state, so it scores nothing

NOVELTY = 2.0  # Witten-Bell: each distinct codeword seen stands for this many that were not
BACKGROUND_SHARE, BACKGROUND_COUNT = 0.05, 0.1
QUANTILES = 1024
NEVER = 1e-4  # the least odds of a codeword, when nothing else is smoothed


class Symbols(NamedTuple):
    """Many sequences end to end: sequence i is rows `bounds[i] : bounds[i + 1]`."""

    sides: Array
    codes: Array
    bounds: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @property
    def owners(self) -> Array:
        """The sequence of each symbol."""
        return np.repeat(np.arange(len(self.bounds) - 1), self.lengths)

    @property
    def positions(self) -> Array:
        """The place of each symbol in its sequence."""
        return np.asarray(np.arange(len(self.sides)) - np.repeat(self.bounds[:-1], self.lengths))

    def take(self, chosen: Array) -> "Symbols":
        rows, bounds = gather(self.bounds, chosen)
        return Symbols(self.sides[rows], self.codes[rows], bounds)


@dataclass(frozen=True)
class Alphabet:
    """The codewords. Those of one stream and side form a family, whose probabilities sum to one.

    Neighbouring codewords share a cell, and `spread[a, b]` is the odds that a count in cell a lends to cell b.
    Without `spread`, estimates are the plain frequencies.
    """

    background: Array
    family: Array
    cell: Array
    spread: Array | None = None
    floor: float = NEVER

    def __len__(self) -> int:
        return len(self.background)

    def narrowed(self, symbols: Symbols) -> tuple["Alphabet", Symbols, Array]:
        """Only the codewords that occur, the symbols renumbered to match, and each one's old number."""
        kept = np.union1d(symbols.codes, [SILENT])
        codes = np.searchsorted(kept, symbols.codes).astype(symbols.codes.dtype)
        cells, cell = np.unique(self.cell[kept], return_inverse=True)
        spread = None if self.spread is None else self.spread[np.ix_(cells, cells)]
        narrow = replace(self, background=self.background[kept], family=self.family[kept], cell=cell, spread=spread)
        return narrow, symbols._replace(codes=codes), kept

    def odds(self, counts: Array) -> Array:
        """Each row of counts as emission probabilities, divided by the background's."""
        members, family = self._members, self.family
        total = (counts @ members)[:, family]
        frequency = counts / np.maximum(total, 1e-300) / self.background
        if self.spread is None:
            return np.where(total > 0, (1 - self.floor) * frequency + self.floor, 1.0)
        in_cells = np.zeros((len(counts), len(self.spread)))
        rows, seen = np.nonzero(counts)
        np.add.at(in_cells, (rows, self.cell[seen]), counts[rows, seen] / total[rows, seen])
        distinct = (np.minimum(counts, 1) @ members)[:, family]
        exact = total / np.maximum(total + NOVELTY * distinct, 1e-300)
        vague = BACKGROUND_SHARE + (1 - BACKGROUND_SHARE) * BACKGROUND_COUNT / (total + BACKGROUND_COUNT)
        near = (in_cells @ self.spread)[:, self.cell]
        odds: Array = (1 - vague) * (exact * frequency + (1 - exact) * near) + vague
        odds[:, SILENT] = 1
        return odds

    def neighbours(self, codes: Array, rng: np.random.Generator) -> Array:
        """For each codeword, one drawn from those to which it lends its counts."""
        if self.spread is None:
            return codes
        neighbours: Array = self._quantiles[self.cell[codes], rng.integers(QUANTILES, size=codes.shape)]
        return neighbours

    @cached_property
    def _quantiles(self) -> Array:
        assert self.spread is not None
        totals = np.cumsum(self.spread[:, self.cell] * self.background, axis=1)
        steps = (np.arange(QUANTILES) + 0.5) / QUANTILES
        return np.array([np.searchsorted(total, steps * total[-1]) for total in totals], np.int32)

    @cached_property
    def _members(self) -> Array:
        return np.eye(self.family.max() + 1)[self.family]
