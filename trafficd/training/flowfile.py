"""Flow files: JSON Lines of label, group, sizes and gaps, plain or gzipped."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
from isal import igzip
from msgspec import Meta

from trafficd.classify.model import MAX_NAME
from trafficd.config import MAX_PACKET_CAP
from trafficd.files import InputError
from trafficd.records import Sequences, steps_of
from trafficd.text import lines
from trafficd.training.examples import Example
from trafficd.training.labels import canonical

VERSION = 1
BATCH = 4096


class Line(msgspec.Struct, kw_only=True):
    label: Annotated[str, Meta(max_length=MAX_NAME)] | None = None
    group: str | int | None = None
    sizes: list[int]
    gaps: list[float] | None = None
    version: int = VERSION


def is_flow_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


def read(path: Path) -> Iterator[Example]:
    decoder = msgspec.json.Decoder(Line, strict=False)
    for number, text in enumerate(lines(path), 1):
        if not text.strip():
            continue
        try:
            line = decoder.decode(text)
            if line.version != VERSION:
                raise ValueError(f"format {line.version} needs another release; this reads {VERSION}")
            steps = steps_of(line.sizes, line.gaps)[:MAX_PACKET_CAP]
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(path, f"line {number} is not a flow: {error}") from error
        yield Example(canonical(line.label or ""), f"{path}:{number}" if line.group is None else str(line.group), steps)


def in_batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    rest = iter(examples)
    while batch := list(itertools.islice(rest, BATCH)):
        yield batch


def encode(examples: list[Example]) -> bytes:
    steps, bounds = Sequences.of([example.steps for example in examples])
    sizes, gaps = steps["size"].tolist(), steps["gap"].astype(float).round(6).tolist()
    return msgspec.json.Encoder().encode_lines(
        Line(label=example.label or None, group=example.group, sizes=sizes[start:stop], gaps=gaps[start:stop])
        for example, (start, stop) in zip(examples, itertools.pairwise(bounds.tolist()), strict=True)
    )


def write(file: BinaryIO, path: Path, encoded: Iterable[bytes]) -> int:
    """The path's name decides on gzip. Returns how many flows were written."""
    packed = igzip.IGzipFile("", "wb", 2, file, mtime=0) if path.suffix.lower() == ".gz" else None  # type: ignore[no-untyped-call]
    count = 0
    with packed or nullcontext(file) as out:
        for text in encoded:
            out.write(text)
            count += text.count(b"\n")
    return count
