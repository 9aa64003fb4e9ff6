"""The look of every figure: colours that colour-blind readers can tell apart, and a marker for each too."""

import io
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import matplotlib
from matplotlib import font_manager
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import offset_copy

from ave_env.support import font_with, usual_font
from ave_scenarios.reporting.tables import printable, without_folders

SERIES = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#828282")
"""Okabe and Ito's colours."""
DASHES = ("-", "--", "-.", ":")
"""With the markers, these tell curves apart in grey too."""
COLUMN_INCHES = {1: 3.25, 2: 6.75}
"""The widths that fit one column of a two-column paper, and both."""
DODGE = 3.0
WIDEST_DODGE = 18.0
"""In points: between two curves' intervals, and across them all."""
MARKERS = "osD^vPX*<>"
PUBLISHED = {"color": "grey", "linestyle": ":", "linewidth": 1}
"""The style of a curve that is not our own measurement."""
COSTS = {"tokens": "Tokens used", "pixels": "Pixels sensed", "gflops": "GFLOPs"}
STYLE: Any = {
    "text.parse_math": False,  # A name with `$` in it is not a formula.
    "pdf.fonttype": 42,
    "svg.hashsalt": "ave",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}


class Curve(NamedTuple):
    label: str
    x: Sequence[float]
    estimates: Sequence[Sequence[float]]
    """(value, low, high) at each x."""
    style: Mapping[str, Any] = {}
    """Matplotlib's properties of its line, where they are not those of its place in the legend."""


Function = TypeVar("Function", bound=Callable[..., Any])


def styled(function: Function) -> Function:
    """Draw in our style, and leave the user's own settings of matplotlib as they were."""
    return matplotlib.rc_context(STYLE)(function)


@cache
def _family(file: str) -> str:
    font_manager.fontManager.addfont(file)  # Matplotlib's own list may be older than the font.
    return font_manager.get_font(file).family_name


class _Figure(Figure):
    font_size: float

    @styled
    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        settings: Any = {"font.size": self.font_size}  # Ticks are made as it is drawn.
        if self._borrow_fonts():
            settings["pdf.fonttype"] = 3  # Type 42 can't hold the outlines of many such fonts.
        with matplotlib.rc_context(settings):
            super().savefig(*arguments, **keywords)

    def _borrow_fonts(self) -> bool:
        """Give each text the system's fonts for any characters that ours lacks. Returns whether any needed one."""
        borrowed = False
        for text in self.findobj(Text):
            if files := sorted({font_with(character) for character in printable(text.get_text())} - {usual_font()}):
                text.set_fontfamily(["DejaVu Sans", *map(_family, files)])
                borrowed = True
        return borrowed

    def _repr_png_(self) -> bytes:
        """So that a notebook shows it even before pyplot has been used."""
        self.savefig(data := io.BytesIO(), format="png")
        return data.getvalue()


def for_print(columns: int | None) -> Any:
    """A block in which text has a paper's size, if the figure is for one."""
    return matplotlib.rc_context({"font.size": 8} if columns else {})


def new_figure(width: float, height: float) -> Figure:
    """For a `styled` function to draw on."""
    figure = _Figure((width, height), layout="constrained")
    figure.font_size = matplotlib.rcParams["font.size"]
    return figure


def colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def draw_curves(axes: Any, curves: Sequence[Curve], x_label: str, y_label: str) -> None:
    """A curve with no points keeps its place in the legend."""
    with_intervals = [curve for curve in curves if any(not math.isnan(low) for _, low, _ in curve.estimates)]
    for index, curve in enumerate(curves):
        points = sorted((x, *estimate) for x, estimate in zip(curve.x, curve.estimates, strict=True))
        # Markers are hollow, and intervals are moved a little apart, so that all of them show where curves tie.
        style = {
            "color": colour(index),
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": DASHES[index % len(DASHES)],
            "markersize": 0.7 * matplotlib.rcParams["font.size"],
            "markerfacecolor": "none",
            "markeredgewidth": 1.4,
            **curve.style,
        }
        axes.plot([x for x, *_ in points], [value for _, value, *_ in points], **style)
        if curve not in with_intervals:
            continue
        place = next(place for place, other in enumerate(with_intervals) if other is curve)
        nudge = (place - (len(with_intervals) - 1) / 2) * min(DODGE, WIDEST_DODGE / len(with_intervals))
        nudged = offset_copy(axes.transData, axes.figure, x=nudge, units="points")
        bars = [[(x, low), (x, high)] for x, _, low, high in points]
        axes.update_datalim([end for bar in bars for end in bar])
        axes.add_collection(LineCollection(bars, colors=style["color"], alpha=0.6, transform=nudged), autolim=False)
    axes.autoscale_view()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)


@styled
def cost_figure(
    panels: Mapping[str, Sequence[Curve]], score: str, title: str, columns: int | None = None, ticks: Sequence[int] = ()
) -> Figure:
    """The score against each of these `COSTS`, side by side. Every panel lists the same curves, in one order."""
    curves = next(iter(panels.values()))
    legend_width = 1.2 + 0.07 * min(44, max(len(curve.label) for curve in curves))
    width = COLUMN_INCHES[columns] if columns else 1 + 4.6 * len(panels) + legend_width
    height = {None: max(4.4, 0.26 * len(curves)), 1: 2.2 + 0.09 * len(curves), 2: 2.8}[columns]
    with for_print(columns):
        figure = new_figure(width, height)
        row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (cost, own) in zip(row, panels.items(), strict=True):
            draw_curves(axes, own, COSTS[cost], score if axes is row[0] else "")
            _cost_axis(axes, ticks)
        if not columns:  # A paper's caption says this instead.
            row[0].set_title(without_folders(title), fontsize=10)
        add_legend(figure, row[0], curves, below=columns == 1)
    return figure


def _cost_axis(axes: Any, ticks: Sequence[float] = ()) -> None:
    """Logarithmic, if the costs that were drawn span a wide range. It is then marked at any `ticks`."""
    least, most = axes.dataLim.intervalx
    if least > 0 and most > 6 * least:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 200 * least else (1,)))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
        if ticks:
            axes.set_xticks(sorted({round(least), *ticks}))


def add_legend(figure: Figure, axes: Any, curves: Sequence[Curve], below: bool = False) -> None:
    # Given outright, as matplotlib would drop a label that starts with an underscore.
    labels = [shortened(curve.label, 44) for curve in curves]
    place: Any = {"loc": "outside lower center", "ncols": 2} if below else {"loc": "outside right center"}
    figure.legend(axes.get_lines()[: len(curves)], labels, frameon=False, handlelength=3, **place)


def shortened(text: str, most: int) -> str:
    """With the middle cut, as paths differ at their ends. Marks are never cut: they go on a line of their own."""
    text = printable(without_folders(text))
    if len(text) <= most:
        return text
    if found := re.fullmatch(r"(.+) (\([^()]{1,80}\))", text):
        return f"{shortened(found[1], most)}\n{textwrap.fill(found[2], most)}"
    return f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
