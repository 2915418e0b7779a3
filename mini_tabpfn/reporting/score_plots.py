"""How figures name models, tell them apart, and draw their scores with intervals.

A table of `Estimate`s has one column for each model. Tables in reports keep the keys as they are
typed, such as `prior.function=linear`; figures put them into words.
"""

import re
from collections.abc import Collection, Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, heat_map, wrapped
from mini_tabpfn.reporting.text import as_text

Styles = dict[str, dict[str, Any]]  # the arguments of `Axes.plot`, by model

NAMES = {
    "mean": "mean baseline",
    "linear": "linear model",
    "mlp": "per-task MLP",
    "tabnet": "TabNet",
    "bayes": "Bayes predictor",
}
SECTION = re.compile(r"^(model|prior|train)(\.|$)")
INTERVALS = "Means with 95% intervals over tasks, and over seeds where there are several"
MARKERS = "os^DvPX"  # seven, beside eight colours, so that 56 models all differ
NO_LINE: dict[str, Any] = {"linestyle": "none"}
MAX_TRANSFER_EXCESS = 1.0  # nats; the colours end here, so that one bad cell does not pale the rest


def readable(label: str) -> str:
    """Put a label into words: `model=plain train.task_pool=4` becomes `plain, task pool: 4`."""
    parts = []
    for word in re.split(r" (?=[\w.]+=)", as_text(label)):
        key, is_setting, value = word.partition("=")
        if is_setting or SECTION.match(key):
            key = re.sub(r"[._]", " ", SECTION.sub("", key))
        value = "none" if value == "null" else value
        parts.append(": ".join(filter(None, [key.replace("_", " "), value])) or word)
    return ", ".join(parts).replace("untrained, ", "untrained ")


def model_name(model: str) -> str:
    """Return what figures call a baseline, or a run by its label."""
    return NAMES.get(model, readable(model))


def model_styles(models: Iterable[str], trained: Collection[str]) -> Styles:
    """Give each model a colour and a marker. Those that were not trained are dashed and hollow."""
    styles = {}
    for model, colour, marker in zip(dict.fromkeys(models), cycle(COLOURS), cycle(MARKERS)):
        style = {"label": model_name(model), "color": colour, "marker": marker}
        faint = {"linestyle": "--", "linewidth": 1, "markerfacecolor": "white"}
        styles[model] = style | ({"zorder": 3} if model in trained else faint)
    return styles


def draw_rows(axes: Axes, table: pd.DataFrame, styles: Styles, top: float = np.inf) -> None:
    """Draw a table of `Estimate`s row by row, from the top down, as points with error bars."""
    for number, (model, column) in enumerate(table.items()):
        means, margins = _unpacked(column)
        places, style = _side_by_side(table, number), styles[str(model)] | NO_LINE
        axes.errorbar(means, places, xerr=margins, elinewidth=0.8, **style)
        _mark_beyond(axes, np.where(means > top, top, np.nan), places, ">", style)
    axes.set_xlim(_limits(axes.get_xlim(), table, top))
    axes.set_yticks(range(len(table)), wrapped(map(readable, table.index)))
    axes.set_yticks(np.arange(len(table)) + 0.5, minor=True)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=7)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(False, axis="y")
    axes.grid(True, axis="y", which="minor")


def draw_line(axes: Axes, table: pd.DataFrame, styles: Styles, top: float, joined: bool) -> None:
    """Draw a table of `Estimate`s from left to right: as lines with bands, or else as points."""
    for number, (model, column) in enumerate(table.items()):
        (means, margins), style = _unpacked(column), styles[str(model)]
        places = np.arange(len(table)) if joined else _side_by_side(table, number)
        if joined:
            axes.plot(places, means, **style)
            band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            axes.fill_between(places, means - margins, means + margins, **band)
        else:
            axes.errorbar(places, means, margins, elinewidth=0.8, **style | NO_LINE)
        _mark_beyond(axes, places, np.where(means > top, top, np.nan), "^", style)
    axes.set_ylim(_limits(axes.get_ylim(), table, top))
    axes.set_xticks(range(len(table)), [readable(value) for value in table.index])


def _unpacked(estimates: Iterable[object]) -> np.ndarray:
    """The means and the margins. A cell that holds no `Estimate` has neither."""
    pairs = [(e.mean, e.margin) if isinstance(e, Estimate) else (np.nan,) * 2 for e in estimates]
    return np.reshape(pairs, (-1, 2)).T


def _side_by_side(table: pd.DataFrame, number: int) -> np.ndarray:
    return np.arange(len(table)) + 0.75 * ((number + 0.5) / table.shape[1] - 0.5)


def _mark_beyond(axes: Axes, x: np.ndarray, y: np.ndarray, arrow: str, style: dict) -> None:
    """A mean that lies off the scale leaves an arrowhead at the edge, with a key in the legend."""
    if np.isfinite(x + y).any():
        axes.plot(x, y, arrow, color=style["color"], markersize=7, clip_on=False)
        axes.plot([], [], arrow, color="black", markersize=7, label="off the scale")


def _limits(limits: tuple[float, float], table: pd.DataFrame, top: float) -> tuple[float, float]:
    """End an axis at `top` at most. A very wide interval does not stretch its other end either."""
    means = _unpacked(table.to_numpy().flat)[0]
    lowest = means[np.isfinite(means)].min(initial=np.inf)
    if not lowest < top < limits[1]:
        return limits
    return max(limits[0], lowest - (top - lowest) / 5), top


def add_transfer_plot(report: Report, losses: pd.DataFrame, trained: Collection[str]) -> None:
    """Draw each model's loss (rows) on each prior (columns), coloured within its column."""
    losses = losses.rename(index=model_name, columns=readable).rename_axis(index=None)
    excess = (losses - losses.min()).rename_axis(columns="tested on")
    top = min(np.nan_to_num(excess.max(axis=None)), MAX_TRANSFER_EXCESS) or MAX_TRANSFER_EXCESS
    size = (3.8 + 0.8 * losses.shape[1], max(3.2, 1.6 + 0.32 * len(losses)))
    with report.plot("transfer", size=size) as (axes,):
        image = heat_map(axes, excess, losses.map("{:.3f}".format), top)
        axes.axhline(len(set(trained)) - 0.5, color="white", linewidth=4)
        axes.set(title="Loss on each prior, in nats", ylabel="training runs, then baselines")
        extend = "max" if (excess > top).any(axis=None) else "neither"
        axes.figure.colorbar(image, label="loss above the column's lowest", extend=extend)
