"""The report on one flow: its units against the profile that they fit best."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from trafficd.classify.codebook import UNIT
from trafficd.classify.explanation import Explanation
from trafficd.classify.model import Model
from trafficd.hmm.bank import SCALE
from trafficd.hmm.trellis import INSERT
from trafficd.records import CLIENT, SERVER, Array
from trafficd.report.page import BLUE, GREY, RED, Section, new_figure, render
from trafficd.text import Table

DECADES, BANDS = 5, 60  # of sizes, for each side
PLATE = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
FIT = (
    "Green is what the profile expects in each column, and the line is this flow. A hollow mark is an insert, which"
    " fits no column. Below is what each step added to the score."
)


def page(
    title: str, summary: str, model: Model, why: Explanation | None, tables: Mapping[str, tuple[str, Table]]
) -> bytes:
    sections = [Section("The flow against its profile", FIT, _alignment(model, why))] if why else []
    sections += [Section(name, text, tables=[table]) for name, (text, table) in tables.items()]
    return render(title, summary, {}, sections)


def _expected(model: Model, why: Explanation, side: int) -> Array:
    """[band of sizes, column]: the best score that a unit from this side could have there, by the first stream."""
    bank, columns = model.bank, model.bank.lengths[why.profile]
    units = np.zeros(10**DECADES, UNIT)
    units["size"] = units["head"] = units["tail"] = np.arange(1, len(units) + 1)
    units["side"] = side
    scores = bank.emissions[why.profile, model.codebook.quantize(units)[:, 0], :columns] / SCALE
    best = np.maximum.reduceat(scores, np.logspace(0, DECADES, BANDS, endpoint=False).astype(int) - 1)
    entries = bank.moves[why.profile, :columns, :, :INSERT].astype(float)
    before = np.append(-1, entries[:-1, :INSERT].min(axis=1).argmax(axis=1))  # the likelier state of the last column
    return np.asarray(best + entries[np.arange(columns), before, side])


def _alignment(model: Model, why: Explanation) -> Figure:
    figure = new_figure(5.6)
    fit, gains = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    heat = np.vstack((_expected(model, why, SERVER)[::-1], _expected(model, why, CLIENT)))
    extent = (0.5, heat.shape[1] + 0.5, -DECADES, DECADES)
    image = fit.imshow(
        heat,
        "Greens",
        aspect="auto",
        origin="lower",
        extent=extent,
        vmin=0,
        vmax=max(heat.max(), 1),
        interpolation="none",
    )
    figure.colorbar(image, label="Score of a size (nats)")

    places = np.zeros(len(why.path))
    for i, stage in enumerate(why.path):  # inserts stand between the columns
        places[i] = max(stage.column + 0.5, places[i - 1] + 0.3) if stage.state == INSERT else stage.column
    emitted = [i for i, stage in enumerate(why.path) if stage.symbol is not None]
    heights = np.log10(why.units["size"]) * (1 - 2 * why.units["side"])
    faces = ["white" if why.path[i].state == INSERT else RED for i in emitted]
    fit.plot(places[emitted], heights, color=RED, linewidth=0.8)
    fit.scatter(places[emitted], heights, facecolors=faces, edgecolors=RED, zorder=3)
    for place, height, size in zip(places[emitted], heights, why.units["size"].tolist(), strict=True):
        fit.annotate(f"{size:,}", (place, height), xytext=(7, 3), textcoords="offset points", size=9, bbox=PLATE)
    fit.axhline(0, color=GREY, linewidth=0.6)
    decades = range(1 - DECADES, DECADES)
    fit.set_yticks(decades, [f"{10 ** abs(decade):,}" for decade in decades])
    fit.set(ylabel="← from the server    Bytes    from the client →")

    scores = [stage.move + stage.emissions.sum() for stage in why.path]
    gains.bar(places, scores, 0.28, color=[BLUE if score >= 0 else RED for score in scores])
    gains.axhline(0, color=GREY, linewidth=0.6)
    gains.set(xlabel="Column", ylabel="Nats", xticks=range(1, heat.shape[1] + 1))
    gains.set_xlim(min(0.5, places.min() - 0.3), max(heat.shape[1], places.max()) + 0.5)
    return figure
