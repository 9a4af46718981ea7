"""The kinds of alert, and one alert."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trafficd.config import AlertKind
from trafficd.core.endpoints import CLIENT, SERVER, Address, Endpoints
from trafficd.protocols import TRANSPORT_NAMES, UNKNOWN

# Snort's classifications.
DENIAL, LEAK = "Attempted Denial of Service", "Attempted Information Leak"
SUSPECT, MISC = "Potentially Bad Traffic", "Misc activity"

NOTICE = 3  # the severity that makes an alert a notice; alarms have 1 or 2
SCORES = "{rate:,.0f}/s, score {score:.0f} < {threshold:.0f}"  # the evidence of every alarm


class Signature(NamedTuple):
    """How one kind of alert appears in the logs."""

    id: int  # in the range that Snort leaves for local rules
    text: str
    category: str
    severity: int
    evidence: str  # a format, filled in from the alert's details and its destination `port`
    is_sweep: bool = False  # it has many targets, and no one victim
    is_reflected: bool = False  # third parties send it on, so that all its packets have only the victim in common

    @property
    def is_notice(self) -> bool:
        return self.severity == NOTICE


UNNAMED = "not {expected} on port {port}"  # the evidence of a `wrong-port` where no class fits

SIGNATURES: dict[AlertKind, Signature] = {
    "land": Signature(1900001, "Land attack", DENIAL, 1, SCORES),
    "ping-of-death": Signature(1900002, "Ping of death", DENIAL, 1, SCORES),
    "syn-flood": Signature(1900003, "SYN flood", DENIAL, 2, SCORES),
    "ping-flood": Signature(1900004, "Ping flood", DENIAL, 2, SCORES),
    "smurf": Signature(1900005, "Smurf attack", DENIAL, 2, SCORES, is_reflected=True),
    "udp-flood": Signature(1900006, "UDP flood", DENIAL, 2, SCORES),
    "port-scan": Signature(1900007, "Port scan", LEAK, 2, SCORES),
    "host-sweep": Signature(1900008, "Host sweep", LEAK, 2, SCORES, is_sweep=True),
    "header-anomaly": Signature(1900009, "Header anomaly", SUSPECT, 2, SCORES),
    "beacon": Signature(1900010, "Connections at a steady period", MISC, NOTICE, "port {port} every {period} s"),
    "wrong-port": Signature(1900011, "Protocol on another's well-known port", MISC, NOTICE, "{label} on port {port}"),
    "service-changed": Signature(
        1900012, "Service changed its protocol", MISC, NOTICE, "port {port} was {before}, is {after}"
    ),
}


@dataclass
class Alert:
    """An alarm or a notice."""

    kind: AlertKind
    time: int
    proto: int
    src: Address  # the attacker or client; one of them, if there are many
    dest: Address  # the victim or server
    ports: tuple[int, int]  # for ICMP, the first is the type
    interface: int  # its number in `Interfaces`
    details: dict[str, Any] = field(default_factory=dict)  # under `trafficd`; `sources` and `targets` are read below
    flow_id: int | None = None  # if it is about one flow
    until: int = 0  # the time of its incident's latest anomaly; 0 for a notice

    @staticmethod
    def between(
        ends: Endpoints, kind: AlertKind, time: int, interface: int, details: dict[str, Any], flow_id: int | None = None
    ) -> "Alert":
        """An alert about a client and a server. The numbers may be numpy's."""
        return Alert(
            kind=kind,
            time=int(time),
            proto=int(ends.proto),
            src=ends.address(CLIENT),
            dest=ends.address(SERVER),
            ports=(int(ends.port[CLIENT]), int(ends.port[SERVER])),
            interface=int(interface),
            details=details,
            flow_id=None if flow_id is None else int(flow_id),
        )

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.kind]

    @property
    def transport(self) -> str:
        """As Snort spells it, with one name for both versions of ICMP."""
        return TRANSPORT_NAMES.get(self.proto, "IP").removeprefix("IPv6-")

    @property
    def sources(self) -> int:
        """How many hosts it is known to come from."""
        return int(self.details.get("sources", 1))

    @property
    def has_many_targets(self) -> bool:
        """If so, `dest` is just one of them, and it is `src` that the alert is about."""
        return "targets" in self.details

    @property
    def last_time(self) -> int:
        """When it was last seen to go on."""
        return max(self.time, self.until)

    @property
    def origin(self) -> str:
        """Its sources, in a few words."""
        return f"{self.src} and {self.sources - 1:,} more" if self.sources > 1 else str(self.src)

    @property
    def evidence(self) -> str:
        """Its details, in a few words."""
        is_unnamed = self.details.get("label") == UNKNOWN
        return (UNNAMED if is_unnamed else self.signature.evidence).format_map({"port": self.ports[1]} | self.details)
