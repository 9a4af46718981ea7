"""Flow files: JSON Lines of label, group, sizes and gaps, plain or gzipped."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from trafficd.classify.model import MAX_NAME
from trafficd.config import MAX_PACKET_CAP
from trafficd.files import InputError, drafting
from trafficd.records import STEP, Array
from trafficd.text import lines
from trafficd.training.examples import Example
from trafficd.training.labels import canonical

VERSION = 1


class Line(msgspec.Struct, kw_only=True):
    label: Annotated[str, Meta(max_length=MAX_NAME)] | None = None
    group: str | int | None = None
    sizes: list[Annotated[int, Meta(gt=-(2**31), lt=2**31)]]
    gaps: list[Annotated[float, Meta(ge=0, le=1e10)]] | None = None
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
            steps = steps_of(line.sizes, line.gaps)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(path, f"line {number} is not a flow: {error}") from error
        yield Example(canonical(line.label or ""), f"{path}:{number}" if line.group is None else str(line.group), steps)


def steps_of(sizes: list[int], gaps: list[float] | None = None) -> Array:
    if gaps is not None and len(gaps) != len(sizes):
        raise ValueError(f"it has {len(sizes)} sizes but {len(gaps)} gaps")
    if 0 in sizes:
        raise ValueError("a size is 0, but only packets with data belong")
    steps = np.zeros(min(len(sizes), MAX_PACKET_CAP), STEP)
    steps["size"], steps["gap"] = sizes[:MAX_PACKET_CAP], gaps[:MAX_PACKET_CAP] if gaps else 0
    return steps


def write(path: Path, examples: Iterable[Example]) -> int:
    """Returns how many flows were written."""
    count = 0
    with drafting(path) as draft:
        packed = gzip.GzipFile("", "wb", 6, draft.file, mtime=0) if path.suffix.lower() == ".gz" else None
        with packed or nullcontext(draft.file) as file:
            for label, group, steps in examples:
                gaps = steps["gap"].astype(float).round(6).tolist()
                line = Line(label=label or None, group=group, sizes=steps["size"].tolist(), gaps=gaps)
                file.write(msgspec.json.encode(line) + b"\n")
                count += 1
    return count
