"""Drawing from a bank."""

import numpy as np
import pytest

from trafficd.hmm.bank import Bank, Component
from trafficd.hmm.profile import Profile
from trafficd.hmm.sampling import Sampler, recover_background
from trafficd.hmm.symbols import CHANNELS


def test_the_sampler_draws_what_the_profiles_emit():
    """Two classes of one column, against a background that the bank does not hold."""
    emitted = np.array([[0.7, 0.25, 0.05], [0.5, 0.05, 0.45]])
    transitions = np.array([[[1.0, 0, 0, 0]] * 4, [[0, 0, 1.0, 0]] * 4])
    mixtures = [
        [Component(1, Profile(transitions, np.append(1, p / emitted.mean(axis=0))[None]), np.ones(2))] for p in emitted
    ]
    sampler = Sampler(
        Bank.of(mixtures, 1), {(0, 0): np.arange(1, 4)}, np.ones(CHANNELS + 1), np.zeros(0), alternating=True
    )
    drawn = [np.bincount(sampler.draw(c, 20_000, np.random.default_rng(0)).codes[:, 0])[1:] / 20_000 for c in (0, 1)]
    ratios = np.log(drawn[0] / drawn[1] * emitted[1] / emitted[0])  # the background cancels, however it was guessed
    assert np.ptp(ratios) < 0.25


def test_the_background_is_found_again():
    rng = np.random.default_rng(0)
    emitted = rng.dirichlet([0.02, 0.1, 0.4, 1.0], 3000)
    found = recover_background(emitted / emitted.mean(axis=0))
    assert found / found.sum() == pytest.approx(emitted.mean(axis=0), rel=0.1)
