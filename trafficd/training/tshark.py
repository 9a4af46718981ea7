"""Labels from tshark's dissectors, which read the payload that trafficd itself never does."""

import csv
import functools
import io
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyshark
from pyshark.capture.capture import TSharkCrashException
from pyshark.tshark.output_parser.tshark_xml import TsharkXmlParser
from pyshark.tshark.tshark import get_tshark_version

from trafficd.config import Timeouts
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
    "datagrams": "%Cus:udp.stream",
    "epoch": "%Cus:frame.time_epoch",
    "bits": "%Cus:tcp.flags",
    "layers": "%Cus:frame.protocols",
    "proof": "%Cus:tls.record.length or http.request.version or http.response.version",
}
# SYNs, each side's first 8,000 bytes, by when a protocol has shown itself, and datagrams.
SEGMENTS = "tcp.flags.syn == 1 || (tcp.len > 0 && tcp.seq < 8000 && !_ws.malformed)"
OPENING = f"!icmp && !icmpv6 && ({SEGMENTS} || (udp && !tcp && !_ws.malformed))"
IDLE = Timeouts().datagram  # seconds of silence after which a flow table, unlike tshark, begins a new UDP flow
CARRIERS = {"data", "udpencap", "nbss", "tpkt", "cotp", "tcpcl"}  # layers that name no application
TUNNELLED = {"eth", "ip", "ipv6"}
NEED_PROOF = {"tls", "http"}  # tshark calls anything on their ports a continuation
COLUMNS = ("capture", "proto", "src_ip", "src_port", "dest_ip", "dest_port", "start", "label")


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
    """A row for each UDP flow, and each connection with its SYN, whose protocol tshark names. The first name holds."""
    columns = ",".join(f'"{name}","{form}"' for name, form in FIELDS.items())
    rows: list[dict[str, str]] = []
    open_rows: dict[tuple[str, str], dict[str, str]] = {}  # by transport and tshark's number for the flow
    last_heard: dict[tuple[str, str], float] = {}
    packets = _Summaries(
        str(capture.absolute()),
        keep_packets=False,
        only_summaries=True,
        display_filter=OPENING,
        custom_parameters=["-o", f"gui.column.format:{columns}"],
    )

    def note(packet: pyshark.packet.packet_summary.PacketSummary) -> None:
        time = float(packet.epoch)
        if packet.bits:
            key = "TCP", packet.stream
            flags = int(packet.bits.split(",")[-1], 16)  # of the innermost header
            is_first = (flags & (SYN | ACK)) == SYN and key not in open_rows
        else:
            key = "UDP", packet.datagrams
            is_first = time - last_heard.get(key, -math.inf) > IDLE
            last_heard[key] = time
        if is_first:
            ends = {"src_ip": packet.src, "src_port": packet.sport, "dest_ip": packet.dest, "dest_port": packet.dport}
            open_rows[key] = {"proto": key[0], **ends, "start": f"{time:.6f}", "label": ""}
            rows.append(open_rows[key])
        if (row := open_rows.get(key)) and not row["label"]:
            row["label"] = _protocol(packet.layers, key[0].lower(), bool(packet.proof))

    try:
        packets.apply_on_packets(note)
    except TSharkCrashException:
        log.warning("%s: tshark stopped before the end", capture)
    return (row for row in rows if row["label"])


def _protocol(layers: str, transport: str, proven: bool) -> str:
    """The first application above the transport in a list such as `eth:ip:tcp:nbss:smb2`, by our name, or nothing."""
    above = layers.rpartition(f":{transport}:")[2].split(":") if f":{transport}:" in layers else []
    if not TUNNELLED.isdisjoint(above):  # a flow table would see the packet inside, and not this one
        return ""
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
