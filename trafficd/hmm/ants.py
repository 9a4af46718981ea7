"""Training an ergodic HMM by ant-colony search, after the foraging of Pachycondyla apicalis.

Each ant probes around its hunting site within a radius. On a gain the site moves there; on none the radius
widens; and when the ant's patience runs out it takes a new site near the nest, which is the best model so far.
"""

from dataclasses import dataclass

import numpy as np

from trafficd.hmm.ergodic import STATES, Ergodic, Runs, estimate, log_likelihood
from trafficd.records import Array

ANTS, SORTIES, PATIENCE = 8, 60, 5
NEAR, WIDENING = 0.4, 1.4  # in the logarithm of a probability
STATES_PROBED = 4
SAMPLE = 600  # runs on which a probe is scored


@dataclass
class Ant:
    site: Ergodic
    score: float
    failures: int = 0


def forage(nest: Ergodic, runs: Runs, floor: Array, rng: np.random.Generator) -> Ergodic:
    every = runs.split()
    drawn = rng.choice(len(every), SAMPLE, p=runs.weights / runs.weights.sum())
    sample = Runs.of([every[i] for i in drawn]) if len(every) > SAMPLE else runs
    best = log_likelihood(nest, sample)
    ants = [Ant(nest, best) for _ in range(ANTS)]
    for _ in range(SORTIES):
        for ant in ants:
            probe = _probe(ant.site, NEAR * WIDENING**ant.failures, floor, rng)
            if (score := log_likelihood(probe, sample)) > ant.score:
                ant.site, ant.score, ant.failures = probe, score, 0
            else:
                ant.failures += 1
            if ant.score > best:
                nest, best = ant.site, ant.score
            if ant.failures == PATIENCE:
                ant.site, ant.score, ant.failures = nest, best, 0
    return nest


def _probe(site: Ergodic, radius: float, floor: Array, rng: np.random.Generator) -> Ergodic:
    """A few states' probabilities, each scaled at random. Symbols at their floor stay there."""
    states = rng.choice(STATES, STATES_PROBED, replace=False)
    transitions = np.maximum(site.transitions - site.transitions.min(axis=1, keepdims=True), 0)
    emissions = np.maximum(site.emissions - floor[:, None], 0)
    transitions[states] *= np.exp(rng.uniform(-radius, radius, transitions[states].shape))
    emissions[:, states] *= np.exp(rng.uniform(-radius, radius, emissions[:, states].shape))
    return estimate(Ergodic(site.start, transitions, emissions), floor)._replace(start=site.start)
