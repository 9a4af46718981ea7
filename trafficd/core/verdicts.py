"""What the classifier says of a flow, and of which flows it says anything."""

from enum import IntEnum
from typing import Annotated, TypeVar

import numpy as np

from trafficd.core.jit import inline
from trafficd.core.rows import Array, Bool, Float32, Int16, Row, Rows, UInt8, Vector
from trafficd.protocols import FAMILIES, FAMILY_OF, TCP, TRANSPORT_NAMES, UDP

CLASSIFIED_TRANSPORTS = (TCP, UDP)
CLASSIFIED_NAMES = " or ".join(TRANSPORT_NAMES[proto] for proto in CLASSIFIED_TRANSPORTS)  # for messages
_IS_CLASSIFIED = np.isin(np.arange(256), CLASSIFIED_TRANSPORTS)

# Summaries list the traffic of the other transports beside the labels, under these names. By family.
UNCLASSIFIED_NAMES = {
    number: f"({family})"
    for number, family in enumerate(FAMILIES)
    if number not in FAMILY_OF[list(CLASSIFIED_TRANSPORTS)]
}

NO_CLASS = -1
CONFIDENT = 0.9  # from here a label is sure enough to act on. `evaluate` reports how often such labels are right
RIVALS = 3  # classes after the best whose probabilities a verdict keeps; further ones are seldom over 1%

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
    NO_MODEL = 7


class Basis(IntEnum):
    """What a flow's answer, `app_proto`, rests on. Users see these names."""

    NONE = 0  # there is no answer
    SHAPE = 1
    SERVICE = 2
    PORT = 3


class VerdictRow(Row):
    """A flow's label is `best` if `reason` is `NONE`, and otherwise `unknown`."""

    # From the classifier, which sees no port. Classes are numbered by the model, and the probabilities sum to one.
    confidence: Float32  # the probability that `best` is right
    of_rivals: Annotated[Vector[Float32], RIVALS]
    of_each_other: Float32  # of any one class that is neither `best` nor a rival
    of_none: Float32  # that it is none of the classes
    best: Int16  # the top class, or `NO_CLASS` if nothing was scored
    rivals: Annotated[Vector[Int16], RIVALS]  # the next best, and `NO_CLASS` once they run out
    packets_read: Int16  # data packets that the verdict rests on
    symbols_read: Int16  # the symbols that those made
    reason: UInt8  # an `UnknownReason`
    clear_lead: Bool  # reading stopped because one class was clearly ahead
    pending: Bool  # there is no verdict yet, and the other fields mean nothing
    # From the inventory:
    basis: UInt8  # a `Basis`
    answer: Int16  # `app_proto`: the best class by shape, service and port together. It counts only with a basis
    service: Int16  # the consensus of the flow's service, numbered by the inventory
    port_lies: Float32  # the probability that the service is not what its port stands for; 0 if that is not known


def pending_verdicts(count: int) -> Rows[VerdictRow]:
    """Verdicts for the classifier to fill in."""
    verdicts = VerdictRow.zeros(count)
    verdicts[VerdictRow.pending] = True
    return verdicts


def is_confident(verdicts: Rows[VerdictRow]) -> Array:
    """For each, whether it is a label that is sure enough to act on."""
    is_labelled = verdicts[VerdictRow.reason] == UnknownReason.NONE
    return np.asarray(is_labelled & (verdicts[VerdictRow.confidence] >= CONFIDENT))
