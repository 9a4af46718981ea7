"""Training the second pass's network, by stochastic gradient descent on the cross-entropy.

It has far more weights than there are flows, so it is kept from learning them by heart with dropout (Srivastava et al.,
2014) on both layers, and by moving ordered features to their neighbouring values.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trafficd.classify import features
from trafficd.classify.codebook import Feature
from trafficd.classify.features import FAMILIES, INPUTS, MAX_ACTIVE, SOURCES, Description, Family, describe
from trafficd.classify.network import UNUSED, Network, apply_outputs
from trafficd.config import TrainingSettings
from trafficd.core import ragged
from trafficd.core.display import display_name
from trafficd.core.jit import inline, kernel, vector_routine
from trafficd.core.rows import Array
from trafficd.core.sequences import Sequences

# Flows are drawn by their weights, so many times for each. Little data gets more draws for each, up to a total.
DRAWS_PER_FLOW, MOST_DRAWS_PER_FLOW, ENOUGH_DRAWS = 12, 200, 120_000
DRAWS_PER_CALL = 1 << 11
RATE = 0.006  # at first; it falls in a line to 0
INPUT_DROPOUT, HIDDEN_DROPOUT = 0.3, 0.3
JITTER = 1.3  # the standard deviation, in a feature's values
NOISY_FLOWS = 40_000  # past so many, jitter and block dropout fall, since real flows then cover the neighbours
FIRST_BIAS = 0.1  # of hidden units, so that all start active
MIN_ERROR = 1e-4  # of an output; a smaller one is not worth an update
MIN_WEIGHT = 8  # bytes; an input with none as large is dropped, which spares the cache

# The usual weights of the bank and the network. Neighbouring packets are more alike than bursts, and so overrated more.
BURSTS_MIXTURE, PACKETS_MIXTURE = (0.32, 0.64), (0.22, 0.64)
MIXTURE_ON_MUCH_DATA = 0.8, 0.35  # towards which they move past `NOISY_FLOWS`, as the bank learns what it lacked

ADAPTING_DRAWS, ADAPTING_DRAWS_PER_FLOW, ADAPTING_RATE = 120_000, 4, RATE / 2  # for a network that has learnt before
REHEARSED = -1  # in place of a class: the flow is to keep the outputs that it had

TIMES = (features.GAP, features.GAP_SUMMARY, features.HAS_GAP)
MAGNITUDES = (
    *(features.SIZE, features.FINE_SIZE, features.EXACT_SIZE, features.HAS_SIZE, features.HAS_EXACT_SIZE),
    *(features.SMALLEST_WRITE, features.SMALLEST, features.LARGEST),
)
# Families that are dropped together from a share of the draws, so that the relations between sizes must do alone.
BLOCK_DROPOUT = ((TIMES, 0.3), (MAGNITUDES, 0.2))


class _Weights(NamedTuple):
    """The network as it is trained: in floats, with a row for every input."""

    inputs: Array  # [input, hidden unit]
    hidden_biases: Array
    outputs: Array  # [class, hidden unit]
    output_biases: Array


class _Draws(NamedTuple):
    """Flows to take one step each on, with their noise."""

    active: Array  # the inputs of all, end to end
    bounds: Array
    classes: Array
    rates: Array
    gains: Array  # [draw, hidden unit]: 0 where it is dropped, and above 1 to make up for that where not


class _Workspace(NamedTuple):
    hidden: Array
    gradient: Array  # by hidden unit
    logits: Array
    targets: Array  # by class: the probability that it should get

    @staticmethod
    def of(weights: _Weights) -> "_Workspace":
        classes, units = weights.outputs.shape
        return _Workspace(
            np.zeros(units, np.float32), np.zeros(units, np.float32), np.zeros(classes), np.zeros(classes)
        )


class _Schedule(NamedTuple):
    """How long and how hard to train."""

    draws: int
    rate: float  # at first; it falls in a line to 0
    noise: float  # from 0 to 1: how much of the jitter and block dropout to use


def train_network(
    sequences: Sequences,
    classes: Array,
    weights: Array,
    outputs: int,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Network:
    """A network with so many outputs, for flows of these classes and weights."""
    units = settings.hidden_units
    if not units:
        return Network.absent(outputs)
    learnt = _Weights(
        inputs=np.zeros((INPUTS, units), np.float32),
        hidden_biases=np.full(units, FIRST_BIAS, np.float32),
        outputs=rng.normal(0, 1 / math.sqrt(units), (outputs, units)).astype(np.float32),
        output_biases=np.zeros(outputs, np.float32),
    )
    total = max(DRAWS_PER_FLOW * len(classes), min(MOST_DRAWS_PER_FLOW * len(classes), ENOUGH_DRAWS))
    noise = min(1.0, NOISY_FLOWS / len(classes))
    for draws in _draw(sequences, classes, weights, _Schedule(total, RATE, noise), settings, rng):
        _descend(learnt, learnt, draws, _Workspace.of(learnt))
    usual = BURSTS_MIXTURE if settings.unit == "burst" else PACKETS_MIXTURE
    return _pack(learnt, noise * np.array(usual) + (1 - noise) * np.array(MIXTURE_ON_MUCH_DATA))


def adapt_network(
    base: Network,
    sequences: Sequences,
    classes: Array,
    weights: Array,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Network:
    """Go on training a network, which has an output for every class.

    A flow that is `REHEARSED` is pulled towards what the base says of it under the same noise, as in Li and Hoiem,
    "Learning without forgetting" (2016). So it has no effect until the other flows have changed something.
    """
    if not settings.hidden_units:
        return base
    teacher, learnt = _unpack(base), _unpack(base)
    learnt.output_biases[~learnt.outputs.any(axis=1)] = 0  # of new classes
    total = max(ADAPTING_DRAWS, ADAPTING_DRAWS_PER_FLOW * len(classes))
    for draws in _draw(sequences, classes, weights, _Schedule(total, ADAPTING_RATE, 1.0), settings, rng):
        _descend(learnt, teacher, draws, _Workspace.of(learnt))
    return _pack(learnt, base.mixture)


def _draw(
    sequences: Sequences,
    classes: Array,
    weights: Array,
    schedule: _Schedule,
    settings: TrainingSettings,
    rng: np.random.Generator,
) -> Iterator[_Draws]:
    """The flows in random order, by their weights, with their noise."""
    total, first_rate, noise = schedule
    active, bounds = describe_all(sequences, settings.unit == "burst", settings.length, settings.packet_cap)
    is_wanted, memberships = _wanted_inputs(settings), [_members(families) for families, _ in BLOCK_DROPOUT]
    lowest, highest = np.hstack([_neighbourhoods(family) for family in FAMILIES])
    order = rng.choice(len(classes), total, p=weights / weights.sum())
    rates = np.linspace(first_rate, 0, total, dtype=np.float32)
    for start in range(0, total, DRAWS_PER_CALL):
        part = slice(start, start + DRAWS_PER_CALL)
        places, its_bounds = ragged.select(bounds, order[part])
        inputs = active[places]
        is_kept = is_wanted[inputs] & (rng.random(len(inputs), np.float32) >= INPUT_DROPOUT)
        for is_member, (_, share) in zip(memberships, BLOCK_DROPOUT, strict=True):
            is_dropped = rng.random(len(its_bounds) - 1) < noise * share
            is_kept &= ~(is_member[inputs] & np.repeat(is_dropped, np.diff(its_bounds)))
        inputs, its_bounds = inputs[is_kept], ragged.bounds_of(is_kept)[its_bounds]
        shifts = np.rint(noise * JITTER * rng.standard_normal(len(inputs), np.float32)).astype(np.int32)
        inputs = np.clip(inputs + shifts, lowest[inputs], highest[inputs])
        is_on = rng.random((len(its_bounds) - 1, settings.hidden_units), np.float32) >= HIDDEN_DROPOUT
        yield _Draws(inputs, its_bounds, classes[order[part]], rates[part], is_on / np.float32(1 - HIDDEN_DROPOUT))


def describe_all(sequences: Sequences, bursts: bool, length: int, packet_cap: int) -> tuple[Array, Array]:
    """The active inputs of all the flows, end to end, and their bounds."""
    active, bounds = np.zeros(MAX_ACTIVE * len(sequences.traits), np.int32), np.zeros_like(sequences.bounds)
    _describe_all(sequences, bursts, packet_cap, Description.empty(length), active, bounds)
    return active[: bounds[-1]], bounds


def _wanted_inputs(settings: TrainingSettings) -> Array:
    """By input, whether the settings `features` and `positions` let it be learnt from."""
    is_wanted, everywhere = np.ones(INPUTS, bool), range(1, settings.length + 1)
    for feature, (of_one_unit, of_several) in SOURCES.items():
        names = {display_name(feature), "joint"} if feature in (Feature.SIZE, Feature.GAP) else {display_name(feature)}
        counting = {
            at for name in settings.features if name in names for at in settings.positions.get(name, everywhere)
        }
        for family in of_one_unit:
            positions = 1 + np.arange(family.features) // 2  # there is a feature for each side
            is_wanted[family.inputs] = np.repeat(np.isin(positions, list(counting)), family.values)
        if not counting.issuperset(everywhere):
            is_wanted &= ~_members(of_several)
    return is_wanted


def _members(families: Iterable[Family]) -> Array:
    """By input, whether it is of one of these."""
    is_member = np.zeros(INPUTS, bool)
    for family in families:
        is_member[family.inputs] = True
    return is_member


def _neighbourhoods(family: Family) -> Array:
    """[lowest or highest, input]: how far each of the family's inputs may be moved."""
    inputs = np.arange(family.inputs.start, family.inputs.stop, dtype=np.int32)
    if not family.is_ordered:
        return np.array([inputs, inputs])
    lowest = inputs - (inputs - family.first) % family.values
    return np.array([lowest, lowest + family.values - 1])


