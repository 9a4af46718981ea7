"""Dealing a turn's packets to the shards, and merging what they make into what one alone would have made."""

from collections.abc import Iterator

import numpy as np

from trafficd.flows.table import OUTBOX
from trafficd.jit import kernel, wide
from trafficd.records import PACKET, SECOND, Array, Judged, Produce, Turn, joined


def deal(turn: Turn, shards: int) -> list[Turn]:
    """Each shard gets the packets of the flows whose hashes lie in its part of their range."""
    if shards == 1:
        return [turn]
    hands, counts = np.empty((shards, len(turn.packets)), PACKET), np.zeros(shards, np.int64)
    _deal(turn.packets, hands, counts)
    return [turn._replace(packets=hand[:count]) for hand, count in zip(hands, counts, strict=True)]


@kernel
def _deal(packets: Array, hands: Array, counts: Array) -> None:
    """All timers must run when one table's would, so at each new second and at the end the others get a blank."""
    second = -1
    for i in range(len(packets)):
        owner, before, second = wide(packets[i].hash) * len(hands) >> 32, second, packets[i].clock // SECOND
        everyone = second != before or i == len(packets) - 1
        for shard in range(len(hands)) if everyone else range(owner, owner + 1):
            hands[shard, counts[shard]] = packets[i]
            if shard != owner:
                hands[shard, counts[shard]].frames = hands[shard, counts[shard]].version = 0
            counts[shard] += 1


def merged(shares: list[Iterator[Produce]]) -> Iterator[Produce]:
    """One turn's produce in one table's order, its finished flows cut at every `OUTBOX`, whatever the shards."""
    events, decided, held = list[Array](), list[Judged](), [list[Judged]() for _ in shares]
    while True:
        for share, parts in zip(shares, held, strict=True):  # once each has as many, the first of all are at hand
            while sum(len(part.rows) for part in parts) < OUTBOX and (produce := next(share, None)):
                if produce.events is not None:
                    events.append(produce.events)
                if produce.finished:
                    parts.append(produce.finished)
                if produce.decided:
                    decided.append(produce.decided)
        if not any(held):
            break
        yield Produce(finished=_take_first(held))
    if events:
        every = joined(events)
        yield Produce(every if len(shares) == 1 else joined([every], np.lexsort((every["serial"], every["noted"]))))
    if decided:
        flows = Judged.join(decided)
        yield Produce(decided=flows.take(np.lexsort((flows.rows["id"], flows.rows["start"]))))


def _take_first(held: list[list[Judged]]) -> Judged:
    """Remove the first `OUTBOX` flows from those that the shards have handed on."""
    counts = [sum(len(part.rows) for part in parts) for parts in held]
    flows = Judged.join([part for parts in held for part in parts])
    order = np.lexsort((flows.rows["queued"], flows.rows["left"])) if len(held) > 1 else np.arange(counts[0])
    owners = np.repeat(np.arange(len(held)), counts)[order[OUTBOX:]]
    for shard, parts in enumerate(held):
        rest = order[OUTBOX:][owners == shard]
        parts[:] = [flows.take(rest)] if len(rest) else []
    return flows if len(held) == 1 and not held[0] else flows.take(order[:OUTBOX])
