"""The ergodic HMM and its two trainers."""

import itertools

import numpy as np
import pytest

from trafficd.hmm import ants, ergodic
from trafficd.hmm.ergodic import STATES, Ergodic, Runs


def random_runs(rng):
    return Runs.of([np.cumsum(rng.random(40) < 0.2) % 5 * 2 + rng.integers(2, size=40) for _ in range(30)])


def test_the_forward_algorithm_sums_every_path():
    rng = np.random.default_rng(0)
    model = ergodic.estimate(
        Ergodic(rng.random(STATES), rng.random((STATES, STATES)), rng.random((4, STATES))), np.zeros(4)
    )
    start, a, b = model
    total = sum(
        start[i] * b[2, i] * a[i, j] * b[0, j] * a[j, k] * b[3, k] for i, j, k in np.ndindex(STATES, STATES, STATES)
    )
    assert ergodic.log_probabilities(model, Runs.of([np.array([2, 0, 3])])).sum() == pytest.approx(np.log(total))


def test_both_trainers_raise_the_likelihood():
    rng, floor = np.random.default_rng(0), np.full(10, 1e-9)
    runs = random_runs(rng)
    start = ergodic.from_counts(runs, floor)
    scores = [score for score, _ in itertools.islice(ergodic.reestimate(start, runs, floor), 8)]
    assert np.diff(scores).min() > 0
    assert ergodic.log_likelihood(ants.ant_colony(start, runs, floor, rng), runs) > scores[0]
