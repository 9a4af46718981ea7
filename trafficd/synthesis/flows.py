"""From a class's profiles to sizes and gaps: the codebook, run backwards."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.codebook import (
    CELLS_PER_LOG_GAP,
    EXACT_SIZES,
    FULL_SEGMENT,
    GAP_CELLS,
    SHORTEST_GAP,
    UNIT,
    Feature,
)
from trafficd.classify.model import Model
from trafficd.files import InputError
from trafficd.hmm.sampling import Sampler
from trafficd.hmm.symbols import STREAMS, Symbols
from trafficd.records import CLIENT, SERVER, STEP, Array, Reason, Sequences, spelled

MSS, LARGEST_PACKET, LARGEST_BURST = 1460, 65_000, 200_000
WITHIN_BURST, USUAL_TURN = 5e-5, 0.02  # seconds
DRAWS, LEAST_KEPT, ONE_SIDED = 2000, 0.002, 0.8
FIELDS = {
    Feature.SIZE: ["size"],
    Feature.JOINT: ["size", "gap"],
    Feature.GAP: ["gap"],
    Feature.HEAD: ["head"],
    Feature.TAIL: ["tail"],
}


class Synthesizer:
    def __init__(self, model: Model, label: str) -> None:
        names = [name.casefold() for name in model.classes]
        if label.casefold() not in names:
            raise InputError(label, f"the model has no such class; it has {', '.join(model.classes)}")
        self._model, self.number = model, names.index(label.casefold())
        self.label, self.drawn, self.fitting = model.classes[self.number], 0, 0
        self.one_sided = False  # such flows are never labelled, so it is enough that their class is `best`
        self._units: dict[tuple[int, int], tuple[Array, Array]] = {}  # by stream and side: codewords, and a unit each
        for stream in np.flatnonzero(model.codebook.features).tolist():
            for side in (CLIENT, SERVER):
                units = _every_unit(Feature(model.codebook.features[stream]), side, model.codebook.bursts)
                codes = model.codebook.quantize(units)[:, stream]
                self._units[stream, side] = np.sort(codes), units[np.argsort(codes, kind="stable")]
        families = {key: np.unique(codes) for key, (codes, _) in self._units.items()}
        self._sampler = Sampler(model.bank, families, _weights(model), model.codebook.bursts)

    def flows(self, count: int, rng: np.random.Generator) -> Iterator[Sequences]:
        """Profiles are smoothed, and overlap. So draws are kept only if the model gives them their label."""
        classifier, first = Classifier(self._model), self._model.bank.first
        while count > 0:
            if first[self.number] == first[self.number + 1] or self.fitting < LEAST_KEPT * self.drawn - 10:
                raise InputError(
                    self.label, "hardly any flow drawn from this class gets its label, so none was written"
                )
            drawn = self._packets(self._sampler.draw(self.number, DRAWS, rng), rng)
            verdicts = classifier.classify(drawn)
            if not self.drawn:
                self.one_sided = bool(np.mean(verdicts["reason"] == Reason.TOO_SHORT) > ONE_SIDED)
            expected = Reason.TOO_SHORT if self.one_sided else Reason.NONE
            fitting = np.flatnonzero((verdicts["best"] == self.number) & (verdicts["reason"] == expected))
            self.drawn, self.fitting = self.drawn + DRAWS, self.fitting + len(fitting)
            if len(fitting):
                yield drawn.take(fitting[:count])
            count -= len(fitting)

    def _packets(self, symbols: Symbols, rng: np.random.Generator) -> Sequences:
        units = np.zeros(len(symbols.sides), UNIT)
        units["size"] = rng.integers(1, FULL_SEGMENT, len(units))
        units["gap"] = np.log(USUAL_TURN / SHORTEST_GAP) * CELLS_PER_LOG_GAP + rng.normal(size=len(units))
        for (stream, side), (codes, examples) in self._units.items():
            mine = symbols.sides == side
            picked = rng.integers(
                *(np.searchsorted(codes, symbols.codes[mine, stream], end) for end in ("left", "right"))
            )
            for name in FIELDS[Feature(self._model.codebook.features[stream])]:
                units[name][mine] = examples[name][picked]
        sizes, counts = _segments(units) if self._model.codebook.bursts else (units["size"], np.ones(len(units), int))
        starts, steps = np.append(0, np.cumsum(counts)), np.zeros(len(sizes), STEP)
        steps["size"], steps["gap"] = sizes * np.repeat(1 - 2 * symbols.sides, counts), WITHIN_BURST
        gaps = SHORTEST_GAP * np.exp((units["gap"] + rng.uniform(0.1, 0.9, len(units))) / CELLS_PER_LOG_GAP)
        steps["gap"][starts[:-1]] = np.where(symbols.positions > 0, gaps.round(6), 0)
        return Sequences(steps, starts[symbols.bounds]).cut(self._model.packet_cap)


def _every_unit(feature: Feature, side: int, bursts: bool) -> Array:
    """Enough units that each codeword of this feature has some."""
    largest = LARGEST_BURST if bursts else LARGEST_PACKET
    if feature == Feature.SIZE:
        sizes = np.append(np.arange(1, EXACT_SIZES), np.arange(EXACT_SIZES, largest, 37))
    else:
        sizes = (
            np.unique(np.geomspace(1, largest, 500).astype(int))
            if feature == Feature.JOINT
            else np.arange(FULL_SEGMENT)
        )
    gaps = np.arange(GAP_CELLS if "gap" in FIELDS[feature] else 1)
    units = np.zeros(len(sizes) * len(gaps), UNIT)
    units["size"] = units["head"] = units["tail"] = np.tile(sizes, len(gaps))
    units["gap"], units["side"] = np.repeat(gaps, len(sizes)), side
    return units


def _segments(units: Array) -> tuple[Array, Array]:
    """The packets of bursts, and how many each has: its head and its tail if they fit, and full segments between."""
    head = np.where(units["head"] < units["size"], units["head"], 0)
    tail = np.where(head + units["tail"] <= units["size"], units["tail"], 0)
    middle = units["size"] - head - tail
    parts = np.column_stack((head, np.full(len(units), MSS), middle % MSS, tail))
    repeats = np.where(parts == 0, 0, 1)
    repeats[:, 1] = middle // MSS
    return np.repeat(parts.ravel(), repeats.ravel()), repeats.sum(axis=1)


def _weights(model: Model) -> Array:
    """What training multiplied each stream's scores by, and last the rest's. A model need not say."""
    weights = np.ones(STREAMS + 1)
    for i, name in enumerate([*(spelled(Feature(feature)) for feature in model.codebook.features), "transitions"]):
        with suppress(LookupError, TypeError, ValueError, OverflowError):
            weights[i] = float(model.training["weights"][name])
    return np.where((weights > 0) & (weights < 1), weights, 1)
