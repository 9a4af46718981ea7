"""Every protocol that trafficd knows by name: the transports, and the applications with their aliases and ports."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

# A transport is known by its IP protocol number, which EVE and the code both call `proto`.
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
TRANSPORT_NAMES = {ICMP: "ICMP", TCP: "TCP", UDP: "UDP", ICMPV6: "IPv6-ICMP"}  # as EVE spells them
WITH_PORTS = (TCP, UDP)
ICMP_VERSIONS = (ICMP, ICMPV6)

# Counts and anomaly models are kept by family, in which both versions of ICMP are one. Baselines store this order.
FAMILIES = ("tcp", "udp", "icmp")
FAMILY_OF = np.full(256, FAMILIES.index("icmp"))  # by proto; kernels can index it too
FAMILY_OF[TCP] = FAMILIES.index("tcp")
FAMILY_OF[UDP] = FAMILIES.index("udp")

OTHER = "other"  # the label of examples that should come out unknown
UNKNOWN = "unknown"  # the label of a flow that fits no class
MAX_LABEL_LENGTH = 200  # characters; far beyond any protocol's or app's name


class Application(NamedTuple):
    """An application protocol. Its ports serve `app_proto`, notices and reports, and never reach the classifier."""

    name: str
    ports: Mapping[int, tuple[int, ...]]  # for each transport that it runs on, the best known first
    aliases: tuple[str, ...] = ()  # Zeek's, Suricata's and Wireshark's names for it
    negotiated: bool = False  # another connection picks its port, so that no high port is wrong for it


APPLICATIONS = {
    application.name: application
    for application in (
        Application("bittorrent", {TCP: (6881,), UDP: (6881,)}, ("bittorrent-dht", "bt-dht", "bt-utp")),
        Application("dcerpc", {TCP: (135,)}, ("dce_rpc",)),
        Application("dhcp", {UDP: (67, 68)}, ("bootp",)),
        Application("dhcpv6", {UDP: (547, 546)}),
        Application("dnp3", {TCP: (20000,)}, ("dnp3_tcp",)),
        Application("dns", {TCP: (53,), UDP: (53,)}),
        Application("dtls", {UDP: ()}),
        Application("ftp", {TCP: (21,)}),
        Application("ftp-data", {TCP: (20,)}, negotiated=True),
        Application("http", {TCP: (80, 8080, 8000)}),
        Application("ike", {UDP: (500, 4500)}, ("ikev2", "isakmp", "ipsec")),
        Application("imap", {TCP: (143,)}),
        Application("irc", {TCP: (6667,)}),
        Application("krb5", {TCP: (88,), UDP: (88,)}, ("krb", "krb_tcp", "kerberos")),
        Application("ldap", {TCP: (389, 3268), UDP: (389,)}, ("ldap_tcp", "ldap_udp", "cldap")),
        Application("llmnr", {UDP: (5355,)}),
        Application("mdns", {UDP: (5353,)}),
        Application("modbus", {TCP: (502,)}, ("mbtcp",)),
        Application("mqtt", {TCP: (1883,)}),
        Application("mysql", {TCP: (3306,)}),
        Application("netbios", {UDP: (137, 138)}, ("nbns", "nbdgm")),
        Application("ntp", {UDP: (123,)}),
        Application("openvpn", {UDP: (1194,)}),
        Application("pgsql", {TCP: (5432,)}, ("postgresql",)),
        Application("pop3", {TCP: (110,)}, ("pop",)),
        Application("quic", {UDP: (443,)}, ("gquic",)),
        Application("radius", {UDP: (1812, 1813, 1645, 1646)}),
        Application("rdp", {TCP: (3389,)}),
        Application("redis", {TCP: (6379,)}, ("resp",)),
        Application("rfb", {TCP: (5900, 5901)}, ("vnc",)),
        Application("rtp", {UDP: ()}, ("srtp",), negotiated=True),
        Application("sip", {TCP: (5060,), UDP: (5060,)}),
        Application("smb", {TCP: (139, 445)}, ("smb2",)),
        Application("smtp", {TCP: (25, 587)}),
        Application("snmp", {UDP: (161, 162)}),
        Application("ssdp", {UDP: (1900,)}),
        Application("ssh", {TCP: (22,)}),
        Application("stun", {UDP: (3478, 19302)}, ("classicstun",)),
        Application("syslog", {UDP: (514,)}),
        Application("telnet", {TCP: (23,)}),
        Application("tftp", {UDP: (69,)}, negotiated=True),
        Application("tls", {TCP: (443, 465, 636, 853, 993, 995, 5061, 8443, 8883)}, ("ssl",)),
        Application("wireguard", {UDP: (51820,)}, ("wg",)),
        Application("xmpp", {TCP: (5222, 5269)}),
    )
}


# Ports on which a protocol is often found, but so are others. They hint at it, and nothing is wrong on them.
CUSTOMARY_PORTS = {
    TCP: {
        "bittorrent": (*range(6882, 6890), 51413),
        "dcerpc": (*range(49152, 49160), *range(49664, 49680)),  # the first that Windows hands out
        "http": (81, 631, 2869, 3000, 3128, 5000, 5357, 5985, 7547, 8001, 8008, 8081, 8088, 8888, 9080, 9090),
        "irc": (6665, 6666, 6668, 6669),
        "mysql": (3307,),
        "pgsql": (5433, 6432),
        "redis": (6380, 26379),
        "rfb": tuple(range(5902, 5910)),
        "sip": (5080,),
        "smtp": (2525,),
        "ssh": (830, 2222),
        "telnet": (2323,),
        "tls": (563, 989, 990, 992, 994, 2376, 3269, 4433, 4443, 5223, 5986, 6443, 6514, 6697, 9443, 10443),
    },
    UDP: {
        "bittorrent": (*range(6882, 6890), 51413),
        "dtls": (5349, 5684),
        "quic": (853, 4433, 8443),
        "rtp": (5004,),
        "sip": (5080,),
        "stun": (3479, 3480, 3481, *range(19303, 19310)),
    },
}

# UDP services that attackers use to reflect floods: QOTD, chargen, DNS, portmap, NTP, SNMP, CLDAP and memcached.
# None of them keeps sending unasked.
AMPLIFIER_PORTS = (17, 19, 53, 111, 123, 161, 389, 11211)

_NAME_OF_ALIAS = {alias: application.name for application in APPLICATIONS.values() for alias in application.aliases}
KNOWN_NAMES = {*APPLICATIONS, *_NAME_OF_ALIAS, OTHER}
_TRANSPORT_OF_TEXT = {
    spelling: proto for proto, name in TRANSPORT_NAMES.items() for spelling in (name.lower(), str(proto))
}


def our_name(name: str) -> str:
    """Another tool's name for an application, as ours. A name that we do not know stays as it is."""
    return _NAME_OF_ALIAS.get(name, name)


def spelt_as(classes: Iterable[str], name: str) -> str:
    """The class that this name means, in whatever letter case or by whichever alias. If there is none, the name."""
    spellings = {our_name(each.casefold()): each for each in classes} | {each.casefold(): each for each in classes}
    return spellings.get(name.casefold()) or spellings.get(our_name(name.casefold()), name)


def may_be_cut_from(text: str, names: Iterable[str]) -> bool:
    """Whether one of these names starts so, and goes on."""
    return any(name != text and name.startswith(text) for name in names)


def runs_on(name: str, proto: int) -> bool:
    """Whether a class may be carried by this transport. One that is not in `APPLICATIONS` may be by any."""
    return name not in APPLICATIONS or proto in APPLICATIONS[name].ports


def parse_transport(text: str) -> int | None:
    """The transport with this name or number, in any letter case, or None if there is none."""
    return _TRANSPORT_OF_TEXT.get(text.strip().lower())
