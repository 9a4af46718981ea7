"""Profile HMMs against their plain twins in `naive`."""

import itertools

import naive
import numba
import numpy as np
import pytest

from trafficd.hmm import fitting
from trafficd.hmm.bank import SCALE, Bank, Component, align, score
from trafficd.hmm.profile import Counts, Profile
from trafficd.hmm.search import Cascade, Search, extend, select_survivors
from trafficd.hmm.symbols import CHANNELS, Alphabet, Symbols
from trafficd.hmm.trellis import DELETE, INSERT, Trellis, backward

# The silent codeword, then three for each side.
SIDES = np.array([-1, 0, 0, 0, 1, 1, 1])
PLAIN = Alphabet(np.array([1, *[1 / 3] * 6]), SIDES + 1, np.arange(7), floor=0)
NO_PRIOR = np.zeros((4, 4))


def random_profile(rng, columns):
    counts = Counts(rng.random((columns + 1, 4, 4)) + 0.05, rng.random((columns, 7)) + 0.05)
    return Profile.estimate(counts, PLAIN, NO_PRIOR)


def symbols_of(sequences):
    flat = np.array([code for sequence in sequences for code in sequence])
    codes = np.zeros((len(flat), CHANNELS), np.int32)
    codes[:, 0] = flat
    return Symbols(SIDES[flat].astype(np.int8), codes, np.cumsum([0, *map(len, sequences)]))


def case(seed):
    rng = np.random.default_rng(seed)
    return random_profile(rng, rng.integers(1, 4)), symbols_of([rng.integers(1, 7, rng.integers(1, 5))])


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("combine", [max, sum])
def test_enumeration_plain_and_compiled_agree(seed, combine):
    profile, symbols = case(seed)
    model = profile.transitions, profile.odds, symbols.sides, symbols.codes
    enumerated = np.log(combine(odds for _, odds in naive.paths(*model)))
    assert naive.dynamic(*model, combine) == pytest.approx(enumerated)
    assert profile.expect(symbols, np.ones(1), combine is sum)[0] == pytest.approx(enumerated)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(25))
def test_backward_equals_forward_and_gives_the_expected_counts(seed):
    profile, symbols = case(seed)
    total, counts = profile.expect(symbols, np.ones(1), summing=True)
    moves, emissions = profile.scores
    match = emissions[:, symbols.codes].sum(axis=2).T
    assert backward(match, Trellis.of(*match.shape).cells, moves, symbols.sides) == pytest.approx(total)
    expected = naive.expected_counts(profile.transitions, profile.odds, symbols.sides, symbols.codes)
    np.testing.assert_allclose(counts.transitions, expected[0], atol=1e-6)
    np.testing.assert_allclose(counts.emissions, expected[1], atol=1e-6)


def test_a_profile_is_a_distribution_over_sequences_of_each_length():
    profile = random_profile(np.random.default_rng(0), 2)
    odds = [profile.expect(symbols_of([s]), np.ones(1), True)[0] for s in itertools.product(range(1, 7), repeat=3)]
    assert np.exp(odds).sum() / 6**3 == pytest.approx(1)


def test_the_bank_scores_and_aligns_as_enumeration_does():
    scored, aligned = numba.njit(lambda *a: score(*a)), numba.njit(lambda *a: align(*a))
    for seed in range(25):
        profile, (sides, codes, _) = case(seed)
        bank, trellis = Bank.of([[Component(1.0, profile, np.ones(5))], []], 4), Trellis.of(4, 4)
        rounded = np.exp(bank.emissions[0].T[: len(profile)] / SCALE)
        np.testing.assert_allclose(np.log(rounded), np.log(profile.odds), atol=0.5 / SCALE)
        paths = {tuple(path): odds for path, odds in naive.paths(profile.transitions, rounded, sides, codes)}
        for combine in (max, sum):
            expected = np.log(combine(paths.values()))
            assert scored(bank, 0, sides, codes, combine is sum, trellis) == pytest.approx(expected, abs=1e-4)
        path = trellis.path[aligned(bank, 0, sides, codes, trellis) :]
        assert paths[tuple(map(tuple, path))] == pytest.approx(max(paths.values()), rel=1e-4)


