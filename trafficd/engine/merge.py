"""Merging what the workers make of one batch of packets into what one worker alone would have made."""

from collections.abc import Iterator

import numpy as np

from trafficd.core.events import Event
from trafficd.core.flows import BATCH_SIZE, FlowBatch, FlowRow, WorkerOutput
from trafficd.core.rows import Rows, concatenate, take


def merge(outputs: list[Iterator[WorkerOutput]]) -> Iterator[WorkerOutput]:
    """Given each worker's output, yields the finished flows, then the events, and then the open flows.

    One batch of packets can end a whole table of flows, so those are merged a part at a time. Each worker's come in
    order. So once `BATCH_SIZE` of them are at hand from each, or all that it has, the first `BATCH_SIZE` of all are
    among those. The cuts thus fall in the same places for any number of workers.
    """
    waiting: list[list[FlowBatch]] = [[] for _ in outputs]  # finished flows, by worker
    events: list[Rows[Event]] = []
    decided: list[FlowBatch] = []
    passing: list[FlowBatch] = []
    while True:
        for of_worker, finished in zip(outputs, waiting, strict=True):
            while _count(finished) < BATCH_SIZE and (output := next(of_worker, None)):
                if output.finished:
                    finished.append(output.finished)
                if output.events is not None:
                    events.append(output.events)
                if output.decided:
                    decided.append(output.decided)
                if output.passing:
                    passing.append(output.passing)
        if not any(waiting):
            break
        first, waiting = _split_off_first(waiting)
        yield WorkerOutput(finished=first)

    if events:
        merged = concatenate(events)
        if len(outputs) > 1:
            merged = take(merged, np.lexsort((merged[Event.serial], merged[Event.emitted])))
        yield WorkerOutput(events=merged)
    if decided:
        flows = FlowBatch.join(decided)
        yield WorkerOutput(decided=flows.take(np.lexsort((flows.rows[FlowRow.id], flows.rows[FlowRow.start]))))
    for flows in passing:  # these are only counted, so their order does not matter
        yield WorkerOutput(passing=flows)


def _count(batches: list[FlowBatch]) -> int:
    return sum(len(batch.rows) for batch in batches)


def _split_off_first(waiting: list[list[FlowBatch]]) -> tuple[FlowBatch, list[list[FlowBatch]]]:
    """The first `BATCH_SIZE` of the flows, in order, and those that each worker is left with."""
    flows = FlowBatch.join([batch for of_worker in waiting for batch in of_worker])
    rows = flows.rows
    if len(waiting) > 1:
        order = np.lexsort((rows[FlowRow.queue_serial], rows[FlowRow.exit_step], rows[FlowRow.exit_serial]))
    elif len(rows) > BATCH_SIZE:
        order = np.arange(len(rows))
    else:  # the usual case with one worker, which needs no copy
        return flows, [[]]

    first, rest = order[:BATCH_SIZE], order[BATCH_SIZE:]
    owners = np.repeat(np.arange(len(waiting)), [_count(of_worker) for of_worker in waiting])
    left = (rest[owners[rest] == worker] for worker in range(len(waiting)))
    return flows.take(first), [[flows.take(its)] if len(its) else [] for its in left]
