"""What the classifier says of a flow, and of which flows it says anything."""

from enum import IntEnum
from typing import TypeVar

import numpy as np

from trafficd.core.jit import inline
from trafficd.core.rows import Array, Bool, Float32, Int16, Row, Rows, UInt8
from trafficd.protocols import FAMILIES, FAMILY_OF, TCP, TRANSPORT_NAMES

CLASSIFIED_TRANSPORTS = (TCP,)
CLASSIFIED_NAMES = " or ".join(TRANSPORT_NAMES[proto] for proto in CLASSIFIED_TRANSPORTS)  # for messages
_IS_CLASSIFIED = np.isin(np.arange(256), CLASSIFIED_TRANSPORTS)

# Summaries list the traffic of the other transports beside the labels, under these names. By family.
UNCLASSIFIED_NAMES = {
    number: f"({family})"
    for number, family in enumerate(FAMILIES)
    if number not in FAMILY_OF[list(CLASSIFIED_TRANSPORTS)]
}

NO_CLASS = -1
CONFIDENT = 0.9  # from here a label may raise a notice. `evaluate` reports how often such labels are right

Protos = TypeVar("Protos", int, Array)


@inline
def has_verdict(proto: Protos) -> Protos:
    """Whether flows of this transport are classified: for one proto or an array, in Python or in a kernel.

    Only these flows have labels in their records, count towards services and are trained on.
    """
    return _IS_CLASSIFIED[proto]  # type: ignore[no-any-return]


class UnknownReason(IntEnum):
    """Why a flow's label is `unknown`. Users see these names; `docs/records.md` explains them."""

    NONE = 0  # it has a label
    NO_DATA = 1
    TOO_SHORT = 2
    MID_STREAM = 3
    ONE_WAY = 4
    POOR_FIT = 5
    AMBIGUOUS = 6


class VerdictRow(Row):
    """A flow's label is `best` if `reason` is `NONE`, and otherwise `unknown`. Classes are numbered by the model."""

    confidence: Float32  # the probability that `best` is right
    best: Int16  # the top class, or `NO_CLASS` if there was no data
    rival: Int16  # the runner-up; one past the last class means "none of them"
    service: Int16  # the consensus of the flow's service, numbered by the inventory
    packets_read: Int16  # data packets that the verdict rests on
    symbols_read: Int16  # the symbols that those made
    reason: UInt8  # an `UnknownReason`
    clear_lead: Bool  # reading stopped because one class was clearly ahead
    pending: Bool  # there is no verdict yet, and the other fields mean nothing


def pending_verdicts(count: int) -> Rows[VerdictRow]:
    """Verdicts for the classifier to fill in."""
    verdicts = VerdictRow.zeros(count)
    verdicts[VerdictRow.pending] = True
    return verdicts


def is_confident(verdicts: Rows[VerdictRow]) -> Array:
    """For each, whether it is a label that is sure enough to act on."""
    is_labelled = verdicts[VerdictRow.reason] == UnknownReason.NONE
    return np.asarray(is_labelled & (verdicts[VerdictRow.confidence] >= CONFIDENT))
