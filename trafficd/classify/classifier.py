"""A flow's verdict. Its scores depend on the sequence alone, so live capture, replay and evaluation all agree.

The method is that of Wright, Monrose and Masson, "On inferring application protocol behaviors in encrypted network
traffic" (2006): a profile HMM for each protocol, over the quantized sizes and gaps of a flow's first packets.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import Codebook, Unit, measure, quantize, unit_end
from trafficd.classify.confidence import MARGIN, OVER_OTHER, PREDICTORS, confidence, find_best, runner_up
from trafficd.classify.model import Model
from trafficd.config import ClassifierSettings
from trafficd.core.display import display_name
from trafficd.core.flows import FlowBatch, FlowRow, what_was_missed
from trafficd.core.jit import inline, int64, kernel
from trafficd.core.rows import Array, Rows, aligned_zeros
from trafficd.core.sequences import DataPacket, Sequences, make_sequence
from trafficd.core.verdicts import NO_CLASS, UnknownReason, VerdictRow, pending_verdicts
from trafficd.hmm.bank import Bank
from trafficd.hmm.search import Cascade, Search, add_length_scores, extend, has_clear_lead, score_classes
from trafficd.hmm.symbols import CHANNELS, SILENT
from trafficd.protocols import UNKNOWN

PAUSE = 1.0  # seconds without data after which the open burst is scored as it stands: longer than a round trip
NARROW_MARGIN = 2.0  # nats, or odds of 7 to 1. A rejected flow with a rival this close is `ambiguous`
FLOWS_PER_CALL = 1 << 12  # a kernel cannot be interrupted, so Ctrl-C waits for so many
WINNER_ONLY = Cascade(max_survivors=1)


class Phase(IntEnum):
    """Whether more of a sequence may come."""

    COMPLETE = 0
    PAUSED = 1  # more may come, but none has for a `PAUSE`
    GROWING = 2


class ScoringContext(NamedTuple):
    """All that the kernel needs: the model and settings, and then room to work in."""

    codebook: Codebook
    bank: Bank
    cascade: Cascade
    coefficients: Array
    min_confidence: float
    packet_cap: int
    summing: bool  # over all paths, by the forward algorithm, instead of taking the best by Viterbi
    search: Search
    unit: Unit
    predictors: Array


class Verdict(NamedTuple):
    """As under `trafficd` in a flow record."""

    label: str
    best: str | None
    confidence: float | None
    reason: str | None


def name_verdicts(verdicts: Rows[VerdictRow], classes: list[str]) -> list[Verdict]:
    """The same verdicts, with names in place of numbers."""
    reasons = [display_name(reason) if reason else None for reason in UnknownReason]
    columns = (verdicts[name].tolist() for name in (VerdictRow.best, VerdictRow.confidence, VerdictRow.reason))
    named = []
    for best, probability, reason in zip(*columns, strict=True):
        if best == NO_CLASS:
            named.append(Verdict(UNKNOWN, None, None, reasons[reason]))
        else:
            named.append(Verdict(UNKNOWN if reason else classes[best], classes[best], probability, reasons[reason]))
    return named


class Classifier:
    """Applies a model. It is not for several threads at once; each can have its own on the same model."""

    def __init__(self, model: Model, settings: ClassifierSettings = ClassifierSettings()) -> None:  # noqa: B008
        self.model = model
        self.min_confidence = model.min_confidence if settings.min_confidence is None else settings.min_confidence
        self._context = ScoringContext(
            codebook=model.codebook,
            bank=model.bank,
            cascade=Cascade() if settings.exhaustive else model.cascade,
            coefficients=model.coefficients,
            min_confidence=float(self.min_confidence),
            packet_cap=model.packet_cap,
            summing=settings.scoring == "forward",
            search=Search.of(model.bank),
            unit=Unit.new(),
            predictors=aligned_zeros(PREDICTORS),
        )

    def classify(
        self, sequences: Sequences, scores: Array | None = None, phases: Array | None = None
    ) -> Rows[VerdictRow]:
        """A verdict on each sequence, `pending` if its phase leaves it open. `scores` receives those of the classes."""
        verdicts = pending_verdicts(len(sequences.transports))
        self._fill(verdicts, sequences, phases, scores)
        return verdicts

    def label(self, flows: FlowBatch, phases: Array | None = None) -> None:
        """Fill in the pending verdicts. No flow is labelled whose start or other direction the sensor missed."""
        self._fill(flows.verdicts, flows.sequences, phases, None)
        missed = what_was_missed(flows.rows)
        overruled = (missed != UnknownReason.NONE) & (flows.rows[FlowRow.data_packets] > 0)
        flows.verdicts[VerdictRow.reason][overruled] = missed[overruled]

    def predict(
        self, sizes: Iterable[Sequence[int]] | Sequences, gaps: Iterable[Sequence[float]] | None = None
    ) -> list[Verdict]:
        """A verdict on each flow, given its sizes and perhaps its gaps as in a flow file."""
        if not isinstance(sizes, Sequences):
            flows = zip(sizes, strict=True) if gaps is None else zip(sizes, gaps, strict=True)
            try:
                sizes = Sequences.of([make_sequence(*flow) for flow in flows])
            except TypeError as error:
                raise ValueError("sizes and gaps must each be a list of lists of numbers, one for each flow") from error
        return name_verdicts(self.classify(sizes), self.model.classes)

    def _fill(
        self, verdicts: Rows[VerdictRow], sequences: Sequences, phases: Array | None, scores: Array | None
    ) -> None:
        if phases is None:
            phases = np.full(len(verdicts), Phase.COMPLETE.value)
        if scores is None:
            scores = np.zeros((0, 0))
        for start in range(0, len(verdicts), FLOWS_PER_CALL):
            part = slice(start, start + FLOWS_PER_CALL)
            bounds = sequences.bounds[start:]
            _classify(self._context, sequences.packets, bounds, phases[part], verdicts[part], scores[part])


@kernel
def _classify(
    context: ScoringContext,
    packets: Rows[DataPacket],
    bounds: Array,
    phases: Array,
    verdicts: Rows[VerdictRow],
    scores: Array,
) -> None:
    """Fill in each pending verdict that its sequence and phase allow."""
    for i in range(len(verdicts)):
        verdict = verdicts[i]
        if not verdict.pending:
            continue
        count = min(bounds[i + 1] - bounds[i], context.packet_cap)
        phase = phases[i] if count < context.packet_cap else Phase.COMPLETE.value
        if count == 0:
            verdict.best = NO_CLASS
            verdict.reason = UnknownReason.NO_DATA
            verdict.pending = False
        elif _read(context, packets[bounds[i] : bounds[i] + count], phase, verdict):
            _decide(context, verdict)
            verdict.pending = False
        for c in range(scores.shape[1]):
            scores[i, c] = context.search.scores[c]


@inline
def _read(context: ScoringContext, packets: Rows[DataPacket], phase: int, verdict: VerdictRow) -> bool:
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
                verdict.clear_lead = _score_unit(context, packets[begin:stop], position)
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
def _score_unit(context: ScoringContext, packets: Rows[DataPacket], position: int) -> bool:
    """Make these packets the symbol at this position. Returns whether one class is now clearly ahead."""
    bank, search, codebook = context.bank, context.search, context.codebook
    measure(packets, context.unit)
    quantize(codebook, context.unit, search.codes[position])
    for channel in range(CHANNELS):
        if not codebook.feature_mask[position, channel]:
            search.codes[position, channel] = SILENT
    search.sides[position] = context.unit.side
    extend(bank, search, position, context.cascade.drop)
    n = position + 1
    return _has_both_sides(search, n) and has_clear_lead(bank, search, n, context.cascade.lead)


@inline
def _has_both_sides(search: Search, n: int) -> bool:
    """Whether the first n symbols hold data from both. What one side says alone fits too many protocols."""
    for t in range(1, n):  # noqa: SIM110 - numba has no generators
        if search.sides[t] != search.sides[0]:
            return True
    return False


@inline
def _decide(context: ScoringContext, verdict: VerdictRow) -> None:
    """Score the classes on the symbols that were read, and take the best if it is likely enough to be right."""
    bank, search, predictors = context.bank, context.search, context.predictors
    n = int64(verdict.symbols_read)
    ended = not verdict.clear_lead  # else the sequence may go on, and its length tells nothing
    if ended:
        add_length_scores(bank, search, n)
    score_classes(bank, search, n, context.cascade if ended else WINNER_ONLY, context.summing, ended)

    verdict.best = find_best(search.scores, n, predictors)
    verdict.rival = runner_up(search.scores, verdict.best)
    verdict.confidence = confidence(predictors, context.coefficients[verdict.best])
    if not _has_both_sides(search, n):
        verdict.reason = UnknownReason.TOO_SHORT
    elif verdict.confidence < context.min_confidence:
        has_close_rival = predictors[MARGIN] < min(predictors[OVER_OTHER], NARROW_MARGIN)
        verdict.reason = UnknownReason.AMBIGUOUS if has_close_rival else UnknownReason.POOR_FIT
