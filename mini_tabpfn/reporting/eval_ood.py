"""The report of `mtp eval-ood`: every shift, with what it changed and what that cost."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.shifts import Shift, changed_axes, ood_label
from mini_tabpfn.evaluation.synthetic.summaries import group_by, loss_table, mean_score, ood_gap
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.eval_heldout import add_runs
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, legend_panel

OOD_NOTES = [
    "The gap is the loss on the shift minus the loss on held-out tasks of the same kinds. A shift "
    "can be harder in itself, so set the loss beside those of the other models in its row.",
    "Not OOD: the run's own prior can draw every such task. Partly OOD: it can draw some.",
]
MAX_EXCESS_SHOWN = 1.5  # nats above the trained models; a model that is worse leaves the panel


def write_ood_report(
    folder: Path, runs: Sequence[EvaluatedRun], shifts: Sequence[Shift], scores: pd.DataFrame
) -> None:
    """Write report.md from the result of `Evaluation.shifted`."""
    report = Report(folder, "Shifted priors")
    add_runs(report, runs)
    report.text(f"The shifts start from the prior {runs[0].prior_label}.")
    by_label = {run.label: run for run in runs}
    tables = {label: _shift_table(run, shifts, scores) for label, run in by_label.items()}
    for label, table in tables.items():
        report.table(table, f"Loss on each shift: {label}", show=True)
    report.bullets(OOD_NOTES)
    with report.plot("gaps", size=(7.5, 1.2 + (0.2 + 0.05 * len(tables)) * len(shifts))) as (axes,):
        _draw_ood_gaps(axes, tables)
    _add_axis_sweeps(report, shifts, scores, list(tables))
    report.heading("All scores")
    score_tables.add_metric_tables(report, scores, ["tasks", "model"], show=False)
    report.bullets(score_tables.NOTES)
    report.save()


def _shift_table(run: EvaluatedRun, shifts: Sequence[Shift], scores: pd.DataFrame) -> pd.DataFrame:
    """A row for the run's own prior and one for each shift, with the other models' losses."""
    prior, own = run.prior, group_by(group_by(scores, "model")[run.label], "tasks")
    heldout = own[run.prior_label]
    rows: dict[str, tuple] = {run.prior_label: ("held-out", "", "", mean_score(heldout), "")}
    for shift in shifts:
        changes, shifted = changed_axes(shift.prior, prior), own[shift.name]
        loss, gap = mean_score(shifted), ood_gap(shifted, heldout)
        rows[shift.name] = (shift.name, changes, ood_label(shift.prior, prior), loss, gap)
    table = pd.DataFrame(rows.values(), list(rows), ["shift", "changes", "OOD", "loss", "gap"])
    losses = scores.pivot_table("loss", "tasks", "model").round(3)
    return table.assign(untrained=losses[run.untrained_label]).join(
        losses[score_tables.baseline_names(scores)]
    )


def _draw_ood_gaps(axes: Axes, tables: dict[str, pd.DataFrame]) -> None:
    for number, (label, table) in enumerate(tables.items()):
        rows = table.iloc[1:]
        means, margins = np.transpose([(each.mean, each.margin) for each in rows["gap"]])
        places = np.arange(len(rows)) + 0.6 * ((number + 0.5) / len(tables) - 0.5)
        axes.errorbar(means, places, xerr=margins, fmt="o", elinewidth=0.8, label=label)
    outside = np.any([table["OOD"].iloc[1:] != "not OOD" for table in tables.values()], axis=0)
    axes.set_yticks(range(len(rows)), rows["shift"] + np.where(outside, "", " (not OOD)"))
    axes.invert_yaxis()
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_title("Loss minus held-out loss")
    if len(tables) > 1:
        axes.legend()


def _add_axis_sweeps(
    report: Report, shifts: Sequence[Shift], scores: pd.DataFrame, labels: list[str]
) -> None:
    """One panel for each key that several shifts move on its own."""
    parts = defaultdict(list)
    for shift in shifts:
        if len(shift.changes) == 1 and ":" in shift.name:
            ((key, value),) = shift.changes.items()
            parts[key].append(scores[scores["tasks"] == shift.name].assign(tasks=value))
    sweeps = {key: pd.concat(steps) for key, steps in parts.items() if len(steps) > 1}
    if not sweeps:
        return
    report.heading("One axis at a time")
    with report.plot("axes", len(sweeps) + 1, columns=4, size=(3.4, 2.8)) as (*panels, legend):
        for axes, (key, sweep) in zip(panels, sweeps.items(), strict=True):
            _draw_axis_sweep(axes, loss_table(sweep).T, labels)
            axes.set(xlabel=key, ylabel="loss")
        legend_panel(legend, panels[0])
    for key, sweep in sweeps.items():
        if all("bayes" in set(step["model"]) for step in parts[key]):
            _add_excess(report, key, loss_table(sweep, minus="bayes").drop("bayes").T, labels)


def _add_excess(report: Report, key: str, excess: pd.DataFrame, labels: list[str]) -> None:
    report.table(excess.reset_index(names=key), f"Excess loss over Bayes by {key}", show=True)
    with report.plot(f"excess_{key}", size=(6, 4)) as (axes,):
        axes.set_yscale("symlog", linthresh=0.01)
        _draw_axis_sweep(axes, excess, labels)
        axes.axhline(0, color="black", linewidth=1)
        axes.set(xlabel=key, title="Loss minus that of the Bayes predictor")
        axes.legend()


def _draw_axis_sweep(axes: Axes, losses: pd.DataFrame, labels: list[str]) -> None:
    """One line for each column of `losses`. Trained models are solid, and have intervals."""
    places = range(len(losses))
    for number, (name, column) in enumerate(losses.items()):
        style = {"label": name, "color": COLOURS[number % len(COLOURS)]}
        if name in labels:
            score_tables.draw_estimates(axes, places, column, zorder=3, **style)
        else:
            axes.plot(places, [each.mean for each in column], "--", linewidth=1, **style)
    means = losses.map(lambda each: each.mean)
    top = min(axes.get_ylim()[1], means[labels].min(axis=1).max() + MAX_EXCESS_SHOWN)
    axes.set_ylim(max(axes.get_ylim()[0], means.min(axis=None) - 0.2), top)
    axes.set_xticks(places, losses.index)
