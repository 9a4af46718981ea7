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

QUEUE_DEPTH = 8  # items that a thread may be ahead: it evens out unequal batches, and bounds memory
NICENESS = 5  # of workers: where cores are short, the threads that they all wait for get three times their share


class BackgroundIterator(Generic[T]):
    """The same items, made on another thread. What that raises is raised here."""

    def __init__(self, items: Iterable[T]) -> None:
        self._queue: Queue[tuple[T] | BaseException] = Queue(QUEUE_DEPTH)
        self._wanted = True
        threading.Thread(target=self._produce, args=(items,), daemon=True).start()  # it may wait on a pipe for ever

    def _produce(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._queue.put((item,))
                if not self._wanted:
                    return
        except BaseException as error:
            self._queue.put(error)
        else:
            self._queue.put(StopIteration())

    def __iter__(self) -> "BackgroundIterator[T]":
        return self

    def __next__(self) -> T:
        message = self._queue.get()
        if isinstance(message, BaseException):
            raise message
        return message[0]

    def close(self) -> None:
        """The thread ends with its next item."""
        self._wanted = False
        while not self._queue.empty():
            self._queue.get()


def in_parallel(
    workers: Sequence[Callable[[T], Iterator[U]]], rounds: Iterable[list[T]]
) -> Iterator[tuple[list[T], list[Iterator[U]]]]:
    """Each round has an input for each worker. Yields it with each worker's results, which must all be taken.

    Several workers get a thread each, and the rounds get another. One worker runs on the caller's thread.
    """
    if len(workers) == 1:
        for inputs in rounds:
            yield inputs, [workers[0](inputs[0])]
        return

    inboxes = [SimpleQueue[T | None]() for _ in workers]
    distributed = BackgroundIterator(_distribute(rounds, inboxes))
    results = [BackgroundIterator(_serve(worker, inbox)) for worker, inbox in zip(workers, inboxes, strict=True)]
    try:
        for inputs in distributed:
            yield inputs, [_until_none(of_worker) for of_worker in results]
    finally:
        distributed.close()
        for inbox, of_worker in zip(inboxes, results, strict=True):
            of_worker.close()
            inbox.put(None)


def _distribute(rounds: Iterable[list[T]], inboxes: list[SimpleQueue[T | None]]) -> Iterator[list[T]]:
    """The same rounds, each once its inputs are in the workers' inboxes."""
    for inputs in rounds:
        for inbox, item in zip(inboxes, inputs, strict=True):
            inbox.put(item)
        yield inputs


def _serve(worker: Callable[[T], Iterator[U]], inbox: SimpleQueue[T | None]) -> Iterator[U | None]:
    """The results of each input, followed by None, until None comes as an input."""
    if sys.platform == "linux":  # where this applies to the calling thread alone
        with suppress(OSError):
            os.nice(NICENESS)
    while (item := inbox.get()) is not None:
        yield from worker(item)
        yield None


def _until_none(items: Iterator[U | None]) -> Iterator[U]:
    while (item := next(items)) is not None:
        yield item
