"""Variants are what a sensor could have seen of their sources."""

import numpy as np
import pytest

from trafficd.core.sequences import Ending, FlowKind, Traits, make_sequence
from trafficd.protocols import TCP, UDP
from trafficd.training.augmentation import make_outliers, make_variants
from trafficd.training.examples import Example, Examples

SIZES = [(i + 1) * (-1 if i % 3 == 1 else 1) for i in range(20)]  # a packet's size is its place, from 1


def sources(proto, multicast=False):
    packets, traits = (
        make_sequence(SIZES, [0] + [0.5] * 19),
        Traits(proto, ending=Ending.CLIENT_FIN * (proto == TCP), multicast=multicast),
    )
    return Examples.of(Example("a", str(i), packets, traits) for i in range(200))


@pytest.mark.parametrize("kind", FlowKind)
def test_a_variant_is_some_of_its_sources_packets_at_their_times(kind):
    parts = make_variants(sources(kind.proto, kind == FlowKind.MULTICAST), np.ones(200), kind, np.random.default_rng(0))
    for examples, _ in parts:
        assert set(examples.kinds) == {kind}
        assert Ending.CLIENT_FIN not in examples.sequences.traits["ending"]
        assert examples.sequences.lengths.min() < len(SIZES)
        for i in range(len(examples)):
            packets = examples.sequences.at(i)
            places = abs(packets["size"])
            assert packets["gap"].tolist() == [0, *(0.5 * np.diff(places))]
            assert len(set(np.sign(packets["size"]) * np.sign(SIZES)[places - 1])) == 1  # turned round whole, or not
            assert packets[0].size > 0 or examples.sequences.traits[i].missed


def test_outliers_are_other_and_leave_their_sources_alone():
    real = sources(UDP)
    outliers, weights = make_outliers(real, np.ones(200), FlowKind.UDP, np.random.default_rng(0))
    assert set(outliers.labels) == {"other"}
    assert real.sequences.at(0)["size"].tolist() == SIZES != outliers.sequences.at(0)["size"].tolist()
    assert np.sign(outliers.sequences.at(0)["size"]).tolist() == np.sign(SIZES).tolist()
    assert weights.sum() < 0.2 * len(real)
