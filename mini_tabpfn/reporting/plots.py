"""The style and the building blocks of all plots. Matplotlib's global state is left alone."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler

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
}


@contextmanager
def panels(
    path: Path, count: int = 1, columns: int = 3, size: tuple[float, float] = (4.2, 3.2)
) -> Iterator[list[Axes]]:
    """Yield a grid of axes, and save it as a PNG when the block ends.

    Parameters
    ----------
    path : Path
    count : int
        The number of panels.
    columns : int
        The most panels in one row.
    size : (float, float)
        The width and height of each panel, in inches.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still hold the text
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
        yield axes
        for axis in (axis for panel in axes for axis in (panel.xaxis, panel.yaxis)):
            if "log" in axis.get_scale():  # its own labels are formulas, which are switched off
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        figure.savefig(path, dpi=110)


def legend_panel(axes: Axes, source: Axes) -> None:
    """Give a whole panel to another's legend, so that long labels cover no line."""
    handles, labels = source.get_legend_handles_labels()
    axes.legend(handles, _wrapped(labels), loc="upper left")
    axes.axis("off")


def _wrapped(labels: Iterable[object]) -> list[str]:
    return [textwrap.fill(str(label), LINE_LETTERS) for label in labels]


def heat_map(axes: Axes, values: pd.DataFrame, labels: pd.DataFrame | None = None) -> None:
    """Draw a frame as coloured cells, darker for larger, each with its number or its label."""
    numbers = values.to_numpy(dtype=float)
    image = axes.imshow(numbers, cmap="Blues", aspect="auto")
    darkness = np.asarray(image.norm(numbers))
    for (row, column), number in np.ndenumerate(numbers):
        if np.isfinite(number):
            text = f"{number:.3g}" if labels is None else str(labels.iat[row, column])
            colour = "white" if darkness[row, column] > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(values.shape[1]), _wrapped(values.columns), rotation=30, ha="right")
    axes.set_yticks(range(values.shape[0]), _wrapped(values.index))
    axes.set(xlabel=values.columns.name, ylabel=values.index.name)
    axes.grid(False)
