"""Millions of headers, built with numpy and written as a capture with a short snap length."""

import ipaddress
import struct
from pathlib import Path

import numpy as np

EPOCH = 1_700_000_000
ICMP, TCP, UDP = 1, 6, 17
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
MORE_FRAGMENTS = 0x2000

HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
FIELDS = ("time", "src", "dst", "proto", "sport", "dport", "flags", "seq", "ack", "size", "ident", "fragment")
ROW = np.dtype([(name, "f8" if name == "time" else "u4") for name in FIELDS])
RECORD = np.dtype(
    [
        ("header", "<u4", 4),
        ("macs", "u1", 12),
        ("ethertype", ">u2"),
        ("ip", ">u2", 6),
        ("hosts", ">u4", 2),
        ("transport", ">u4", 5),
    ]
)


def ip(text: str) -> int:
    return int(ipaddress.ip_address(text))


def packets(time, src, dst, proto, sport=0, dport=0, **more) -> np.ndarray:
    """One row for each time. For ICMP, `sport` is the type."""
    rows = np.zeros(np.size(time), ROW)
    for name, value in (dict(zip(FIELDS, (time, src, dst, proto, sport, dport), strict=False)) | more).items():
        rows[name] = value
    return rows


def records(rows: np.ndarray) -> np.ndarray:
    """As records of a pcap, in time order."""
    rows = rows[np.argsort(rows["time"], kind="stable")]
    tcp, udp = rows["proto"] == TCP, rows["proto"] == UDP
    length = 20 + np.where(tcp, 20, 8) * (rows["fragment"] & 0x1FFF == 0) + rows["size"]
    out = np.zeros(len(rows), RECORD)
    micros = np.rint(rows["time"] * 1e6).astype(np.int64)
    out["header"] = np.column_stack(
        (EPOCH + micros // 10**6, micros % 10**6, np.full(len(rows), 54), np.maximum(14 + length, 60))
    )
    out["macs"], out["ethertype"] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2], 0x0800
    out["ip"][:, 0], out["ip"][:, 1:5] = (
        0x4500,
        np.column_stack((length, rows["ident"], rows["fragment"], 0x4000 + rows["proto"])),
    )
    out["hosts"] = np.column_stack((rows["src"], rows["dst"]))
    transport = out["transport"]
    transport[:, 0] = np.where(tcp | udp, rows["sport"] << 16 | rows["dport"], rows["sport"] << 24)
    transport[:, 1] = np.where(udp & (rows["fragment"] == 0), (8 + rows["size"]) << 16, rows["seq"])
    transport[:, 2], transport[:, 3] = rows["ack"], tcp * (0x5000FFFF | rows["flags"] << 16)
    return out


def write(path: Path, *parts: np.ndarray) -> Path:
    """Each part must come after the one before."""
    with path.open("wb") as file:
        file.write(HEADER)
        for rows in parts:
            records(rows).tofile(file)
    return path
