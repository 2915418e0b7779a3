"""The tables of scores that the `eval-*` commands and `report` share."""

from collections.abc import Callable, Collection, Sequence

import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.evaluation.paired import group_by, mean_score, paired_difference
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.summaries import loss_table
from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report
from mini_tabpfn.reporting.score_plots import add_transfer_plot
from mini_tabpfn.reporting.text import say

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


def add_runs(report: Report, runs: Sequence[EvaluatedRun]) -> None:
    """Name the runs, and say here and in the terminal which are of an earlier prior version."""
    report.text(f"Runs: {', '.join(run.run for run in runs)}")
    for run in runs:
        if note := run.prior_note:
            report.text(note)
            say(note)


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
    table = against_best(scores, labels)
    report.table(table, f"Loss against {table['model'][0]}, paired on the same tasks", show)


def against_best(
    scores: pd.DataFrame, labels: Collection[str], write: Callable[[Estimate], object] = str
) -> pd.DataFrame:
    """Pair every model with the best of those in `labels`, which comes first.

    Returns
    -------
    DataFrame
        Each `model`, its `loss` and `difference` as `write` puts them, and a `verdict`.
    """
    models = group_by(scores, "model")
    best = min(labels, key=lambda label: models[label]["loss"].mean())
    rows = [{"model": best, "loss": write(mean_score(models[best]))}]
    for name, model in models.items():
        if name != best:
            excess = paired_difference(model, models[best])
            direction = "worse" if excess.mean > 0 else "better"
            rows.append({"model": name, "loss": write(mean_score(model))})
            rows[-1]["difference"] = write(excess)
            rows[-1]["verdict"] = "within noise" if excess.within_noise else direction
    return pd.DataFrame(rows)


def add_transfer_matrix(report: Report, scores: pd.DataFrame, labels: Collection[str]) -> None:
    """Add every model's loss on the tasks of every prior, as a table and as a heat map."""
    losses = loss_table(scores).rename_axis(index="model")
    report.table(losses.reset_index(), "Transfer matrix: loss on the tasks of each prior", True)
    add_transfer_plot(report, losses.map(lambda loss: loss.mean), labels)


def baseline_names(scores: pd.DataFrame) -> list[str]:
    """Return the models that belong to no training run."""
    return list(scores.loc[scores["run"] == "", "model"].unique())
