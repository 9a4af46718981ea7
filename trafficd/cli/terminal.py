"""Tables and progress bars."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from trafficd.cli import printable

WIDE = 200  # for a pipe or a file, where nothing should wrap


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else WIDE)


def table(columns: str, rows: Iterable[Sequence[object]]) -> Table:
    """`columns` are separated by |, and those that start with > are set right."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns.split("|"):
        made.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    for row in rows:
        made.add_row(*(f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row))
    return made


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def counted(counts: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} {printable(name)}" for name, count in sorted(counts.items(), key=lambda item: -item[1]) if count
    )


@contextmanager
def progress(task: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """A bar on standard error if that is a terminal, gone when the work is done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        number = bar.add_task(task, total=total)
        yield lambda done: bar.advance(number, done)


def size_of(files: Iterable[Path]) -> int | None:
    return sum(file.stat().st_size for file in files if file.is_file()) or None
