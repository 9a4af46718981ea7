"""Reading Zeek's conn.log, as tab-separated values or as JSON."""

from collections.abc import Iterable, Iterator

from trafficd.logs.json_lines import JsonObject

HEADER = "#fields"


def is_conn_record(fields: JsonObject) -> bool:
    return "id.orig_h" in fields


def read_tsv(lines: Iterable[str]) -> Iterator[tuple[int, JsonObject]]:
    """Each row's line number, and its fields as the JSON form has them. Tabs may have become spaces."""
    names: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.startswith(HEADER):
            names = line.split()[1:]
        elif not line.startswith("#"):
            cells = line.rstrip("\r\n").split("\t") if "\t" in line else line.split()
            yield number, dict(zip(names, cells, strict=False))
