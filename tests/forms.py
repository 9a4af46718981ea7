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


def outer():
    return IP(src="198.51.100.1", dst="198.51.100.2")


LINKS = {
    "ethernet": (1, lambda p: ether() / p),
    "trailer": (1, lambda p: bytes(ether() / p) + b"\xaa" * 18),
    "vlan": (1, lambda p: ether() / Dot1Q(vlan=7) / p),
    "qinq": (1, lambda p: ether() / Dot1AD(vlan=7) / Dot1Q(vlan=8) / p),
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
    "fddi": (10, lambda p: bytes(13) + bytes(snap(p))),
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
    "gtp": lambda p: outer() / UDP(sport=2152, dport=2152) / GTP_U_Header(gtp_type=255) / p,
    "gtp extended": lambda p: (
        outer()
        / UDP(sport=2152, dport=2152)
        / GTP_U_Header(gtp_type=255, E=1, next_ex=0x85)
        / GTPPDUSessionContainer()
        / p
    ),
}
