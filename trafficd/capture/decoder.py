"""Frames to packets: a walk from header to header, with a name for every way in which it can fail."""

from typing import NamedTuple

import numpy as np

from trafficd.capture import fragments, internet, link, tunnels
from trafficd.capture.layers import CURSOR, FIRST_LAYER, HEADER, MAX_HEADERS, Layer, reject
from trafficd.jit import parser, parser_kernel, prefetch
from trafficd.records import PACKET, Array, Batch, Row, Skip, row

AHEAD = 8
TOTALS = row(frames="i8", bytes="i8")


class Memory(NamedTuple):
    blank: Array
    cursor: Array
    datagrams: Array
    heads: Array
    totals: Array
    skipped: Array


class Decoder:
    def __init__(self) -> None:
        self.totals = np.zeros(1, TOTALS)
        self.skipped = np.zeros(len(Skip), np.int64)
        datagrams, heads = np.zeros(fragments.DATAGRAMS, fragments.DATAGRAM), np.zeros(fragments.DATAGRAMS, PACKET)
        self._memory = Memory(np.zeros(1, PACKET), np.zeros(1, CURSOR), datagrams, heads, self.totals, self.skipped)

    def decode(self, batch: Batch, packets: Array) -> Array:
        """Fill in a packet for each frame, and return them."""
        _decode(batch.data, batch.frames, packets, self._memory)
        return packets

    def finish(self) -> None:
        """Give up on the fragments that still wait."""
        datagrams = self._memory.datagrams
        self.skipped[Skip.LONE_FRAGMENT] += datagrams["frames"].sum()
        datagrams["frames"] = datagrams["key"] = 0


@parser_kernel
def _decode(data: Array, frames: Array, packets: Array, memory: Memory) -> None:
    cursor, totals = memory.cursor[0], memory.totals[0]
    for i in range(len(frames)):
        prefetch(data, frames[min(i + AHEAD, len(frames) - 1)].offset + 48)
        packets[i] = memory.blank[0]
        frame, packet = frames[i], packets[i]
        packet.time, packet.length, packet.interface, packet.frames = frame.time, frame.length, frame.interface, 1
        cursor.at, cursor.end, cursor.tunnels = 0, frame.length, 0
        cursor.padded = cursor.open_ended = False
        link.note_tag(packet, frame.vlan & 0xFFF)
        first = FIRST_LAYER[min(frame.link, len(FIRST_LAYER) - 1)]
        _walk(data[frame.offset : frame.offset + frame.captured], first, cursor, packet)
        if packet.fragmented and not packet.skip:
            fragments.attribute(memory.datagrams, memory.heads, cursor, packets, i, memory.skipped)
        if packet.skip:
            memory.skipped[packet.skip] += 1
            packet.frames = 0
        totals.frames += 1
        totals.bytes += frame.length


@parser
def _walk(frame: Array, layer: int, cursor: Row, packet: Row) -> None:
    for _ in range(MAX_HEADERS):
        if HEADER[layer] and cursor.at + HEADER[layer] > len(frame):
            reject(packet, Skip.TRUNCATED)
            return
        layer = _analyse(frame, layer, cursor, packet).value
        if layer == Layer.END:
            return
    reject(packet, Skip.TOO_DEEP)


@parser
def _analyse(frame: Array, layer: int, cursor: Row, packet: Row) -> Layer:
    match layer:
        case Layer.ETHERNET:
            return link.ethernet(frame, cursor, packet)
        case Layer.IPV4:
            return internet.ipv4(frame, cursor, packet)
        case Layer.TCP:
            return internet.tcp(frame, cursor, packet)
        case Layer.UDP:
            return internet.udp(frame, cursor, packet)
        case Layer.IPV6:
            return internet.ipv6(frame, cursor, packet)
        case Layer.ICMP:
            return internet.icmp(frame, cursor, packet)
        case Layer.IP:
            return internet.ip(frame, cursor)
        case Layer.IPV6_OPTIONS:
            return internet.extension(frame, cursor, packet, 8)
        case Layer.AUTHENTICATION:
            return internet.extension(frame, cursor, packet, 4)
        case Layer.IPV6_FRAGMENT:
            return internet.ipv6_fragment(frame, cursor, packet)
        case Layer.VLAN:
            return link.vlan(frame, cursor, packet)
        case Layer.COOKED:
            return link.cooked(frame, cursor, packet)
        case Layer.COOKED_V2:
            return link.cooked_v2(frame, cursor, packet)
        case Layer.LOOPBACK:
            return link.loopback(frame, cursor)
        case Layer.NFLOG:
            return link.nflog(frame, cursor, packet)
        case Layer.PPP:
            return link.ppp(frame, cursor)
        case Layer.PPPOE:
            return link.pppoe(cursor)
        case Layer.CISCO_HDLC:
            return link.cisco_hdlc(frame, cursor)
        case Layer.RADIOTAP:
            return link.radiotap(frame, cursor, packet)
        case Layer.WIFI:
            return link.wifi(frame, cursor, packet)
        case Layer.FDDI:
            return link.fddi(cursor)
        case Layer.LLC:
            return link.llc(frame, cursor, packet)
        case Layer.MPLS:
            return link.mpls(frame, cursor)
        case Layer.GRE:
            return tunnels.gre(frame, cursor)
        case Layer.ERSPAN:
            return tunnels.erspan(frame, cursor, packet)
        case Layer.VXLAN:
            return tunnels.vxlan(frame, cursor, packet)
        case Layer.GENEVE:
            return tunnels.geneve(frame, cursor, packet)
        case Layer.GTP:
            return tunnels.gtp(frame, cursor, packet)
        case Layer.AYIYA:
            return tunnels.ayiya(frame, cursor)
        case Layer.NOT_IP:
            return reject(packet, Skip.NOT_IP)
        case Layer.FILTERED:
            return reject(packet, Skip.FILTERED)
    return reject(packet, Skip.UNSUPPORTED_LINK)
