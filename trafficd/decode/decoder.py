"""Frames to packets: a walk from header to header, with a name for every way in which it can fail."""

from typing import NamedTuple

import numpy as np

from trafficd.core.frames import Frame, FrameBatch
from trafficd.core.jit import parser, parser_kernel, prefetch
from trafficd.core.packets import Packet, SkipReason
from trafficd.core.rows import Array, Int64, Row, Rows
from trafficd.decode import fragments, internet, link, tunnels
from trafficd.decode.fragments import FragmentTable
from trafficd.decode.layers import FIRST_LAYER, MAX_HEADERS, MIN_BYTES, Cursor, Layer, reject

# The numbers that tell what was not understood, by the reason for skipping it, as a person would look them up.
UNKNOWN_NUMBERS = {
    SkipReason.NOT_IP: "EtherType 0x{:04x}",
    SkipReason.OTHER_PROTOCOL: "IP protocol {}",
    SkipReason.UNSUPPORTED_LINK: "link type {}",
}
MAX_NAMED = 5  # of each sort: the commonest
PREFETCH_FRAMES = 8  # ahead: time enough for memory to answer
PREFETCH_OFFSET = 48  # bytes into a frame: the usual TCP header, whose cache line mostly has the IP header too


class DecoderCounters(Row):
    """Everything that has been read, whether it could be decoded or not."""

    frames: Int64
    bytes: Int64  # on the wire


class _Workspace(NamedTuple):
    """All that the kernel keeps between frames."""

    blank: Rows[Packet]  # one row of zeros
    cursor: Cursor
    fragments: FragmentTable
    counters: DecoderCounters
    skipped: Array  # frames, by `SkipReason`
    unknown: Array  # frames: [reason, number], for the reasons in `UNKNOWN_NUMBERS`


class Decoder:
    """Decodes one source's batches, in order."""

    def __init__(self) -> None:
        self.counters = DecoderCounters.new()
        self.skipped = np.zeros(len(SkipReason), np.int64)  # frames, by reason
        unknown = np.zeros((max(UNKNOWN_NUMBERS) + 1, 1 << 16), np.int64)
        self._workspace = _Workspace(
            Packet.zeros(1), Cursor.new(), FragmentTable.empty(), self.counters, self.skipped, unknown
        )

    def decode(self, batch: FrameBatch, packets: Rows[Packet]) -> Rows[Packet]:
        """Fill in a packet for each frame, and return them."""
        _decode(batch.data, batch.frames, packets, self._workspace)
        return packets

    def not_understood(self) -> dict[str, int]:
        """Skipped frames, by the commonest of the EtherTypes, IP protocols and link types that were the cause."""
        named = {}
        for reason, form in UNKNOWN_NUMBERS.items():
            counts = self._workspace.unknown[reason]
            numbers = np.flatnonzero(counts)
            for number in numbers[np.argsort(-counts[numbers], kind="stable")[:MAX_NAMED]]:
                named[form.format(number)] = int(counts[number])
        return named

    def finish(self) -> None:
        """Give up on the fragments that still wait."""
        self.skipped[SkipReason.LONE_FRAGMENT] += self._workspace.fragments.clear()


@parser_kernel
def _decode(data: Array, frames: Rows[Frame], packets: Rows[Packet], workspace: _Workspace) -> None:
    """Fill in a packet for each frame, and count it."""
    cursor, counters = workspace.cursor, workspace.counters
    for i in range(len(frames)):
        prefetch(data, frames[min(i + PREFETCH_FRAMES, len(frames) - 1)].offset + PREFETCH_OFFSET)
        packets[i] = workspace.blank[0]
        frame, packet = frames[i], packets[i]
        packet.time = frame.time
        packet.length = frame.length
        packet.interface = frame.interface
        packet.frames = 1
        link.note_tag(packet, frame.vlan & link.VLAN_ID)

        cursor.at = cursor.tunnels = cursor.ethertype = 0
        cursor.end = frame.length
        cursor.padded = cursor.swapped = cursor.open_ended = False
        first = FIRST_LAYER[min(frame.link, len(FIRST_LAYER) - 1)]
        _walk(data[frame.offset : frame.offset + frame.captured], first, cursor, packet)

        if packet.fragmented and not packet.skip:
            fragments.attribute(workspace.fragments, cursor, packets, i, workspace.skipped)
        if packet.skip:
            _count_skipped(workspace, frame, packet)
            packet.frames = 0
        counters.frames += 1
        counters.bytes += frame.length


@parser
def _count_skipped(workspace: _Workspace, frame: Frame, packet: Packet) -> None:
    workspace.skipped[packet.skip] += 1
    if packet.skip == SkipReason.NOT_IP and workspace.cursor.ethertype:
        workspace.unknown[packet.skip, workspace.cursor.ethertype] += 1
    elif packet.skip == SkipReason.OTHER_PROTOCOL:
        workspace.unknown[packet.skip, packet.proto] += 1
    elif packet.skip == SkipReason.UNSUPPORTED_LINK:
        workspace.unknown[packet.skip, frame.link] += 1


@parser
def _walk(frame: Array, layer: int, cursor: Cursor, packet: Packet) -> None:
    """Analyse one header after another, until the transport's or a rejection."""
    for _ in range(MAX_HEADERS):
        if MIN_BYTES[layer] and cursor.at + MIN_BYTES[layer] > len(frame):
            reject(packet, SkipReason.TRUNCATED)
            return
        layer = _analyse(frame, layer, cursor, packet).value
        if layer == Layer.END:
            return
    reject(packet, SkipReason.TOO_DEEP)


@parser
def _analyse(frame: Array, layer: int, cursor: Cursor, packet: Packet) -> Layer:
    """Hand the header at the cursor to its analyser. The commonest layers come first."""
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
        case Layer.TZSP:
            return tunnels.tzsp(frame, cursor, packet)
        case Layer.CAPWAP:
            return tunnels.capwap(frame, cursor)
        case Layer.NSH:
            return tunnels.nsh(frame, cursor)
        case Layer.SHORT_TAG:
            return link.tag(frame, cursor, 4)
        case Layer.LONG_TAG:
            return link.tag(frame, cursor, 6)
        case Layer.FABRICPATH:
            return link.fabric(cursor, 2)
        case Layer.BACKBONE:
            return link.fabric(cursor, 4)
        case Layer.TRILL:
            return link.trill(frame, cursor)
        case Layer.FRAME_RELAY:
            return link.frame_relay(frame, cursor)
        case Layer.PFLOG:
            return link.pflog(frame, cursor)
        case Layer.TCP_START:
            return internet.tcp_start(frame, cursor, packet)
        case Layer.TCP_REST:
            return internet.tcp_rest(frame, cursor, packet)
        case Layer.DAMAGED:
            return reject(packet, SkipReason.BAD_LINK_HEADER)
        case Layer.NOT_IP:
            return reject(packet, SkipReason.NOT_IP)
        case Layer.FILTERED:
            return reject(packet, SkipReason.FILTERED)
    return reject(packet, SkipReason.UNSUPPORTED_LINK)
