"""Sizes and gaps as whole TCP connections in a pcap file. Payload is zeros, and addresses are reserved for tests."""

import struct
from collections.abc import Iterable
from ipaddress import ip_network
from pathlib import Path
from typing import BinaryIO

import numpy as np

from trafficd.capture.layers import ETHERNET
from trafficd.capture.pcap import USUAL_MAX_FRAME
from trafficd.capture.reader import Reader
from trafficd.records import ACK, CLIENT, FIN, PSH, SERVER, SYN, TCP, Array, Sequences

CLIENTS, SERVERS = ip_network("198.18.0.0/15"), ip_network("192.0.2.0/24")  # RFC 2544 and RFC 5737
FIRST_PORT, PORTS = 62000, 887  # no dissector claims these
EPOCH, PACE, HOP = 1_700_000_000, 0.05, 20e-6  # seconds: the start; between flows; before a reply with no data
MAKER = list(b"\x02synt")  # the start of both MAC addresses, which are locally administered
FLOWS_AT_ONCE = 250

OPENING = ((CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK))
CLOSING = ((CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK))
WINDOW, IP_HEADER, TCP_HEADER, ETHERNET_HEADER = 0xFFFF, 20, 20, 14

FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, USUAL_MAX_FRAME, ETHERNET)
RECORD = np.dtype(
    [
        ("stamp", "<u4", 2),
        ("lengths", "<u4", 2),
        ("macs", "u1", (2, 6)),
        ("ethertype", ">u2"),
        ("version", ">u2"),
        ("length", ">u2"),
        ("fragment", ">u4"),
        ("ttl", "u1"),
        ("proto", "u1"),
        ("ip_sum", ">u2"),
        ("hosts", ">u4", 2),
        ("ports", ">u2", 2),
        ("seq", ">u4"),
        ("ack", ">u4"),
        ("flags", ">u2"),
        ("window", ">u2"),
        ("tcp_sum", ">u2"),
        ("urgent", ">u2"),
    ]
)


def write(file: BinaryIO, batches: Iterable[Sequences], server: int, port: int, rng: np.random.Generator) -> None:
    """Clients are numbered from a random start, so that two files can be replayed together."""
    file.write(FILE_HEADER)
    written, time = int(rng.integers(1 << 40)), 0.0
    service = int(SERVERS[1]) + server % (SERVERS.num_addresses - 2), port
    for batch in batches:
        count = len(batch.bounds) - 1
        for chosen in np.split(np.arange(count), range(FLOWS_AT_ONCE, count, FLOWS_AT_ONCE)):
            flows, sides, flags, sizes, delays = _exchange(batch.take(chosen))
            times = _running(delays, flows) + time + np.cumsum(rng.exponential(PACE, len(chosen)))[flows]
            records = _headers(flows, sides, flags, sizes, written, service, rng)
            records["stamp"] = np.column_stack(np.divmod(np.rint(times * 1e6).astype(int) + EPOCH * 10**6, 10**6))
            order = np.argsort(times, kind="stable")
            file.write(_with_payload(records[order], sizes[order]).data)
            written, time = written + len(chosen), times.max()


def _running(values: Array, flows: Array) -> Array:
    """Sums that start again with each flow."""
    totals = np.cumsum(values)
    return np.asarray(totals - (totals - values)[np.searchsorted(flows, flows)])


def _exchange(sequences: Sequences) -> tuple[Array, Array, Array, Array, Array]:
    """Every packet, flow by flow: its flow, side, flags, payload and delay. Each with data is acknowledged at once."""
    steps, bounds = sequences
    counts = len(OPENING) + 2 * np.diff(bounds) + len(CLOSING)
    flows, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
    sides, flags, sizes = np.zeros((3, len(flows)), int)
    for first, packets in ((ends - counts, OPENING), (ends - len(CLOSING), CLOSING)):
        for i, packet in enumerate(packets):
            sides[first + i], flags[first + i] = packet
    data, acks = np.flatnonzero(flags == 0).reshape(-1, 2).T
    sides[data], flags[data], sizes[data] = steps["size"] < 0, PSH | ACK, abs(steps["size"])
    sides[acks], flags[acks] = 1 - sides[data], ACK
    delays = np.full(len(flows), HOP)
    delays[data] = np.maximum(steps["gap"] - HOP, HOP)
    return flows, sides, flags, sizes, delays


def _headers(
    flows: Array,
    sides: Array,
    flags: Array,
    sizes: Array,
    written: int,
    service: tuple[int, int],
    rng: np.random.Generator,
) -> Array:
    def sender_first(clients: Array, server: Array | int) -> Array:
        return np.column_stack((np.where(sides, server, clients), np.where(sides, clients, server)))

    numbers, origins = written + flows, rng.integers(1 << 32, size=(2, flows[-1] + 1))
    used = sizes + (flags & (SYN | FIN) != 0)
    reached = sender_first(
        *(origins[side, flows] + _running(used * (sides == side), flows) for side in (CLIENT, SERVER))
    )
    out = np.zeros(len(flows), RECORD)
    out["lengths"], out["ethertype"] = ETHERNET_HEADER + IP_HEADER + TCP_HEADER + sizes[:, None], 0x0800
    out["macs"][:, :, :-1], out["macs"][:, :, -1] = MAKER, np.column_stack((2 - sides, 1 + sides))
    out["version"], out["length"], out["fragment"] = 0x4500, IP_HEADER + TCP_HEADER + sizes, 0x4000  # never fragment
    out["ttl"], out["proto"] = 64, TCP
    out["hosts"] = sender_first(int(CLIENTS[1]) + numbers % (CLIENTS.num_addresses - 2), service[0])
    out["ports"] = sender_first(FIRST_PORT + numbers % PORTS, service[1])
    out["seq"], out["ack"] = (reached[:, 0] - used) % 2**32, reached[:, 1] % 2**32 * (flags & ACK != 0)
    out["flags"], out["window"] = TCP_HEADER // 4 << 12 | flags, WINDOW

    words, address_words = out.view(">u2").reshape(len(out), -1).astype(int), 4
    ip, tcp = words[:, -(IP_HEADER + TCP_HEADER) // 2 : -TCP_HEADER // 2], words[:, -TCP_HEADER // 2 :]
    pseudo_header = ip[:, -address_words:].sum(axis=1) + TCP + TCP_HEADER + sizes
    out["ip_sum"], out["tcp_sum"] = -ip.sum(axis=1) % 0xFFFF, -(tcp.sum(axis=1) + pseudo_header) % 0xFFFF
    return out


def _with_payload(records: Array, sizes: Array) -> Array:
    ends = np.cumsum(RECORD.itemsize + sizes)
    data = np.zeros(ends[-1], np.uint8)
    data[(ends - sizes)[:, None] + np.arange(-RECORD.itemsize, 0)] = records.view(np.uint8).reshape(len(records), -1)
    return data


def is_synthetic(path: Path) -> bool:
    """Whether `write` made every packet in this file, so that it is no loss."""
    reader, packets = Reader(precious=path, faults=[]), 0
    for data, frames, *_ in reader.read(path):
        if (
            frames["captured"].min() < len(MAKER)
            or (data[frames["offset"][:, None] + np.arange(len(MAKER))] != MAKER).any()
        ):
            return False
        packets += len(frames)
    return packets > 0 and not reader.faults
