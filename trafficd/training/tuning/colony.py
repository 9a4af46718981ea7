"""Ant colony optimization over independent choices, after Stützle and Hoos's MAX-MIN ant system (2000).

Each ant picks an option of every choice with the odds of its pheromone. After each round,

    pheromone = (1 - EVAPORATION) * pheromone, and EVAPORATION / 2 more on each of two ants' options:

the round's best and the best so far. A floor under the odds keeps the colony from settling altogether.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trafficd.core.rows import Array

ANTS = 8  # a round; few, since a budget allows only some hundreds of trials
EVAPORATION = 0.15  # so that the colony settles within some twenty rounds
STRAY_CHOICES = 1.5  # in which an ant still strays once it has settled: enough to try pairs of changes
MAX_STRAYING = 0.25  # the chance of straying in one choice, if there are very few

Solution = tuple[int, ...]  # an option for each choice
Strategy = Callable[[Sequence[Array], Callable[[Solution], float], np.random.Generator], Iterator[Solution]]


def search(priors: Sequence[Array], score: Callable[[Solution], float], rng: np.random.Generator) -> Iterator[Solution]:
    """Yields each solution once it is scored, for ever. `priors` has the first pheromone on each choice's options."""
    pheromones = [prior / prior.sum() for prior in priors]
    uniform_share = 2 * min(STRAY_CHOICES / len(pheromones), MAX_STRAYING)  # of two options, half the picks stray
    best = (-np.inf, Solution())
    while True:
        scored = []
        for _ in range(ANTS):
            chances = ((1 - uniform_share) * each + uniform_share / len(each) for each in pheromones)
            solution = tuple(int(rng.choice(len(p), p=p)) for p in chances)
            scored.append((score(solution), solution))
            yield solution
        best_of_round = max(scored)
        best = max(best, best_of_round)
        for pheromone, option, best_option in zip(pheromones, best_of_round[1], best[1], strict=True):
            pheromone *= 1 - EVAPORATION
            pheromone[option] += EVAPORATION / 2
            pheromone[best_option] += EVAPORATION / 2
