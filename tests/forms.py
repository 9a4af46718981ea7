"""The ways in which a sensor may wrap an IP packet."""

import struct

from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III
from scapy.contrib.geneve import GENEVE
from scapy.contrib.gtp import GTP_U_Header, GTPPDUSessionContainer
from scapy.contrib.mpls import MPLS
from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Dot3
from scapy.layers.ppp import PPPoE
from scapy.layers.vxlan import VXLAN
from traffic import ether

MACS = {"addr1": "02:00:00:00:00:01", "addr2": "02:00:00:00:00:02", "addr3": "02:00:00:00:00:03"}


def ethertype(packet):
    return 0x0800 if packet.version == 4 else 0x86DD


def ppp(packet):
    return struct.pack(">H", 0x21 if packet.version == 4 else 0x57) + bytes(packet)


def snap(packet):
    return LLC(dsap=0xAA, ssap=0xAA, ctrl=3) / SNAP(code=ethertype(packet)) / packet


def nflog(packet, order):
    prefix, payload = struct.pack(order + "HH", 7, 10) + b"hi\0\0", struct.pack(order + "HH", len(packet) + 4, 9)
    return bytes([2 if packet.version == 4 else 10, 0, 0, 0]) + prefix + payload + bytes(packet)


def typed(ethertype, body):
    """An Ethernet frame."""
    return bytes(ether())[:12] + struct.pack(">H", ethertype) + bytes(body)


def typed_ip(packet):
    return struct.pack(">H", ethertype(packet)) + bytes(packet)


def wifi(packet):
    return bytes(Dot11(type=2, FCfield=1, **MACS) / snap(packet))


def pktap(frame):
    return struct.pack("<III", 108, 1, 1).ljust(108, b"\0") + bytes(frame)


def erf(kind, before, frame):
    return struct.pack(">8xBBHHH", kind, 4, 16 + len(before) + len(frame), 0, len(frame)) + before + bytes(frame)


def udp(port, payload):
    return outer() / UDP(sport=50000, dport=port) / payload


def outer():
    return IP(src="198.51.100.1", dst="198.51.100.2")


LINKS = {
    "ethernet": (1, lambda p: ether() / p),
    "trailer": (1, lambda p: bytes(ether() / p) + b"\xaa" * 18),
    "vlan": (1, lambda p: ether() / Dot1Q(vlan=7) / p),
    "qinq": (1, lambda p: ether() / Dot1AD(vlan=7) / Dot1Q(vlan=8) / p),
    "three tags": (1, lambda p: ether() / Dot1AD(vlan=7) / Dot1Q(vlan=8) / Dot1Q(vlan=9) / p),
    "vn-tag": (1, lambda p: typed(0x8926, bytes(4) + typed_ip(p))),
    "802.1br": (1, lambda p: typed(0x893F, bytes(6) + typed_ip(p))),
    "hsr": (1, lambda p: typed(0x892F, bytes(4) + typed_ip(p))),
    "cisco metadata": (1, lambda p: typed(0x8909, b"\1\1\0\1\0\7" + typed_ip(p))),
    "fabricpath": (1, lambda p: typed(0x8903, b"\0\x60" + bytes(ether() / p) + bytes(4))),
    "802.1ah": (1, lambda p: typed(0x88E7, b"\0\0\0\7" + bytes(ether() / p))),
    "trill": (1, lambda p: typed(0x22F3, b"\0\x20\0\1\0\2" + bytes(ether() / p))),
    "nsh": (1, lambda p: typed(0x894F, b"\x0f\xc6\1\3" + bytes(20) + bytes(ether() / p))),
    "frame relay": (107, lambda p: b"\x18\x61\3" + (b"\xcc" if p.version == 4 else b"\x8e") + bytes(p)),
    "frame relay snap": (107, lambda p: b"\x18\x61\3\0\x80\0\0\0" + typed_ip(p)),
    "cisco frame relay": (107, lambda p: b"\x18\x61" + typed_ip(p)),
    "pflog": (117, lambda p: bytes([61, 2 if p.version == 4 else 24]).ljust(64, b"\0") + bytes(p)),
    "ppi": (192, lambda p: struct.pack("<BBHI", 0, 0, 8, 1) + bytes(ether() / p)),
    "ppi 802.11": (192, lambda p: struct.pack("<BBHIHH20x", 0, 0, 32, 105, 2, 20) + wifi(p)),
    "pktap": (258, lambda p: pktap(ether() / p)),
    "erf": (197, lambda p: erf(2, bytes(2), ether() / p)),
    "erf extended": (
        197,
        lambda p: erf(0x80 | (22 if p.version == 4 else 23), b"\x85" + bytes(7) + b"\5" + bytes(7), p),
    ),
    "tagged one way": (1, lambda p: ether() / Dot1Q(vlan=7) / p if p.src < p.dst else ether() / p),
    "mpls": (1, lambda p: ether() / MPLS(label=20, s=0) / MPLS(label=21, s=1) / bytes(p)),
    "pseudowire": (1, lambda p: ether() / MPLS(label=21, s=1) / (bytes(4) + bytes(ether() / p))),
    "pppoe": (1, lambda p: ether() / PPPoE(sessionid=1) / ppp(p)),
    "snap": (1, lambda p: Dot3(src=MACS["addr1"], dst=MACS["addr2"], len=1500) / snap(p)),
    "cooked": (113, lambda p: CookedLinux(proto=ethertype(p)) / p),
    "cooked v2": (276, lambda p: CookedLinuxV2(proto=ethertype(p)) / p),
    "raw": (101, bytes),
    "null": (0, lambda p: struct.pack("<I", 2 if p.version == 4 else 30) + bytes(p)),
    "loop": (108, lambda p: struct.pack(">I", 2 if p.version == 4 else 24) + bytes(p)),
    "nflog": (239, lambda p: nflog(p, "<")),
    "nflog big-endian": (239, lambda p: nflog(p, ">")),
    "ppp": (9, lambda p: b"\xff\x03" + ppp(p)),
    "cisco hdlc": (104, lambda p: struct.pack(">BBH", 15, 0, ethertype(p)) + bytes(p)),
    "fddi": (10, lambda p: b"\x50" + bytes(12) + bytes(snap(p))),
    "802.11": (105, lambda p: Dot11(type=2, FCfield=1, **MACS) / snap(p)),
    "radiotap": (
        127,
        lambda p: RadioTap(present="TSFT+Flags") / Dot11(type=2, subtype=8, **MACS) / Dot11QoS() / snap(p),
    ),
}

