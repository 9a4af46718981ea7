"""Sizes and gaps as whole TCP connections in a pcap file. Payload is zeros, and addresses are reserved for tests."""

import struct
from collections.abc import Iterable
from ipaddress import ip_network
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from trafficd.capture.pcap import USUAL_MAX_FRAME
from trafficd.capture.reader import Reader
from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.frames import Frame, LinkType
from trafficd.core.packets import ACK, FIN, PSH, SYN
from trafficd.core.rows import Array
from trafficd.core.sequences import DataPacket, Sequences
from trafficd.decode.internet import IPV4_HEADER, TCP_HEADER
from trafficd.decode.layers import ETHERTYPE_IPV4
from trafficd.protocols import TCP
from trafficd.storage.formats import PCAP_MICRO

CLIENTS, SERVERS = ip_network("198.18.0.0/15"), ip_network("192.0.2.0/24")  # RFC 2544 and RFC 5737
FIRST_PORT, PORTS = 62000, 887  # no dissector claims these. A prime number of them, so that pairs repeat late
MAC_PREFIX = list(b"\x02synt")  # of both addresses: locally administered, and how `is_synthetic` knows our frames

EPOCH = 1_700_000_000  # Unix seconds. Every file starts here, so that several can be replayed as one mixture
FLOW_INTERVAL = 0.05  # seconds between flows, on average: several overlap, and the rate is far below an alarm's
REPLY_DELAY = 20e-6  # seconds before a packet with no data: too short to change a gap's codeword
FLOWS_AT_ONCE = 250  # their payload is in memory together, up to 70 kB each

OPENING = ((CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK))
CLOSING = ((CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK))
ETHERNET_HEADER = 14
VERSION_AND_LENGTH, DONT_FRAGMENT, TTL, WINDOW = 0x4500, 0x4000, 64, 0xFFFF

FILE_HEADER = struct.pack("<IHHiIII", PCAP_MICRO, 2, 4, 0, 0, USUAL_MAX_FRAME, LinkType.ETHERNET)

# A frame up to its payload, as it lies in the file: unaligned and in both byte orders, which a `Row` cannot be.
HEADERS = np.dtype(
    [
        # pcap
        ("time", "<u4", 2),  # seconds and microseconds
        ("lengths", "<u4", 2),  # captured, and on the wire
        # Ethernet
        ("macs", "u1", (2, 6)),  # the receiver's first
        ("ethertype", ">u2"),
        # IPv4
        ("version", ">u2"),  # with the header's length and the type of service
        ("length", ">u2"),
        ("fragment", ">u4"),  # with the id
        ("ttl", "u1"),
        ("proto", "u1"),
        ("ip_checksum", ">u2"),
        ("hosts", ">u4", 2),  # the sender's first
        # TCP
        ("ports", ">u2", 2),
        ("seq", ">u4"),
        ("ack", ">u4"),
        ("flags", ">u2"),  # with the header's length
        ("window", ">u2"),
        ("tcp_checksum", ">u2"),
        ("urgent", ">u2"),
    ]
)


class _Script(NamedTuple):
    """Every packet of some connections, one connection after another. All but `bounds` are by packet."""

    bounds: Array
    sides: Array
    flags: Array
    sizes: Array  # of the payload
    delays: Array  # seconds since the packet before

    @property
    def flows(self) -> Array:
        """The number of each packet's connection."""
        return ragged.owners(self.bounds)

    def running_total(self, values: Array) -> Array:
        """A cumulative sum that starts again with each connection."""
        totals = np.cumsum(values)
        before_each_flow = (totals - values)[self.bounds[:-1]]
        return np.asarray(totals - before_each_flow[self.flows])

    def sender_first(self, of_client: Array, of_server: Array | int) -> Array:
        """[packet, sender or receiver], from a value for each side."""
        from_client = self.sides == CLIENT
        of_sender = np.where(from_client, of_client, of_server)
        return np.column_stack((of_sender, np.where(from_client, of_server, of_client)))


def write_pcap(file: BinaryIO, batches: Iterable[Sequences], server: int, port: int, rng: np.random.Generator) -> None:
    """Connections to one port of the server with this number, each from a client of its own.

    Clients are numbered from a random start, so that two files can be replayed together.
    """
    file.write(FILE_HEADER)
    next_client, now = int(rng.integers(1 << 40)), 0.0
    service = int(SERVERS[1]) + server % (SERVERS.num_addresses - 2), port
    for batch in batches:
        total = len(batch.lengths)
        for first in range(0, total, FLOWS_AT_ONCE):
            count = min(FLOWS_AT_ONCE, total - first)
            script = _make_script(batch.take(np.arange(first, first + count)))
            starts = np.cumsum(rng.exponential(FLOW_INTERVAL, count))
            times = script.running_total(script.delays) + now + starts[script.flows]
            headers = _make_headers(script, next_client, service, rng)
            microseconds = np.rint(times * 1e6).astype(int) + EPOCH * 10**6
            headers["time"] = np.column_stack(np.divmod(microseconds, 10**6))
            order = np.argsort(times, kind="stable")
            file.write(_with_payload(headers[order], script.sizes[order]).data)
            next_client += count
            now = times.max()


