"""Sections into a page. The template escapes all text, and a chart is an image, in which nothing can run."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from trafficd.core.display import Table, printable

WIDTH = 10.5  # inches: the page's text column, at matplotlib's own size of type
MAX_LABEL = 28  # characters; a longer one would squeeze the chart
BLUE, RED, GREY = "#1d5fa8", "#c8372d", "#8b95a3"
STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "svg.hashsalt": "trafficd",  # so that the same input gives the same bytes
    "text.parse_math": False,  # labels are users' text
    "timezone": "UTC",
}


class Section(NamedTuple):
    """A heading, a paragraph, and then perhaps a chart and tables."""

    title: str
    text: str
    figure: Figure | None = None
    tables: Sequence[Table] = ()


def new_figure(height: float) -> Figure:
    """So many inches high, in our style whatever the user's matplotlibrc says."""
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(STYLE)
    return Figure((WIDTH, height), layout="constrained")


def short_label(name: str) -> str:
    """A user's name for something, fit for an axis or a legend."""
    text = printable(name)
    return text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "…"


def render(
    title: str, subtitle: str, facts: Mapping[str, object], sections: Sequence[Section], findings: Sequence[str] = ()
) -> bytes:
    """The whole page. The facts and findings stand above the sections."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("trafficd.output.report", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    templates.filters["embedded"] = _as_data_url
    parts = {"facts": facts, "sections": sections, "findings": findings, "version": version("trafficd")}
    return templates.get_template("page.html").render(title=title, subtitle=subtitle, **parts).encode()


def _as_data_url(figure: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks; the tables have them
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
