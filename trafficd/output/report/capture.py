"""The report on a replay: what is in this capture, and what is wrong with it?"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from trafficd.anomaly.alerts import SIGNATURES
from trafficd.core.display import Table, display_name, format_counts
from trafficd.core.endpoints import to_address
from trafficd.core.verdicts import CONFIDENT
from trafficd.inventory.services import Inventory
from trafficd.output.alerts import FirstAlerts, format_time
from trafficd.output.counters import Totals
from trafficd.output.quality import remarks
from trafficd.output.report.charts import alarm_chart, traffic_chart
from trafficd.output.report.digest import Digest, UnknownGroup
from trafficd.output.report.page import Section, render
from trafficd.protocols import TRANSPORT_NAMES

# As much as a person will read. They also keep the page under 1 MB.
MAX_ROWS, MAX_GROUPS, MAX_INPUTS_NAMED, MAX_WARNINGS, MAX_PORTS_NAMED = 100, 25, 3, 10, 3

# A few stray times must not squeeze the chart. So this share of the bins at each end is left off, if it is so many
# times further out than the rest are wide.
STRAY_SHARE, STRAY_DISTANCE = 0.02, 10


def capture_page(
    inputs: Sequence[Path],
    digest: Digest,
    totals: Totals,
    inventory: Inventory,
    alerts: FirstAlerts,
    warnings: Sequence[str],
) -> bytes:
    """The page on a finished replay. The warnings are the reader's."""
    stats = totals.stats
    alarms = {str(kind): totals.alerts[kind] for kind, signature in SIGNATURES.items() if not signature.is_notice}
    notices = {kind: count for kind, count in totals.alerts.items() if kind not in alarms}
    facts = {
        "Packets": stats["decoder"]["pkts"],
        "Bytes": decimal(stats["decoder"]["bytes"]),
        "Flows": stats["flow"]["total"],
        "Services": len(inventory),
        "Alarms": sum(alarms.values()),
        "Notices": sum(notices.values()),
    }
    findings = [
        f"{name}: {format_counts(kinds)}."
        for name, kinds in (("Alarms", alarms), ("Notices", notices))
        if any(kinds.values())
    ]
    flaws = [f"{warning}." for warning in warnings[:MAX_WARNINGS]] + remarks(stats)
    sections = [
        _traffic(digest, totals),
        _incidents(alerts, sum(alarms.values()), sum(notices.values())),
        _services(inventory),
        _unexpected_ports(digest),
        _unknowns(digest),
        _quality(totals, flaws),
    ]
    title = ", ".join(path.name or str(path) for path in inputs[:MAX_INPUTS_NAMED])
    if len(inputs) > MAX_INPUTS_NAMED:
        title += f" and {len(inputs) - MAX_INPUTS_NAMED:,} more"
    span = "No flows"
    if stats["flow"]["total"]:
        span = f"{format_time(int(digest.start))} to {format_time(int(digest.end))} UTC"
    return render(title, span, facts, sections, findings + flaws)


def _how_many_shown(shown: int, count: int) -> str:
    """A further sentence, if some are left out."""
    return f" The first {shown:,} of {count:,} are shown." if shown < count else ""


def _port(proto: int, port: int) -> str:
    return f"{port}/{TRANSPORT_NAMES[proto].lower()}"


