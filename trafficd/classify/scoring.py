"""A flow's verdict by one submodel. It depends on the sequence alone, so live capture, replay and evaluation all agree.

The method is that of Wright, Monrose and Masson, "On inferring application protocol behaviors in encrypted network
traffic" (2006): a profile HMM for each protocol, over the quantized sizes and gaps of a flow's first packets. Where no
class is clearly ahead, a second pass rescores the classes.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.classify import network
from trafficd.classify.codebook import Codebook, Feature, Unit, measure, quantize, unit_end
from trafficd.classify.confidence import MARGIN, OVER_OTHER, PREDICTORS, confidence, find_best, share_the_rest
from trafficd.classify.features import Description, describe
from trafficd.classify.network import Activations, Network
from trafficd.classify.submodel import Submodel
from trafficd.config import ClassifierSettings
from trafficd.core.jit import inline, int64, kernel
from trafficd.core.rows import Array, Rows, aligned_zeros
from trafficd.core.sequences import DataPacket, Sequences, TraitRow
from trafficd.core.verdicts import UnknownReason, VerdictRow, pending_verdicts
from trafficd.hmm.bank import Bank
from trafficd.hmm.search import Cascade, Search, add_length_scores, extend, has_clear_lead, score_classes
from trafficd.hmm.symbols import CHANNELS, SILENT
from trafficd.protocols import TCP, UDP

PAUSE = 1.0  # seconds without data after which the open burst is scored as it stands: longer than a round trip
NARROW_MARGIN = 2.0  # nats, or odds of 7 to 1. A rejected flow with a rival this close is `ambiguous`
FLOWS_PER_CALL = 1 << 12  # a kernel cannot be interrupted, so Ctrl-C waits for so many
LONE_SIZES = 2048  # bytes; the verdict on a flow of one smaller datagram is remembered, since floods are made of those
WINNER_ONLY = Cascade(max_survivors=1)


class Phase(IntEnum):
    """Whether more of a sequence may come."""

    COMPLETE = 0
    PAUSED = 1  # more may come, but none has for a `PAUSE`
    GROWING = 2


class ScoringContext(NamedTuple):
    """All that the kernel needs: the submodel and settings, and then room to work in."""

    codebook: Codebook
    bank: Bank
    network: Network
    cascade: Cascade
    coefficients: Array
    numbers: Array  # by class of the submodel: its number in verdicts
    min_confidence: float
    needs_both_sides: bool
    packet_cap: int
    summing: bool  # over all paths, by the forward algorithm, instead of taking the best by Viterbi
    search: Search
    unit: Unit
    description: Description
    activations: Activations
    predictors: Array
    odds: Array
    lone_verdicts: Rows[VerdictRow]  # by size, `pending` until first needed


class Scorer:
    """Applies a submodel. It is not for several threads at once; each can have its own on the same submodel."""

    def __init__(
        self,
        submodel: Submodel,
        settings: ClassifierSettings = ClassifierSettings(),  # noqa: B008
        classes: list[str] | None = None,
    ) -> None:
        """Verdicts are numbered by `classes`, which are otherwise the submodel's own."""
        self.submodel = submodel
        self.min_confidence = submodel.min_confidence if settings.min_confidence is None else settings.min_confidence
        self.classes = classes or submodel.classes
        self._context = ScoringContext(
            codebook=submodel.codebook,
            bank=submodel.bank,
            network=submodel.network,
            cascade=Cascade() if settings.exhaustive else submodel.cascade,
            coefficients=submodel.coefficients,
            numbers=np.array([self.classes.index(name) for name in submodel.classes]),
            min_confidence=float(self.min_confidence),
            needs_both_sides=submodel.needs_both_sides,
            packet_cap=submodel.packet_cap,
            summing=settings.scoring == "forward",
            search=Search.of(submodel.bank),
            unit=Unit.new(),
            description=Description.empty(submodel.length),
            activations=Activations.of(submodel.network),
            predictors=aligned_zeros(PREDICTORS),
            odds=aligned_zeros(len(submodel.classes) + 1),
            lone_verdicts=pending_verdicts(LONE_SIZES),
        )

    def classify(self, sequences: Sequences, scores: Array | None = None) -> Rows[VerdictRow]:
        """A verdict on each sequence. `scores` receives those of the submodel's classes, and last of `other`."""
        verdicts = pending_verdicts(len(sequences.traits))
        self.fill(verdicts, sequences, np.flatnonzero(sequences.lengths), None, scores)
        return verdicts

    def fill(
        self,
        verdicts: Rows[VerdictRow],
        sequences: Sequences,
        chosen: Array,
        phases: Array | None,
        scores: Array | None = None,
    ) -> None:
        """Give the flows at these indices, which must have data, their verdicts, unless their phase leaves it open."""
        if phases is None:
            phases = np.full(len(verdicts), Phase.COMPLETE.value)
        if scores is None:
            scores = np.zeros((0, 0))
        for start in range(0, len(chosen), FLOWS_PER_CALL):
            _classify(self._context, sequences, chosen[start : start + FLOWS_PER_CALL], phases, verdicts, scores)


