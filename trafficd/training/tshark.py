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

from trafficd.core.errors import InputError
from trafficd.core.packets import ACK, SYN
from trafficd.protocols import our_name
from trafficd.storage.atomic import atomic_write
from trafficd.storage.paths import STDIO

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
# SYNs, and each side's first 8,000 bytes, by when a protocol has shown itself.
OPENING = "tcp && !icmp && !icmpv6 && (tcp.flags.syn == 1 || (tcp.len > 0 && tcp.seq < 8000 && !_ws.malformed))"
CARRIERS = {"data", "nbss", "tpkt", "cotp", "tcpcl"}  # layers that name no application
NEED_PROOF = {"tls", "http"}  # tshark calls anything on their ports a continuation
COLUMNS = ("capture", "src_ip", "src_port", "dest_ip", "dest_port", "start", "label")


class _SummaryParser(TsharkXmlParser):  # type: ignore[misc]
    """pyshark 0.6 looks for the column titles again before every summary, and loses packets by it."""

    async def get_packets_from_stream(
        self, stream: object, existing_data: bytes, got_first_packet: bool = True
    ) -> object:
        self._parse_summaries = not self._psml_structure
        return await super().get_packets_from_stream(stream, existing_data, got_first_packet)


class _Summaries(pyshark.FileCapture):  # type: ignore[misc]
    """A capture that uses that parser."""

    _get_tshark_version = staticmethod(functools.cache(get_tshark_version))  # or tshark is asked for every file

    def _setup_tshark_output_parser(self) -> _SummaryParser:
        return _SummaryParser()


def require_tshark() -> None:
    """Raise an `InputError` that says how to install it, unless it is there."""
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
        flags = int(packet.bits.split(",")[-1], 16)  # of the innermost header
        if (flags & (SYN | ACK)) == SYN and packet.stream not in rows:
            rows[packet.stream] = {
                "src_ip": packet.src,
                "src_port": packet.sport,
                "dest_ip": packet.dest,
                "dest_port": packet.dport,
                "start": f"{float(packet.epoch):.6f}",
                "label": "",
            }
        if (row := rows.get(packet.stream)) and not row["label"]:
            row["label"] = _protocol(packet.layers, bool(packet.proof))

    try:
        packets.apply_on_packets(note)
    except TSharkCrashException:
        log.warning("%s: tshark stopped before the end", capture)
    return (row for row in rows.values() if row["label"])


def _protocol(layers: str, proven: bool) -> str:
    """The first application above TCP in a list such as `eth:ip:tcp:nbss:smb2`, by our name, or nothing."""
    above = layers.rpartition(":tcp")[2].split(":")[1:]
    name = next((name for name in above if name not in CARRIERS), "")
    return "" if name in NEED_PROOF and not proven else our_name(name)


def write_labels(path: Path, captures: Iterable[Path], progress: Callable[[int], None]) -> list[str]:
    """Write a CSV file of the connections in these captures. Returns the label of each."""
    folder = Path() if path == STDIO else path.parent
    text, labels = io.StringIO(), []
    table = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    table.writeheader()
    with atomic_write(path) as output:
        for capture in captures:
            name = os.path.relpath(capture, folder)
            if not (name[0].isalnum() or name[0] == "."):  # a spreadsheet might take it for a formula
                name = f"./{name}"
            for row in dissect(capture):
                table.writerow(row | {"capture": name})
                labels.append(row["label"])
            progress(1)
        output.file.write(text.getvalue().encode(errors="replace"))
    return labels
