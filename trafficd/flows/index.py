"""Finding a flow by its key: a hash table with linear probing, under a secret hash.

A bucket holds a flow's 32-bit hash above its slot, so that most misses never touch a flow. An empty one is 0.
"""

import secrets

import numpy as np

from trafficd.core.bits import LOW_32, hash_mix, high_32
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.flows import FlowKey
from trafficd.core.jit import inline, int64, kernel, prefetch
from trafficd.core.packets import Packet
from trafficd.core.rows import Array, Rows
from trafficd.flows.entry import NO_SLOT, FlowEntry

SECRET_WORDS = 7


def new_index(capacity: int) -> Array:
    """A power of two of buckets. They are never more than half full, which keeps probes short."""
    return np.zeros(1 << (2 * capacity - 1).bit_length(), np.int64)


def new_secret() -> Array:
    """The random words that `hash_flows` depends on."""
    return np.frombuffer(bytearray(secrets.token_bytes(8 * SECRET_WORDS)), np.int64)


@kernel
def hash_flows(secret: Array, packets: Rows[Packet], by_tenant: bool) -> None:
    """Give each packet its position, and its flow's hash, which is the same in both directions."""
    for i in range(len(packets)):
        packet = packets[i]
        packet.position = i
        if not by_tenant:
            packet.tenant = 0
        source = _hash_endpoint(secret, packet.src_high, packet.src_low, packet.src_port)
        destination = _hash_endpoint(secret, packet.dest_high, packet.dest_low, packet.dest_port)
        packet.flow_hash = hash_mix(source + destination + secret[6] * packet.proto, packet.tenant) & LOW_32


@inline
def _hash_endpoint(secret: Array, high: int, low: int, port: int) -> int:
    """A random linear form in 32-bit words: without the secret, no two endpoints can be chosen to agree."""
    of_high = secret[0] * (high >> 32) + secret[1] * (high & LOW_32)
    of_low = secret[2] * (low >> 32) + secret[3] * (low & LOW_32)
    return hash_mix(of_high + of_low + secret[4] * port, secret[5])


@inline
def _wrap(buckets: Array, number: int) -> int:
    """The number modulo that of the buckets."""
    return number & (len(buckets) - 1)


@inline
def prefetch_bucket(buckets: Array, flow_hash: int) -> None:
    prefetch(buckets, _wrap(buckets, flow_hash) * buckets.itemsize)


@inline
def likely_slot(buckets: Array, flow_hash: int) -> int:
    """The first slot with this hash, or `NO_SLOT`. No flow is touched, so that it can be prefetched."""
    at = _wrap(buckets, flow_hash)
    while buckets[at] and high_32(buckets[at]) != flow_hash:
        at = _wrap(buckets, at + 1)
    return int64(buckets[at] & LOW_32)


@inline
def find(buckets: Array, entries: Rows[FlowEntry], packet: Packet) -> tuple[int, int]:
    """The slot of the packet's flow, or `NO_SLOT`, and the side that sent it."""
    flow_hash = int64(packet.flow_hash)
    at = _wrap(buckets, flow_hash)
    while buckets[at]:
        if high_32(buckets[at]) == flow_hash:
            slot = int64(buckets[at] & LOW_32)
            key = entries[slot].flow
            if key.proto == packet.proto and key.version == packet.version and key.tenant == packet.tenant:
                if _was_sent_by(key, CLIENT, packet):
                    return slot, CLIENT
                if _was_sent_by(key, SERVER, packet):
                    return slot, SERVER
        at = _wrap(buckets, at + 1)
    return NO_SLOT, CLIENT


@inline
def _was_sent_by(key: FlowKey, side: int, packet: Packet) -> bool:
    return bool(
        key.low[side] == packet.src_low
        and key.port[side] == packet.src_port
        and key.low[1 - side] == packet.dest_low
        and key.port[1 - side] == packet.dest_port
        and key.high[side] == packet.src_high
        and key.high[1 - side] == packet.dest_high
    )


@inline
def add(buckets: Array, flow_hash: int, slot: int) -> None:
    at = _wrap(buckets, flow_hash)
    while buckets[at]:
        at = _wrap(buckets, at + 1)
    buckets[at] = (flow_hash << 32) | slot


@inline
def remove(buckets: Array, flow_hash: int, slot: int) -> None:
    """Deletion without tombstones (Knuth, TAOCP 6.4, Algorithm R).

    Each later bucket of the same cluster moves back into the hole, unless that would put it before its home.
    """
    hole = _wrap(buckets, flow_hash)
    while (buckets[hole] & LOW_32) != slot:
        hole = _wrap(buckets, hole + 1)
    at = _wrap(buckets, hole + 1)
    while buckets[at]:
        past_home = _wrap(buckets, at - high_32(buckets[at]))
        past_hole = _wrap(buckets, at - hole)
        if past_home >= past_hole:
            buckets[hole] = buckets[at]
            hole = at
        at = _wrap(buckets, at + 1)
    buckets[hole] = 0
