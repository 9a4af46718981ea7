"""The report on a replay: what is in this capture, and what is wrong with it?"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from rich.filesize import decimal

from trafficd.anomaly.alerts import NOTICE, SIGNATURES, Alert
from trafficd.anomaly.notices import CONFIDENT, OWNERS, WELL_KNOWN
from trafficd.inventory.services import Inventory
from trafficd.output.alerts import FirstAlerts, when
from trafficd.output.quality import remarks
from trafficd.output.tally import Totals
from trafficd.records import SECOND, UNKNOWN, Array, Reason, address, spelled
from trafficd.replay import Replay
from trafficd.report.digest import Digest, Group
from trafficd.report.page import GREY, Section, new_figure, render, tick
from trafficd.text import Table, counted

ROWS, GROUPS, SERIES, BARS, NAMED_INPUTS, WARNINGS = 100, 25, 8, 100, 3, 10
STRAYS, FAR = 0.02, 10  # this share of the bins is left off the chart, if that many times further out than the rest
COLOURS = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]


def page(inputs: Sequence[Path], run: Replay, alerts: FirstAlerts) -> bytes:
    """Run the replay, whose alerts must go to `alerts`, and report on it."""
    setup = run.pipeline.setup
    digest = Digest(setup.model.classes, setup.config.flows.timeouts.active)
    for flows in run.batches():
        digest.add(flows)
    totals, inventory = run.pipeline.totals(), run.pipeline.inventory
    stats, names = totals.stats, ", ".join(path.name or str(path) for path in inputs[:NAMED_INPUTS])
    alarms = {kind: count for kind, count in totals.alerts.items() if SIGNATURES[kind].severity != NOTICE}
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
        f"{name}: {counted(kinds)}."
        for name, kinds in (("Alarms", alarms), ("Notices", notices))
        if any(kinds.values())
    ]
    flaws = [f"{warning}." for warning in run.reader.warnings[:WARNINGS]] + remarks(stats)
    sections = [
        _traffic(digest, totals),
        _incidents(alerts, sum(alarms.values()), sum(notices.values())),
        _services(inventory),
        _displaced(digest),
        _unknowns(digest),
        _quality(totals, flaws),
    ]
    title = names + (f" and {len(inputs) - NAMED_INPUTS:,} more" if len(inputs) > NAMED_INPUTS else "")
    span = "{} to {} UTC".format(*(when(int(time)) for time in digest.span)) if stats["flow"]["total"] else "No flows"
    return render(title, span, facts, sections, findings + flaws)


def _first(shown: int, count: int) -> str:
    return f" The first {shown:,} of {count:,} are shown." if shown < count else ""


def _dates(times: Array | list[int]) -> Array:
    return np.asarray(times, np.int64).astype("datetime64[ns]")


def _tell_time(panel: Axes) -> None:
    """A bare number of seconds would not be understood."""
    formats, offsets = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"], ["", "%Y", "%Y", *["%Y-%m-%d"] * 3]
    formats[-1] += ".%f" if np.ptp(panel.get_xlim()) * 86400 < 10 else ""
    locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator, None, formats, offsets, formats))  # type: ignore[no-untyped-call]


def _traffic(digest: Digest, totals: Totals) -> Section:
    bins, series, amounts = digest.timeline.cells()
    if not len(bins):
        return Section("Traffic", "There were no flows.")
    low, high = np.quantile(bins, [STRAYS, 1 - STRAYS], method="nearest")
    kept = abs(bins - bins.clip(low, high)) <= FAR * (high - low + 1)
    text = "By protocol over time, in UTC." + (
        "" if kept.all() else " A little, far from the rest in time, is not drawn."
    )
    return Section("Traffic", text, _rates(digest, bins[kept], series[kept], amounts[:, kept]), [totals.table()])


def _rates(digest: Digest, bins: Array, series: Array, amounts: Array) -> Figure:
    merged = (bins.max() - bins.min()) // BARS + 1
    bars, width = (bins - bins.min()) // merged, digest.timeline.width
    edges = _dates((bins.min() + merged * np.arange(bars.max() + 2)) * width)

    shares = sum(np.bincount(series, amount, len(digest.series)) / max(amount.sum(), 1) for amount in amounts)
    ranked = [s for s in np.argsort(-shares, kind="stable") if s in series]
    layers = [(tick(digest.series[s]), series == s) for s in ranked[:SERIES]]
    layers += [("the rest", np.isin(series, ranked[SERIES:]))] if ranked[SERIES:] else []
    figure = new_figure(4.2)
    panels = figure.subplots(2, sharex=True)
    for panel, amount, name in zip(panels, amounts, ("New flows", "Bytes"), strict=True):
        base = np.zeros(len(edges))
        for (label, mine), colour in zip(layers, COLOURS, strict=False):
            top = base + np.bincount(bars[mine], amount[mine], len(edges))
            panel.fill_between(edges, base, top, step="post", linewidth=0, color=GREY if label == UNKNOWN else colour)
            base = top
        panel.set(ylabel=f"{name} in {merged * width / SECOND:.3g} s", ylim=0, xmargin=0.01)
        if base.max() >= 1000:
            panel.yaxis.set_major_formatter(EngFormatter())
    _tell_time(panels[1])
    figure.legend(panels[0].collections, [label for label, _ in layers], loc="outside right upper")
    return figure


def _incidents(alerts: FirstAlerts, alarms: int, notices: int) -> Section:
    if not (alarms or notices):
        return Section("Incidents", "There were no alarms or notices.")
    tables = [alerts.table(ROWS, 0, "Alarm"), alerts.table(0, ROWS, "Notice")]
    text = "An alarm's score is the log-probability of a host's recent headers. Under the threshold, it is abnormal."
    text = (text if alarms else "There were notices, but no alarms.") + _first(
        sum(len(table.rows) for table in tables), alarms + notices
    )
    return Section("Incidents", text, _scores(alerts.alarms) if alarms else None, tables)


def _scores(alarms: list[Alert]) -> Figure:
    figure = new_figure(2.8)
    panel, colours = figure.subplots(), itertools.cycle(COLOURS)
    for kind in dict.fromkeys(alarm.kind for alarm in alarms):
        mine, colour = [alarm for alarm in alarms if alarm.kind == kind], next(colours)
        starts, ends = _dates([alarm.time for alarm in mine]), _dates([max(a.time, a.until) for a in mine])
        scores, thresholds = ([alarm.details[name] for alarm in mine] for name in ("score", "threshold"))
        panel.vlines(starts, scores, thresholds, color=colour, linewidth=0.6)
        panel.hlines(scores, starts, ends, color=colour, linewidth=3)
        panel.scatter(starts, scores, color=colour, label=kind, zorder=3)
    for proto, threshold in sorted({(alarm.transport, alarm.details["threshold"]) for alarm in alarms}):
        style = {"TCP": "--", "UDP": ":"}.get(proto, "-.")
        panel.axhline(threshold, color=GREY, linestyle=style, linewidth=1, label=f"{proto} threshold")
    first, last = min(alarm.time for alarm in alarms), max(max(alarm.time, alarm.until) for alarm in alarms)
    margin = max((last - first) // 20, 5 * SECOND)
    panel.set(ylabel="Score (nats)", ylim=(None, 0), xlim=_dates([first - margin, last + margin]))
    _tell_time(panel)
    figure.legend(loc="outside right upper")
    return figure


def _services(inventory: Inventory) -> Section:
    rows = [
        (service.host, str(service.port), service.label, service.flows, decimal(service.bytes), service.former or "-")
        for service in itertools.islice(inventory.services(), ROWS)
    ]
    text = "Each server and port that exchanged data, busiest first, by the consensus of its connections."
    text = text + _first(len(rows), len(inventory)) if rows else "No connection was seen whole with data both ways."
    return Section("Services", text, tables=[Table("Server|>Port|Protocol|>Connections|>Bytes|Changed from", rows)])


def _displaced(digest: Digest) -> Section:
    ranked, rows = sorted(digest.displaced.most_common(), key=lambda item: item[0][3] not in OWNERS), []
    for (version, high, low, port, c), count in ranked[:ROWS]:
        name, usual = digest.classes[c], ", ".join(map(str, WELL_KNOWN[digest.classes[c]][:3]))
        rows.append((address(version, high, low), str(port), name, count, OWNERS.get(port, "-"), usual))
    text = f"Labels with confidence of {CONFIDENT} or more away from their usual ports; first, those on another's."
    text = text + _first(len(rows), len(ranked)) if rows else "No confident label was away from its usual ports."
    return Section(
        "Unexpected ports", text, tables=[Table("Server|>Port|Protocol|>Connections|Port is for|Usual ports", rows)]
    )


def _unknowns(digest: Digest) -> Section:
    def row(key: tuple[int, ...], group: Group) -> tuple[object, ...]:
        bursts = "  ".join(f"{'→' if size > 0 else '←'}{abs(size):,}" for size in group.bursts) or "-"
        ports = ", ".join(str(port) for port, _ in group.ports.most_common(3)) + (" …" if len(group.ports) > 3 else "")
        guess = next((digest.classes[c] for c, _ in group.guesses.most_common(1)), "-")
        return group.flows, spelled(Reason(key[0])), bursts, guess, ports, str(group.example)

    ranked = sorted(digest.unknowns.items(), key=lambda item: -item[1].flows)
    rows = list(itertools.starmap(row, ranked[:GROUPS]))
    text = (
        "Connections with no label, grouped by the reason and by the directions and rough sizes of their first bursts"
        " (→ is from the client). To see an example, give its id to trafficd explain --flow."
    )
    text = text + _first(len(rows), len(ranked)) if rows else "Every connection has a label."
    return Section(
        "Unknowns", text, tables=[Table(">Flows|Reason|Example's bursts|Nearest|Server ports|Example", rows)]
    )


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
