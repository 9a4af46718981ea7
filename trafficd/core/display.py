"""Values as text for people, on a terminal or a page."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple


class Table(NamedTuple):
    """Rows under headings. `columns` are separated by |, and those that start with > are aligned right."""

    columns: str
    rows: Sequence[Sequence[object]]

    @property
    def headings(self) -> list[tuple[str, bool]]:
        """Each column's title, and whether it is aligned right."""
        return [(column.lstrip(">"), column.startswith(">")) for column in self.columns.split("|")]


def display_name(member: Enum) -> str:
    """The name that users see: `MID_STREAM` is `mid-stream`. Renaming such a member changes the output."""
    return member.name.lower().replace("_", "-")


def printable(value: object) -> str:
    """With control characters escaped, so that users' text cannot forge a line or steer a terminal."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_counts(counts: Mapping[str, int]) -> str:
    """As "12 http, 3 ssh": the largest first, and without the zeros."""
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {printable(name)}" for name, count in ranked if count)


def format_figure(value: float | None) -> str:
    """To three places, or a dash for none."""
    return "-" if value is None else f"{value:.3f}"
