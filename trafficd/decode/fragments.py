"""Gives IP fragments to their flow, without reassembling any bytes.

Only a datagram's first fragment has ports, only its last tells a TCP segment's size, and TCP's flags may be in the
second. Fragments wait, as mere counts, until that much is known; then they leave as one packet, and later ones follow
at once.
"""

from typing import NamedTuple

from trafficd.core.jit import inline, routine
from trafficd.core.packets import Packet, SkipReason, make_tick
from trafficd.core.rows import Array, Bool, Int64, Row, Rows
from trafficd.core.times import SECOND
from trafficd.decode.internet import FRAGMENT_UNIT
from trafficd.decode.layers import Cursor
from trafficd.protocols import TCP

SLOTS = 1 << 15  # a datagram's fragments come within milliseconds, so even a fast link has few under way at once
TIMEOUT = 30 * SECOND  # as Linux's `ipfrag_time`
MAX_WAITING = 1 << 14  # twice what the largest datagram can be cut into, and within the range of `Packet.frames`


class Datagram(Row):
    """What is known of one fragmented datagram."""

    key: Int64  # as `Cursor.datagram_key`
    time: Int64  # of the first fragment to come
    total: Int64  # bytes in all its fragments; 0 until the last one comes
    first_span: Int64  # bytes in its first fragment
    offset: Int64  # of the latest fragment, in bytes
    span: Int64  # its bytes
    waiting_frames: Int64
    waiting_bytes: Int64  # on the wire
    tcp_header: Int64  # bytes in a TCP header that is split; 0 until the rest of it comes
    ack: Int64  # these two are from that rest
    tcp_flags: Int64
    has_first: Bool  # its first fragment has come
    has_size: Bool  # that fragment alone tells the size to report


class FragmentTable(NamedTuple):
    """Datagrams by their hash. One that finds its slot taken displaces the other."""

    datagrams: Rows[Datagram]
    firsts: Rows[Packet]  # the first fragment of each

    @staticmethod
    def empty() -> "FragmentTable":
        return FragmentTable(Datagram.zeros(SLOTS), Packet.zeros(SLOTS))

    def clear(self) -> int:
        """Forget every datagram. Returns how many frames were waiting."""
        waiting = int(self.datagrams[Datagram.waiting_frames].sum())
        self.datagrams[Datagram.waiting_frames] = 0
        self.datagrams[Datagram.key] = 0
        return waiting


@routine
def attribute(table: FragmentTable, cursor: Cursor, packets: Rows[Packet], i: int, skipped: Array) -> None:
    """Turn fragment `packets[i]` into a packet of its flow, or make its frame wait."""
    slot = cursor.datagram_key & (SLOTS - 1)
    packet, datagram, first = packets[i], table.datagrams[slot], table.firsts[slot]
    if not _belongs_to(datagram, first, cursor, packet):
        _abandon(datagram, skipped)
        datagram.key = cursor.datagram_key
        datagram.time = packet.time

    packet.overlap = _overlaps_latest(datagram, cursor)
    datagram.offset, datagram.span = cursor.offset, cursor.span
    if packet.overrun or packet.overlap:
        packet.skip = SkipReason.BAD_FRAGMENT
        return

    if not cursor.more_fragments:
        datagram.total = cursor.offset + cursor.span
    if cursor.tcp_header:
        datagram.tcp_header, datagram.ack, datagram.tcp_flags = cursor.tcp_header, packet.ack, packet.tcp_flags
    if not packet.later_fragment and not datagram.has_first:
        table.firsts[slot] = packets[i]
        datagram.has_first = True
        datagram.first_span = cursor.span
        datagram.has_size = packet.proto != TCP or not cursor.open_ended
    datagram.waiting_frames += 1
    datagram.waiting_bytes += packet.length
    packet.frames = 0
    if not datagram.has_first:
        return
    is_split = not datagram.has_size and datagram.first_span == FRAGMENT_UNIT
    if not (datagram.has_size or datagram.total) or (is_split and not datagram.tcp_header):
        make_tick(packet)  # it only waits for the size, which is evidence of nothing
        return

    time = packet.time
    packets[i] = table.firsts[slot]
    packet.time = time
    packet.frames, packet.length = datagram.waiting_frames, datagram.waiting_bytes
    if not datagram.has_size:
        packet.size += datagram.total - datagram.first_span
    if is_split:
        packet.ack, packet.tcp_flags = datagram.ack, datagram.tcp_flags
        packet.size -= datagram.tcp_header
    packet.size = max(packet.size, 0)
    datagram.waiting_frames = datagram.waiting_bytes = 0
    first.later_fragment = True  # for those that follow


@inline
def _belongs_to(datagram: Datagram, first: Packet, cursor: Cursor, packet: Packet) -> bool:
    """False too if the datagram has waited long enough, or if another first fragment shows its id to be reused."""
    if datagram.key != cursor.datagram_key:
        return False
    if abs(packet.time - datagram.time) > TIMEOUT or datagram.waiting_frames == MAX_WAITING:
        return False
    if datagram.has_first and not packet.later_fragment:
        return packet.seq == first.seq and packet.src_port == first.src_port
    return True


@inline
def _overlaps_latest(datagram: Datagram, cursor: Cursor) -> bool:
    """An exact repeat is no overlap."""
    if cursor.offset == datagram.offset and cursor.span == datagram.span:
        return False
    return cursor.offset < datagram.offset + datagram.span and datagram.offset < cursor.offset + cursor.span


@inline
def _abandon(datagram: Datagram, skipped: Array) -> None:
    """Count its waiting frames as skipped, and free the slot."""
    skipped[SkipReason.LONE_FRAGMENT.value] += datagram.waiting_frames
    datagram.waiting_frames = datagram.waiting_bytes = 0
    datagram.total = datagram.offset = datagram.span = datagram.tcp_header = 0
    datagram.has_first = False
