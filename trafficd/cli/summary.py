"""What a replay found, for a person to read."""

from rich.filesize import decimal

from trafficd.anomaly.alerts import NOTICE, Alert
from trafficd.cli import terminal
from trafficd.output.eve import moment
from trafficd.pipeline import Pipeline

LARGE_SHARE = 0.25
MOST_ALARMS, MOST_NOTICES = 20, 10


class ShownAlerts:
    """The first few."""

    def __init__(self) -> None:
        self.alarms: list[Alert] = []
        self.notices: list[Alert] = []

    def add(self, alert: Alert) -> None:
        kept, most = (self.notices, MOST_NOTICES) if alert.signature.severity == NOTICE else (self.alarms, MOST_ALARMS)
        if len(kept) < most:
            kept.append(alert)


def summarise(pipeline: Pipeline, shown: ShownAlerts, stderr: bool) -> None:
    out, tally, stats = terminal.console(stderr), pipeline.tally, pipeline.stats()
    totals = sorted(tally.labels.items(), key=lambda item: -item[1][0])
    totals += [(f"({name})", total) for name, total in tally.transports.items() if name != "tcp"]
    if rows := [(name, *total[:2].tolist(), decimal(total[2])) for name, total in totals if total[0]]:
        out.print(terminal.table("Protocol|>Flows|>Packets|>Bytes", rows), "")
    packets, skipped = stats["decoder"]["pkts"], stats["trafficd"]["skipped"]
    out.print(
        f"{packets:,} packets read, {stats['trafficd']['in_flows']:,} of them in {stats['flow']['total']:,} flows."
    )
    for title, counts in (("Skipped packets", skipped), ("Unknown flows", tally.unknowns)):
        if any(counts.values()):
            out.print(f"{title}: {terminal.counted(counts)}.")
    if stats["trafficd"]["evicted"]:
        out.print(f"The flow table was full, and {stats['trafficd']['evicted']:,} flows were ended early.")
    for advice in _advice(packets, skipped, stats["flow"]["tcp"] - tally.unknowns["no-data"], tally.unknowns):
        out.print(advice)
    if alerts := sorted([*shown.alarms, *shown.notices], key=lambda alert: alert.time):
        out.print("", terminal.table("Time (UTC)|Alert|Source|Destination|Evidence", map(_alert_row, alerts)), sep="\n")
    out.print(f"\nAlerts: {terminal.counted(pipeline.watchman.raised) or 'none'}.")


def _alert_row(alert: Alert) -> tuple[str, ...]:
    details = alert.details
    source = f"{alert.src} and {details['sources'] - 1:,} more" if details.get("sources", 1) > 1 else str(alert.src)
    if alert.kind == "beacon":
        evidence = f"port {alert.ports[1]} every {details['period']} s"
    elif alert.kind == "wrong-port":
        evidence = f"{details['label']} on port {alert.ports[1]}"
    else:
        evidence = f"{details['rate']:,.0f}/s, score {details['score']:.0f} < {details['threshold']:.0f}"
    return f"{moment(alert.time):%Y-%m-%d %H:%M:%S}", alert.kind, source, str(alert.dest), evidence


def _advice(packets: int, skipped: dict[str, int], talkers: int, unknowns: dict[str, int]) -> list[str]:
    """What a large share of unusable traffic says about the tap."""
    advice = []
    if sum(skipped.values()) > LARGE_SHARE * packets:
        cause = {
            "truncated": "the snap length is too short; keep at least 128 bytes",
            "encrypted-link": "the Wi-Fi is encrypted; capture on the wired side, or decrypt it first",
            "not-ip": "the tap sees mostly what is not IP, or an encapsulation that trafficd does not know",
            "other-protocol": "the tap sees mostly IP protocols other than TCP, UDP and ICMP, such as IPsec",
            "lone-fragment": "the tap or its filter loses some fragments",
        }.get(max(skipped, key=lambda why: skipped[why]), "the tap may damage or wrap packets")
        advice.append(f"{sum(skipped.values()) / packets:.0%} of packets were skipped: {cause}.")
    for reason, cause in (
        ("mid-stream", "the capture is short beside its connections, or the tap drops handshakes"),
        ("one-way", "the tap sees one direction only; check the mirror port, and for asymmetric routing"),
    ):
        if unknowns[reason] > LARGE_SHARE * talkers:
            advice.append(f"{unknowns[reason] / talkers:.0%} of connections with data were {reason}: {cause}.")
    return advice
