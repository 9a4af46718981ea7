"""The report on an evaluation: the confusion matrix and the calibration."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from trafficd.core.display import Table
from trafficd.core.rows import Array
from trafficd.output.report.page import BLUE, GREY, Section, new_figure, render, short_label
from trafficd.protocols import OTHER, UNKNOWN

MAX_CLASSES = 60  # whose names can still be read along an axis
MAX_WRITTEN = 30  # columns whose cells have room for a number
BINS = 10  # of confidence, as is usual in a reliability diagram


def evaluation_page(
    title: str, truth: Array, answers: tuple[Array, Array, Array], cautions: list[str], tables: Sequence[Table]
) -> bytes:
    """`answers` has each flow's label, best class and confidence. The tables are as `evaluate` prints them."""
    labels, best, confidence = answers
    classes, confusions, overall, kinds = tables
    facts = {
        "Flows": len(truth),
        "Classes": len(set(truth.tolist()) - {OTHER}),
        "Given a label": f"{np.mean(labels != UNKNOWN):.1%}",
        "Right": f"{np.mean(np.where(labels == UNKNOWN, OTHER, labels) == truth):.1%}",
    }
    matrix = f"Each row is a true class, as percentages of its flows. At most the {MAX_CLASSES} largest are drawn."
    curve = "How often the best class is right at each confidence. On the diagonal, confidence means what it says."
    scores = "Unknown is the right answer for “other”, and wrong for every class."
    sections = [
        Section("Confusion matrix", matrix, _confusion_chart(truth, labels), [confusions]),
        Section("Calibration", curve, _calibration_chart(confidence, best == truth)),
        Section("Scores", scores, tables=[overall, kinds, classes]),
    ]
    return render(title, "Evaluation", facts, sections, [f"Caution: {caution}." for caution in cautions])


def _confusion_chart(truth: Array, given: Array) -> Figure:
    """Right answers lie on the diagonal, where `unknown` stands for `other`."""

    def commonest(labels: Array) -> list[str]:
        names, counts = np.unique(labels, return_counts=True)
        return names[np.argsort(-counts, kind="stable")[:MAX_CLASSES]].tolist()  # type: ignore[no-any-return]

    rows = sorted(commonest(truth), key=lambda name: (name == OTHER, name))
    columns = [*(name for name in rows if name != OTHER), UNKNOWN]
    columns += sorted(set(commonest(given)) - set(columns))[: MAX_CLASSES + 1 - len(columns)]
    shares = np.array([100 * (given[truth == name, None] == columns).mean(axis=0) for name in rows])
    figure = new_figure(min(2 + 0.3 * len(rows), 11))
    panel = figure.subplots()
    image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none")
    figure.colorbar(image, label="%")
    size = 9 if len(columns) <= MAX_WRITTEN else 7
    panel.set_xticks(range(len(columns)), list(map(short_label, columns)), rotation=90, size=size)
    panel.set_yticks(range(len(rows)), list(map(short_label, rows)), size=size)
    panel.set(xlabel="Answer", ylabel="True label")
    if len(columns) <= MAX_WRITTEN:
        for y, x in np.argwhere(shares >= 0.5):
            colour = "white" if shares[y, x] > 55 else "black"
            panel.text(x, y, f"{shares[y, x]:.0f}", ha="center", va="center", size=8, color=colour)
    return figure


def _calibration_chart(confidence: Array, right: Array) -> Figure:
    """A reliability diagram, and beside it how many flows are in each of its bins."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    counts = np.bincount(bins, minlength=BINS)
    used = counts > 0
    mean_confidence = np.bincount(bins, confidence, BINS)[used] / counts[used]
    share_right = np.bincount(bins, right, BINS)[used] / counts[used]
    figure = new_figure(3.6)
    curve, spread = figure.subplots(1, 2)
    curve.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    curve.plot(mean_confidence, share_right, "o-", color=BLUE)
    curve.set(xlabel="Confidence", ylabel="Share right")
    spread.bar((np.arange(BINS) + 0.5) / BINS, counts, 0.9 / BINS, color=BLUE)
    spread.set(xlabel="Confidence", ylabel="Flows")
    return figure
