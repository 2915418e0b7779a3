"""The report of `mtp eval-heldout`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.paired import group_by, mean_score, paired_difference
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.scores import LEVELS
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import GREY, legend_below
from mini_tabpfn.reporting.score_plots import INTERVALS, draw_rows, model_styles

MIN_ROWS_IN_A_BIN = 30  # of the calibration plot; the accuracy of fewer is mostly noise


def write_heldout_report(
    folder: Path, runs: Sequence[EvaluatedRun], scores: pd.DataFrame, pools: list[pd.DataFrame]
) -> None:
    """Write report.md from the results of `Evaluation.heldout` and `Evaluation.pools`."""
    report = Report(folder, "Held-out tasks")
    score_tables.add_runs(report, runs)
    sets, labels = group_by(scores, "tasks"), [run.label for run in runs]
    if len(sets) > 1:
        score_tables.add_transfer_matrix(report, scores, labels)
    for name, rows in sets.items():
        report.heading(f"Unseen tasks of {name}")
        score_tables.add_metric_tables(report, rows, ["model"], show=len(sets) == 1)
        score_tables.add_differences(report, rows, labels, show=len(sets) == 1)
    if pools:
        _add_pools(report, runs, scores, pools)
    report.heading("Calibration")
    _add_calibration(report, scores[scores["model"].isin(labels) | (len({*labels}) == 1)], labels)
    report.bullets(score_tables.NOTES)
    report.save()


def _add_pools(
    report: Report, runs: Sequence[EvaluatedRun], unseen: pd.DataFrame, pools: list[pd.DataFrame]
) -> None:
    """Losses on new rows of each run's training tasks, beside those on unseen tasks."""
    report.heading("A fixed pool of training tasks")
    by_label, priors = {run.label: run for run in runs}, group_by(unseen, "tasks")
    owners = [run.label for run in runs if run.pool]
    recalled = pd.concat(pool.assign(of=label) for pool, label in zip(pools, owners, strict=True))
    sets = {
        "New rows of the training tasks": group_by(recalled, "of"),
        "Unseen tasks": {label: priors[run.prior_label] for label, run in by_label.items()},
    }
    unpooled = [run for run in by_label.values() if not run.pool]
    reference = "no pool" if unpooled else "untrained"
    shown = dict.fromkeys(["trained", reference, "untrained", *score_tables.baseline_names(unseen)])
    excesses = {}
    for title, scores in sets.items():
        rows = {}
        for label, tasks in scores.items():
            run, models = by_label[label], group_by(tasks, "model")
            models |= {"trained": models[label], "untrained": models[run.untrained_label]}
            if unpooled:
                models[reference] = models[_most_like(run, unpooled).label]
            excess = paired_difference(models["trained"], models[reference]) if run.pool else None
            losses = {name: mean_score(models[name]) for name in shown if name in models}
            rows[label] = losses | {"difference": excess}
        table = pd.DataFrame.from_dict(rows, orient="index")
        report.table(table.reset_index(names="run"), f"{title}: loss", show=True)
        excesses[title] = table["difference"].dropna()
    report.text(
        "Pools differ in difficulty, so each difference is from a reference's loss on the same "
        "rows. That is the run without a pool that has the most settings in common, or the "
        "untrained network if every run has a pool."
    )
    labels = list(dict.fromkeys(owners))
    with report.plot("pool", size=(6.4, 1.3 + 0.45 * len(labels))) as (axes,):
        draw_rows(axes, pd.DataFrame(excesses, labels), model_styles(sets, sets))
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_title("Training on a fixed pool of tasks")
        axes.set_xlabel(f"loss minus the reference's ({reference}), in nats")
        legend_below([axes], INTERVALS)


def _most_like(run: EvaluatedRun, others: list[EvaluatedRun]) -> EvaluatedRun:
    return max(others, key=lambda other: len(other.settings.items() & run.settings.items()))


def _add_calibration(report: Report, scores: pd.DataFrame, labels: list[str]) -> None:
    """Stated against observed frequencies, over the query rows of all tasks together."""
    regression, styles = scores["kind"] == "regression", model_styles(scores["model"], labels)
    with report.plot("calibration", regression.nunique(), size=(4.2, 3.6)) as panels:
        for axes, (is_regression, rows) in zip(panels, scores.groupby(regression), strict=True):
            for name, model in group_by(rows, "model").items():
                curve = np.mean(model["curve"].tolist(), axis=0)
                if is_regression:
                    axes.plot(LEVELS, curve, **styles[name])
                else:
                    counts, confidence, right = curve[:, curve[0] * len(model) >= MIN_ROWS_IN_A_BIN]
                    axes.plot(confidence / counts, right / counts, **styles[name])
            axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1, label="ideal")
            if is_regression:
                axes.set(title="Calibration of intervals", xlabel="stated level")
                axes.set_ylabel("share of targets inside")
            else:
                axes.set(title="Calibration of classes", xlabel="confidence", ylabel="accuracy")
        legend_below(panels)
