"""The curves of training runs: those of one run, and those of a sweep with its seeds averaged.

A history is a run's metrics.csv, with the step as its index.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, legend_below, wrapped
from mini_tabpfn.reporting.score_plots import model_styles, readable

# Each quantity, and the column of metrics.csv that holds it for each set of tasks.
QUANTITIES = {
    "loss, in nats": {
        "train": "train_loss",
        "pool": "pool_loss",
        "held-out": "validation_loss",
        "OOD": "ood_loss",
    },
    "calibration error of classes": {
        "held-out": "calibration_error",
        "OOD": "ood_calibration_error",
    },
    "coverage of 90% intervals": {"held-out": "coverage_90", "OOD": "ood_coverage_90"},
    "error ratio to gradient boosting": {"real tables": "real_error_ratio"},
}
TASKS = {
    "train": {"color": GREY, "marker": ".", "label": "training batches"},
    "pool": {"color": COLOURS[3], "marker": "s", "label": "pool tasks, new rows"},
    "held-out": {"color": COLOURS[0], "marker": "o", "label": "held-out tasks"},
    "OOD": {"color": COLOURS[1], "marker": "^", "label": "shifted (OOD) tasks"},
    "real tables": {"color": COLOURS[2], "marker": "D", "label": "real tables"},
}
BANDS = "A line is the mean over seeds, and its band spans the lowest and the highest seed"
MAX_SETTINGS = 6  # with more, a row of panels for each would be too long a figure
MAX_MARKERS = 20  # on one line
PANEL_SIZE = (3.4, 2.7)


def add_run_curves(report: Report, history: pd.DataFrame) -> None:
    """Add training.png, with a panel for each quantity that the run recorded."""
    _add_by_setting(report, {"": [history]})


def add_sweep_curves(report: Report, histories: dict[str, list[pd.DataFrame]]) -> None:
    """Add curves.png, which overlays the settings, and training.png, which sets them apart."""
    runs = [run for seeds in histories.values() for run in seeds]
    shown = [
        (quantity, tasks, column)
        for quantity, columns in QUANTITIES.items()
        for tasks, column in columns.items()
        if any(column in run for run in runs)
    ]
    styles = model_styles(histories, histories)
    with report.plot("curves", len(shown), size=PANEL_SIZE) as panels:
        for axes, (quantity, tasks, column) in zip(panels, shown, strict=True):
            for label, seeds in histories.items():
                _draw_seeds(axes, seeds, column, styles[label])
            _label(axes, quantity)
            axes.set_title(TASKS[tasks]["label"][0].upper() + TASKS[tasks]["label"][1:])
        legend_below(panels, BANDS if len(runs) > len(histories) else None)
    report.text("The held-out and the shifted tasks of a run come from its own prior and seed.")
    if len(histories) <= MAX_SETTINGS:
        _add_by_setting(report, histories)


def _add_by_setting(report: Report, histories: dict[str, list[pd.DataFrame]]) -> None:
    """A row of panels for each setting, and a column on one scale for each quantity."""
    runs = [run for seeds in histories.values() for run in seeds]
    recorded = {column for run in runs for column in run}
    shown = [quantity for quantity, columns in QUANTITIES.items() if recorded & {*columns.values()}]
    if not shown:
        return
    size = PANEL_SIZE if len(shown) > 1 else (5.5, 3.2)
    with report.plot("training", len(shown) * len(histories), len(shown), size) as panels:
        for row, (label, seeds) in enumerate(histories.items()):
            own = panels[row * len(shown) :]
            own[0].set_title(wrapped([readable(label)])[0])
            for axes, first, quantity in zip(own, panels, shown, strict=False):
                if row:
                    axes.sharey(first)
                for tasks, column in QUANTITIES[quantity].items():
                    _draw_seeds(axes, seeds, column, TASKS[tasks])
                _label(axes, quantity)
        legend_below(panels, BANDS if len(runs) > len(histories) else None)


def _label(axes: Axes, quantity: str) -> None:
    axes.set(xlabel="training step", ylabel=quantity)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    if "coverage_90" in QUANTITIES[quantity].values():
        axes.axhline(0.9, color="black", linestyle=":", linewidth=1, label="ideal coverage")


def _draw_seeds(
    axes: Axes, seeds: Sequence[pd.DataFrame], column: str, style: dict[str, Any]
) -> None:
    if curves := [run[column] for run in seeds if column in run]:
        curve = over_seeds(curves)
        every = 1 + len(curve) // MAX_MARKERS
        axes.plot(curve["mean"], markersize=3, markevery=every, linewidth=1.3, **style)
        if len(curves) > 1:
            band = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
            axes.fill_between(curve.index, curve["min"], curve["max"], **band)


def over_seeds(curves: Sequence[pd.Series]) -> pd.DataFrame:
    """Return the `mean`, `min` and `max` of curves, at the steps that all of them span.

    Under a time budget, seeds validate at different steps. Each is interpolated at the others'. The
    mean ends with the shortest run, as it would otherwise jump where a seed drops out.
    """
    table = pd.concat([curve.dropna() for curve in curves], axis=1, ignore_index=True).sort_index()
    table = table.interpolate("index", limit_area="inside").dropna()
    table = table.replace([np.inf, -np.inf], np.nan)
    means = table.mean(axis=1, skipna=False)
    return pd.DataFrame({"mean": means, "min": table.min(axis=1), "max": table.max(axis=1)})
