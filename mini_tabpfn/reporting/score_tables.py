"""The tables of scores on synthetic tasks that `eval-heldout`, `eval-ood` and `report` share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.evaluation.synthetic.summaries import (
    group_by,
    loss_table,
    mean_score,
    paired_difference,
)
from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report
from mini_tabpfn.reporting.plots import heat_map

CLASS_METRICS = {"log_loss": "log loss", "accuracy": "accuracy", "auc": "AUC", "ece": "ECE"}
REGRESSION_METRICS = {
    "loss": "log loss",
    "crps": "CRPS",
    "mse": "MSE",
    "mae": "MAE",
    "r2": "R²",
    "coverage_90": "90% coverage",
}
NOTES = [
    "Each figure is a mean over tasks with its 95% interval, which also covers seeds where "
    "several runs share their settings. metrics.csv has every task's scores.",
    "Loss is the negative log-likelihood of the query targets; lower is better. Regression "
    "scores are in standard deviations of the context's targets.",
    "ECE is the expected calibration error of one task. With few query rows even perfect "
    "probabilities have some, so compare it between models.",
    "Baselines are fitted to each task's context alone; untrained is the network of step 0.",
    CAUSAL_NOTE,
]


def add_metric_tables(report: Report, scores: pd.DataFrame, keys: list[str], show: bool) -> None:
    """Add tables for classification and regression, with a row for each group of `keys`."""
    regression = scores["kind"] == "regression"
    for title, rows, metrics in [
        ("Classification", scores[~regression], CLASS_METRICS),
        ("Regression", scores[regression], REGRESSION_METRICS),
    ]:
        table = [
            dict(zip(keys, names, strict=True))
            | {heading: mean_score(group, metric) for metric, heading in metrics.items()}
            for names, group in rows.groupby(keys, sort=False)
        ]
        if table:
            count = f", {rows['task_id'].nunique()} tasks" if keys == ["model"] else ""
            report.table(pd.DataFrame(table), title + count, show)


def add_differences(report: Report, scores: pd.DataFrame, labels: list[str], show: bool) -> None:
    """Add a table of every model's loss against the best of the trained models in `labels`."""
    models = group_by(scores, "model")
    best = min(labels, key=lambda label: models[label]["loss"].mean())
    rows = [{"model": best, "loss": mean_score(models[best])}]
    for name, model in models.items():
        if name != best:
            excess = paired_difference(model, models[best])
            direction = "worse" if excess.mean > 0 else "better"
            rows.append({"model": name, "loss": mean_score(model), "difference": excess})
            rows[-1]["verdict"] = "within noise" if excess.within_noise else direction
    report.table(pd.DataFrame(rows), f"Loss against {best}, paired on the same tasks", show)


def add_transfer_matrix(report: Report, scores: pd.DataFrame) -> None:
    """Add every model's loss on the tasks of every prior, as a table and as a heat map."""
    losses = loss_table(scores).rename_axis(index="model", columns="tested on")
    report.table(losses.reset_index(), "Transfer matrix: loss on the tasks of each prior", True)
    means = losses.map(lambda loss: loss.mean)
    size = (4 + 0.8 * means.shape[1], 1.8 + 0.28 * len(means))
    with report.plot("transfer", size=size) as (axes,):
        # By rank within a column, since priors differ in difficulty and one model can be far off.
        heat_map(axes, means.rank(), means.map("{:.3f}".format))
        axes.set_title("Loss; lighter is better within a column")


def draw_estimates(axes: Axes, places: ArrayLike, means: Iterable[Estimate], **style: Any) -> None:
    """Plot means, with their confidence intervals as error bars."""
    values, margins = np.transpose([(each.mean, each.margin) for each in means])
    axes.errorbar(places, values, margins, marker="o", elinewidth=0.8, **style)


def baseline_names(scores: pd.DataFrame) -> list[str]:
    """Return the models that belong to no training run."""
    return list(scores.loc[scores["run"] == "", "model"].unique())
