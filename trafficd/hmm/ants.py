"""Training an ergodic HMM by ant-colony search: the API algorithm of Monmarché, Venturini and Slimane (2000).

Each ant probes around its hunting site within a radius. On a gain the site moves there; on none the radius
widens; and when the ant's patience runs out it takes a new site near the nest, which is the best model so far.
"""

from dataclasses import dataclass

import numpy as np

from trafficd.core.rows import Array
from trafficd.hmm.ergodic import STATES, Ergodic, Runs, estimate, log_likelihood

# A search scores ANTS * ROUNDS probes on SCORED_RUNS runs each, which takes about as long as Baum-Welch does.
ANTS, ROUNDS, SCORED_RUNS = 8, 60, 600
PATIENCE = 5  # failures in a row, by when the radius has grown fourfold
FIRST_RADIUS, WIDENING = 0.4, 1.4  # in the logarithm of a probability: at first a change of up to a half
STATES_PROBED = 4  # at once; in a change to all of them, the losses would hide any gain


@dataclass
class Ant:
    """One local search."""

    site: Ergodic
    score: float  # the site's log-likelihood
    failures: int = 0  # probes since the last gain


def ant_colony(nest: Ergodic, runs: Runs, floor: Array, rng: np.random.Generator) -> Ergodic:
    """The best model found, starting from this one."""
    every = runs.split()
    drawn = rng.choice(len(every), SCORED_RUNS, p=runs.weights / runs.weights.sum())
    sample = Runs.of([every[i] for i in drawn]) if len(every) > SCORED_RUNS else runs
    best = log_likelihood(nest, sample)
    ants = [Ant(nest, best) for _ in range(ANTS)]
    for _ in range(ROUNDS):
        for ant in ants:
            probe = _probe(ant.site, FIRST_RADIUS * WIDENING**ant.failures, floor, rng)
            score = log_likelihood(probe, sample)
            if score > ant.score:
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
