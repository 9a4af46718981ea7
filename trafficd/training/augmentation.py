"""Data augmentation: more flows to learn from, made by doing to real ones what sensors and other protocols do.

Captures begin and end in the middle of flows, and taps miss one direction. And most of what should come out unknown is
of protocols that no example shows, so *outliers* stand in for those (Hendrycks et al., "Deep anomaly detection with
outlier exposure", 2019): real flows with their sizes changed past recognition.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array, copy, take
from trafficd.core.sequences import DataPacket, Ending, FlowKind, Sequences, TraitRow
from trafficd.core.verdicts import UnknownReason
from trafficd.protocols import OTHER, UDP
from trafficd.training.examples import Examples

MAX_SOURCES = 20_000  # flows that variants are made of; more data has such flows of its own
# The shares of the flows that get a variant of each sort.
CUT_SHORT, JOINED_LATE, ONE_DIRECTION = 0.5, 0.5, 0.3
USUAL_BURSTS = 2.0  # the mean of those that a connection cut short keeps, beyond its first two
LONG_FLOW = 8  # datagrams; a shorter flow is over before a sensor could join it or miss a direction for long

MAX_OUTLIERS = 6000
# Of them all, beside the real flows' 1. What is multicast is mostly names, of any size, so that outliers look real.
OUTLIER_WEIGHT, MULTICAST_OUTLIER_WEIGHT = 0.15, 0.025
# Standard deviations of the logarithm of an outlier's scaling: as a whole, and further for each side and each size.
WHOLE_SPREAD, SIDE_SPREAD, SIZE_SPREAD = 1.0, 0.5, 0.33
LARGEST_OUTLIER = 1460  # bytes in a packet

Change = Callable[[Sequences, np.random.Generator], Sequences]


class Variants(NamedTuple):
    """Flows that were made from others."""

    examples: Examples
    weights: Array  # by flow


def make_variants(sources: Examples, weights: Array, kind: FlowKind, rng: np.random.Generator) -> list[Variants]:
    """Flows of this kind, from sources of any kind that have these weights."""

    def vary(change: Change, share: float, is_suitable: Array) -> Variants:
        suitable = rng.permutation(np.flatnonzero(is_suitable))[:MAX_SOURCES]
        chosen = suitable[: round(share * len(suitable))]
        changed = change(sources.sequences.take(chosen), rng)
        return Variants(Examples(sources.labels[chosen], sources.groups[chosen], changed), weights[chosen])

    is_tcp, is_udp = sources.kinds == FlowKind.TCP, sources.kinds == kind
    lengths, is_two_sided = sources.sequences.lengths, sources.sequences.are_two_sided
    if kind == FlowKind.TCP:
        return [vary(_cut_connections_short, CUT_SHORT, is_tcp & is_two_sided)]
    if kind.proto == UDP:
        return [
            vary(_cut_datagrams_short, CUT_SHORT, is_udp & (lengths > 2)),
            vary(_join_datagrams_late, JOINED_LATE, is_udp & (lengths > LONG_FLOW)),
            vary(_hear_one_sender, ONE_DIRECTION, is_udp & (lengths > LONG_FLOW) & is_two_sided),
        ]
    return [
        vary(_join_connections_late, JOINED_LATE, is_tcp & (lengths > 2)),
        vary(_see_one_way, ONE_DIRECTION / 2, is_tcp),
    ]


def make_outliers(sources: Examples, weights: Array, kind: FlowKind, rng: np.random.Generator) -> Variants:
    """Examples of `other`. Packets of one size stay alike, so that the flows keep the look of a protocol."""
    chosen = rng.choice(len(sources), min(MAX_OUTLIERS, 10 * len(sources)), p=weights / weights.sum())
    sequences = sources.sequences.take(chosen)
    sizes, owners = sequences.packets[DataPacket.size], ragged.owners(sequences.bounds)
    _, same_size = np.unique((owners << 33) + sizes, return_inverse=True)
    logs = rng.normal(0, WHOLE_SPREAD, len(chosen))[owners]
    logs += rng.normal(0, SIDE_SPREAD, 2 * len(chosen))[2 * owners + (sizes < 0)]
    logs += rng.normal(0, SIZE_SPREAD, len(sizes))[same_size]
    sizes[:] = np.sign(sizes) * np.clip(np.rint(abs(sizes) * np.exp(logs)), 1, LARGEST_OUTLIER)
    outliers = Examples(np.full(len(chosen), OTHER), sources.groups[chosen], sequences)
    share = MULTICAST_OUTLIER_WEIGHT if kind == FlowKind.MULTICAST else OUTLIER_WEIGHT
    return Variants(outliers, np.full(len(chosen), share * weights.sum() / len(chosen)))


def _cut_connections_short(flows: Sequences, rng: np.random.Generator) -> Sequences:
    """Each ends, still open, in or after its second burst or a later one."""
    owners, from_client = ragged.owners(flows.bounds), flows.packets[DataPacket.size] > 0
    turns = np.cumsum(np.diff(from_client, prepend=False) & (ragged.positions(flows.bounds) > 0))
    bursts: Array = turns - turns[flows.bounds[:-1]][owners]  # by packet: the number of its burst, from 0
    last_burst = np.minimum(
        1 + rng.exponential(USUAL_BURSTS, len(flows.traits)).astype(int), bursts[flows.bounds[1:] - 1]
    )
    before = np.bincount(owners, bursts < last_burst[owners]).astype(int)
    through = np.bincount(owners, bursts <= last_burst[owners]).astype(int)
    lengths = np.where(rng.random(len(before)) < 0.5, through, rng.integers(before, through) + 1)
    return _with_traits(flows.cut(lengths), ending=Ending.OPEN)


def _cut_datagrams_short(flows: Sequences, rng: np.random.Generator) -> Sequences:
    return flows.cut(rng.integers(2, np.minimum(flows.lengths, 2 * LONG_FLOW)))


def _join_datagrams_late(flows: Sequences, rng: np.random.Generator) -> Sequences:
    return _first_sender_as_client(_skip(flows, rng.integers(1, flows.lengths - LONG_FLOW + 1)))


def _hear_one_sender(flows: Sequences, rng: np.random.Generator) -> Sequences:
    return _first_sender_as_client(_keep_one_side(flows, rng))


def _join_connections_late(flows: Sequences, rng: np.random.Generator) -> Sequences:
    """Some miss only the handshake. Half are also cut short, and some are seen in one direction."""
    count = len(flows.traits)
    late = _skip(flows, np.where(rng.random(count) < 0.3, 0, rng.integers(flows.lengths - 1)))
    late = late.cut(np.where(rng.random(count) < 0.5, late.lengths, rng.integers(late.lengths) + 1))
    late = _keep_one_side(late, rng, share=ONE_DIRECTION)
    return _with_traits(_first_sender_as_client(late), missed=UnknownReason.MID_STREAM, ending=Ending.UNKNOWN)


def _see_one_way(flows: Sequences, rng: np.random.Generator) -> Sequences:
    return _with_traits(_keep_one_side(flows, rng), missed=UnknownReason.ONE_WAY, ending=Ending.UNKNOWN)


def _skip(flows: Sequences, counts: Array) -> Sequences:
    """Each without so many of its first packets."""
    return _keep(flows, ragged.positions(flows.bounds) >= np.repeat(counts, flows.lengths))


def _keep_one_side(flows: Sequences, rng: np.random.Generator, share: float = 1.0) -> Sequences:
    """In this share of the flows, only the side that sent a packet drawn at random."""
    from_client, owners = flows.packets[DataPacket.size] > 0, ragged.owners(flows.bounds)
    drawn = from_client[flows.bounds[:-1] + rng.integers(flows.lengths)]
    is_spared = rng.random(len(drawn)) >= share
    return _keep(flows, (from_client == drawn[owners]) | is_spared[owners])


def _keep(flows: Sequences, is_kept: Array) -> Sequences:
    """Only these packets, of which each flow must have one, with the gaps that are then between them."""
    times = np.cumsum(flows.packets[DataPacket.gap], dtype=float)[is_kept]
    packets = take(flows.packets, np.flatnonzero(is_kept))
    bounds = ragged.bounds_of(np.bincount(ragged.owners(flows.bounds)[is_kept], minlength=len(flows.traits)))
    packets[DataPacket.gap] = np.where(ragged.positions(bounds) > 0, np.diff(times, prepend=0), 0)
    return Sequences(packets, bounds, flows.traits)


def _first_sender_as_client(flows: Sequences) -> Sequences:
    flows.make_first_senders_clients()
    return flows


def _with_traits(flows: Sequences, ending: Ending, missed: UnknownReason = UnknownReason.NONE) -> Sequences:
    traits = copy(flows.traits)
    traits[TraitRow.ending], traits[TraitRow.missed] = ending, missed
    return flows._replace(traits=traits)
