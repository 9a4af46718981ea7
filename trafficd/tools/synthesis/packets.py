"""Sizes and gaps as TCP connections or UDP flows in a pcap file, with zeros for payload and addresses for tests."""

import struct
from collections.abc import Iterable
from ipaddress import ip_network
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from trafficd.capture.pcap import USUAL_MAX_FRAME
from trafficd.capture.reader import Reader
from trafficd.core import ragged
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.frames import ETHERTYPE_IPV4, Frame, LinkType
from trafficd.core.packets import ACK, FIN, PSH, SYN
from trafficd.core.rows import Array
from trafficd.core.sequences import DataPacket, Ending, Sequences, TraitRow
from trafficd.decode.internet import IPV4_HEADER, TCP_HEADER, UDP_HEADER
from trafficd.protocols import TCP, UDP
from trafficd.storage.formats import PCAP_MICRO

CLIENTS, SERVERS = ip_network("198.18.0.0/15"), ip_network("192.0.2.0/24")  # RFC 2544 and RFC 5737
GROUPS = ip_network("233.252.0.0/24")  # in place of the servers, for multicast: RFC 5771
FIRST_PORT, PORTS = 62000, 887  # no dissector claims these. A prime number of them, so that pairs repeat late
MAC_PREFIX = list(b"\x02synt")  # of both addresses: locally administered, and how `is_synthetic` knows our frames

EPOCH = 1_700_000_000  # Unix seconds. Every file starts here, so that several can be replayed as one mixture
FLOW_INTERVAL = 0.05  # seconds between flows, on average: several overlap, and the rate is far below an alarm's
REPLY_DELAY = 20e-6  # seconds before a packet with no data: too short to change a gap's codeword
FLOWS_AT_ONCE = 250  # their payload is in memory together, up to 70 kB each

OPENING = ((CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK))
CLOSING = ((CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK))  # the sides are swapped if the server closes
ETHERNET_HEADER = 14
VERSION_AND_LENGTH, DONT_FRAGMENT, TTL, WINDOW = 0x4500, 0x4000, 64, 0xFFFF

FILE_HEADER = struct.pack("<IHHiIII", PCAP_MICRO, 2, 4, 0, 0, USUAL_MAX_FRAME, LinkType.ETHERNET)

# A frame up to its payload, as it lies in the file: unaligned and in both byte orders, which a `Row` cannot be.
IP_FIELDS: list[Any] = [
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
]
TCP_FIELDS: list[Any] = [
    ("ports", ">u2", 2),
    ("seq", ">u4"),
    ("ack", ">u4"),
    ("flags", ">u2"),  # with the header's length
    ("window", ">u2"),
    ("checksum", ">u2"),
    ("urgent", ">u2"),
]
UDP_FIELDS: list[Any] = [("ports", ">u2", 2), ("udp_length", ">u2"), ("checksum", ">u2")]
HEADERS = {TCP: np.dtype(IP_FIELDS + TCP_FIELDS), UDP: np.dtype(IP_FIELDS + UDP_FIELDS)}
HEADER_LENGTHS = {TCP: TCP_HEADER, UDP: UDP_HEADER}


class _Script(NamedTuple):
    """Every packet of some flows, one flow after another. From `sides` on, the arrays are by packet."""

    proto: int
    bounds: Array
    multicast: Array  # by flow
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
    """Flows of one transport to one port of the server with this number, each from a client of its own.

    Clients are numbered from a random start, so that two files can be replayed together.
    """
    file.write(FILE_HEADER)
    next_client, now = int(rng.integers(1 << 40)), 0.0
    service = 1 + server % (SERVERS.num_addresses - 2), port
    for batch in batches:
        total = len(batch.lengths)
        for first in range(0, total, FLOWS_AT_ONCE):
            count = min(FLOWS_AT_ONCE, total - first)
            flows = batch.take(np.arange(first, first + count))
            script = _datagram_script(flows) if flows.traits[0].proto == UDP else _connection_script(flows)
            starts = np.cumsum(rng.exponential(FLOW_INTERVAL, count))
            times = script.running_total(script.delays) + now + starts[script.flows]
            headers = _make_headers(script, next_client, service, rng)
            microseconds = np.rint(times * 1e6).astype(int) + EPOCH * 10**6
            headers["time"] = np.column_stack(np.divmod(microseconds, 10**6))
            order = np.argsort(times, kind="stable")
            file.write(_with_payload(headers[order], script.sizes[order]).data)
            next_client += count
            now = times.max()


