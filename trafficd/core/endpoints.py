"""The two ends of a flow or an event, and their addresses."""

from ipaddress import IPv4Address, IPv6Address
from typing import TypeAlias

import numpy as np

from trafficd.core.rows import Array, Int64, Pair, Row, UInt8, UInt16

Address: TypeAlias = IPv4Address | IPv6Address

CLIENT, SERVER = 0, 1  # the sides of a flow. The other side is `1 - side`


class Endpoints(Row):
    """Two hosts and ports. An address is two big-endian 64-bit words, of which IPv4 uses only the low one."""

    high: Pair[Int64]
    low: Pair[Int64]
    port: Pair[UInt16]  # for ICMP, see `NO_COUNTERPART`
    version: UInt8  # of IP: 4 or 6
    proto: UInt8  # the transport

    def address(self, end: int) -> Address:
        return to_address(self.version, self.high[end], self.low[end])


def to_address(version: int, high: int, low: int) -> Address:
    """The address in two signed words."""
    if version == 4:
        return IPv4Address(int(low))
    return IPv6Address((int(high) % 2**64) << 64 | int(low) % 2**64)


def to_integers(highs: Array, lows: Array) -> list[int]:
    """Many addresses, each as `int(address)` would give it."""
    words = zip(highs.astype(np.uint64).tolist(), lows.astype(np.uint64).tolist(), strict=True)
    return [(high << 64) | low for high, low in words]
