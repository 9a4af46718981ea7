"""Generators on threads of their own. Kernels release the GIL, so these run at once."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import Queue, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")

NICENESS = 5
DEPTH = 8  # items that a thread may be ahead


class Ahead(Generic[T]):
    """The same items, made on another thread. What that raises is raised here."""

    def __init__(self, items: Iterable[T]) -> None:
        self._queue: Queue[tuple[T] | BaseException] = Queue(DEPTH)
        self._wanted = True
        threading.Thread(target=self._make, args=(items,), daemon=True).start()  # it may wait on a pipe for ever

    def _make(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._queue.put((item,))
                if not self._wanted:
                    return
        except BaseException as error:
            self._queue.put(error)
        else:
            self._queue.put(StopIteration())

    def __iter__(self) -> "Ahead[T]":
        return self

    def __next__(self) -> T:
        if isinstance(got := self._queue.get(), BaseException):
            raise got
        return got[0]

    def close(self) -> None:
        """The thread ends with its next item."""
        self._wanted = False
        while not self._queue.empty():
            self._queue.get()


def in_parallel(
    workers: Sequence[Callable[[T], Iterator[U]]], rounds: Iterable[list[T]]
) -> Iterator[tuple[list[T], list[Iterator[U]]]]:
    """Each round has an item for each worker. Yields it with what they make of it, which must all be taken.

    Several workers get a thread each, and the rounds get another.
    """
    if len(workers) == 1:
        yield from ((items, [workers[0](*items)]) for items in rounds)
        return
    inboxes = [SimpleQueue[T | None]() for _ in workers]

    def dealt() -> Iterator[list[T]]:
        for items in rounds:
            for inbox, item in zip(inboxes, items, strict=True):
                inbox.put(item)
            yield items

    def made(worker: Callable[[T], Iterator[U]], inbox: SimpleQueue[T | None]) -> Iterator[U | None]:
        if sys.platform == "linux":  # where cores are short, the thread that feeds all the workers should go first
            with suppress(OSError):
                os.nice(NICENESS)  # there, of this thread alone
        while (item := inbox.get()) is not None:
            yield from worker(item)
            yield None

    front = Ahead(dealt())
    outboxes = [Ahead(made(worker, inbox)) for worker, inbox in zip(workers, inboxes, strict=True)]
    try:
        for items in front:
            yield items, [_until_none(outbox) for outbox in outboxes]
    finally:
        front.close()
        for inbox, outbox in zip(inboxes, outboxes, strict=True):
            outbox.close()
            inbox.put(None)


def _until_none(items: Iterator[U | None]) -> Iterator[U]:
    while (item := next(items)) is not None:
        yield item
