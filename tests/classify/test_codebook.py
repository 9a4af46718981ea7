"""Units."""

from trafficd.classify.codebook import first_units
from trafficd.core.sequences import Sequences, make_sequence


def test_cutting_after_units():
    sequences = Sequences.of([make_sequence([1, 2, -3, 4]), make_sequence([5, -6, -7, 8])])
    for bursts, expected in ((True, [[1, 2, -3], [5, -6, -7]]), (False, [[1, 2], [5, -6]])):
        assert [first_units(sequences, bursts, 2).at(i)["size"].tolist() for i in (0, 1)] == expected
