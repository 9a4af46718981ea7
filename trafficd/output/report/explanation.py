"""The report on one flow: its units against the profile that they fit best."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trafficd.classify.codebook import Unit, signed_sizes
from trafficd.classify.explanation import Explanation
from trafficd.classify.submodel import Submodel
from trafficd.core.display import Table
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.rows import Array
from trafficd.hmm.bank import SCALE
from trafficd.hmm.trellis import DELETE, INSERT, MATCHES
from trafficd.output.report.page import BLUE, GREY, RED, Section, new_figure, render

DECADES = 5  # of sizes on each side: up to 100 kB, past which profiles expect nothing in particular
BANDS = 60  # in which those are drawn, a few pixels each
INSERT_SPACING = 0.3  # columns; just more than a bar is wide
LABEL_BOX = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
CAPTION = (
    "Green is what the profile expects in each column, and the line is this flow. A hollow mark is an insert, which"
    " fits no column. Below is what each step added to the score."
)


def explanation_page(
    title: str, summary: str, why: Explanation | None, tables: Mapping[str, tuple[str, Table]]
) -> bytes:
    """`why` is None for a flow that was not scored. `tables` has a caption and a table under each heading."""
    sections = [Section("The flow against its profile", CAPTION, _alignment_chart(why.submodel, why))] if why else []
    sections += [Section(name, text, tables=[table]) for name, (text, table) in tables.items()]
    return render(title, summary, {}, sections)


def _expected_sizes(model: Submodel, profile: int, side: int) -> Array:
    """[band of sizes, column]: the best score that a unit from this side could have there, by the first channel."""
    bank, columns = model.bank, model.bank.columns[profile]
    units = Unit.zeros(10**DECADES)
    units[Unit.size] = units[Unit.head] = units[Unit.tail] = np.arange(1, len(units) + 1)
    units[Unit.side] = side
    scores = bank.emissions[profile, model.codebook.quantize(units)[:, 0], :columns] / SCALE
    band_starts = np.logspace(0, DECADES, BANDS, endpoint=False).astype(int) - 1
    best_in_band = np.maximum.reduceat(scores, band_starts)

    # Add the step into this side's match state, from the likelier match state of the column before.
    into_matches = bank.transitions[profile, :columns, :, MATCHES].astype(float)
    likelier_side = into_matches[:-1, MATCHES].min(axis=1).argmax(axis=1)
    state_before = np.append(DELETE, likelier_side)
    return np.asarray(best_in_band + into_matches[np.arange(columns), state_before, side])


def _alignment_chart(model: Submodel, why: Explanation) -> Figure:
    figure = new_figure(5.6)
    fit, gains = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    heat = np.vstack((_expected_sizes(model, why.profile, SERVER)[::-1], _expected_sizes(model, why.profile, CLIENT)))
    columns = heat.shape[1]
    image = fit.imshow(
        heat,
        "Greens",
        aspect="auto",
        origin="lower",
        extent=(0.5, columns + 0.5, -DECADES, DECADES),
        vmin=0,
        vmax=max(heat.max(), 1),
        interpolation="none",
    )
    figure.colorbar(image, label="Score of a size (nats)")

    places = np.zeros(len(why.path))
    for i, step in enumerate(why.path):
        places[i] = step.column
        if step.state == INSERT:  # these stand between the columns
            places[i] = max(step.column + 0.5, places[i - 1] + INSERT_SPACING)
    _draw_flow(fit, why, places)

    scores = [step.score for step in why.path]
    gains.bar(places, scores, 0.28, color=[BLUE if score >= 0 else RED for score in scores])
    gains.axhline(0, color=GREY, linewidth=0.6)
    gains.set(xlabel="Column", ylabel="Nats", xticks=range(1, columns + 1))
    gains.set_xlim(min(0.5, places.min() - INSERT_SPACING), max(columns, places.max()) + 0.5)
    return figure


def _draw_flow(panel: Axes, why: Explanation, places: Array) -> None:
    """Its units' sizes, each at the place of its step: the client's upwards and the server's downwards."""
    emitting = [i for i, step in enumerate(why.path) if step.symbol is not None]
    sizes = why.units[Unit.size]
    heights = np.log10(sizes) * np.sign(signed_sizes(why.units))
    faces = ["white" if why.path[i].state == INSERT else RED for i in emitting]
    panel.plot(places[emitting], heights, color=RED, linewidth=0.8)
    panel.scatter(places[emitting], heights, facecolors=faces, edgecolors=RED, zorder=3)
    for place, height, size in zip(places[emitting], heights, sizes.tolist(), strict=True):
        panel.annotate(f"{size:,}", (place, height), xytext=(7, 3), textcoords="offset points", size=9, bbox=LABEL_BOX)
    panel.axhline(0, color=GREY, linewidth=0.6)
    decades = range(1 - DECADES, DECADES)
    panel.set_yticks(decades, [f"{10 ** abs(decade):,}" for decade in decades])
    panel.set(ylabel="← from the server    Bytes    from the client →")
