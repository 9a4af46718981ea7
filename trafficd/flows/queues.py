"""Flows in the order in which they were last heard: one doubly linked queue for each state."""

from trafficd.flows.index import NOWHERE
from trafficd.jit import inline
from trafficd.records import Array, Row, row

QUEUE = row(timeout="i8", length="i8", oldest="i4", newest="i4")


@inline
def append(queue: Row, flows: Array, slot: int) -> None:
    flows[slot].older, flows[slot].newer = queue.newest, NOWHERE
    if queue.newest == NOWHERE:
        queue.oldest = slot
    else:
        flows[queue.newest].newer = slot
    queue.newest = slot
    queue.length += 1


@inline
def unlink(queue: Row, flows: Array, slot: int) -> None:
    older, newer = flows[slot].older, flows[slot].newer
    if older == NOWHERE:
        queue.oldest = newer
    else:
        flows[older].newer = newer
    if newer == NOWHERE:
        queue.newest = older
    else:
        flows[newer].older = older
    queue.length -= 1
