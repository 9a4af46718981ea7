"""Splitting a class's sequences into the several ways in which it behaves."""

import numpy as np

from trafficd.hmm.symbols import Alphabet, Symbols
from trafficd.jit import kernel
from trafficd.records import Array

ROUNDS = 5
ALIKE = 0.1  # sequences this close to a seed never become another
WRONG_SIDE = 0.02


def cluster(symbols: Symbols, weights: Array, alphabet: Alphabet, most: int, rng: np.random.Generator) -> list[Array]:
    """The members of at most `most` clusters, by hard EM on ungapped profiles of the first stream."""
    alphabet, symbols, _ = alphabet.narrowed(symbols._replace(codes=symbols.codes[:, :1]))
    length, positions, owners = int(symbols.lengths.max()), symbols.positions, symbols.owners
    members = np.full(len(weights), -1)
    seeds = _seeds(symbols, weights, alphabet, most, rng)
    members[seeds] = np.arange(len(seeds))
    for _ in range(ROUNDS):
        placed = members[owners] >= 0
        counts = np.zeros((len(seeds), length, len(alphabet)))
        sides = np.full((len(seeds), length, 2), WRONG_SIDE)
        where = members[owners][placed], positions[placed]
        np.add.at(counts, (*where, symbols.codes[placed, 0]), weights[owners][placed])
        np.add.at(sides, (*where, symbols.sides[placed]), weights[owners][placed])
        emissions = np.log(alphabet.odds(counts.reshape(-1, len(alphabet)))).reshape(counts.shape)
        scores = np.zeros((len(weights), len(seeds)))
        add_ungapped(
            scores, np.ascontiguousarray(emissions.transpose(1, 2, 0)), symbols.codes[:, 0].astype(int), symbols.bounds
        )
        shares = np.log(sides / sides.sum(axis=2, keepdims=True))
        add_ungapped(scores, np.ascontiguousarray(shares.transpose(1, 2, 0)), symbols.sides.astype(int), symbols.bounds)
        members = scores.argmax(axis=1)
    return [np.flatnonzero(members == k) for k in np.unique(members)]


def _seeds(symbols: Symbols, weights: Array, alphabet: Alphabet, most: int, rng: np.random.Generator) -> list[int]:
    """As in k-means++, each seed is drawn by its distance from those before, until no sequence is far."""
    cells = np.full((len(weights), symbols.lengths.max()), -1)
    cells[symbols.owners, symbols.positions] = alphabet.cell[symbols.codes[:, 0]]
    likeness = np.eye(alphabet.cell.max() + 1) if alphabet.spread is None else alphabet.spread
    unlikeness = 1 - np.minimum(likeness / likeness.diagonal()[:, None], 1)
    seeds: list[int] = []
    distance = np.ones(len(weights))
    while len(seeds) < most and distance.any():
        seeds.append(int(rng.choice(len(weights), p=weights * distance / (weights @ distance))))
        seed = cells[seeds[-1]]
        apart = np.where(seed < 0, 0.5, unlikeness[seed, cells])
        apart = np.where(cells < 0, 0, apart).sum(axis=1) / symbols.lengths
        distance = np.minimum(distance, np.where(apart < ALIKE, 0, apart))
    return seeds


@kernel
def add_ungapped(scores: Array, table: Array, codes: Array, bounds: Array) -> None:
    """`scores[i, p]` gains `table[t, code, p]` for each symbol t of sequence i."""
    for i in range(len(scores)):
        for t in range(bounds[i + 1] - bounds[i]):
            row = table[t, codes[bounds[i] + t]]
            for p in range(len(row)):
                scores[i, p] += row[p]