def _pack(learnt: _Weights, mixture: Array) -> Network:
    """Round the first layer to bytes, with a scale for each hidden unit."""
    scales = np.maximum(abs(learnt.inputs).max(axis=0), np.finfo(np.float32).eps) / np.iinfo(np.int8).max
    packed = np.rint(learnt.inputs / scales).astype(np.int8)
    used = np.flatnonzero(abs(packed).max(axis=1) >= MIN_WEIGHT)
    rows = np.full(INPUTS, UNUSED, np.uint16)
    rows[used] = 1 + np.arange(len(used))
    input_weights = np.insert(packed[used], UNUSED, 0, axis=0)
    layers = learnt.hidden_biases, learnt.outputs, learnt.output_biases
    return Network(rows, input_weights, scales, *layers, mixture.astype(np.float32))


def _unpack(network: Network) -> _Weights:
    inputs = network.input_weights[network.rows] * network.scales
    return _Weights(inputs, network.hidden_biases.copy(), network.output_weights.copy(), network.output_biases.copy())


@kernel
def _describe_all(
    sequences: Sequences, bursts: bool, packet_cap: int, room: Description, active: Array, bounds: Array
) -> None:
    for i in range(len(sequences.traits)):
        packets = sequences.packets[sequences.bounds[i] : sequences.bounds[i + 1]][:packet_cap]
        count = describe(packets, sequences.traits[i], bursts, packet_cap, room)
        for j in range(count):
            active[bounds[i] + j] = room.active[j]
        bounds[i + 1] = bounds[i] + count