def _traffic(digest: Digest, totals: Totals) -> Section:
    bins, series, amounts = digest.timeline.cells()
    if not len(bins):
        return Section("Traffic", "There were no flows.")
    low, high = np.quantile(bins, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    kept = abs(bins - bins.clip(low, high)) <= STRAY_DISTANCE * (high - low + 1)
    text = "By protocol over time, in UTC."
    if named := format_counts(totals.stats["trafficd"]["bases"]):
        text += f" Flows named by: {named}."
    if not kept.all():
        text += " A little, far from the rest in time, is not drawn."
    chart = traffic_chart(digest.series, digest.timeline.width, bins[kept], series[kept], amounts[:, kept])
    return Section("Traffic", text, chart, [totals.table()])


def _incidents(alerts: FirstAlerts, alarms: int, notices: int) -> Section:
    if not (alarms or notices):
        return Section("Incidents", "There were no alarms or notices.")
    tables = [alerts.table(MAX_ROWS, 0, "Alarm"), alerts.table(0, MAX_ROWS, "Notice")]
    how_many = _how_many_shown(sum(len(table.rows) for table in tables), alarms + notices)
    if not alarms:
        return Section("Incidents", "There were notices, but no alarms." + how_many, tables=tables)
    text = "An alarm's score is the log-probability of a host's recent headers. Under the threshold, it is abnormal."
    return Section("Incidents", text + how_many, alarm_chart(alerts.alarms), tables)


def _services(inventory: Inventory) -> Section:
    rows = [
        (each.host, _port(each.proto, each.port), each.label, each.flows, decimal(each.bytes), each.former or "-")
        for each in itertools.islice(inventory.services(), MAX_ROWS)
    ]
    text = "No flow was seen well enough to show a service."
    if rows:
        text = "Each server and port that exchanged data, busiest first, by the consensus of its flows' shapes."
        text += _how_many_shown(len(rows), len(inventory))
    return Section("Services", text, tables=[Table("Server|>Port|Protocol|>Flows|>Bytes|Changed from", rows)])


def _unexpected_ports(digest: Digest) -> Section:
    ranked = digest.on_unusual_ports.most_common()
    ranked.sort(key=lambda item: not digest.ports.owners_of(item[0].proto, item[0].port))
    rows = []
    for (version, high, low, _, proto, port, best), flows in ranked[:MAX_ROWS]:
        owners = ", ".join(digest.ports.owners_of(proto, port)) or "-"
        usual = ", ".join(map(str, digest.ports.ports_of(best, proto)[:MAX_PORTS_NAMED]))
        rows.append((to_address(version, high, low), _port(proto, port), digest.classes[best], flows, owners, usual))
    text = "No confident label was away from its usual ports."
    if rows:
        text = f"Labels with confidence of {CONFIDENT} or more away from their usual ports; first, those on another's."
        text += _how_many_shown(len(rows), len(ranked))
    table = Table("Server|>Port|Protocol|>Flows|Port is for|Usual ports", rows)
    return Section("Unexpected ports", text, tables=[table])


def _unknowns(digest: Digest) -> Section:
    ranked = sorted(digest.unknown_groups.values(), key=lambda group: -group.flows)
    rows = [_group_row(group, digest.classes) for group in ranked[:MAX_GROUPS]]
    text = "Every flow with data has a name."
    if rows:
        text = (
            "Flows with data but no name, grouped by why they have no label and by the directions and rough sizes of"
            " their first bursts (→ is from the client). To see an example, give its id to trafficd explain --flow."
        )
        text += _how_many_shown(len(rows), len(ranked))
    table = Table(">Flows|Reason|Example's bursts|Nearest|Server ports|Example", rows)
    return Section("Unknowns", text, tables=[table])


def _group_row(group: UnknownGroup, classes: list[str]) -> tuple[object, ...]:
    bursts = "  ".join(f"{'→' if size > 0 else '←'}{abs(size):,}" for size in group.bursts) or "-"
    ports = ", ".join(_port(group.proto, port) for port, _ in group.ports.most_common(MAX_PORTS_NAMED))
    if len(group.ports) > MAX_PORTS_NAMED:
        ports += " …"
    nearest = next((classes[c] for c, _ in group.best_classes.most_common(1)), "-")
    reason = display_name(group.reason) if group.reason else "weak label"
    return group.flows, reason, bursts, nearest, ports, str(group.example)


def _quality(totals: Totals, flaws: list[str]) -> Section:
    stats, ours = totals.stats, totals.stats["trafficd"]
    packets, connections = stats["decoder"]["pkts"], stats["flow"]["tcp"]
    counts = [("Packets in flows", ours["in_flows"], packets)]
    counts += [(f"Packets skipped: {why}", count, packets) for why, count in ours["skipped"].items() if count]
    counts += [(f"Connections seen {why}", ours["unknown"][why], connections) for why in ("mid-stream", "one-way")]
    counts += [("Flows ended early by a full table", ours["evicted"], stats["flow"]["total"])]
    rows = [(name, count, f"{count / max(whole, 1):.1%}") for name, count, whole in counts]
    text = " ".join(flaws) or "Nothing suggests a fault in the tap."
    return Section("Capture quality", text, tables=[Table("What|>Count|>Share", rows)])