def _make_script(sequences: Sequences) -> _Script:
    """A handshake, then each data packet with its acknowledgement at once, and a close."""
    bounds = ragged.bounds_of(len(OPENING) + 2 * sequences.lengths + len(CLOSING))
    sides, flags, sizes = np.zeros((3, bounds[-1]), int)
    for firsts, packets in ((bounds[:-1], OPENING), (bounds[1:] - len(CLOSING), CLOSING)):
        for i, (side, its_flags) in enumerate(packets):
            sides[firsts + i] = side
            flags[firsts + i] = its_flags

    in_between = np.flatnonzero(flags == 0)
    data, acks = in_between[0::2], in_between[1::2]
    signed_sizes = sequences.packets[DataPacket.size]
    sides[data] = np.where(signed_sizes > 0, CLIENT, SERVER)
    flags[data] = PSH | ACK
    sizes[data] = abs(signed_sizes)
    sides[acks] = 1 - sides[data]
    flags[acks] = ACK
    delays = np.full(bounds[-1], REPLY_DELAY)
    delays[data] = np.maximum(sequences.packets[DataPacket.gap] - REPLY_DELAY, REPLY_DELAY)  # less its ack's
    return _Script(bounds, sides, flags, sizes, delays)


def _make_headers(script: _Script, first_client: int, service: tuple[int, int], rng: np.random.Generator) -> Array:
    """All but their times."""
    headers = np.zeros(len(script.sides), HEADERS)
    ip_lengths = IPV4_HEADER + TCP_HEADER + script.sizes
    headers["lengths"] = ETHERNET_HEADER + ip_lengths[:, None]
    headers["macs"][:, :, :-1] = MAC_PREFIX
    headers["macs"][:, :, -1] = np.column_stack((2 - script.sides, 1 + script.sides))  # the client is 1, the server 2
    headers["ethertype"] = ETHERTYPE_IPV4

    clients, (server, port) = first_client + script.flows, service
    headers["version"] = VERSION_AND_LENGTH
    headers["length"] = ip_lengths
    headers["fragment"] = DONT_FRAGMENT
    headers["ttl"] = TTL
    headers["proto"] = TCP
    headers["hosts"] = script.sender_first(int(CLIENTS[1]) + clients % (CLIENTS.num_addresses - 2), server)

    headers["ports"] = script.sender_first(FIRST_PORT + clients % PORTS, port)
    headers["seq"], headers["ack"] = _sequence_numbers(script, rng)
    headers["flags"] = ((TCP_HEADER // 4) << 12) | script.flags
    headers["window"] = WINDOW
    _fill_checksums(headers, script.sizes)
    return headers


def _sequence_numbers(script: _Script, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each packet's sequence and acknowledgement numbers. A SYN or FIN uses up one, as a byte does."""
    origins = rng.integers(1 << 32, size=(2, len(script.bounds) - 1))
    used = script.sizes + ((script.flags & (SYN | FIN)) != 0)
    client_reach, server_reach = (
        origins[side, script.flows] + script.running_total(used * (script.sides == side)) for side in (CLIENT, SERVER)
    )
    own_reach, peers_reach = script.sender_first(client_reach, server_reach).T
    return (own_reach - used) % 2**32, np.where(script.flags & ACK, peers_reach % 2**32, 0)


def _fill_checksums(headers: Array, sizes: Array) -> None:
    """RFC 1071: minus the sum of the 16-bit words, modulo 65,535. A payload of zeros adds nothing."""
    words = headers.view(">u2").reshape(len(headers), -1).astype(int)
    tcp_start = words.shape[1] - TCP_HEADER // 2
    ip_words, tcp_words = words[:, tcp_start - IPV4_HEADER // 2 : tcp_start], words[:, tcp_start:]
    both_addresses = ip_words[:, -4:]
    pseudo_header = both_addresses.sum(axis=1) + TCP + TCP_HEADER + sizes
    headers["ip_checksum"] = -ip_words.sum(axis=1) % 0xFFFF
    headers["tcp_checksum"] = -(tcp_words.sum(axis=1) + pseudo_header) % 0xFFFF


def _with_payload(headers: Array, sizes: Array) -> Array:
    """The bytes of the headers, each followed by so many zeros."""
    bounds = ragged.bounds_of(HEADERS.itemsize + sizes)
    data = np.zeros(bounds[-1], np.uint8)
    data[bounds[:-1, None] + np.arange(HEADERS.itemsize)] = headers.view(np.uint8).reshape(len(headers), -1)
    return data


def is_synthetic(path: Path) -> bool:
    """Whether `write_pcap` made every packet in this file, so that it is no loss."""
    reader, packets = Reader(protected_output=path, faults=[]), 0
    for batch in reader.read(path):
        if batch.frames[Frame.captured].min() < len(MAC_PREFIX):
            return False
        first_bytes = batch.data[batch.frames[Frame.offset][:, None] + np.arange(len(MAC_PREFIX))]
        if (first_bytes != MAC_PREFIX).any():
            return False
        packets += len(batch.frames)
    return packets > 0 and not reader.faults
