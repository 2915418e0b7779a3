"""The report of `mtp report`: the settings in which runs differ, and what those changed."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.paired import mean_score
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.curves import add_sweep_curves
from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report
from mini_tabpfn.reporting.plots import heat_map
from mini_tabpfn.reporting.score_plots import readable
from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.run_folders.settings import label_of
from mini_tabpfn.training.outcome import tasks_skipped

NOTES = [
    "Validation loss is the lowest of each run, on tasks that depend on its prior, that prior's "
    "version and its seed. Its 95% interval is over seeds.",
    "Common loss is that of best.pt on held-out tasks which are the same for all runs, drawn in "
    "equal parts from their priors. Its intervals and differences cover tasks and seeds.",
    "Skipped tasks were too large for the budget train.shard_work. Both counts are per run.",
    CAUSAL_NOTE,
]
ONE_SEED = (
    "Some settings have one run only, so their intervals leave out the noise between seeds. "
    "Sweep seed.run=0,1,2 to measure it."
)


def start_report(folder: Path, listing: list[dict[str, object]]) -> Report:
    """Begin the report with the table of all runs, usable or not."""
    report = Report(folder, "Runs compared")
    report.table(pd.DataFrame(listing).dropna(axis="columns", how="all"), "Runs", show=True)
    return report


def add_comparison(
    report: Report, runs: list[EvaluatedRun], curves: dict[Path, pd.DataFrame], scores: pd.DataFrame
) -> None:
    """Compare training runs by their settings.

    Parameters
    ----------
    report : Report
    runs : list of EvaluatedRun
    curves : dict of Path to DataFrame
        The metrics by step of each run, by its folder.
    scores : DataFrame
        The result of `Evaluation.heldout`.
    """
    settings = {run.label: run.settings for run in runs}
    histories = {key: [curves[Path(r.run)] for r in runs if r.label == key] for key in settings}
    groups = [[Run.read(Path(r.run)).manifest for r in runs if r.label == key] for key in settings]
    lowest = [[_best_loss(manifest) for manifest in group] for group in groups]
    table = pd.DataFrame(list(settings.values()))
    table["seeds"] = [len(losses) for losses in lowest]
    table["validation loss"] = [estimate(losses) for losses in lowest]
    table["common loss"] = [mean_score(scores[scores["model"] == label]) for label in settings]
    table["tasks seen"] = [round(fmean(each["tasks_seen"] for each in group)) for group in groups]
    table["skipped"] = [round(fmean(map(tasks_skipped, group))) for group in groups]
    report.table(table, "Means by setting", show=True)
    score_tables.add_differences(report, scores, list(settings), show=True)
    report.bullets([*NOTES, ONE_SEED] if table["seeds"].min() == 1 else NOTES)
    if len(keys := list(runs[0].settings)) > 1:
        _add_heat_maps(report, table, keys)
    if scores["tasks"].nunique() > 1:
        score_tables.add_transfer_matrix(report, scores, settings)

    report.heading("Curves")
    add_sweep_curves(report, histories)


def _best_loss(manifest: dict[str, Any]) -> float:
    """From the manifest, since a resumed run's curve may begin on an earlier prior's tasks."""
    loss = manifest.get("best_validation_loss")
    return math.nan if loss is None else loss


def _add_heat_maps(report: Report, table: pd.DataFrame, keys: list[str]) -> None:
    """The last key goes across. Further keys share the rows, so that nothing is averaged away."""
    table = table.assign(row=[label_of(row) for row in table[keys[:-1]].to_dict("records")])
    rows, columns = table["row"].unique(), table[keys[-1]].unique()
    size = (3 + 0.7 * len(columns), 1.6 + 0.35 * len(rows))
    with report.plot("heat_map", 2, size=size) as panels:
        for axes, metric in zip(panels, ("validation loss", "common loss"), strict=True):
            means = table.assign(mean=[found.mean for found in table[metric]])
            grid = means.pivot(index="row", columns=keys[-1], values="mean").loc[rows, columns]
            grid = grid.rename(index=readable, columns={"null": "none"})
            grid = grid.rename_axis(index=None, columns=readable(keys[-1]))
            heat_map(axes, grid, grid.map("{:.3f}".format))
            axes.set_title(f"{metric.capitalize()}; lighter is lower")