@kernel
def _descend(weights: _Weights, teacher: _Weights, draws: _Draws, workspace: _Workspace) -> None:
    for i in range(len(draws.classes)):
        active = draws.active[draws.bounds[i] : draws.bounds[i + 1]]
        if draws.classes[i] == REHEARSED:
            _forward(teacher, active, draws.gains[i], workspace)
            _softmax(workspace.logits, workspace.targets)
        else:
            for c in range(len(workspace.targets)):
                workspace.targets[c] = c == draws.classes[i]
        _forward(weights, active, draws.gains[i], workspace)
        _backward(weights, active, draws.gains[i], draws.rates[i], workspace)


@inline
def _softmax(logits: Array, probabilities: Array) -> None:
    top, total = logits[0], 0.0
    for logit in logits:
        top = max(top, logit)
    for c in range(len(logits)):
        probabilities[c] = math.exp(logits[c] - top)
        total += probabilities[c]
    for c in range(len(logits)):
        probabilities[c] /= total


@vector_routine
def _forward(weights: _Weights, active: Array, gains: Array, workspace: _Workspace) -> None:
    """As `network.run`, with the inputs that are left making up for those that were dropped."""
    hidden = workspace.hidden
    for unit in range(len(hidden)):
        hidden[unit] = 0
    for i in active:
        row = weights.inputs[i]
        for unit in range(len(hidden)):
            hidden[unit] += row[unit]
    for unit in range(len(hidden)):
        total = weights.hidden_biases[unit] + hidden[unit] / np.float32(1 - INPUT_DROPOUT)
        hidden[unit] = gains[unit] * max(total, np.float32(0))
    apply_outputs(weights.outputs, weights.output_biases, hidden, workspace.logits)


@vector_routine
def _backward(weights: _Weights, active: Array, gains: Array, rate: float, workspace: _Workspace) -> None:
    """One step of backpropagation. The error of an output is its softmax, less its target."""
    hidden, gradient, logits, targets = workspace
    _softmax(logits, logits)
    for unit in range(len(hidden)):
        gradient[unit] = 0
    for c in range(len(logits)):
        error, outputs = np.float32(logits[c] - targets[c]), weights.outputs[c]
        if abs(error) >= MIN_ERROR:
            weights.output_biases[c] -= rate * error
            for unit in range(len(hidden)):
                gradient[unit] += error * outputs[unit]
                outputs[unit] -= rate * error * hidden[unit]

    for unit in range(len(hidden)):
        gradient[unit] *= rate * gains[unit] if hidden[unit] > 0 else np.float32(0)
        weights.hidden_biases[unit] -= gradient[unit]
    for i in active:
        row = weights.inputs[i]
        for unit in range(len(hidden)):
            row[unit] -= gradient[unit]
