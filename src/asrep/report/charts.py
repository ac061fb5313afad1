"""Charts as inline SVG, in one style. Every label is drawn as plain text."""

import functools
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from asrep.evaluation.statistics import Estimate

Arguments = ParamSpec("Arguments")
Curve = tuple[Sequence[float], Sequence[float]]  # x, y

_WIDTH = 9.0
_INK, _MUTED, _FAINT = "#1d2733", "#5d6b7a", "#e3e8ee"
# Okabe and Ito's colours, which stay distinct to colour-blind readers. Markers tell the rest apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
_MARKERS = "osD^v"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "asrep",
    "text.parse_math": False,
    "font.size": 10,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _FAINT,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.08,
}


def chart(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Markup]:
    """Turn a function that draws a figure into one that returns it for a page, in the shared style."""

    @functools.wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        file = io.StringIO()
        with matplotlib.style.context(_STYLE, after_reset=True):
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*arguments, **options).savefig(file, format="svg", metadata=no_metadata, transparent=True)
        svg = file.getvalue()
        # HTML needs no prologue or namespaces, and the groups' ids would repeat from chart to chart.
        svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
        return Markup(re.sub(r'<g id="[^"]*"', "<g", svg))

    return as_svg


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def _draw_lines(axes: Axes, curves: Iterable[tuple[str, Curve]], label: str, size: float = 5) -> None:
    for place, (name, (x, y)) in enumerate(curves):
        marker = _MARKERS[place % len(_MARKERS)]
        axes.plot(x, y, label=name, color=_colour(place), marker=marker, ms=size, lw=1.8, clip_on=False)
    axes.set_ylabel(label)
    axes.grid(axis="y")


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=6)


@chart
def interval_bars(estimates: Mapping[str, Estimate], label: str) -> Figure:
    """One bar for each name, from the top down, with a whisker over its interval."""
    figure = Figure(figsize=(_WIDTH, 0.7 + 0.4 * len(estimates)))
    axes = figure.subplots()
    for place, each in enumerate(estimates.values()):
        axes.barh(place, each.mean, height=0.62, color=_colour(place))
        axes.errorbar(
            each.mean, place, xerr=[[each.mean - each.low], [each.high - each.mean]], c=_INK, capsize=3
        )
        axes.annotate(f"{each.mean:.4f}", (each.high, place), (7, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(estimates)), list(estimates), color=_INK)
    axes.set_xlim(0, 1.1 * max(each.high for each in estimates.values()) or 1)
    axes.invert_yaxis()
    axes.set_xlabel(label)
    axes.grid(axis="x")
    return figure


@chart
def lines_over_histogram(
    counts: Mapping[str, int], series: Mapping[str, Sequence[float]], label: str, *, counted: str = "Users"
) -> Figure:
    """Each series has a value for each length group of `counts`, whose sizes are drawn underneath."""
    figure = Figure(figsize=(_WIDTH, 4.6))
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    places = range(len(counts))
    _draw_lines(above, ((name, (places, values)) for name, values in series.items()), label)
    above.set_ylim(bottom=0)
    bars = below.bar(places, list(counts.values()), width=0.7, color="#c5cfda")
    below.bar_label(bars, fmt="{:,.0f}", color=_MUTED, padding=2)
    below.set(yticks=[], ylabel=counted, xlabel="Events in the history that the models learned from")
    below.set_xticks(places, list(counts))
    below.margins(y=0.3)
    figure.align_ylabels()
    _legend(figure, above)
    return figure


@chart
def line_panels(panels: Mapping[str, Mapping[str, Curve]], x_label: str) -> Figure:
    """Panels side by side, named by their y axes, with named curves over whole-numbered x."""
    figure = Figure(figsize=(_WIDTH, 3.0))
    names = dict.fromkeys(name for curves in panels.values() for name in curves)
    row = np.atleast_1d(figure.subplots(1, len(panels)))
    for axes, (label, curves) in zip(row, panels.items(), strict=True):
        _draw_lines(axes, ((name, curves.get(name, ((), ()))) for name in names), label, size=3)
        axes.set_xlabel(x_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    _legend(figure, row[0])
    return figure
