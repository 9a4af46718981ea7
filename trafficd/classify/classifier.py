"""Verdicts on flows of every kind, each by its submodel."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trafficd.classify.model import Model
from trafficd.classify.scoring import Scorer
from trafficd.config import ClassifierSettings
from trafficd.core.display import display_name
from trafficd.core.flows import FlowBatch
from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import FlowKind, Sequences, TraitRow, Traits, kinds_of, make_sequence
from trafficd.core.verdicts import (
    CLASSIFIED_NAMES,
    CONFIDENT,
    NO_CLASS,
    UnknownReason,
    VerdictRow,
    has_verdict,
    pending_verdicts,
)
from trafficd.protocols import UDP, UNKNOWN, parse_transport


class Verdict(NamedTuple):
    """As under `trafficd` in a flow record."""

    label: str
    best: str | None
    confidence: float | None
    reason: str | None


def is_sure(verdict: Verdict) -> bool:
    """Whether it is a label that is sure enough to act on: `is_confident`, for one verdict with names."""
    return verdict.label != UNKNOWN and (verdict.confidence or 0) >= CONFIDENT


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
        self._scorers = {kind: Scorer(part, settings, model.classes) for kind, part in model.submodels.items()}

    def scorer(self, kind: FlowKind) -> Scorer | None:
        """What scores such flows: their own submodel or, failing that, the usual one of their transport."""
        return self._scorers.get(kind) or self._scorers.get(kind.usual)

    def classify(self, sequences: Sequences, phases: Array | None = None) -> Rows[VerdictRow]:
        """A verdict on each sequence, `pending` if its phase leaves it open."""
        verdicts = pending_verdicts(len(sequences.traits))
        self._fill(verdicts, sequences, phases)
        return verdicts

    def label(self, flows: FlowBatch, phases: Array | None = None) -> None:
        """Fill in the pending verdicts."""
        self._fill(flows.verdicts, flows.sequences, phases)

    def predict(
        self,
        sizes: Iterable[Sequence[int]] | Sequences,
        gaps: Iterable[Sequence[float]] | None = None,
        transport: str = "TCP",
        multicast: bool = False,
    ) -> list[Verdict]:
        """A verdict on each flow, given its sizes and perhaps its gaps as in a flow file."""
        if not isinstance(sizes, Sequences):
            proto = parse_transport(str(transport))
            if proto is None or not has_verdict(proto):
                raise ValueError(f"the transport must be {CLASSIFIED_NAMES}")
            flows = zip(sizes, strict=True) if gaps is None else zip(sizes, gaps, strict=True)
            traits = Traits(proto, multicast=multicast and proto == UDP, untimed=gaps is None)
            try:
                sizes = Sequences.of([make_sequence(*flow) for flow in flows], traits)
            except TypeError as error:
                raise ValueError("sizes and gaps must each be a list of lists of numbers, one for each flow") from error
        return name_verdicts(self.classify(sizes), self.model.classes)

    def _fill(self, verdicts: Rows[VerdictRow], sequences: Sequences, phases: Array | None) -> None:
        has_data = sequences.lengths > 0
        _leave_unscored(verdicts, ~has_data, UnknownReason.NO_DATA)
        due = np.flatnonzero(verdicts[VerdictRow.pending])
        kinds = kinds_of(sequences.traits[due])
        for kind in map(FlowKind, np.flatnonzero(np.bincount(kinds)).tolist()):
            chosen, scorer = due[kinds == kind], self.scorer(kind)
            if scorer is None:
                _leave_unscored(verdicts, chosen, UnknownReason.NO_MODEL)
                continue
            scorer.fill(verdicts, sequences, chosen, phases)
            if kind == FlowKind.PARTIAL_TCP and kind not in self._scorers:  # it can give their `best`, but no label
                verdicts[VerdictRow.reason][chosen] = sequences.traits[TraitRow.missed][chosen]


def _leave_unscored(verdicts: Rows[VerdictRow], chosen: Array, reason: UnknownReason) -> None:
    verdicts[VerdictRow.best][chosen] = NO_CLASS
    verdicts[VerdictRow.reason][chosen] = reason
    verdicts[VerdictRow.pending][chosen] = False
