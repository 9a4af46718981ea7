"""Gives IP fragments to their flow, without reassembling any bytes.

Only a datagram's first fragment has ports, and only its last tells a TCP segment's size. Fragments wait, as
mere counts, until that much is known; then they leave as one packet, and later ones follow at once.
"""

from trafficd.jit import inline, routine
from trafficd.records import SECOND, TCP, Array, Row, Skip, row

DATAGRAMS = 1 << 15
PATIENCE = 30 * SECOND
MOST_WAITING = 1 << 14

DATAGRAM = row(
    key="i8",
    time="i8",
    total="i8",  # 0 until the last fragment comes
    offset="i8",  # of the latest fragment, like `span`
    span="i8",
    frames="i8",  # waiting, like `length`
    length="i8",
    headed="?",
    sized="?",
)


@routine
def attribute(datagrams: Array, heads: Array, cursor: Row, packets: Array, i: int, skipped: Array) -> None:
    """Turn fragment `packets[i]` into a packet of its flow, or take its frame into the waiting room."""
    packet, slot = packets[i], cursor.datagram & len(datagrams) - 1
    datagram, head = datagrams[slot], heads[slot]
    again = not packet.trailing and datagram.headed and (packet.seq != head.seq or packet.src_port != head.src_port)
    stale = abs(packet.time - datagram.time) > PATIENCE or datagram.frames == MOST_WAITING
    if datagram.key != cursor.datagram or again or stale:
        _abandon(datagram, skipped)
        datagram.key, datagram.time = cursor.datagram, packet.time

    repeated = cursor.offset == datagram.offset and cursor.span == datagram.span
    touches = cursor.offset < datagram.offset + datagram.span and datagram.offset < cursor.offset + cursor.span
    packet.overlap = touches and not repeated
    datagram.offset, datagram.span = cursor.offset, cursor.span
    if packet.overrun or packet.overlap:
        packet.skip = Skip.BAD_FRAGMENT
        return

    if not cursor.more:
        datagram.total = cursor.offset + cursor.span
    if not packet.trailing and not datagram.headed:
        heads[slot] = packets[i]
        datagram.headed, datagram.sized = True, packet.proto != TCP or not cursor.open_ended
        if not datagram.sized:
            head.size -= cursor.span  # the total will be added
    datagram.frames += 1
    datagram.length += packet.length
    packet.frames = 0
    if datagram.headed and (datagram.sized or datagram.total):
        time = packet.time
        packets[i] = heads[slot]
        packet.time, packet.frames, packet.length = time, datagram.frames, datagram.length
        packet.size = max(head.size if datagram.sized else head.size + datagram.total, 0)
        datagram.frames = datagram.length = 0
        head.trailing = True
    elif datagram.headed:
        packet.version = 0  # it only waits for the size, which is evidence of nothing


@inline
def _abandon(datagram: Row, skipped: Array) -> None:
    skipped[Skip.LONE_FRAGMENT.value] += datagram.frames
    datagram.frames = datagram.length = datagram.total = datagram.offset = datagram.span = 0
    datagram.headed = False
