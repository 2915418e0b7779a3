"""The style and the building blocks of all plots. Matplotlib's global state is left alone."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.image import AxesImage
from matplotlib.rcsetup import cycler
from matplotlib.ticker import AutoLocator, LogLocator

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444", "#999933"]
GREY = "#888888"
LINE_LETTERS = 40  # a longer label is wrapped, since it would leave no room for the plot
# Chinese, Japanese and Korean names are drawn with those of these fonts that are installed.
CJK_FONTS = ["Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "WenQuanYi Micro Hei"]
STYLE: Any = {
    "font.family": ["DejaVu Sans", *sorted(set(CJK_FONTS) & set(get_font_names()))],
    "axes.prop_cycle": cycler(color=COLOURS),
    "text.parse_math": False,  # a column may be called $x$
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 4,
    "savefig.dpi": 150,
    # Text stays text in vector files, so that it can be searched and edited. Journals refuse the
    # Type 3 fonts that a PDF would get otherwise.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
LEGEND_LETTER, LEGEND_HANDLE = 0.065, 0.65  # their widths in inches, the handle's with its margins
LEGEND_LINE = 0.18  # the height of a line of a legend, in inches


@contextmanager
def panels(
    path: Path,
    count: int = 1,
    columns: int = 3,
    size: tuple[float, float] = (4.2, 3.2),
    copies: Sequence[str] = (),
) -> Iterator[list[Axes]]:
    """Yield a grid of axes, and save it when the block ends.

    Parameters
    ----------
    path : Path
        Its suffix decides the format.
    count : int
        The number of panels.
    columns : int
        The most panels in one row.
    size : (float, float)
        The width and height of each panel, in inches.
    copies : sequence of str
        The suffixes of further files to write beside it, such as `.pdf`.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still hold the text
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
        yield axes
        for axis in (axis for panel in axes for axis in (panel.xaxis, panel.yaxis)):
            if "log" in axis.get_scale():
                _label_log_axis(axis)
        figure.savefig(path)
        figure.set_layout_engine("none")  # the copies keep that layout, which saves half the time
        for suffix in copies:
            figure.savefig(path.with_suffix(suffix))


def _label_log_axis(axis: Axis) -> None:
    """Write plain numbers, as formulas are switched off, and enough of them on a short range."""
    if isinstance(axis.get_major_locator(), LogLocator):
        low, high = sorted(axis.get_view_interval())
        if high < 10 * low:
            axis.set_major_locator(AutoLocator())
        else:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter("")


def legend_below(panels: Sequence[Axes], title: str | None = None) -> None:
    """Give the panels one legend, in a strip added under the figure, where it covers nothing."""
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure, labels = panels[0].figure, wrapped(entries)
    assert isinstance(figure, Figure)
    letters = max((len(line) for label in labels for line in label.splitlines()), default=0)
    fitting = int(figure.get_figwidth() / (LEGEND_HANDLE + LEGEND_LETTER * letters))
    rows = math.ceil(len(labels) / max(fitting, 1))
    columns = math.ceil(len(labels) / rows)
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE * lines)
    place: Any = "outside lower center"
    figure.legend(entries.values(), labels, loc=place, ncols=columns, title=title, title_fontsize=8)


def wrapped(labels: Iterable[object]) -> list[str]:
    """Break long labels into lines."""
    return [textwrap.fill(str(label), LINE_LETTERS) for label in labels]


def heat_map(
    axes: Axes, values: pd.DataFrame, labels: pd.DataFrame | None = None, top: float | None = None
) -> AxesImage:
    """Draw a frame as cells that darken up to `top`, each with its number or its label."""
    numbers = values.to_numpy(dtype=float)
    image = axes.imshow(numbers, cmap="Blues", aspect="auto", vmax=top)
    darkness = np.asarray(image.norm(numbers))
    for (row, column), number in np.ndenumerate(numbers):
        if np.isfinite(number):
            text = f"{number:.3g}" if labels is None else str(labels.iat[row, column])
            colour = "white" if darkness[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    names = wrapped(values.columns)
    slanted: Any = {"rotation": 30, "ha": "right"} if max(map(len, names)) > 4 else {}
    axes.set_xticks(range(values.shape[1]), names, **slanted)
    axes.set_yticks(range(values.shape[0]), wrapped(values.index))
    axes.set(xlabel=values.columns.name, ylabel=values.index.name)
    axes.grid(False)
    return image