def test_the_prefilter_ranks_profiles_by_their_ungapped_path():
    rng = np.random.default_rng(1)
    profiles = [random_profile(rng, rng.integers(1, 5)) for _ in range(70)]
    bank, (sides, codes, _) = (
        Bank.of([[Component(1.0, p, np.ones(5)) for p in profiles], []], 4),
        symbols_of([[1, 4, 2, 6]]),
    )
    search, extended = Search.of(bank), numba.njit(lambda *a: extend(*a))
    search.sides[:], search.codes[:] = sides, codes
    for t in range(4):
        extended(bank, search, t, np.inf)
    expected = []
    for profile in profiles:
        diagonal = [(t + 1, sides[t]) if t < len(profile) else (len(profile), INSERT) for t in range(4)]
        paths = naive.paths(profile.transitions, profile.odds, sides, codes)
        expected.append(np.log(next(odds for path, odds in paths if path == diagonal)))
    ranked = np.array(expected)[search.survivors[: select_survivors(bank, search, 4, Cascade(), 99)]]
    np.testing.assert_allclose(ranked, np.sort(expected)[::-1], atol=8 / SCALE)


def draw(profile, count, length, rng):
    arguments = profile.transitions, profile.odds * PLAIN.background, SIDES, PLAIN.background, length, rng
    return symbols_of([[code for _, code in naive.sample(*arguments)] for _ in range(count)])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("summing", [True, False])
def test_reestimation_never_lowers_the_likelihood(seed, summing):
    rng = np.random.default_rng(seed)
    sample = fitting.FitInput(draw(random_profile(rng, 3), 60, 5, rng), rng.random(60), PLAIN, NO_PRIOR)
    start = Counts(rng.random((4, 4, 4)), rng.random((3, 7)))
    scores = [score for score, _ in itertools.islice(fitting.reestimate(start, sample, summing), 20)]
    assert np.diff(scores).min() > -1e-6
    assert scores[-1] > scores[0] + 1


def test_training_recovers_a_known_model():
    transitions = np.zeros((5, 4, 4))
    for column in range(4):
        transitions[column, :, column % 2] = 1
    transitions[2, :] = [0.85, 0, 0.15, 0]
    emissions = np.full((4, 7), 0.05)
    emissions[range(4), [1, 5, 3, 4]] = 0.9
    truth = Profile.estimate(Counts(transitions, emissions), PLAIN, NO_PRIOR)
    sample = fitting.FitInput(
        draw(truth, 3000, 6, np.random.default_rng(0)), np.ones(3000), PLAIN, fitting.GAPPED_PRIOR * 100
    )
    _, counts = next(itertools.islice(fitting.reestimate(fitting.segment_uniformly(sample, 4), sample, True), 40, None))
    fitted = Profile.estimate(counts, PLAIN, sample.prior)
    for column in range(4):
        used = column % 2 == SIDES
        np.testing.assert_allclose(fitted.odds[column, used] / 3, truth.odds[column, used] / 3, atol=0.04)
    assert fitted.transitions[2, 1, INSERT] == pytest.approx(0.15, abs=0.03)


def test_surgery_drops_a_deleted_column_and_adds_one_where_paths_insert():
    counts = Counts.zeros(3, 7)
    for column, source, target in [(0, DELETE, 0), (1, 0, DELETE), (2, DELETE, 1), (3, 1, INSERT)]:
        counts.transitions[column, source, target] = 10
    counts.emissions[[0, 2], [1, 4]] = 10
    operated = fitting.perform_surgery(counts, max_columns=8)
    assert [row.argmax() if row.any() else None for row in operated.emissions] == [1, 4, None]


def test_smoothed_emissions_are_probabilities():
    rng = np.random.default_rng(0)
    kernel = rng.random((7, 7)) * (SIDES[:, None] == SIDES)
    spread = kernel / kernel.sum(axis=1, keepdims=True) / PLAIN.background
    odds = Alphabet(PLAIN.background, PLAIN.subalphabet, PLAIN.cluster, spread).odds(rng.poisson(0.5, (9, 7)) * 0.7)
    assert odds.min() > 0
    np.testing.assert_allclose((odds * PLAIN.background)[:, 1:].reshape(9, 2, 3).sum(axis=2), 1)
