"""The symbols of a stream: an event's sign, its pace, how it differs from those before, and whose stream it is."""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trafficd.jit import inline
from trafficd.records import TCP, UDP, Sign, spelled


class Role(IntEnum):
    """Whose stream it is. The number is also the host's end of an event."""

    SOURCE = 0
    DESTINATION = 1


class Variety(IntEnum):
    SAME = 0  # these hosts and this port, lately
    NEW_PORT = 1
    NEW_PEER = 2


PROTOCOLS = ("tcp", "udp", "icmp")
PACES = (4, 12, 32, 64, 400)  # events a second at which each pace begins; slower is pace 0
SIGNS = len(Sign)
SHAPE = (len(Role), SIGNS, len(PACES) + 1, len(Variety))
SYMBOLS = int(np.prod(SHAPE))

# What a symbol never seen in normal traffic is given. No working network stack can make the last three signs.
FLOOR = np.where(np.indices(SHAPE)[1] < Sign.LAND, 1e-12, 1e-280).ravel()


class Symbol(NamedTuple):
    role: Role
    sign: Sign
    pace: int
    variety: Variety

    @staticmethod
    @functools.cache
    def numbered(number: int) -> "Symbol":
        role, sign, pace, variety = map(int, np.unravel_index(number, SHAPE))
        return Symbol(Role(role), Sign(sign), pace, Variety(variety))

    @property
    def slower(self) -> "Symbol":
        """At pace 0 there is no variety."""
        return self._replace(pace=max(self.pace - 1, 0), variety=self.variety if self.pace > 1 else Variety.SAME)

    @functools.cache  # noqa: B019 - there are only so many
    def __str__(self) -> str:
        return f"{('from', 'to')[self.role]}/{spelled(self.sign)}/{self.pace}/{spelled(self.variety)}"


@inline
def number_of(role: int, sign: int, pace: int, variety: int) -> int:
    return ((role * SIGNS + sign) * SHAPE[2] + pace) * SHAPE[3] + variety


@inline
def pace_of(rate: float) -> int:
    pace = 0
    for least in PACES:
        pace += rate >= least
    return pace


@inline
def model_of(proto: int) -> int:
    """A protocol's place in `PROTOCOLS`."""
    return 0 if proto == TCP else 1 if proto == UDP else 2
