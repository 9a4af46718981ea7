"""A MAX-MIN ant system over independent choices."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trafficd.records import Array

ANTS, EVAPORATION = 8, 0.15
CURIOSITY = 1.5  # choices in which an ant still strays, once the colony has settled

Path = tuple[int, ...]  # an option for each choice
Search = Callable[[Sequence[Array], Callable[[Path], float], np.random.Generator], Iterator[Path]]


def forage(appeal: Sequence[Array], score: Callable[[Path], float], rng: np.random.Generator) -> Iterator[Path]:
    """Yields each path once it is scored, for ever. `appeal` is the first pheromone on each choice's options.

    Each ant follows the pheromone. Then some evaporates, and the round's best ant and the best so far lay more.
    """
    trails, best = [options / options.sum() for options in appeal], (-np.inf, Path())
    straying = min(CURIOSITY / len(trails), 0.25)
    while True:
        scored = []
        for _ in range(ANTS):
            odds = ((1 - 2 * straying) * trail + 2 * straying / len(trail) for trail in trails)
            path = tuple(int(rng.choice(len(p), p=p)) for p in odds)
            scored.append((score(path), path))
            yield path
        best = max(best, *scored)
        for trail, *options in zip(trails, max(scored)[1], best[1], strict=True):
            trail *= 1 - EVAPORATION
            np.add.at(trail, options, EVAPORATION / 2)
