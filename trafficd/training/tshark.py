"""Labels from tshark's dissectors, which read the payload that trafficd itself never does."""

import csv
import io
import logging
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from trafficd.config import Timeouts
from trafficd.core.errors import InputError
from trafficd.core.packets import ACK, SYN
from trafficd.protocols import our_name
from trafficd.storage.atomic import atomic_write
from trafficd.storage.compression import CompressionError, open_unpacked
from trafficd.storage.paths import STDIO

log = logging.getLogger(__name__)

# SYNs, each side's first 8,000 bytes, by when a protocol has shown itself, and datagrams.
SEGMENTS = "tcp.flags.syn == 1 || (tcp.len > 0 && tcp.seq < 8000 && !_ws.malformed)"
OPENING = f"!icmp && !icmpv6 && ({SEGMENTS} || (udp && !tcp && !_ws.malformed))"
FIELDS = (
    *("frame.time_epoch", "frame.protocols", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst"),
    *("tcp.stream", "tcp.srcport", "tcp.dstport", "tcp.flags", "udp.stream", "udp.srcport", "udp.dstport"),
)
PROOFS = ("tls.record.length", "http.request.version", "http.response.version")  # more fields
IDLE = Timeouts().datagram  # seconds of silence after which a flow table, unlike tshark, begins a new UDP flow
CARRIERS = {"data", "udpencap", "nbss", "tpkt", "cotp", "tcpcl"}  # layers that name no application
TUNNELLED = {"eth", "ip", "ipv6"}
NEED_PROOF = {"tls", "http"}  # tshark calls anything on their ports a continuation
COLUMNS = ("capture", "proto", "src_ip", "src_port", "dest_ip", "dest_port", "start", "label")


def require_tshark() -> None:
    """Raise an `InputError` that says how to install it, unless it is there."""
    if not shutil.which("tshark"):
        raise InputError(
            "tshark",
            "not found; install it with `apt install tshark`, `dnf install wireshark-cli` or `brew install wireshark`",
        )


def dissect(capture: Path) -> Iterator[dict[str, str]]:
    """A row for each UDP flow, and each connection with its SYN, whose protocol tshark names. The first name holds."""
    rows: list[dict[str, str]] = []
    open_rows: dict[tuple[str, str], dict[str, str]] = {}  # by transport and tshark's number for the flow
    last_heard: dict[tuple[str, str], float] = {}
    for packet in _packets(capture):
        time, layers = float(packet["frame.time_epoch"] or 0), packet["frame.protocols"]
        transport = "tcp" if packet["tcp.flags"] else "udp"
        key = transport, packet[f"{transport}.stream"]
        if transport == "tcp":
            is_first = (int(packet["tcp.flags"], 16) & (SYN | ACK)) == SYN and key not in open_rows
        else:
            is_first = time - last_heard.get(key, -math.inf) > IDLE
            last_heard[key] = time
        if is_first:
            network = "ipv6" if layers.rfind(":ipv6:") > layers.rfind(":ip:") else "ip"
            open_rows[key] = {
                "proto": transport.upper(),
                "src_ip": packet[f"{network}.src"],
                "src_port": packet[f"{transport}.srcport"],
                "dest_ip": packet[f"{network}.dst"],
                "dest_port": packet[f"{transport}.dstport"],
                "start": f"{time:.6f}",
                "label": "",
            }
            rows.append(open_rows[key])
        if (row := open_rows.get(key)) and not row["label"]:
            row["label"] = _protocol(layers, transport, proven=any(packet[field] for field in PROOFS))
    return (row for row in rows if row["label"])


def _packets(capture: Path) -> Iterator[dict[str, str]]:
    """The fields of the packets that open flows, each from its innermost header.

    tshark is fed through a pipe, since it knows fewer compressions than we do.
    """
    fields = (*FIELDS, *PROOFS)
    command = ["tshark", "-n", "-r", "-", "-Y", OPENING, "-T", "fields", "-E", "occurrence=l"]
    command += [f"-e{field}" for field in fields]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as table, open_unpacked(capture) as content:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=table, stderr=subprocess.DEVNULL) as process,
            suppress(CompressionError),  # our own reader has reported it
        ):
            shutil.copyfileobj(content, cast(IO[bytes], process.stdin))
        if process.wait():
            log.warning("%s: tshark stopped before the end", capture)
        table.seek(0)
        yield from csv.DictReader(table, fields, restval="", delimiter="\t", quoting=csv.QUOTE_NONE)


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
