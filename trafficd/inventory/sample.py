"""A bounded sample of a sensor's recent flows, to train on later.

It is a hash table in which the latest flow takes its slot. A service hashes to `PER_SERVICE` slots, and all the servers
of a port to `SERVERS_PER_PORT` such sets, so neither a busy service nor a popular port can crowd out the rest.
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from trafficd.config import MAX_PACKET_CAP
from trafficd.core import ragged
from trafficd.core.bits import LOW_32, hash_mix
from trafficd.core.endpoints import SERVER, Endpoints
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.jit import inline, kernel
from trafficd.core.rows import Array, Int64, Rows, take
from trafficd.core.sequences import MAX_TOTAL_GAP, DataPacket, Ending, Sequences, TraitRow
from trafficd.core.times import DAY
from trafficd.core.verdicts import UnknownReason, has_verdict
from trafficd.inventory.table import STEADY_DATAGRAMS
from trafficd.protocols import TCP
from trafficd.storage.archive import Format, require
from trafficd.storage.atomic import PRIVATE

SLOTS = 1 << 16  # 30 MB when all are in use
PER_SERVICE, SERVERS_PER_PORT = 32, 64  # enough flows to learn a protocol from, and servers to show its variety
FIRST_EPHEMERAL_PORT = 32768  # servers from here up come and go, as in peer-to-peer traffic and calls,
EPHEMERAL_SLOTS = SLOTS // 8  # so they share only the first so many slots
TENURE = DAY  # for which a flow keeps its slot against those of another port


class SampledFlow(Endpoints):
    """Whose flow a slot holds."""

    start: Int64  # the time of its first packet
    length: Int64  # of its sequence; 0 if the slot is empty


class Header(msgspec.Struct):
    """The JSON part of the file."""

    flows: Annotated[int, Meta(ge=0, le=SLOTS)]


FORMAT = Format("flow sample", 1, Header, PRIVATE)


class Sampled(NamedTuple):
    """The flows in a sample, as they are stored."""

    rows: Rows[SampledFlow]
    sequences: Sequences
    slots: Array

    def save(self, path: Path) -> None:
        """Write it atomically. Each column is an array of its own."""
        tables: dict[str, Array] = {"": self.rows, "traits.": self.sequences.traits, "packets.": self.sequences.packets}
        arrays = {prefix + name: rows[name] for prefix, rows in tables.items() for name in rows.dtype.names or ()}
        FORMAT.save(path, Header(len(self.rows)), arrays | {"slots": self.slots})

    @staticmethod
    def load(path: Path) -> "Sampled":
        with path.open("rb") as file, FORMAT.open(file, path) as stored:
            rows, traits = SampledFlow.zeros(stored.header.flows), TraitRow.zeros(stored.header.flows)
            stored.fill(rows)
            stored.under("traits.").fill(traits)
            lengths, slots = rows[SampledFlow.length], stored.array("slots", np.int64)
            require(((lengths > 0) & (lengths <= MAX_PACKET_CAP)).all(), "length")
            packets = DataPacket.zeros(lengths.sum())
            stored.under("packets.").fill(packets)

            sizes, gaps = packets[DataPacket.size], packets[DataPacket.gap]
            require(slots.shape == rows.shape and ((slots >= 0) & (slots < SLOTS)).all(), "slots")
            require(np.isin(rows[SampledFlow.version], (4, 6)).all(), "version")
            require(
                (has_verdict(rows[SampledFlow.proto]) & (rows[SampledFlow.proto] == traits[TraitRow.proto])).all(),
                "proto",
            )
            require((traits[TraitRow.ending] < len(Ending)).all(), "ending")
            require((traits[TraitRow.missed] < len(UnknownReason)).all(), "missed")
            require((abs(sizes) > 0).all() and ((gaps >= 0) & (gaps < MAX_TOTAL_GAP)).all(), "packets")
            return Sampled(rows, Sequences(packets, ragged.bounds_of(lengths), traits), slots)


class FlowSample:
    """The sample as a sensor keeps it."""

    def __init__(self, packet_cap: int, earlier: Sampled | None = None) -> None:
        self._rows = SampledFlow.zeros(SLOTS)
        self._traits = TraitRow.zeros(SLOTS)
        self._packet_cap = packet_cap
        self._packets = DataPacket.zeros(SLOTS * packet_cap)  # each slot's room, end to end
        if earlier:
            sequences = earlier.sequences.cut(packet_cap)
            self._rows[earlier.slots], self._traits[earlier.slots] = earlier.rows, sequences.traits
            self._rows[SampledFlow.length][earlier.slots] = sequences.lengths
            self._packets[self._places(earlier.slots, sequences.bounds)] = sequences.packets

    def add(self, flows: FlowBatch) -> None:
        """Offer it flows whose records are being written."""
        _add(self._rows, self._traits, self._packets, flows)

    def contents(self) -> Sampled:
        """A copy, which another thread may save."""
        slots = np.flatnonzero(self._rows[SampledFlow.length])
        rows = take(self._rows, slots)
        bounds = ragged.bounds_of(rows[SampledFlow.length])
        packets = take(self._packets, self._places(slots, bounds))
        return Sampled(rows, Sequences(packets, bounds, take(self._traits, slots)), slots)

    def _places(self, slots: Array, bounds: Array) -> Array:
        """Where each packet of the sequences in these slots lies."""
        return np.asarray(slots[ragged.owners(bounds)] * self._packet_cap + ragged.positions(bounds))


@kernel
def _add(rows: Rows[SampledFlow], traits: Rows[TraitRow], packets: Rows[DataPacket], flows: FlowBatch) -> None:
    sequences, packet_cap = flows.sequences, len(packets) // SLOTS
    for i in range(len(flows.rows)):
        flow, start = flows.rows[i], sequences.bounds[i]
        length = min(sequences.bounds[i + 1] - start, packet_cap)
        if not length or flow.continued or not _shows_a_service(flow, sequences.traits[i]):
            continue
        slot = _slot_of(flow)
        row = rows[slot]
        is_others = row.length > 0 and (row.port[SERVER] != flow.port[SERVER] or row.proto != flow.proto)
        if is_others and abs(flow.start - row.start) < TENURE:
            continue
        for side in range(2):
            row.high[side], row.low[side], row.port[side] = flow.high[side], flow.low[side], flow.port[side]
        row.version, row.proto, row.start, row.length = flow.version, flow.proto, flow.start, length
        traits[slot] = sequences.traits[i]
        for position in range(length):
            packets[slot * packet_cap + position] = sequences.packets[start + position]


@inline
def _shows_a_service(flow: FlowRow, traits: TraitRow) -> bool:
    """A scan or a flood of datagrams does not."""
    if flow.proto == TCP:
        return flow.data_packets > 1 or not traits.missed
    return bool(flow.seen[SERVER]) or traits.multicast or flow.data_packets >= STEADY_DATAGRAMS


@inline
def _slot_of(flow: FlowRow) -> int:
    server = hash_mix(hash_mix(0, flow.high[SERVER]), flow.low[SERVER]) & (SERVERS_PER_PORT - 1)
    of_port = hash_mix(hash_mix(0, flow.proto), flow.port[SERVER])
    mixed = hash_mix(of_port, server * PER_SERVICE + flow.id % PER_SERVICE) & LOW_32
    if flow.port[SERVER] >= FIRST_EPHEMERAL_PORT:
        return mixed % EPHEMERAL_SLOTS
    return EPHEMERAL_SLOTS + mixed % (SLOTS - EPHEMERAL_SLOTS)
