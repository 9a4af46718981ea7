"""What a replay found, for a person to read."""

from trafficd.cli import terminal
from trafficd.output.alerts import FirstAlerts
from trafficd.output.quality import remarks
from trafficd.output.tally import Totals
from trafficd.text import counted

MOST_ALARMS, MOST_NOTICES = 20, 10


def summarise(totals: Totals, alerts: FirstAlerts, stderr: bool) -> None:
    out, stats, ours = terminal.console(stderr), totals.stats, totals.stats["trafficd"]
    if (traffic := totals.table()).rows:
        out.print(terminal.drawn(traffic), "", sep="\n")
    packets, flows = stats["decoder"]["pkts"], stats["flow"]["total"]
    out.print(f"{packets:,} packets read, {ours['in_flows']:,} of them in {flows:,} flows.")
    for title, counts in (("Skipped packets", ours["skipped"]), ("Unknown flows", ours["unknown"])):
        if any(counts.values()):
            out.print(f"{title}: {counted(counts)}.")
    for remark in remarks(stats):
        out.print(remark)
    if (first := alerts.table(MOST_ALARMS, MOST_NOTICES)).rows:
        out.print("", terminal.drawn(first), sep="\n")
    out.print(f"\nAlerts: {counted(totals.alerts) or 'none'}.")
