"""The second pass: its features, its compiled arithmetic, and what it can learn that no profile can."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic import shipped_model

from trafficd.classify import features, network
from trafficd.classify.classifier import Classifier
from trafficd.classify.features import INPUTS, MAX_ACTIVE
from trafficd.config import TrainingSettings
from trafficd.core.jit import kernel
from trafficd.core.sequences import Ending, FlowKind, Sequences, Traits, make_sequence
from trafficd.training.examples import Example, Examples
from trafficd.training.second_pass import describe_all
from trafficd.training.trainer import train

SIZES = st.lists(st.integers(-(2**31) + 1, 2**31 - 1).filter(bool) | st.integers(-2000, 2000).filter(bool), min_size=1)


def values(active, family):
    """(feature, value) for each of the family's inputs that is on."""
    own = [number for number in active.tolist() if family.inputs.start <= number < family.inputs.stop]
    return [divmod(number - family.first, family.values) for number in own]


def described(sizes, bursts=True, ending=Ending.CLIENT_FIN, length=12):
    flow = Sequences.of([make_sequence(sizes, [0.01] * len(sizes))], Traits(ending=ending))
    return describe_all(flow, bursts, length, 255)[0]


@given(SIZES, st.booleans())
def test_every_input_is_in_range(sizes, bursts):
    active = described(sizes, bursts, length=64)
    assert 0 <= active.min() <= active.max() < INPUTS


def test_the_richest_flow_fits_the_room():
    sizes = [sign * (100 * burst + 10 * i + 1) for burst in range(10) for sign in [(-1) ** burst] for i in range(3)]
    assert MAX_ACTIVE - 45 < len(described(sizes)) <= MAX_ACTIVE


def test_the_features_of_a_small_exchange():
    active = described([40, -56, 16, 24, -1448, -200])
    assert values(active, features.EXACT_SIZE) == [(0, 40), (3, 56), (4, 40)]
    assert values(active, features.DIFFERENCE) == [(3, 128 + 16), (4, 128 - 16), (7, 256)]
    assert values(active, features.OWN_DIFFERENCE) == [(4, 128), (7, 256)]
    assert values(active, features.HAS_EXACT_SIZE) == [(0, 40), (0, 16), (0, 24), (1, 56)]
    assert values(active, features.ALIGNED_RUN) == [(0, 4), (1, 4), (2, 0)]
    assert values(active, features.ENDING) == [(1, Ending.CLIENT_FIN)]


def test_the_close_counts_only_if_the_verdict_waits_for_it():
    assert values(described([5, -5] * 6), features.ENDING) == []
    assert values(described([5, -5], ending=Ending.UNKNOWN), features.ENDING) == []


@kernel
def run_compiled(weights, active, activations):
    network.run(weights, active, activations)


def test_the_compiled_network_is_the_plain_one():
    weights = shipped_model().submodels[FlowKind.TCP].network
    active, activations = described([517, -1448, -1448, -900, 80, 300, -4000]), network.Activations.of(weights)
    run_compiled(weights, active, activations)
    sums = weights.input_weights[weights.rows[active]].sum(axis=0)
    hidden = np.maximum(weights.hidden_biases + weights.scales * sums, 0)
    assert activations.logits == pytest.approx(weights.output_biases + weights.output_weights @ hidden, abs=1e-3)


def test_it_learns_a_relation_between_sizes_that_the_bank_cannot():
    def flows(seed, count):
        sizes = np.random.default_rng(seed).integers(200, 30_000, count).tolist()
        more = {"quotes": 16, "pads": 17}
        return [
            Example(label, f"{label}{size}", make_sequence([size, -size - more[label]]))
            for size in sizes
            for label in more
        ]

    def accuracy(**settings):
        classifier, unseen = Classifier(train(Examples.of(flows(0, 150)), TrainingSettings(**settings))), flows(1, 100)
        verdicts = classifier.predict([each.packets["size"].tolist() for each in unseen])
        return np.mean([verdict.best == each.label for verdict, each in zip(verdicts, unseen, strict=True)])

    assert accuracy(hidden_units=0) < 0.65
    assert accuracy() > 0.95
