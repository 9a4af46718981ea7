"""The second pass, over flows that the bank leaves in doubt: a neural network with one hidden layer.

Its inputs are on or off, so the hidden layer is a sum of rows of bytes, as in the NNUE of chess engines:

    hidden = max(0, hidden_biases + scale * the sum of the active inputs' rows)
    logits = output_biases + output_weights @ hidden

The bank and the network err differently, so a weighted mean of their log-posteriors beats either.
"""

from typing import NamedTuple

import numpy as np

from trafficd.classify.features import INPUTS
from trafficd.core.jit import inline, prefetch, vector_routine
from trafficd.core.rows import Array, aligned_zeros
from trafficd.hmm.trellis import IMPOSSIBLE

MAX_BEHIND = 6.0  # nats; the cascade does not score a class that is further behind, so all such count as this
UNUSED = 0  # the row of inputs that have no weights: it is zeros


class Network(NamedTuple):
    """As it is stored and scores. Its outputs are the bank's classes."""

    rows: Array  # by input: its row of `input_weights`
    input_weights: Array  # [row, hidden unit], as bytes
    scales: Array  # by hidden unit: the weight that 1 in those bytes stands for
    hidden_biases: Array
    output_weights: Array  # [class, hidden unit]
    output_biases: Array
    mixture: Array  # the weights in that mean: the bank's, and the network's

    @staticmethod
    def absent(classes: int) -> "Network":
        """With no hidden units, for a model that has no second pass. `classes` counts `other`."""
        no_units = np.zeros(0, np.float32)
        outputs = np.zeros((classes, 0), np.float32), np.zeros(classes, np.float32), np.array([1, 0], np.float32)
        return Network(np.zeros(INPUTS, np.uint16), np.zeros((1, 0), np.int8), no_units, no_units, *outputs)


class Activations(NamedTuple):
    """Room for one flow's, reused for the next."""

    sums: Array  # by hidden unit, of bytes
    hidden: Array
    logits: Array  # by class

    @staticmethod
    def of(network: Network) -> "Activations":
        classes, units = network.output_weights.shape
        return Activations(aligned_zeros(units, np.int16), aligned_zeros(units, np.float32), aligned_zeros(classes))


@vector_routine
def run(network: Network, active: Array, activations: Activations) -> None:
    """Fill in the logits, given the inputs that are on."""
    sums, hidden, logits = activations
    for i in active:
        prefetch(network.input_weights, network.rows[i] * len(sums))
    for unit in range(len(sums)):
        sums[unit] = 0
    for i in active:
        row = network.input_weights[network.rows[i]]
        for unit in range(len(sums)):
            sums[unit] += row[unit]
    for unit in range(len(sums)):
        hidden[unit] = max(network.hidden_biases[unit] + network.scales[unit] * np.float32(sums[unit]), np.float32(0))
    apply_outputs(network.output_weights, network.output_biases, hidden, logits)


@vector_routine
def apply_outputs(weights: Array, biases: Array, hidden: Array, logits: Array) -> None:
    """The last layer."""
    for c in range(len(logits)):
        total, its_weights = biases[c], weights[c]
        for unit in range(len(hidden)):
            total += its_weights[unit] * hidden[unit]
        logits[c] = total


@inline
def rescore(scores: Array, logits: Array, mixture: Array) -> None:
    """Mix the network's opinion into the bank's scores. The top score stays, since it tells how well the flow fits."""
    bank_weight, network_weight = mixture[0], mixture[1]
    top = mixed_top = IMPOSSIBLE
    for score in scores:
        top = max(top, score)
    for c in range(len(scores)):
        scores[c] = bank_weight * max(scores[c] - top, -MAX_BEHIND) + network_weight * logits[c]
        mixed_top = max(mixed_top, scores[c])
    for c in range(len(scores)):
        scores[c] += top - mixed_top
