"""What a replay found, for a person to read."""

from trafficd.cli import terminal
from trafficd.core.display import format_counts
from trafficd.output.alerts import FirstAlerts
from trafficd.output.counters import Totals
from trafficd.output.quality import remarks

MAX_ALARMS, MAX_NOTICES = 20, 10  # that are listed: together about a screenful


def print_summary(totals: Totals, alerts: FirstAlerts, stderr: bool) -> None:
    """The traffic, what was skipped or unknown and why, and the first alerts."""
    console, stats, ours = terminal.console(stderr), totals.stats, totals.stats["trafficd"]
    traffic = totals.table()
    if traffic.rows:
        console.print(terminal.renderable(traffic), "", sep="\n")
    packets, flows = stats["decoder"]["pkts"], stats["flow"]["total"]
    console.print(f"{packets:,} packets read, {ours['in_flows']:,} of them in {flows:,} flows.")
    unlabelled = {reason: count for reason, count in ours["unknown"].items() if reason != "no-data"}
    for title, counts in (
        ("Skipped packets", ours["skipped"]),
        ("Flows named by", ours["bases"]),
        ("No label from shape alone", unlabelled),
    ):
        if any(counts.values()):
            console.print(f"{title}: {format_counts(counts)}.")
    for remark in remarks(stats):
        console.print(remark)
    first_alerts = alerts.table(MAX_ALARMS, MAX_NOTICES)
    if first_alerts.rows:
        console.print("", terminal.renderable(first_alerts), sep="\n")
    console.print(f"\nAlerts: {format_counts(totals.alerts) or 'none'}.")
