"""The report of `eval-heldout`, whose tables `eval-ood` and `report` share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.evaluation.synthetic.heldout import EvaluatedRun, by, difference, mean_of
from mini_tabpfn.evaluation.synthetic.scores import LEVELS
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, heat_map
from mini_tabpfn.reporting.train import CAUSAL_NOTE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
MIN_ROWS_IN_A_BIN = 30


def write_heldout_report(
    folder: Path, entrants: Sequence[EvaluatedRun], scores: pd.DataFrame, pools: list[pd.DataFrame]
) -> None:
    report = Report(folder, "Held-out tasks")
    report.text(f"Runs: {', '.join(entrant.run for entrant in entrants)}")
    sets, labels = by(scores, "tasks"), [entrant.label for entrant in entrants]
    if len(sets) > 1:
        add_transfer_matrix(report, scores)
    for name, rows in sets.items():
        report.heading(f"Unseen tasks of {name}")
        add_metric_tables(report, rows, ["model"], show=len(sets) == 1)
        add_differences(report, rows, labels, show=len(sets) == 1)
    if pools:
        _add_pools(report, entrants, scores, pd.concat(pools))
    report.heading("Calibration")
    _add_calibration(report, scores[scores["model"].isin(labels) | (len(set(labels)) == 1)])
    report.bullets(NOTES)
    report.save()


def add_metric_tables(report: Report, scores: pd.DataFrame, keys: list[str], show: bool) -> None:
    regression = scores["kind"] == "regression"
    for title, rows, metrics in [
        ("Classification", scores[~regression], CLASS_METRICS),
        ("Regression", scores[regression], REGRESSION_METRICS),
    ]:
        table = [
            dict(zip(keys, names, strict=True))
            | {heading: mean_of(group, metric) for metric, heading in metrics.items()}
            for names, group in rows.groupby(keys, sort=False)
        ]
        if table:
            count = f", {rows['task_id'].nunique()} tasks" if keys == ["model"] else ""
            report.table(pd.DataFrame(table), title + count, show)


def add_differences(report: Report, scores: pd.DataFrame, labels: list[str], show: bool) -> None:
    """Every model against the best of the trained ones."""
    models = by(scores, "model")
    best = min(labels, key=lambda label: models[label]["loss"].mean())
    rows = [{"model": best, "loss": mean_of(models[best])}]
    for name, model in models.items():
        if name != best:
            loss = difference(model, models[best])
            rows.append({"model": name, "loss": mean_of(model), "difference": loss})
            rows[-1]["verdict"] = verdict(loss)
    report.table(pd.DataFrame(rows), f"Loss against {best}, paired on the same tasks", show)


def verdict(loss: Estimate) -> str:
    return "within noise" if loss.within_noise else "worse" if loss.mean > 0 else "better"


def add_transfer_matrix(report: Report, scores: pd.DataFrame) -> None:
    losses = pd.DataFrame(
        {
            name: {model: mean_of(rows) for model, rows in by(tasks, "model").items()}
            for name, tasks in by(scores, "tasks").items()
        }
    ).rename_axis(index="model", columns="tested on")
    report.table(losses.reset_index(), "Transfer matrix: loss on the tasks of each prior", True)
    means = losses.map(lambda loss: loss.mean)
    size = (4 + 0.8 * means.shape[1], 1.8 + 0.28 * len(means))
    with report.plot("transfer", size=size) as (axes,):
        # By rank within a column, since priors differ in difficulty and one model can be far off.
        heat_map(axes, means.rank(), means.map("{:.3f}".format))
        axes.set_title("Loss; lighter is better within a column")


def _add_pools(
    report: Report, entrants: Sequence[EvaluatedRun], unseen: pd.DataFrame, pools: pd.DataFrame
) -> None:
    report.heading("A fixed pool of training tasks")
    runs = {entrant.label: entrant for entrant in entrants}
    scores = by(pd.concat([unseen, pools]), "tasks")
    sets = {
        "New rows of the training tasks": {e: e.pool_label for e in runs.values() if e.pool},
        "Unseen tasks": {e: e.prior_label for e in runs.values()},
    }
    baselines = list(unseen.loc[unseen["run"] == "", "model"].unique())
    # Pools differ in difficulty. A run that has no pool is the closest thing to hold them against.
    yardstick = next((label for label, run in runs.items() if not run.pool), "untrained")
    with report.plot("pool", size=(max(6, 1.5 * len(runs)), 3.6)) as (axes,):
        for colour, (title, names) in zip(COLOURS, sets.items(), strict=False):
            table, excesses = [], []
            for run, name in names.items():
                models = by(scores[name], "model")
                models |= {"trained": models[run.label], "untrained": models[run.untrained_label]}
                shown = dict.fromkeys(["trained", yardstick, "untrained", *baselines])
                table.append({"run": run.label} | {m: mean_of(models[m]) for m in shown})
                excesses.append(difference(models["trained"], models[yardstick]))
            report.table(pd.DataFrame(table), f"{title}: loss", show=True)
            places = [list(runs).index(run.label) for run in names]
            draw_estimates(axes, places, excesses, label=title, color=colour)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set_xticks(range(len(runs)), [label.replace(" ", "\n") for label in runs], size=8)
        axes.set_title(f"Loss minus that of {yardstick} on the same rows")
        axes.legend(loc="upper right")


def draw_estimates(
    axes: Axes, places: Sequence[float], estimates: Sequence[Estimate], **style: Any
) -> None:
    means, margins = np.transpose([(found.mean, found.margin) for found in estimates])
    axes.errorbar(places, means, margins, marker="o", elinewidth=0.8, **style)


def _add_calibration(report: Report, scores: pd.DataFrame) -> None:
    """Over the query rows of all tasks together."""
    regression = scores["kind"] == "regression"
    with report.plot("calibration", regression.nunique()) as panels:
        for axes, (is_regression, rows) in zip(panels, scores.groupby(regression), strict=True):
            for name, model in by(rows, "model").items():
                curve = np.mean(model["curve"].tolist(), axis=0)
                if is_regression:
                    axes.plot(LEVELS, curve, ".-", label=name)
                else:
                    counts, confidence, right = curve[:, curve[0] * len(model) >= MIN_ROWS_IN_A_BIN]
                    axes.plot(confidence / counts, right / counts, ".-", label=name)
            axes.axline((0.5, 0.5), slope=1, color="black", linestyle=":", linewidth=1)
            if is_regression:
                axes.set(title="Intervals", xlabel="stated level", ylabel="share of targets inside")
            else:
                axes.set(title="Classes", xlabel="stated confidence", ylabel="share right")
            axes.legend()
