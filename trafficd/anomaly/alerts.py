"""What can be alerted, and one alert."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple

from trafficd.records import PROTOCOLS

Address = IPv4Address | IPv6Address

DENIAL, LEAK, SUSPECT = "Attempted Denial of Service", "Attempted Information Leak", "Potentially Bad Traffic"
NOTICE = 3


class Signature(NamedTuple):
    id: int
    text: str
    category: str
    severity: int


SIGNATURES = {
    "land": Signature(1900001, "Land attack", DENIAL, 1),
    "ping-of-death": Signature(1900002, "Ping of death", DENIAL, 1),
    "syn-flood": Signature(1900003, "SYN flood", DENIAL, 2),
    "ping-flood": Signature(1900004, "Ping flood", DENIAL, 2),
    "smurf": Signature(1900005, "Smurf attack", DENIAL, 2),
    "udp-flood": Signature(1900006, "UDP flood", DENIAL, 2),
    "port-scan": Signature(1900007, "Port scan", LEAK, 2),
    "host-sweep": Signature(1900008, "Host sweep", LEAK, 2),
    "header-anomaly": Signature(1900009, "Header anomaly", SUSPECT, 2),
    "beacon": Signature(1900010, "Connections at a steady period", "Misc activity", NOTICE),
    "wrong-port": Signature(1900011, "Protocol on another's well-known port", "Misc activity", NOTICE),
    "service-changed": Signature(1900012, "Service changed its protocol", "Misc activity", NOTICE),
}


@dataclass
class Alert:
    kind: str
    time: int
    proto: int
    src: Address
    dest: Address
    ports: tuple[int, int]  # for ICMP, the first is the type
    interface: int
    details: dict[str, Any] = field(default_factory=dict)
    flow_id: int | None = None
    until: int = 0  # the time of its incident's latest alarm

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.kind]

    @property
    def transport(self) -> str:
        return PROTOCOLS.get(self.proto, "IP").removeprefix("IPv6-")

    @property
    def origin(self) -> str:
        others = self.details.get("sources", 1) - 1
        return f"{self.src} and {others:,} more" if others > 0 else str(self.src)

    @property
    def evidence(self) -> str:
        """In a few words."""
        details, port = self.details, self.ports[1]
        if self.kind == "beacon":
            return f"port {port} every {details['period']} s"
        if self.kind == "wrong-port":
            return f"{details['label']} on port {port}"
        if self.kind == "service-changed":
            return f"port {port} was {details['before']}, is {details['after']}"
        return f"{details['rate']:,.0f}/s, score {details['score']:.0f} < {details['threshold']:.0f}"