TUNNELS = {
    "ip in ip": lambda p: outer() / p,
    "in ipv6": lambda p: IPv6(src="2001:db8::a", dst="2001:db8::b") / p,
    "gre": lambda p: outer() / GRE(key_present=1, chksum_present=1, proto=ethertype(p)) / p,
    "gre bridge": lambda p: outer() / GRE(proto=0x6558) / ether() / p,
    "erspan i": lambda p: outer() / GRE(proto=0x88BE) / bytes(ether() / p),
    "erspan ii": lambda p: outer() / GRE(seqnum_present=1, proto=0x88BE) / ERSPAN_II() / ether() / p,
    "erspan iii": lambda p: outer() / GRE(seqnum_present=1, proto=0x22EB) / ERSPAN_III() / ether() / p,
    "vxlan": lambda p: outer() / UDP(sport=50000, dport=4789) / VXLAN(flags=8, vni=5) / ether() / p,
    "geneve": lambda p: outer() / UDP(sport=50000, dport=6081) / GENEVE(vni=5, proto=0x6558) / ether() / p,
    "vxlan-gpe": lambda p: udp(4790, b"\x0c\0\0" + bytes([1 if p.version == 4 else 2, 0, 0, 5, 0]) + bytes(p)),
    "tzsp": lambda p: udp(37008, b"\1\0\0\1" + b"\0\x0a\1\x30\1" + bytes(ether() / p)),
    "tzsp 802.11": lambda p: udp(37008, b"\1\0\0\x12\1" + wifi(p)),
    "capwap": lambda p: udp(5247, b"\0\x10\x42\0" + bytes(4) + bytes(ether() / p)),
    "capwap by cisco": lambda p: udp(5247, b"\0\x10\x43\0" + bytes(4) + wifi(p)[1::-1] + wifi(p)[2:]),
    "aruba": lambda p: outer() / GRE(proto=0x8210) / wifi(p),
    "eoip": lambda p: outer() / GRE(key_present=1, version=1, proto=0x6400) / bytes(ether() / p),
    "wccp": lambda p: outer() / GRE(proto=0x883E) / (bytes(4) + bytes(p)),
    "gtp": lambda p: outer() / UDP(sport=2152, dport=2152) / GTP_U_Header(gtp_type=255) / p,
    "gtp extended": lambda p: (
        outer()
        / UDP(sport=2152, dport=2152)
        / GTP_U_Header(gtp_type=255, E=1, next_ex=0x85)
        / GTPPDUSessionContainer()
        / p
    ),
}
