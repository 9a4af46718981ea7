"""A flow's verdict. It depends on the sequence alone, so live capture, replay and evaluation all agree."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trafficd.classify.codebook import UNIT, Codebook, ends_unit, measure, quantize
from trafficd.classify.confidence import EVIDENCE, LEAD, MARGIN, confidence, runner_up, weigh
from trafficd.classify.model import Model
from trafficd.config import ClassifierSettings
from trafficd.hmm.bank import Bank
from trafficd.hmm.search import Cascade, Search, clearly_ahead, conclude, extend, rank
from trafficd.hmm.symbols import STREAMS
from trafficd.jit import inline, kernel, wide
from trafficd.records import (
    NO_CLASS,
    UNKNOWN,
    VERDICT,
    Array,
    Flows,
    Phase,
    Reason,
    Row,
    Sequences,
    spelled,
    steps_of,
    witnessed,
)

PAUSE = 1.0  # seconds without data after which the open burst is scored as it stands
WINNER_ONLY = Cascade(most=1)
STRIDE = 1 << 12


class Judge(NamedTuple):
    codebook: Codebook
    bank: Bank
    cascade: Cascade
    coefficients: Array
    min_confidence: float
    packet_cap: int
    summing: bool
    search: Search
    unit: Array
    evidence: Array


class Verdict(NamedTuple):
    """As under `trafficd` in a flow record."""

    label: str
    best: str | None
    confidence: float | None
    reason: str | None


def spell(verdicts: Array, classes: list[str]) -> list[Verdict]:
    reasons = [spelled(reason) if reason else None for reason in Reason]
    return [
        Verdict(UNKNOWN, None, None, reasons[reason])
        if best == NO_CLASS
        else Verdict(UNKNOWN if reason else classes[best], classes[best], confidence, reasons[reason])
        for best, confidence, reason in verdicts[["best", "confidence", "reason"]].tolist()
    ]


class Classifier:
    """Not for several threads at once; each can have its own on the same model."""

    def __init__(self, model: Model, settings: ClassifierSettings = ClassifierSettings()) -> None:  # noqa: B008
        self.model = model
        self.judge = Judge(
            model.codebook,
            model.bank,
            Cascade() if settings.exhaustive else model.cascade,
            model.coefficients,
            float(model.min_confidence if settings.min_confidence is None else settings.min_confidence),
            model.packet_cap,
            settings.scoring == "forward",
            Search.of(model.bank),
            np.zeros(1, UNIT),
            np.zeros(EVIDENCE),
        )

    def classify(self, sequences: Sequences, scores: Array | None = None, phases: Array | None = None) -> Array:
        """A verdict on each sequence, `pending` if its phase leaves it open. `scores` receives those of the classes."""
        verdicts = np.zeros(len(sequences.bounds) - 1, VERDICT)
        scores = np.zeros((0, 0)) if scores is None else scores
        phases = np.zeros(len(verdicts), np.int64) if phases is None else phases
        for start in range(0, len(verdicts), STRIDE):
            part = slice(start, start + STRIDE)
            _classify(self.judge, sequences.steps, sequences.bounds[start:], phases[part], verdicts[part], scores[part])
        return verdicts

    def label(self, flows: Flows, phases: Array | None = None) -> Array:
        """As `classify`, but no flow is labelled whose start or other direction the sensor missed."""
        verdicts, rows = self.classify(flows.sequences, phases=phases), flows.rows
        missed = witnessed(rows) * (rows["count"] > 0)
        verdicts["reason"] = np.where(missed, missed, verdicts["reason"])
        return verdicts

    def predict(
        self, sizes: Iterable[Sequence[int]] | Sequences, gaps: Iterable[Sequence[float]] | None = None
    ) -> list[Verdict]:
        """A verdict on each flow, given its sizes and perhaps its gaps as in a flow file."""
        if not isinstance(sizes, Sequences):
            flows = zip(sizes, strict=True) if gaps is None else zip(sizes, gaps, strict=True)
            try:
                sizes = Sequences.of([steps_of(*flow) for flow in flows])
            except TypeError as error:
                raise ValueError("sizes and gaps must each be a list of lists of numbers, one for each flow") from error
        return spell(self.classify(sizes), self.model.classes)


@kernel
def _classify(judge: Judge, steps: Array, bounds: Array, phases: Array, verdicts: Array, scores: Array) -> None:
    for i in range(len(verdicts)):
        count = min(bounds[i + 1] - bounds[i], judge.packet_cap)
        phase = phases[i] if count < judge.packet_cap else Phase.WHOLE.value
        _decide(judge, steps[bounds[i] : bounds[i] + count], phase, verdicts[i])
        for c in range(scores.shape[1]):
            scores[i, c] = judge.search.scores[c]


@inline
def _decide(judge: Judge, steps: Array, phase: int, verdict: Row) -> None:
    if len(steps) == 0:
        verdict.best, verdict.reason = NO_CLASS, Reason.NO_DATA
        return
    bank, search, unit = judge.bank, judge.search, judge.unit[0]
    n = begin = 0
    answered = False
    for end in range(1, len(steps) + 1):
        whole = ends_unit(steps, end, judge.codebook.bursts)
        if end == len(steps) and phase != Phase.WHOLE and judge.codebook.bursts:
            whole = False
        if not (whole or (steps[end].gap >= PAUSE if end < len(steps) else phase == Phase.PAUSED)):
            continue
        measure(steps[begin:end], unit)
        quantize(judge.codebook, unit, search.codes[n])
        for stream in range(STREAMS):
            search.codes[n, stream] *= judge.codebook.heeded[n, stream]
        search.sides[n] = unit.side
        answered |= unit.side != search.sides[0]
        extend(bank, search, n, judge.cascade.drop)
        verdict.used, verdict.symbols = end, n + 1
        verdict.settled = answered and clearly_ahead(bank, search, n + 1, judge.cascade.lead)
        if whole:
            n, begin = n + 1, end
        if verdict.settled or n == len(search.sides):
            break
    else:
        if phase != Phase.WHOLE:
            verdict.pending = True
            return

    n, cascade = wide(verdict.symbols), WINNER_ONLY if verdict.settled else judge.cascade
    if not verdict.settled:
        conclude(bank, search, n)
    rank(bank, search, n, cascade, judge.summing, not verdict.settled)
    verdict.best = weigh(search.scores, n, judge.evidence)
    verdict.confidence = confidence(judge.evidence, judge.coefficients[verdict.best])
    verdict.rival = runner_up(search.scores, verdict.best)
    if not answered:
        verdict.reason = Reason.TOO_SHORT
    elif verdict.confidence < judge.min_confidence:
        verdict.reason = (
            Reason.AMBIGUOUS if judge.evidence[MARGIN] < min(judge.evidence[LEAD], 2.0) else Reason.POOR_FIT
        )
