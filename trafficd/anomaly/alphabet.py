"""The symbols of a stream: whose stream it is, an event's type, its rate, and what is new about it.

Stored baselines depend on how symbols are numbered.
"""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.core.display import display_name
from trafficd.core.events import EVENT_NAMES, RECEIVER, SENDER, EventType
from trafficd.core.jit import inline


class Role(IntEnum):
    """Whose stream it is. The number is that host's end of an event."""

    SOURCE = SENDER
    DESTINATION = RECEIVER


class Novelty(IntEnum):
    """How an event differs from those of the last while."""

    SAME = 0  # these hosts and this port have been seen
    NEW_PORT = 1
    NEW_PEER = 2


# Events a second at which each rate bucket begins; slower is bucket 0. The steps are close where busy hosts end and
# slow attacks begin, which is at some tens a second.
BUCKET_RATES = (4, 12, 32, 64, 400)

EVENT_TYPES, BUCKETS, NOVELTIES = len(EventType), len(BUCKET_RATES) + 1, len(Novelty)
SHAPE = (len(Role), EVENT_TYPES, BUCKETS, NOVELTIES)
SYMBOLS = int(np.prod(SHAPE))

# The probability of a symbol that normal traffic never made. One such costs 28 nats, so that it takes several to pass
# a threshold. No working network stack can make the impossible types, so one of those, at 645 nats, is enough.
IMPOSSIBLE_TYPES = (EventType.LAND, EventType.OVERRUN, EventType.OVERLAP)
_TYPE_OF_SYMBOL = np.unravel_index(np.arange(SYMBOLS), SHAPE)[1]
FLOOR = np.where(np.isin(_TYPE_OF_SYMBOL, IMPOSSIBLE_TYPES), 1e-280, 1e-12)


class Symbol(NamedTuple):
    """A symbol's number, taken apart."""

    role: Role
    type: EventType
    bucket: int
    novelty: Novelty  # always `SAME` in bucket 0, where it says nothing

    @staticmethod
    @functools.cache
    def numbered(number: int) -> "Symbol":
        role, event_type, bucket, novelty = map(int, np.unravel_index(number, SHAPE))
        return Symbol(Role(role), EventType(event_type), bucket, Novelty(novelty))

    @property
    def number(self) -> int:
        return symbol_number(*self)

    @property
    def slower(self) -> "Symbol":
        """The same in the next lower bucket, if there is one."""
        bucket = max(self.bucket - 1, 0)
        return self._replace(bucket=bucket, novelty=self.novelty if bucket else Novelty.SAME)

    @functools.cache  # noqa: B019 - there are only so many
    def __str__(self) -> str:
        """As in an alert's `window`."""
        direction = "from" if self.role == Role.SOURCE else "to"
        return f"{direction}/{EVENT_NAMES[self.type]}/{self.bucket}/{display_name(self.novelty)}"


@inline
def symbol_number(role: int, event_type: int, bucket: int, novelty: int) -> int:
    """The symbol's index in a flattened array of `SHAPE`."""
    return ((role * EVENT_TYPES + event_type) * BUCKETS + bucket) * NOVELTIES + novelty


@inline
def rate_bucket(rate: float) -> int:
    """The bucket of so many events a second."""
    bucket = 0
    for least in BUCKET_RATES:
        if rate >= least:
            bucket += 1
    return bucket
