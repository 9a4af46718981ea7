"""Finding a flow by its endpoints: open addressing under a secret hash.

An entry holds a flow's 32-bit hash above its slot, so that most misses never touch a flow. Slot 0 is no flow.
"""

import secrets

import numpy as np

from trafficd.bits import LOW_32, stir
from trafficd.jit import inline, kernel, prefetch
from trafficd.records import CLIENT, SERVER, Array, Row

NOWHERE = 0


def new_index(capacity: int) -> Array:
    return np.zeros(1 << (2 * capacity - 1).bit_length(), np.int64)


def new_key() -> Array:
    return np.frombuffer(bytearray(secrets.token_bytes(8 * 8)), np.int64)


@inline
def _endpoint(key: Array, high: int, low: int, port: int) -> int:
    """A random linear form in 32-bit words: without the key, no two endpoints can be chosen to agree."""
    address = key[0] * (high >> 32) + key[1] * (high & LOW_32) + key[2] * (low >> 32) + key[3] * (low & LOW_32)
    return stir(address + key[4] * port, key[5])


@kernel
def hash_flows(key: Array, packets: Array, by_tenant: bool) -> None:
    """Give each packet its place and its flow's hash, which is the same in both directions."""
    for i in range(len(packets)):
        packet = packets[i]
        packet.place, packet.tenant = i, packet.tenant * by_tenant
        source = _endpoint(key, packet.src_high, packet.src_low, packet.src_port)
        destination = _endpoint(key, packet.dest_high, packet.dest_low, packet.dest_port)
        packet.hash = stir(source + destination + key[6] * packet.proto, packet.tenant) & LOW_32


@inline
def fetch(index: Array, hashed: int) -> None:
    prefetch(index, (hashed & len(index) - 1) * 8)


@inline
def likely_slot(index: Array, hashed: int) -> int:
    """Without touching any flow, so that it can be fetched."""
    mask = len(index) - 1
    at = hashed & mask
    while index[at] and index[at] >> 32 & LOW_32 != hashed:
        at = at + 1 & mask
    return index[at] & LOW_32  # type: ignore[no-any-return]


@inline
def _sent_by(flow: Row, side: int, packet: Row) -> bool:
    return bool(
        flow.low[side] == packet.src_low
        and flow.port[side] == packet.src_port
        and flow.low[1 - side] == packet.dest_low
        and flow.port[1 - side] == packet.dest_port
        and flow.high[side] == packet.src_high
        and flow.high[1 - side] == packet.dest_high
    )


@inline
def find(index: Array, flows: Array, hashed: int, packet: Row) -> tuple[int, int]:
    """The slot of the packet's flow, and the side that sent it."""
    mask = len(index) - 1
    at = hashed & mask
    while index[at]:
        entry = index[at]
        if entry >> 32 & LOW_32 == hashed:
            flow = flows[entry & LOW_32]
            if flow.proto == packet.proto and flow.version == packet.version and flow.tenant == packet.tenant:
                if _sent_by(flow, CLIENT, packet):
                    return entry & LOW_32, CLIENT
                if _sent_by(flow, SERVER, packet):
                    return entry & LOW_32, SERVER
        at = at + 1 & mask
    return NOWHERE, CLIENT


@inline
def add(index: Array, hashed: int, slot: int) -> None:
    mask = len(index) - 1
    at = hashed & mask
    while index[at]:
        at = at + 1 & mask
    index[at] = hashed << 32 | slot


@inline
def remove(index: Array, hashed: int, slot: int) -> None:
    """Later entries move back into the hole, so that no tombstones pile up."""
    mask = len(index) - 1
    hole = hashed & mask
    while index[hole] & LOW_32 != slot:
        hole = hole + 1 & mask
    at = hole + 1 & mask
    while index[at]:
        if at - (index[at] >> 32) & mask >= at - hole & mask:
            index[hole], hole = index[at], at
        at = at + 1 & mask
    index[hole] = 0
