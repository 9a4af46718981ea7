"""Tables and progress bars."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import rich.table
from rich import box
from rich.console import Console

from trafficd.files import Draft
from trafficd.text import Table, shown

log = logging.getLogger(__name__)

WIDE = 200  # for a pipe or a file, where nothing should wrap


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else WIDE)


def drawn(table: Table) -> rich.table.Table:
    made = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, right in table.headings:
        made.add_column(name, justify="right" if right else "left", overflow="fold")
    for row in table.rows:
        made.add_row(*map(shown, row))
    return made


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


@contextmanager
def progress(task: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """A bar on standard error if that is a terminal, gone when the work is done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        number = bar.add_task(task, total=total or None)
        yield lambda done: bar.advance(number, done)


@contextmanager
def countdown(deadline: float) -> Iterator[Callable[[str], None]]:
    """What is going on and how long is left: on a terminal in one line, and elsewhere in a line now and then."""
    stage: tuple[str, float] | None = None

    def tell(text: str) -> None:
        nonlocal stage
        line = f"{text} ({max(deadline - time.monotonic(), 0):.0f} s left)"
        if sys.stderr.isatty():
            status.update(line)
        elif stage != (stage := (text.partition(":")[0], time.monotonic() // 20)):
            log.info("%s", line)

    with console(stderr=True).status("") as status:
        yield tell


def explain_faults(faults: int, drafts: Iterable[Draft | None]) -> None:
    """After a cluster has passed over bad files, which were named as they came."""
    if faults:
        log.error("%d of the inputs could not be read; the result is that of the rest", faults)
        for draft in drafts:
            if draft and (name := draft.step_aside()):
                log.error("it is in %s, since a partial result replaces no file", name)
