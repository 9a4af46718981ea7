"""Tables and progress bars."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.table
from rich import box
from rich.console import Console

from trafficd.core.display import Table, printable

log = logging.getLogger(__name__)

UNWRAPPED_WIDTH = 200  # columns, for a pipe or a file, where nothing should wrap
REMINDER_INTERVAL = 20  # seconds between lines about the same stage: it is seen to be alive, and a log stays short


def console(stderr: bool = False) -> Console:
    """One that takes nothing in users' text for markup."""
    file = sys.stderr if stderr else sys.stdout
    width = None if file.isatty() else UNWRAPPED_WIDTH
    return Console(file=file, markup=False, emoji=False, highlight=False, width=width)


def renderable(table: Table) -> rich.table.Table:
    """The table in a form that a console can print."""
    result = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_right in table.headings:
        result.add_column(name, justify="right" if is_right else "left", overflow="fold")
    for row in table.rows:
        result.add_row(*map(printable, row))
    return result


@contextmanager
def progress(task: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """A bar on standard error if that is a terminal, gone when the work is done. Yields what advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        number = bar.add_task(task, total=total or None)
        yield lambda done: bar.advance(number, done)


@contextmanager
def countdown(deadline: float) -> Iterator[Callable[[str], None]]:
    """What is going on and how long is left: on a terminal in one line, and elsewhere in a line now and then.

    Yields what takes the news. The part of it before a colon names the stage.
    """
    last_told: tuple[str, float] | None = None

    def tell(text: str) -> None:
        nonlocal last_told
        line = f"{text} ({max(deadline - time.monotonic(), 0):.0f} s left)"
        stage_and_period = text.partition(":")[0], time.monotonic() // REMINDER_INTERVAL
        if sys.stderr.isatty():
            status.update(line)
        elif stage_and_period != last_told:
            last_told = stage_and_period
            log.info("%s", line)

    with console(stderr=True).status("") as status:
        yield tell
