"""Fitting the codebook: k-means for each channel and direction, beside codewords for exact sizes."""

from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import (
    CELLS_PER_LOG_GAP,
    CELLS_PER_LOG_SIZE,
    EXACT_SIZES,
    GAP_CELLS,
    SIZE_CELLS,
    Codebook,
    Feature,
    Unit,
    measure_all,
    size_cells,
)
from trafficd.config import TrainingSettings
from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.rows import Array, Rows
from trafficd.hmm.symbols import CHANNELS, TINY, Alphabet
from trafficd.training.examples import Examples

# How a count spreads to other sizes, as Gaussians of a width in log size and a share. They stand for a field that
# varies by a few bytes, for other options or names, and for other content altogether.
SMOOTHING_KERNELS = ((0.03, 0.25), (0.12, 0.4), (0.5, 0.35))
GAP_WIDTHS = 6.0  # the kernels are so many times wider for gaps, which vary with the path and the load
UNIFORM_SHARE = 0.1  # of the mass is spread evenly, so that sizes unlike any example get codewords of their own
# The features other than a unit's size say less, and get so many times fewer codewords. That keeps the bank small.
FEWER_CLUSTERS, FEWER_EXACT_SIZES = 3, 6
MIN_GROUPS_WITH_SIZE = 3  # a size in fewer is likelier a trait of those captures than of a protocol
MIN_GROUPS_TO_TELL = 20  # with fewer groups in all, each unit counts as one
LLOYD_ROUNDS = 30  # the grid is small, and the seeds start well apart


class Subalphabet(NamedTuple):
    """The codewords of one channel and side, numbered from 0: the k-means clusters first, then the exact sizes."""

    nearest: Array  # [gap cell, size cell]: its cluster
    sizes: Array  # that are exact, sorted
    background: Array  # by codeword


def fit_codebook(examples: Examples, weights: Array, settings: TrainingSettings) -> tuple[Codebook, Alphabet]:
    """The tables that quantize units, and what training must know of their codewords. The weights are by example."""
    bursts = settings.unit == "burst"
    features = np.zeros(CHANNELS, np.int64)
    features[: len(settings.features)] = [Feature[name.upper()] for name in settings.features]
    exact = np.zeros((CHANNELS, 2, EXACT_SIZES), np.uint16)
    nearest = np.zeros((CHANNELS, 2, GAP_CELLS, SIZE_CELLS), np.uint16)
    units, bounds = measure_all(examples.sequences, bursts, settings.length)
    weights, groups = weights[ragged.owners(bounds)], examples.groups[ragged.owners(bounds)]

    backgrounds = [np.ones(1)]  # codeword 0 is the silent one
    for channel in np.flatnonzero(features):
        for side in (CLIENT, SERVER):
            mine = units[Unit.side] == side
            fitted = _fit_subalphabet(Feature(features[channel]), units[mine], weights[mine], groups[mine], settings)
            first_codeword, clusters = sum(map(len, backgrounds)), fitted.nearest.max() + 1
            nearest[channel, side] = first_codeword + fitted.nearest
            exact[channel, side, fitted.sizes] = first_codeword + clusters + np.arange(len(fitted.sizes))
            backgrounds.append(fitted.background)
    codebook = Codebook(bursts, features, exact, nearest, _feature_mask(settings))
    return codebook, alphabet_of(codebook, np.concatenate(backgrounds), settings.smoothing)


def alphabet_of(codebook: Codebook, background: Array, smoothing: bool) -> Alphabet:
    """Which of a codebook's codewords are neighbours. The silent one is a subalphabet and a cluster of its own."""
    subalphabet, cluster = np.zeros((2, len(background)), int)
    spreads = [np.ones((1, 1))]
    for channel in np.flatnonzero(codebook.features):
        shape = _grid_shape(Feature(codebook.features[channel]))
        logs = np.indices(shape).reshape(2, -1).T / [CELLS_PER_LOG_GAP * GAP_WIDTHS, CELLS_PER_LOG_SIZE]
        for side in (CLIENT, SERVER):
            of_clusters, nearest = np.unique(
                codebook.nearest[channel, side, : shape[0], : shape[1]].ravel(), return_inverse=True
            )
            sizes = np.flatnonzero(codebook.exact[channel, side])
            codewords = np.concatenate((of_clusters, codebook.exact[channel, side, sizes]))
            its_clusters = np.concatenate((np.arange(len(of_clusters)), nearest[size_cells(sizes)]))
            subalphabet[codewords] = 1 + 2 * channel + side
            cluster[codewords] = sum(map(len, spreads)) + its_clusters
            centres = np.array([logs[nearest == k].mean(axis=0) for k in range(len(of_clusters))])
            spreads.append(_spread(centres, np.bincount(nearest), np.bincount(its_clusters, background[codewords])))
    return Alphabet(background, subalphabet, cluster, _block_diagonal(spreads) if smoothing else None)


