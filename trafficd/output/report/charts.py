"""The charts over time in the report on a replay."""

import itertools

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from trafficd.anomaly.alerts import Alert
from trafficd.core.rows import Array
from trafficd.core.times import DAY, SECOND
from trafficd.output.report.page import GREY, new_figure, short_label
from trafficd.protocols import UNKNOWN

COLOURS = [colormaps["tab10"](i) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]  # without the grey, which is for `unknown`
MAX_SERIES = len(COLOURS) - 1  # one colour is for the rest
MAX_BARS = 100  # about ten pixels each
THRESHOLD_STYLES = {"TCP": "--", "UDP": ":"}


def traffic_chart(names: list[str], bin_width: int, bins: Array, series: Array, amounts: Array) -> Figure:
    """New flows and bytes, stacked by series. The arrays are the cells of a `Timeline`."""
    bins_per_bar = (bins.max() - bins.min()) // MAX_BARS + 1
    bars = (bins - bins.min()) // bins_per_bar
    edges = _dates((bins.min() + bins_per_bar * np.arange(bars.max() + 2)) * bin_width)

    shares = sum(np.bincount(series, amount, len(names)) / max(amount.sum(), 1) for amount in amounts)
    ranked = [number for number in np.argsort(-shares, kind="stable") if number in series]
    layers = [(short_label(names[number]), series == number) for number in ranked[:MAX_SERIES]]
    if len(ranked) > MAX_SERIES:
        layers.append(("the rest", np.isin(series, ranked[MAX_SERIES:])))

    figure = new_figure(4.2)
    panels = figure.subplots(2, sharex=True)
    for panel, amount, name in zip(panels, amounts, ("New flows", "Bytes"), strict=True):
        base = np.zeros(len(edges))
        for (label, mine), colour in zip(layers, COLOURS, strict=False):
            top = base + np.bincount(bars[mine], amount[mine], len(edges))
            panel.fill_between(edges, base, top, step="post", linewidth=0, color=GREY if label == UNKNOWN else colour)
            base = top
        panel.set(ylabel=f"{name} in {bins_per_bar * bin_width / SECOND:.3g} s", ylim=0, xmargin=0.01)
        if base.max() >= 1000:
            panel.yaxis.set_major_formatter(EngFormatter())
    _label_times(panels[1])
    figure.legend(panels[0].collections, [label for label, _ in layers], loc="outside right upper")
    return figure


def alarm_chart(alarms: list[Alert]) -> Figure:
    """Each alarm at its score, for as long as its incident lasted, under the thresholds."""
    figure = new_figure(2.8)
    panel = figure.subplots()
    for kind, colour in zip(dict.fromkeys(alarm.kind for alarm in alarms), itertools.cycle(COLOURS)):
        mine = [alarm for alarm in alarms if alarm.kind == kind]
        starts, ends = _dates([alarm.time for alarm in mine]), _dates([alarm.last_time for alarm in mine])
        scores = [alarm.details["score"] for alarm in mine]
        panel.vlines(starts, scores, [alarm.details["threshold"] for alarm in mine], color=colour, linewidth=0.6)
        panel.hlines(scores, starts, ends, color=colour, linewidth=3)
        panel.scatter(starts, scores, color=colour, label=kind, zorder=3)
    for transport, threshold in sorted({(alarm.transport, alarm.details["threshold"]) for alarm in alarms}):
        style = THRESHOLD_STYLES.get(transport, "-.")
        panel.axhline(threshold, color=GREY, linestyle=style, linewidth=1, label=f"{transport} threshold")
    first, last = min(alarm.time for alarm in alarms), max(alarm.last_time for alarm in alarms)
    margin = max((last - first) // 20, 5 * SECOND)
    panel.set(ylabel="Score (nats)", ylim=(None, 0), xlim=_dates([first - margin, last + margin]))
    _label_times(panel)
    figure.legend(loc="outside right upper")
    return figure


def _dates(times: Array | list[int]) -> Array:
    return np.asarray(times, np.int64).astype("datetime64[ns]")


def _label_times(panel: Axes) -> None:
    """Ticks show whole times of day, since matplotlib's bare number of seconds would not be understood."""
    seconds_shown = np.ptp(panel.get_xlim()) * (DAY // SECOND)
    finest = "%H:%M:%S.%f" if seconds_shown < 10 else "%H:%M:%S"
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", finest]  # for ticks from years to seconds apart
    offsets = ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d"]  # what is written once, at the end of the axis
    locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator, None, formats, offsets, formats))  # type: ignore[no-untyped-call]
