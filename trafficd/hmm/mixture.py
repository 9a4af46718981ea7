"""Splitting a class's sequences into the several ways in which it behaves, each of which gets a profile."""

import numpy as np

from trafficd.core.jit import kernel
from trafficd.core.rows import Array
from trafficd.hmm.symbols import Alphabet, Symbols

ROUNDS = 5  # few, since the clusters only start off the profiles, which are fitted afterwards
MIN_DISTANCE = 0.1  # a sequence this close to a seed, with about one symbol in ten different, never becomes another
PAST_THE_END = 0.5  # the distance of a symbol where the seed has none: halfway between the same and unlike
SIDE_COUNT = 0.02  # the pseudocount of each side, as in the profiles' prior
NONE = -1


def split_class(
    symbols: Symbols, weights: Array, alphabet: Alphabet, max_clusters: int, rng: np.random.Generator
) -> list[Array]:
    """The members of each cluster, by hard EM on ungapped profiles of the first channel.

    Each round estimates a profile from each cluster, and then moves every sequence to the profile that scores it best.
    """
    alphabet, symbols, _ = alphabet.restricted_to(symbols._replace(codes=symbols.codes[:, :1]))
    length, positions, owners = int(symbols.lengths.max()), symbols.positions, symbols.owners
    codes, sides = symbols.codes[:, 0].astype(int), symbols.sides.astype(int)
    seeds = _choose_seeds(symbols, weights, alphabet, max_clusters, rng)
    assigned = np.full(len(weights), NONE)
    assigned[seeds] = np.arange(len(seeds))
    for _ in range(ROUNDS):
        counted = assigned[owners] != NONE
        where, how_much = (assigned[owners][counted], positions[counted]), weights[owners][counted]
        code_counts = np.zeros((len(seeds), length, len(alphabet)))
        side_counts = np.full((len(seeds), length, 2), SIDE_COUNT)
        np.add.at(code_counts, (*where, codes[counted]), how_much)
        np.add.at(side_counts, (*where, sides[counted]), how_much)
        code_scores = np.log(alphabet.odds(code_counts.reshape(-1, len(alphabet)))).reshape(code_counts.shape)
        side_scores = np.log(side_counts / side_counts.sum(axis=2, keepdims=True))

        scores = np.zeros((len(weights), len(seeds)))
        for table, observed in ((code_scores, codes), (side_scores, sides)):
            add_ungapped(scores, np.ascontiguousarray(table.transpose(1, 2, 0)), observed, symbols.bounds)
        assigned = scores.argmax(axis=1)
    return [np.flatnonzero(assigned == number) for number in np.unique(assigned)]


def _choose_seeds(
    symbols: Symbols, weights: Array, alphabet: Alphabet, max_seeds: int, rng: np.random.Generator
) -> list[int]:
    """As in k-means++ (Arthur and Vassilvitskii, 2007), each is drawn by its distance from those before.

    The distance of a sequence is the mean, over its symbols, of how unlike the seed's they are. Seeding stops early
    when no sequence is far.
    """
    # [sequence, position]: codewords without their exact sizes.
    coarse = np.full((len(weights), symbols.lengths.max()), NONE)
    coarse[symbols.owners, symbols.positions] = alphabet.cluster[symbols.codes[:, 0]]
    likeness = np.eye(alphabet.cluster.max() + 1) if alphabet.spread is None else alphabet.spread
    unlikeness = 1 - np.minimum(likeness / likeness.diagonal()[:, None], 1)

    seeds: list[int] = []
    nearest = np.ones(len(weights))  # each sequence's distance from its nearest seed
    while len(seeds) < max_seeds and nearest.any():
        seeds.append(int(rng.choice(len(weights), p=weights * nearest / (weights @ nearest))))
        seed = coarse[seeds[-1]]
        by_symbol = np.where(seed == NONE, PAST_THE_END, unlikeness[seed, coarse])
        distance = np.where(coarse == NONE, 0, by_symbol).sum(axis=1) / symbols.lengths
        nearest = np.minimum(nearest, np.where(distance < MIN_DISTANCE, 0, distance))
    return seeds


@kernel
def add_ungapped(scores: Array, table: Array, codes: Array, bounds: Array) -> None:
    """`scores[i, p]` gains `table[t, code, p]` for each symbol t of sequence i."""
    for i in range(len(scores)):
        for t in range(bounds[i + 1] - bounds[i]):
            row = table[t, codes[bounds[i] + t]]
            for p in range(len(row)):
                scores[i, p] += row[p]