def _grid_shape(feature: Feature) -> tuple[int, int]:
    """How many cells of gap and of size it tells apart."""
    return GAP_CELLS if feature in (Feature.GAP, Feature.JOINT) else 1, 1 if feature == Feature.GAP else SIZE_CELLS


def channels_of(alphabet: Alphabet) -> Array:
    """The channel of each codeword, from the number that `fit_codebook` gave its subalphabet."""
    return np.asarray(np.maximum(alphabet.subalphabet - 1, 0) // 2)


def _feature_mask(settings: TrainingSettings) -> Array:
    """The setting `positions`, which counts from 1, as [position, channel]."""
    mask = np.ones((settings.length, CHANNELS), bool)
    for channel, name in enumerate(settings.features):
        if name in settings.positions:
            mask[:, channel] = np.isin(np.arange(settings.length) + 1, settings.positions[name])
    return mask


def _fit_subalphabet(
    feature: Feature, units: Rows[Unit], weights: Array, groups: Array, settings: TrainingSettings
) -> Subalphabet:
    """The settings' numbers of codewords are for both sides together."""
    shape = _grid_shape(feature)
    has_gap, has_size = shape[0] > 1, shape[1] > 1
    size_column = {Feature.HEAD: Unit.head, Feature.TAIL: Unit.tail}.get(feature, Unit.size)
    sizes, gaps = units[size_column] * has_size, units[Unit.gap] * has_gap
    cells = gaps * shape[1] + size_cells(sizes)
    total_weight = max(weights.sum(), TINY)

    # k-means runs on the histogram, with both axes scaled to [-1, 1]. Its root gives rare sizes more than their share.
    grid = np.indices(shape).reshape(2, -1).T
    mass = np.bincount(cells, weights, len(grid)) / total_weight
    wanted = settings.codewords // 2
    if feature not in (Feature.SIZE, Feature.JOINT):
        wanted //= FEWER_CLUSTERS
    nearest = kmeans(2 * grid / [GAP_CELLS, SIZE_CELLS] - 1, np.sqrt(mass + UNIFORM_SHARE / len(grid)), max(wanted, 1))
    clusters = nearest.max() + 1

    max_exact = 0 if has_gap else settings.exact_sizes // 2
    if feature != Feature.SIZE:
        max_exact //= FEWER_EXACT_SIZES
    frequent = _frequent_sizes(sizes, groups, max_exact)

    codes = np.where(np.isin(sizes, frequent), clusters + np.searchsorted(frequent, sizes), nearest[cells])
    background = (1 - UNIFORM_SHARE) * np.bincount(codes, weights, clusters + len(frequent)) / total_weight
    background[:clusters] += UNIFORM_SHARE / clusters
    return Subalphabet(nearest.reshape(shape), frequent, background / background.sum())


def _frequent_sizes(sizes: Array, groups: Array, most: int) -> Array:
    """At most so many of the sizes that occur in most groups, sorted."""
    if len(np.unique(groups)) < MIN_GROUPS_TO_TELL:
        groups = np.arange(len(sizes))
    small = sizes < EXACT_SIZES
    pairs = np.unique(groups[small] * EXACT_SIZES + sizes[small])
    groups_with = np.bincount(pairs % EXACT_SIZES, minlength=1)  # by size
    ranked = np.argsort(-groups_with, kind="stable")[:most]
    return np.sort(ranked[groups_with[ranked] >= MIN_GROUPS_WITH_SIZE])


def kmeans(points: Array, weights: Array, count: int) -> Array:
    """Lloyd's algorithm on weighted points in [-1, 1]. Returns each point's cluster, numbered without holes.

    Each seed is the point with the greatest weight times squared distance from the seeds before.
    """
    squared_distance = np.full(len(points), 4.0)  # across the whole range
    seeds: list[np.intp] = []
    while len(seeds) < count and squared_distance.any():
        seeds.append(np.argmax(weights * squared_distance))
        squared_distance = np.minimum(squared_distance, ((points - points[seeds[-1]]) ** 2).sum(axis=1))
    centres = points[seeds]
    for _ in range(LLOYD_ROUNDS):
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)  # a point's own norm is constant
        _, cluster = np.unique(nearest, return_inverse=True)
        centres = np.column_stack([np.bincount(cluster, weights * axis) for axis in points.T])
        centres /= np.bincount(cluster, weights)[:, None]
    return cluster


def _spread(centres: Array, areas: Array, background: Array) -> Array:
    """[from, to]: the smoothing kernels between clusters, as odds against the background."""
    squares = ((centres[:, None] - centres) ** 2).sum(axis=2)
    spread = np.zeros_like(squares)
    for width, share in SMOOTHING_KERNELS:
        gaussian = np.exp(-squares / (2 * width**2)) * areas
        spread += share * gaussian / gaussian.sum(axis=1, keepdims=True)
    odds: Array = spread / background
    return odds


def _block_diagonal(blocks: list[Array]) -> Array:
    ends = np.cumsum([len(block) for block in blocks])
    matrix = np.zeros((ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        matrix[end - len(block) : end, end - len(block) : end] = block
    return matrix