@kernel
def _classify(
    context: ScoringContext,
    sequences: Sequences,
    chosen: Array,
    phases: Array,
    verdicts: Rows[VerdictRow],
    scores: Array,
) -> None:
    for i in chosen:
        packets = sequences.packets[sequences.bounds[i] : sequences.bounds[i + 1]][: context.packet_cap]
        traits, verdict = sequences.traits[i], verdicts[i]
        phase = phases[i] if len(packets) < context.packet_cap else Phase.COMPLETE.value
        lone_size = 0 if len(scores) else _lone_size(packets, traits, phase)
        remembered = context.lone_verdicts
        if lone_size and not remembered[lone_size].pending:
            verdicts[i] = remembered[lone_size]
        elif _read(context, packets, traits, phase, verdict):
            _decide(context, packets, traits, verdict)
            verdict.pending = False
            if lone_size:
                remembered[lone_size] = verdict
        for c in range(scores.shape[1]):
            scores[i, c] = context.search.scores[c]


@inline
def _lone_size(packets: Rows[DataPacket], traits: TraitRow, phase: int) -> int:
    """The size of a captured flow's only datagram, if its verdict can be remembered by that. Otherwise 0."""
    if len(packets) > 1 or phase != Phase.COMPLETE or traits.proto != UDP or traits.untimed or packets[0].gap:
        return 0
    return int64(packets[0].size) if 0 < packets[0].size < LONE_SIZES else 0


@inline
def _read(
    context: ScoringContext, packets: Rows[DataPacket], traits: TraitRow, phase: int, verdict: VerdictRow
) -> bool:
    """Feed the search one unit after another. Returns whether enough has been read for a verdict.

    That is so once a class is clearly ahead, or the model's last position is filled, or a complete sequence ends.

    A live sensor cannot know whether a burst that has paused will go on, and must not wait to find out. So a burst is
    also scored as it stands at each pause, and scored again in the same position if that decides nothing. Pauses show
    in the gaps, so reading the finished sequence stops at just the same packet.
    """
    bursts = context.codebook.bursts
    position = begin = 0
    while begin < len(packets):
        end = unit_end(packets, begin, bursts)
        may_grow = bursts and end == len(packets) and phase != Phase.COMPLETE
        for stop in range(begin + 1, end + 1):
            is_whole = stop == end and not may_grow
            if is_whole or _pause_follows(packets, stop, phase):
                verdict.packets_read = stop
                verdict.symbols_read = position + 1
                verdict.clear_lead = _score_unit(context, packets[begin:stop], traits, position)
                if verdict.clear_lead:
                    return True
        if may_grow:
            return False
        position += 1
        begin = end
        if position == len(context.search.sides):
            return True
    return phase == Phase.COMPLETE


@inline
def _pause_follows(packets: Rows[DataPacket], count: int, phase: int) -> bool:
    """Whether the flow fell silent after so many packets."""
    if count == len(packets):
        return phase == Phase.PAUSED
    return packets[count].gap >= PAUSE


@inline
def _score_unit(context: ScoringContext, packets: Rows[DataPacket], traits: TraitRow, position: int) -> bool:
    """Make these packets the symbol at this position. Returns whether one class is now clearly ahead."""
    bank, search, codebook = context.bank, context.search, context.codebook
    measure(packets, context.unit)
    quantize(codebook, context.unit, search.codes[position])
    for channel in range(CHANNELS):
        is_missing = traits.untimed and codebook.features[channel] == Feature.GAP
        if is_missing or not codebook.feature_mask[position, channel]:
            search.codes[position, channel] = SILENT
    search.sides[position] = context.unit.side
    extend(bank, search, position, context.cascade.drop)
    n = position + 1
    return _has_both_sides(search, n) and has_clear_lead(bank, search, n, context.cascade.lead)


@inline
def _has_both_sides(search: Search, n: int) -> bool:
    """Whether the first n symbols hold data from both. What one side says alone fits many protocols."""
    for t in range(1, n):  # noqa: SIM110 - numba has no generators
        if search.sides[t] != search.sides[0]:
            return True
    return False


@inline
def _decide(context: ScoringContext, packets: Rows[DataPacket], traits: TraitRow, verdict: VerdictRow) -> None:
    """Score the classes on what was read, and take the best if it is likely enough to be right."""
    bank, search, predictors = context.bank, context.search, context.predictors
    n = int64(verdict.symbols_read)
    in_doubt = not verdict.clear_lead  # else the sequence may go on, and its length tells nothing
    if in_doubt:
        add_length_scores(bank, search, n)
    score_classes(bank, search, n, context.cascade if in_doubt else WINNER_ONLY, context.summing, in_doubt)
    if in_doubt and len(context.activations.hidden):
        count = describe(packets, traits, context.codebook.bursts, context.packet_cap, context.description)
        network.run(context.network, context.description.active[:count], context.activations)
        network.rescore(search.scores, context.activations.logits, context.network.mixture)

    one_sided = not _has_both_sides(search, n)
    best = find_best(search.scores, n, one_sided, predictors)
    verdict.best = context.numbers[best]
    verdict.confidence = confidence(predictors, context.coefficients[best])
    share_the_rest(search.scores, best, context.numbers, context.odds, verdict)

    if verdict.confidence >= context.min_confidence and not (one_sided and context.needs_both_sides):
        verdict.reason = UnknownReason.NONE
    elif traits.missed:
        verdict.reason = traits.missed
    elif one_sided and traits.proto == TCP:
        verdict.reason = UnknownReason.TOO_SHORT
    elif predictors[MARGIN] < min(predictors[OVER_OTHER], NARROW_MARGIN):
        verdict.reason = UnknownReason.AMBIGUOUS
    else:
        verdict.reason = UnknownReason.POOR_FIT
