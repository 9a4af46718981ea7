"""Labels from tshark's dissectors, which read the payload that trafficd itself never does."""

import csv
import functools
import io
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyshark
from pyshark.capture.capture import TSharkCrashException
from pyshark.tshark.output_parser.tshark_xml import TsharkXmlParser
from pyshark.tshark.tshark import get_tshark_version

from trafficd.files import STANDARD_STREAM, InputError, drafting
from trafficd.training.labels import ALIASES, COLUMNS

log = logging.getLogger(__name__)

# One-line summaries with these columns are many times faster than pyshark's full packets.
FIELDS = {
    "src": "%uns",
    "dest": "%und",
    "sport": "%uS",
    "dport": "%uD",
    "stream": "%Cus:tcp.stream",
    "epoch": "%Cus:frame.time_epoch",
    "bits": "%Cus:tcp.flags",
    "layers": "%Cus:frame.protocols",
    "proof": "%Cus:tls.record.length or http.request.version or http.response.version",
}
OPENING = "tcp && !icmp && !icmpv6 && (tcp.flags.syn == 1 || (tcp.len > 0 && tcp.seq < 8000 && !_ws.malformed))"
CARRIERS = {"data", "nbss", "tpkt", "cotp", "tcpcl"}
NEED_PROOF = {"tls", "http"}  # tshark calls anything on their ports a continuation
SYN, ACK = 0x02, 0x10


class _SummaryParser(TsharkXmlParser):  # type: ignore[misc]
    """pyshark 0.6 looks for the column titles again before every summary, and loses packets by it."""

    async def get_packets_from_stream(
        self, stream: object, existing_data: bytes, got_first_packet: bool = True
    ) -> object:
        self._parse_summaries = not self._psml_structure
        return await super().get_packets_from_stream(stream, existing_data, got_first_packet)


class _Summaries(pyshark.FileCapture):  # type: ignore[misc]
    _get_tshark_version = staticmethod(functools.cache(get_tshark_version))  # or tshark is asked for every file

    def _setup_tshark_output_parser(self) -> _SummaryParser:
        return _SummaryParser()


def require_tshark() -> None:
    if not shutil.which("tshark"):
        raise InputError(
            "tshark",
            "not found; install it with `apt install tshark`, `dnf install wireshark-cli` or `brew install wireshark`",
        )


def dissect(capture: Path) -> Iterator[dict[str, str]]:
    """A row for each connection whose SYN is there and whose protocol tshark names. The first name holds."""
    columns = ",".join(f'"{name}","{form}"' for name, form in FIELDS.items())
    rows: dict[str, dict[str, str]] = {}
    packets = _Summaries(
        str(capture.absolute()),
        keep_packets=False,
        only_summaries=True,
        display_filter=OPENING,
        custom_parameters=["-o", f"gui.column.format:{columns}"],
    )

    def note(packet: pyshark.packet.packet_summary.PacketSummary) -> None:
        if int(packet.bits.split(",")[-1], 16) & (SYN | ACK) == SYN:
            endpoints = dict(zip(COLUMNS, (packet.src, packet.sport, packet.dest, packet.dport, ""), strict=True))
            rows.setdefault(packet.stream, endpoints | {"start": f"{float(packet.epoch):.6f}"})
        if (row := rows.get(packet.stream)) and not row["label"]:
            row["label"] = _protocol(packet.layers, bool(packet.proof))

    try:
        packets.apply_on_packets(note)
    except TSharkCrashException:
        log.warning("%s: tshark stopped before the end", capture)
    return (row for row in rows.values() if row["label"])


def _protocol(layers: str, proven: bool) -> str:
    above = layers.rpartition(":tcp")[2].split(":")[1:]
    name = next((name for name in above if name not in CARRIERS), "")
    return "" if name in NEED_PROOF and not proven else ALIASES.get(name, name)


def write_labels(path: Path, captures: Iterable[Path], progress: Callable[[int], None]) -> list[str]:
    """Returns the labels written."""
    folder = Path() if path == STANDARD_STREAM else path.parent
    text, labels = io.StringIO(), []
    table = csv.DictWriter(text, ["capture", *COLUMNS[:4], "start", "label"], lineterminator="\n")
    table.writeheader()
    with drafting(path) as draft:
        for capture in captures:
            name = os.path.relpath(capture, folder)
            for row in dissect(capture):
                # Led by ./, no file name can be taken for a spreadsheet's formula.
                table.writerow(row | {"capture": name if name[0].isalnum() or name[0] == "." else f"./{name}"})
                labels.append(row["label"])
            progress(1)
        draft.file.write(text.getvalue().encode(errors="replace"))
    return labels
