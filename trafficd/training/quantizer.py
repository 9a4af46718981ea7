"""Fitting the codebook: k-means for each stream and direction, beside codewords for exact sizes."""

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
    measure_all,
    size_cells,
)
from trafficd.config import TrainingSettings
from trafficd.hmm.symbols import STREAMS, Alphabet
from trafficd.records import CLIENT, SERVER, Array
from trafficd.training.examples import Examples

KERNELS = ((0.03, 0.25), (0.12, 0.4), (0.5, 0.35))  # width in log size, and share
GAP_WIDTHS = 6.0  # gaps vary this much more than sizes do
EVERYWHERE = 0.1  # of the mass is spread evenly, so that sizes unlike any example get codewords of their own
MINOR_SHARE = 6  # head and tail get this many times fewer exact sizes
LLOYD_ROUNDS = 30


class Family(NamedTuple):
    """The codewords of one stream and side: k-means cells first, then exact sizes."""

    nearest: Array  # [gap cell, size cell]
    sizes: Array
    cell: Array
    background: Array
    spread: Array


def fit_codebook(examples: Examples, weights: Array, settings: TrainingSettings) -> tuple[Codebook, Alphabet]:
    features = np.zeros(STREAMS, np.int64)
    features[: len(settings.features)] = [Feature[name.upper()] for name in settings.features]
    exact = np.zeros((STREAMS, 2, EXACT_SIZES), np.uint16)
    nearest = np.zeros((STREAMS, 2, GAP_CELLS, SIZE_CELLS), np.uint16)
    units, bounds = measure_all(examples.sequences, settings.unit == "burst", settings.length)
    weights, groups = (np.repeat(column, np.diff(bounds)) for column in (weights, examples.groups))

    # Codeword 0, the silent one, is a family of its own.
    backgrounds, numbers, cells, spreads = [np.ones(1)], [np.zeros(1, int)], [np.zeros(1, int)], [np.ones((1, 1))]
    for stream in np.flatnonzero(features):
        for side in (CLIENT, SERVER):
            mine = units["side"] == side
            family = _fit_family(Feature(features[stream]), units[mine], weights[mine], groups[mine], settings)
            first = sum(map(len, cells))
            nearest[stream, side] = first + family.nearest
            exact[stream, side, family.sizes] = first + len(family.spread) + np.arange(len(family.sizes))
            backgrounds.append(family.background)
            numbers.append(np.full(len(family.cell), 1 + 2 * stream + side))
            cells.append(sum(map(len, spreads)) + family.cell)
            spreads.append(family.spread)
    spread = _block_diagonal(spreads) if settings.smoothing else None
    alphabet = Alphabet(np.concatenate(backgrounds), np.concatenate(numbers), np.concatenate(cells), spread)
    heeded = np.ones((settings.length, STREAMS), bool)
    for column, name in zip(heeded.T, settings.features, strict=False):
        if name in settings.positions:
            column[:] = np.isin(np.arange(settings.length) + 1, settings.positions[name])
    return Codebook(settings.unit == "burst", features, exact, nearest, heeded), alphabet


def streams_of(alphabet: Alphabet) -> Array:
    """The stream of each codeword."""
    return np.asarray(np.maximum(alphabet.family - 1, 0) // 2)


def _fit_family(feature: Feature, units: Array, weights: Array, groups: Array, settings: TrainingSettings) -> Family:
    timed, sized = feature in (Feature.GAP, Feature.JOINT), feature != Feature.GAP
    minor = feature in (Feature.HEAD, Feature.TAIL)
    sizes = units[feature.name.lower() if minor else "size"] * sized
    shape = (GAP_CELLS if timed else 1, SIZE_CELLS if sized else 1)
    places = units["gap"] * timed * shape[1] + _size_cells(sizes)

    # k-means runs on the histogram, with both axes scaled to [-1, 1].
    grid = np.indices(shape).reshape(2, -1).T
    mass = np.bincount(places, weights, len(grid)) / max(weights.sum(), 1e-300)
    count = settings.codewords // 2 // (1 if feature in (Feature.SIZE, Feature.JOINT) else 3)
    nearest = kmeans(2 * grid / [GAP_CELLS, SIZE_CELLS] - 1, np.sqrt(mass + EVERYWHERE / len(grid)), max(count, 1))

    most = settings.exact_sizes // 2 // (MINOR_SHARE if minor else 1) if sized and not timed else 0
    frequent = _frequent(sizes, groups, most)
    cells = nearest.max() + 1
    cell = np.concatenate((np.arange(cells), nearest[_size_cells(frequent)]))
    codes = np.where(np.isin(sizes, frequent), cells + np.searchsorted(frequent, sizes), nearest[places])
    background = (1 - EVERYWHERE) * np.bincount(codes, weights, len(cell)) / max(weights.sum(), 1e-300)
    background[:cells] += EVERYWHERE / cells
    background /= background.sum()

    logs = grid / [CELLS_PER_LOG_GAP * GAP_WIDTHS, CELLS_PER_LOG_SIZE]
    centres = np.array([logs[nearest == k].mean(axis=0) for k in range(cells)])
    spread = _spread(centres, np.bincount(nearest), np.bincount(cell, background))
    return Family(nearest.reshape(shape), frequent, cell, background, spread)


def _size_cells(sizes: Array) -> Array:
    size_cells(sizes, cells := np.zeros(len(sizes), int))
    return cells


def _frequent(sizes: Array, groups: Array, most: int) -> Array:
    """The sizes that occur in most groups, and in three at least unless there are too few groups to tell."""
    fitting = sizes < EXACT_SIZES
    if len(np.unique(groups)) < 20:
        groups = np.arange(len(sizes))
    seen = np.bincount(np.unique(groups[fitting] * EXACT_SIZES + sizes[fitting]) % EXACT_SIZES, minlength=1)
    ranked = np.argsort(-seen, kind="stable")[:most]
    return np.sort(ranked[seen[ranked] >= 3])


def kmeans(points: Array, weights: Array, count: int) -> Array:
    """Lloyd's algorithm from seeds far apart. Returns each point's cluster, numbered without holes."""
    distance, seeds = np.full(len(points), 4.0), list[np.intp]()
    while len(seeds) < count and distance.any():
        seeds.append(np.argmax(weights * distance))
        distance = np.minimum(distance, ((points - points[seeds[-1]]) ** 2).sum(axis=1))
    centres = points[seeds]
    for _ in range(LLOYD_ROUNDS):
        _, member = np.unique(((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1), return_inverse=True)
        centres = np.column_stack([np.bincount(member, weights * axis) for axis in points.T])
        centres /= np.bincount(member, weights)[:, None]
    return member


def _spread(centres: Array, areas: Array, background: Array) -> Array:
    """Gaussian kernels between cells, as odds against the background."""
    squares = ((centres[:, None] - centres) ** 2).sum(axis=2)
    spread = np.zeros_like(squares)
    for width, share in KERNELS:
        kernel = np.exp(-squares / (2 * width**2)) * areas
        spread += share * kernel / kernel.sum(axis=1, keepdims=True)
    odds: Array = spread / background
    return odds


def _block_diagonal(blocks: list[Array]) -> Array:
    ends = np.cumsum([len(block) for block in blocks])
    matrix = np.zeros((ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        matrix[end - len(block) : end, end - len(block) : end] = block
    return matrix
