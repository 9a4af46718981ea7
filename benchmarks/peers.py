"""Trees that are given what trafficd is given: the second pass's features, as a table."""

import numpy as np

from trafficd.classify.features import FAMILIES, HAS_EXACT_SIZE, HAS_SIZE, INPUTS
from trafficd.config import TrainingSettings
from trafficd.core import ragged
from trafficd.core.sequences import Sequences
from trafficd.training.second_pass import describe_all

LISTED_SIZES = 150  # the commonest of the inputs that say "it has a packet of this size" get a column each


class FeatureTable:
    """A column for each feature, with its value or -1."""

    def __init__(self, seen: Sequences, settings: TrainingSettings) -> None:
        self._settings = settings
        self._columns, self._values, self._width = np.full(INPUTS, -1), np.ones(INPUTS), 0
        counts = np.bincount(self._describe(seen)[0], minlength=INPUTS)
        for family in FAMILIES:
            inputs = np.arange(INPUTS)[family.inputs]
            if family is HAS_SIZE or family is HAS_EXACT_SIZE:
                common = inputs[np.argsort(-counts[inputs])[:LISTED_SIZES]]
                self._columns[common] = self._width + np.arange(len(common))
                self._width += len(common)
            else:
                features, self._values[inputs] = np.divmod(inputs - family.first, family.values)
                self._columns[inputs] = self._width + features
                self._width += family.features

    def _describe(self, flows: Sequences) -> tuple[np.ndarray, np.ndarray]:
        settings = self._settings
        return describe_all(flows, settings.unit == "burst", settings.length, settings.packet_cap)

    def of(self, flows: Sequences) -> np.ndarray:
        active, bounds = self._describe(flows)
        table, has_column = np.full((len(flows.traits), self._width), -1, np.float32), self._columns[active] >= 0
        table[ragged.owners(bounds)[has_column], self._columns[active[has_column]]] = self._values[active[has_column]]
        return table
