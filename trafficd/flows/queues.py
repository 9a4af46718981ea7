"""Flows in the order in which they were last seen: one doubly linked queue for each state.

All flows of a queue have the same timeout, so only the oldest can be due.
"""

from trafficd.core.jit import inline
from trafficd.core.rows import Int32, Int64, Row, Rows
from trafficd.flows.entry import NO_SLOT, FlowEntry


class Queue(Row):
    """The flows in one state."""

    timeout: Int64  # seconds without a packet
    length: Int64
    oldest: Int32  # a slot, or `NO_SLOT`
    newest: Int32


@inline
def append(queue: Queue, entries: Rows[FlowEntry], slot: int) -> None:
    """Make this flow the newest."""
    links = entries[slot].links
    links.older = queue.newest
    links.newer = NO_SLOT
    if queue.newest == NO_SLOT:
        queue.oldest = slot
    else:
        entries[queue.newest].links.newer = slot
    queue.newest = slot
    queue.length += 1


@inline
def unlink(queue: Queue, entries: Rows[FlowEntry], slot: int) -> None:
    """Take this flow out, wherever it stands."""
    older, newer = entries[slot].links.older, entries[slot].links.newer
    if older == NO_SLOT:
        queue.oldest = newer
    else:
        entries[older].links.newer = newer
    if newer == NO_SLOT:
        queue.newest = older
    else:
        entries[newer].links.older = older
    queue.length -= 1
