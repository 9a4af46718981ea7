"""Flow files: JSON Lines of label, group, sizes and gaps, plain or gzipped. `docs/commands.md` has the format."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
from isal import igzip
from msgspec import UNSET, Meta, UnsetType

from trafficd.config import MAX_PACKET_CAP
from trafficd.core.display import display_name
from trafficd.core.errors import InputError
from trafficd.core.sequences import DataPacket, Ending, Traits, make_sequence
from trafficd.core.verdicts import UnknownReason
from trafficd.protocols import MAX_LABEL_LENGTH, TCP, TRANSPORT_NAMES, parse_transport
from trafficd.storage.formats import COMPRESSED_SUFFIX
from trafficd.storage.text import read_lines
from trafficd.training.examples import Example, sequences_of
from trafficd.training.labels import canonical

VERSION = 2  # which adds all that version 1 could not hold: other transports, and connections seen in part
FLOW_FILE_NAME = re.compile(rf"\.(jsonl|ndjson|json){COMPRESSED_SUFFIX}$", re.IGNORECASE)
LINES_AT_ONCE = 4096  # enough that numpy's cost for each call is small
GZIP_LEVEL = 2  # of ISA-L's 0 to 3: its default
MISSED = {display_name(reason): reason for reason in (UnknownReason.MID_STREAM, UnknownReason.ONE_WAY)}
ENDINGS = {display_name(ending): ending for ending in Ending if ending != Ending.UNKNOWN}
_MISSED_NAMES = {int(reason): name for name, reason in MISSED.items()}
_ENDING_NAMES = {int(ending): name for name, ending in ENDINGS.items()}


class Line(msgspec.Struct, kw_only=True):
    """One flow."""

    label: Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)] | None = None
    group: str | int | None = None
    transport: str | UnsetType = UNSET  # left out for TCP
    sizes: list[int]
    gaps: list[float] | None = None
    ending: str | UnsetType | None = UNSET
    missed: str | UnsetType | None = UNSET
    multicast: bool | UnsetType = UNSET
    version: int = 1


def is_flow_file(path: Path) -> bool:
    """By its name."""
    return bool(FLOW_FILE_NAME.search(path.name))


def read(path: Path) -> Iterator[Example]:
    """A flow without a group is a group of its own."""
    decoder = msgspec.json.Decoder(Line, strict=False)
    for number, text in enumerate(read_lines(path), 1):
        if not text.strip():
            continue
        try:
            line = decoder.decode(text)
            if not 1 <= line.version <= VERSION:
                raise ValueError(f"format {line.version} needs another release; this reads {VERSION}")
            traits = _traits_of(line)
            packets = make_sequence(line.sizes, line.gaps)[:MAX_PACKET_CAP]
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(path, f"line {number} is not a flow: {error}") from error
        group = f"{path}:{number}" if line.group is None else str(line.group)
        yield Example(canonical(line.label or ""), group, packets, traits)


def _traits_of(line: Line) -> Traits:
    proto = TCP if line.transport is UNSET else parse_transport(line.transport)
    if proto is None:
        raise ValueError(f"its transport is none of {', '.join(TRANSPORT_NAMES.values())}")
    missed, ending = _choice("missed", line.missed, MISSED), _choice("ending", line.ending, ENDINGS)
    if proto == TCP:
        return Traits(proto, missed, ending, untimed=line.gaps is None)
    return Traits(proto, multicast=line.multicast is True, untimed=line.gaps is None)


def _choice(key: str, text: str | UnsetType | None, choices: Mapping[str, int]) -> int:
    """The number of one of these names, or 0 if none is given."""
    if text is UNSET or not text:
        return 0
    if text.lower() not in choices:
        raise ValueError(f"`{key}` is none of {', '.join(choices)}")
    return choices[text.lower()]


def encode(examples: Iterable[Example]) -> Iterator[bytes]:
    """Their lines, many at a time."""
    rest, encoder = iter(examples), msgspec.json.Encoder()
    while batch := list(itertools.islice(rest, LINES_AT_ONCE)):
        packets, bounds, _ = sequences_of(batch)
        sizes, gaps = packets[DataPacket.size].tolist(), packets[DataPacket.gap].astype(float).round(6).tolist()
        yield encoder.encode_lines(
            _to_line(example, sizes[start:stop], gaps[start:stop])
            for example, (start, stop) in zip(batch, itertools.pairwise(bounds.tolist()), strict=True)
        )


def _to_line(example: Example, sizes: list[int], gaps: list[float]) -> Line:
    """Each has the oldest version that can hold it, so that an earlier release refuses what it would misread."""
    traits = example.traits
    return Line(
        label=example.label or None,
        group=example.group,
        transport=UNSET if traits.proto == TCP else TRANSPORT_NAMES[traits.proto],
        sizes=sizes,
        gaps=None if traits.untimed else gaps,
        ending=_ENDING_NAMES.get(traits.ending, UNSET),
        missed=_MISSED_NAMES.get(traits.missed, UNSET),
        multicast=traits.multicast or UNSET,
        version=1 if traits.proto == TCP and not traits.missed else VERSION,
    )


def write(file: BinaryIO, path: Path, encoded: Iterable[bytes]) -> int:
    """Write what `encode` gave. The path's name decides on gzip. Returns how many flows were written."""
    packed = None
    if path.suffix.lower() == ".gz":
        packed = igzip.IGzipFile("", "wb", GZIP_LEVEL, file, mtime=0)  # type: ignore[no-untyped-call]
    count = 0
    with packed or nullcontext(file) as out:
        for text in encoded:
            out.write(text)
            count += text.count(b"\n")
    return count