def _datagram_script(sequences: Sequences) -> _Script:
    sizes, gaps = sequences.packets[DataPacket.size].astype(int), sequences.packets[DataPacket.gap].astype(float)
    sides, multicast = np.where(sizes > 0, CLIENT, SERVER), sequences.traits[TraitRow.multicast]
    return _Script(UDP, sequences.bounds, multicast, sides, np.zeros_like(sizes), abs(sizes), gaps)


def _connection_script(sequences: Sequences) -> _Script:
    """A handshake, then each data packet with its acknowledgement at once, and a close."""
    bounds = ragged.bounds_of(len(OPENING) + 2 * sequences.lengths + len(CLOSING))
    sides, flags, sizes = np.zeros((3, bounds[-1]), int)
    server_closes = sequences.traits[TraitRow.ending] == Ending.SERVER_FIN
    for firsts, packets, swapped in (
        (bounds[:-1], OPENING, False),
        (bounds[1:] - len(CLOSING), CLOSING, server_closes),
    ):
        for i, (side, its_flags) in enumerate(packets):
            sides[firsts + i] = np.where(swapped, 1 - side, side)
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
    return _Script(TCP, bounds, sequences.traits[TraitRow.multicast], sides, flags, sizes, delays)


def _make_headers(script: _Script, first_client: int, service: tuple[int, int], rng: np.random.Generator) -> Array:
    """All but their times. `service` is the server's number within its network, and its port."""
    headers = np.zeros(len(script.sides), HEADERS[script.proto])
    ip_lengths = IPV4_HEADER + HEADER_LENGTHS[script.proto] + script.sizes
    headers["lengths"] = ETHERNET_HEADER + ip_lengths[:, None]
    headers["macs"][:, :, :-1] = MAC_PREFIX
    headers["macs"][:, :, -1] = np.column_stack((2 - script.sides, 1 + script.sides))  # the client is 1, the server 2
    headers["ethertype"] = ETHERTYPE_IPV4

    clients, (server, port) = first_client + script.flows, service
    headers["version"] = VERSION_AND_LENGTH
    headers["length"] = ip_lengths
    headers["fragment"] = DONT_FRAGMENT
    headers["ttl"] = TTL
    headers["proto"] = script.proto
    servers = np.where(script.multicast, int(GROUPS[server]), int(SERVERS[server]))[script.flows]
    headers["hosts"] = script.sender_first(int(CLIENTS[1]) + clients % (CLIENTS.num_addresses - 2), servers)

    headers["ports"] = script.sender_first(FIRST_PORT + clients % PORTS, port)
    if script.proto == TCP:
        headers["seq"], headers["ack"] = _sequence_numbers(script, rng)
        headers["flags"] = ((TCP_HEADER // 4) << 12) | script.flags
        headers["window"] = WINDOW
    else:
        headers["udp_length"] = UDP_HEADER + script.sizes
    _fill_checksums(headers, script)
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


def _fill_checksums(headers: Array, script: _Script) -> None:
    """RFC 1071: minus the sum of the 16-bit words, modulo 65,535. A payload of zeros adds nothing."""
    words, header_length = headers.view(">u2").reshape(len(headers), -1).astype(int), HEADER_LENGTHS[script.proto]
    after_ip = words.shape[1] - header_length // 2
    ip_words, transport_words = words[:, after_ip - IPV4_HEADER // 2 : after_ip], words[:, after_ip:]
    both_addresses = ip_words[:, -4:]
    pseudo_header = both_addresses.sum(axis=1) + script.proto + header_length + script.sizes
    headers["ip_checksum"] = -ip_words.sum(axis=1) % 0xFFFF
    checksums = -(transport_words.sum(axis=1) + pseudo_header) % 0xFFFF
    headers["checksum"] = np.where(checksums, checksums, 0xFFFF) if script.proto == UDP else checksums  # RFC 768


def _with_payload(headers: Array, sizes: Array) -> Array:
    """The bytes of the headers, each followed by so many zeros."""
    bounds = ragged.bounds_of(headers.itemsize + sizes)
    data = np.zeros(bounds[-1], np.uint8)
    data[bounds[:-1, None] + np.arange(headers.itemsize)] = headers.view(np.uint8).reshape(len(headers), -1)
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
