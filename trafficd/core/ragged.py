"""Lists of unequal length, kept end to end in one array: list i is `items[bounds[i] : bounds[i + 1]]`."""

import numpy as np

from trafficd.core.rows import Array


def bounds_of(lengths: Array | list[int]) -> Array:
    """The bounds of lists with these lengths."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def owners(bounds: Array) -> Array:
    """For each item, the number of its list."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def positions(bounds: Array) -> Array:
    """For each item, its position in its list."""
    return np.asarray(np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds)))


def select(bounds: Array, chosen: Array) -> tuple[Array, Array]:
    """The indices of the items of the chosen lists, and those lists' bounds once the items are taken."""
    lengths = np.diff(bounds)[chosen]
    new_bounds = bounds_of(lengths)
    shifts = bounds[:-1][chosen] - new_bounds[:-1]
    return np.arange(new_bounds[-1]) + np.repeat(shifts, lengths), new_bounds
