"""The report on an evaluation: the confusion matrix and the calibration."""

import numpy as np
from matplotlib.figure import Figure

from trafficd.records import OTHER, UNKNOWN, Array
from trafficd.report.page import BLUE, GREY, Section, new_figure, render, tick
from trafficd.text import Table
from trafficd.training.evaluation import Answers

MOST_CLASSES, MOST_WRITTEN, BINS = 60, 30, 10


def page(
    title: str, truth: Array, answers: Answers, cautions: list[str], classes: Table, confusions: Table, overall: Table
) -> bytes:
    facts = {
        "Flows": len(truth),
        "Classes": len(set(truth.tolist()) - {OTHER}),
        "Given a label": f"{np.mean(answers.labels != UNKNOWN):.1%}",
        "Right": f"{np.mean(np.where(answers.labels == UNKNOWN, OTHER, answers.labels) == truth):.1%}",
    }
    matrix = f"Each row is a true class, as percentages of its flows. At most the {MOST_CLASSES} largest are drawn."
    curve = "How often the best class is right at each confidence. On the diagonal, confidence means what it says."
    sections = [
        Section("Confusion matrix", matrix, _confusions(truth, answers.labels), [confusions]),
        Section("Calibration", curve, _calibration(answers.confidence, answers.best == truth)),
        Section(
            "Scores", "Unknown is the right answer for “other”, and wrong for every class.", tables=[overall, classes]
        ),
    ]
    return render(title, "Evaluation", facts, sections, [f"Caution: {caution}." for caution in cautions])


def _confusions(truth: Array, given: Array) -> Figure:
    def commonest(labels: Array) -> list[str]:
        names, counts = np.unique(labels, return_counts=True)
        return names[np.argsort(-counts, kind="stable")[:MOST_CLASSES]].tolist()  # type: ignore[no-any-return]

    rows = sorted(commonest(truth), key=lambda name: (name == OTHER, name))
    columns = [*(name for name in rows if name != OTHER), UNKNOWN]
    columns += sorted(set(commonest(given)) - set(columns))[: MOST_CLASSES + 1 - len(columns)]
    shares = np.array([100 * (given[truth == name, None] == columns).mean(axis=0) for name in rows])
    figure = new_figure(min(2 + 0.3 * len(rows), 11))
    panel = figure.subplots()
    figure.colorbar(
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none"), label="%"
    )
    size = 9 if len(columns) <= MOST_WRITTEN else 7
    panel.set_xticks(range(len(columns)), list(map(tick, columns)), rotation=90, size=size)
    panel.set_yticks(range(len(rows)), list(map(tick, rows)), size=size)
    panel.set(xlabel="Answer", ylabel="True label")
    for y, x in np.argwhere(shares >= 0.5) if len(columns) <= MOST_WRITTEN else ():
        colour = "white" if shares[y, x] > 55 else "black"
        panel.text(x, y, f"{shares[y, x]:.0f}", ha="center", va="center", size=8, color=colour)
    return figure


def _calibration(confidence: Array, right: Array) -> Figure:
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    counts = np.bincount(bins, minlength=BINS)
    said, was = (np.bincount(bins, values, BINS)[counts > 0] / counts[counts > 0] for values in (confidence, right))
    figure = new_figure(3.6)
    curve, spread = figure.subplots(1, 2)
    curve.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    curve.plot(said, was, "o-", color=BLUE)
    curve.set(xlabel="Confidence", ylabel="Share right")
    spread.bar((np.arange(BINS) + 0.5) / BINS, counts, 0.9 / BINS, color=BLUE)
    spread.set(xlabel="Confidence", ylabel="Flows")
    return figure
