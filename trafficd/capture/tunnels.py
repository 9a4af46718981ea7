"""Analysers for tunnels. The flow that counts is the innermost."""

from trafficd.bits import be16, be32, stir, u8
from trafficd.capture.layers import Layer, by_ethertype, reject
from trafficd.jit import parser
from trafficd.records import Array, Row, Skip

VXLAN_PORTS, GENEVE_PORT, GTP_PORT, GRE_PORT, AYIYA_PORT = (4789, 8472), 6081, 2152, 4754, 5072
GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACK = 0x8000, 0x2000, 0x1000, 0x0080
ERSPAN_I_II, ERSPAN_III = 0x88BE, 0x22EB
VXLAN_HAS_VNI = 0x08
GTP_DATA, GTP_OPTIONS, GTP_EXTENDED = 0xFF, 0x07, 0x04
VNI = 1 << 24  # keeps a VNI apart from the VLAN of the same number


@parser
def behind_udp(frame: Array, cursor: Row, packet: Row) -> Layer:
    """A datagram is a tunnel only if both its port and its first bytes say so."""
    at, port = cursor.at, packet.dest_port
    if at + 8 > min(len(frame), cursor.end):
        return Layer.END
    first = u8(frame, at)
    if port in VXLAN_PORTS and first & 0x7F == VXLAN_HAS_VNI and u8(frame, at + 7) == 0:
        return Layer.VXLAN
    if port == GENEVE_PORT and first >> 6 == 0 and be16(frame, at + 2) in (0x6558, 0x0800, 0x86DD):
        return Layer.GENEVE
    if GTP_PORT in (port, packet.src_port) and first >> 4 == 3 and u8(frame, at + 1) == GTP_DATA:
        return Layer.GTP
    if port == GRE_PORT and be16(frame, at) & 0x4FFF == 0 and be16(frame, at + 2) in (0x6558, 0x0800, 0x86DD):
        return Layer.GRE
    if AYIYA_PORT in (port, packet.src_port) and first == 0x41 and be16(frame, at + 2) & 0xFFF == 0x129:
        return Layer.AYIYA
    return Layer.END


@parser
def gre(frame: Array, cursor: Row) -> Layer:
    flags, ethertype = be16(frame, cursor.at), be16(frame, cursor.at + 2)
    cursor.at += 4
    for field in (GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACK):
        if flags & field:
            cursor.at += 4
    if ethertype == ERSPAN_I_II and not flags & GRE_SEQUENCE:  # type I has no header
        return Layer.ETHERNET
    return Layer.ERSPAN if ethertype in (ERSPAN_I_II, ERSPAN_III) else by_ethertype(ethertype)


@parser
def erspan(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = cursor.at
    if u8(frame, at) >> 4 != 2:  # type II
        cursor.at += 8
        return Layer.ETHERNET
    if at + 12 > len(frame):
        return reject(packet, Skip.TRUNCATED)
    cursor.at += 20 if u8(frame, at + 11) & 1 else 12
    return Layer.IP if u8(frame, at + 10) >> 2 & 0x1F == 2 else Layer.ETHERNET


@parser
def vxlan(frame: Array, cursor: Row, packet: Row) -> Layer:
    packet.tenant = stir(packet.tenant, VNI | be32(frame, cursor.at + 4) >> 8)
    cursor.at += 8
    return Layer.ETHERNET


@parser
def geneve(frame: Array, cursor: Row, packet: Row) -> Layer:
    at = cursor.at
    packet.tenant = stir(packet.tenant, VNI | be32(frame, at + 4) >> 8)
    cursor.at += 8 + (u8(frame, at) & 0x3F) * 4
    return by_ethertype(be16(frame, at + 2))


@parser
def gtp(frame: Array, cursor: Row, packet: Row) -> Layer:
    flags = u8(frame, cursor.at)
    cursor.at += 12 if flags & GTP_OPTIONS else 8
    while flags & GTP_EXTENDED and cursor.at < len(frame) and u8(frame, cursor.at - 1):  # each names the next
        if u8(frame, cursor.at) == 0:
            return reject(packet, Skip.BAD_LINK_HEADER)
        cursor.at += u8(frame, cursor.at) * 4
    return Layer.IP


@parser
def ayiya(frame: Array, cursor: Row) -> Layer:
    identity, signature = 1 << (u8(frame, cursor.at) >> 4), (u8(frame, cursor.at + 1) >> 4) * 4
    cursor.at += 8 + identity + signature
    return Layer.IP
