"""The report of `mtp eval-heldout`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.scores import LEVELS
from mini_tabpfn.evaluation.synthetic.summaries import group_by, mean_score, paired_difference
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY
from mini_tabpfn.reporting.text import say

MIN_ROWS_IN_A_BIN = 30  # of the calibration plot; the accuracy of fewer is mostly noise


def write_heldout_report(
    folder: Path, runs: Sequence[EvaluatedRun], scores: pd.DataFrame, pools: list[pd.DataFrame]
) -> None:
    """Write report.md from the results of `Evaluation.heldout` and `Evaluation.pools`."""
    report = Report(folder, "Held-out tasks")
    add_runs(report, runs)
    sets, labels = group_by(scores, "tasks"), [run.label for run in runs]
    if len(sets) > 1:
        score_tables.add_transfer_matrix(report, scores)
    for name, rows in sets.items():
        report.heading(f"Unseen tasks of {name}")
        score_tables.add_metric_tables(report, rows, ["model"], show=len(sets) == 1)
        score_tables.add_differences(report, rows, labels, show=len(sets) == 1)
    if pools:
        _add_pools(report, {run.label: run for run in runs}, scores, pd.concat(pools))
    report.heading("Calibration")
    _add_calibration(report, scores[scores["model"].isin(labels) | (len(set(labels)) == 1)])
    report.bullets(score_tables.NOTES)
    report.save()


def add_runs(report: Report, runs: Sequence[EvaluatedRun]) -> None:
    """Name the runs, and say here and in the terminal which are of an earlier prior version."""
    report.text(f"Runs: {', '.join(run.run for run in runs)}")
    for run in runs:
        if note := run.prior_note:
            report.text(note)
            say(note)


def _add_pools(
    report: Report, runs: dict[str, EvaluatedRun], unseen: pd.DataFrame, pools: pd.DataFrame
) -> None:
    """Losses on new rows of each run's training tasks, beside those on unseen tasks."""
    report.heading("A fixed pool of training tasks")
    scores = group_by(pd.concat([unseen, pools]), "tasks")
    sets = {
        "New rows of the training tasks": {r: r.pool_label for r in runs.values() if r.pool},
        "Unseen tasks": {r: r.prior_label for r in runs.values()},
    }
    baselines = score_tables.baseline_names(unseen)
    # Pools differ in difficulty. A run without a pool shows how much, so it is the reference.
    reference = next((label for label, run in runs.items() if not run.pool), "untrained")
    with report.plot("pool", size=(max(6, 1.5 * len(runs)), 3.6)) as (axes,):
        for colour, (title, names) in zip(COLOURS, sets.items(), strict=False):
            table, excesses = [], []
            for run, name in names.items():
                models = group_by(scores[name], "model")
                models |= {"trained": models[run.label], "untrained": models[run.untrained_label]}
                shown = dict.fromkeys(["trained", reference, "untrained", *baselines])
                table.append({"run": run.label} | {m: mean_score(models[m]) for m in shown})
                excesses.append(paired_difference(models["trained"], models[reference]))
            report.table(pd.DataFrame(table), f"{title}: loss", show=True)
            places = [list(runs).index(run.label) for run in names]
            score_tables.draw_estimates(axes, places, excesses, label=title, color=colour)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set_xticks(range(len(runs)), [label.replace(" ", "\n") for label in runs], size=8)
        axes.set_title(f"Loss minus that of {reference} on the same rows")
        axes.legend(loc="upper right")


def _add_calibration(report: Report, scores: pd.DataFrame) -> None:
    """Stated against observed frequencies, over the query rows of all tasks together."""
    regression = scores["kind"] == "regression"
    with report.plot("calibration", regression.nunique()) as panels:
        for axes, (is_regression, rows) in zip(panels, scores.groupby(regression), strict=True):
            for name, model in group_by(rows, "model").items():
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
