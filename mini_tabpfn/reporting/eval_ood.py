"""The report of `eval-ood`: every shift, with what it changed and what that cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.evaluation.synthetic.heldout import EvaluatedRun, by, difference, gap, mean_of
from mini_tabpfn.evaluation.synthetic.ood import Shift, changed_axes, ood_label
from mini_tabpfn.reporting.eval_heldout import NOTES, add_metric_tables, draw_estimates
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, legend_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OOD_NOTES = [
    "The gap is the loss on the shift minus the loss on held-out tasks of the same kinds. A shift "
    "can be harder in itself, so set the loss beside those of the other models in its row.",
    "Not OOD: the run's own prior can draw every such task. Partly OOD: it can draw some.",
]
Table = dict[str, dict[str, pd.DataFrame]]  # the scores of each task set and model


def write_ood_report(
    folder: Path, entrants: Sequence[EvaluatedRun], shifts: Sequence[Shift], scores: pd.DataFrame
) -> None:
    report = Report(folder, "Shifted priors")
    report.text(f"Runs: {', '.join(entrant.run for entrant in entrants)}")
    report.text(f"The shifts start from the prior {entrants[0].prior_label}.")
    sets = {name: by(rows, "model") for name, rows in by(scores, "tasks").items()}
    runs = {entrant.label: entrant for entrant in entrants}
    baselines = list(scores.loc[scores["run"] == "", "model"].unique())
    tables = {label: _shift_table(run, shifts, sets, baselines) for label, run in runs.items()}
    for label, table in tables.items():
        report.table(table, f"Loss on each shift: {label}", show=True)
    report.bullets(OOD_NOTES)
    with report.plot("gaps", size=(7.5, 1.2 + (0.2 + 0.05 * len(runs)) * len(shifts))) as (axes,):
        _draw_gaps(axes, tables)
    _add_ladders(report, shifts, sets, list(runs))
    report.heading("All scores")
    add_metric_tables(report, scores, ["tasks", "model"], show=False)
    report.bullets(NOTES)
    report.save()


def _shift_table(
    run: EvaluatedRun, shifts: Sequence[Shift], sets: Table, baselines: list[str]
) -> pd.DataFrame:
    def others(models: dict[str, pd.DataFrame]) -> dict[str, float]:
        names = {"untrained": run.untrained_label} | {b: b for b in baselines if b in models}
        return {column: round(models[name]["loss"].mean(), 3) for column, name in names.items()}

    own, heldout = run.checkpoint.prior, sets[run.prior_label][run.label]
    first = {"shift": "held-out", "changes": "", "OOD": "", "loss": mean_of(heldout), "gap": None}
    rows: list[dict[str, Any]] = [first | others(sets[run.prior_label])]
    for shift in shifts:
        shifted = sets[shift.name][run.label]
        row = {"shift": shift.name, "changes": changed_axes(shift.prior, own)}
        row |= {"OOD": ood_label(shift.prior, own)}
        scores = {"loss": mean_of(shifted), "gap": gap(shifted, heldout)}
        rows.append(row | scores | others(sets[shift.name]))
    return pd.DataFrame(rows)


def _draw_gaps(axes: Axes, tables: dict[str, pd.DataFrame]) -> None:
    for number, (label, table) in enumerate(tables.items()):
        rows = table.iloc[1:]
        means, margins = np.transpose([(found.mean, found.margin) for found in rows["gap"]])
        places = np.arange(len(rows)) + 0.6 * ((number + 0.5) / len(tables) - 0.5)
        axes.errorbar(means, places, xerr=margins, fmt="o", elinewidth=0.8, label=label)
    outside = np.any([table["OOD"].iloc[1:] != "not OOD" for table in tables.values()], axis=0)
    axes.set_yticks(range(len(rows)), rows["shift"] + np.where(outside, "", " (not OOD)"))
    axes.invert_yaxis()
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_title("Loss minus held-out loss")
    if len(tables) > 1:
        axes.legend()


def _add_ladders(report: Report, shifts: Sequence[Shift], sets: Table, labels: list[str]) -> None:
    """One panel for each key that several shifts move on its own."""
    steps: dict[str, Table] = defaultdict(dict)
    for shift in shifts:
        if len(shift.changes) == 1 and ":" in shift.name:
            ((key, value),) = shift.changes.items()
            steps[key][value] = sets[shift.name]
    ladders = {key: ladder for key, ladder in steps.items() if len(ladder) > 1}
    if not ladders:
        return
    report.heading("One axis at a time")
    with report.plot("axes", len(ladders) + 1, columns=4, size=(3.4, 2.8)) as (*panels, legend):
        for axes, (key, ladder) in zip(panels, ladders.items(), strict=True):
            losses = pd.DataFrame(
                {
                    step: {name: mean_of(models[name]) for name in models}
                    for step, models in ladder.items()
                }
            ).T.dropna(axis="columns")
            _draw_ladder(axes, losses, labels)
            axes.set(xlabel=key, ylabel="loss")
        legend_panel(legend, panels[0])
    for key, ladder in ladders.items():
        if all("bayes" in models for models in ladder.values()):
            _add_excess(report, key, ladder, labels)


def _add_excess(report: Report, key: str, ladder: Table, labels: list[str]) -> None:
    excess = pd.DataFrame(
        {
            step: {name: difference(rows, models["bayes"]) for name, rows in models.items()}
            for step, models in ladder.items()
        }
    ).T.drop(columns="bayes")
    report.table(excess.reset_index(names=key), f"Excess loss over Bayes by {key}", show=True)
    with report.plot(f"excess_{key}", size=(6, 4)) as (axes,):
        axes.set_yscale("symlog", linthresh=0.01)
        _draw_ladder(axes, excess, labels)
        axes.axhline(0, color="black", linewidth=1)
        axes.set(xlabel=key, title="Loss minus that of the Bayes predictor")
        axes.legend()


def _draw_ladder(axes: Axes, losses: pd.DataFrame, labels: list[str]) -> None:
    """Trained models are solid, with intervals. A model that is far worse leaves the panel."""
    places = range(len(losses))
    for number, (name, column) in enumerate(losses.items()):
        estimates: list[Estimate] = column.tolist()
        style = {"label": name, "color": COLOURS[number % len(COLOURS)]}
        if name in labels:
            draw_estimates(axes, places, estimates, zorder=3, **style)
        else:
            axes.plot(places, [found.mean for found in estimates], "--", linewidth=1, **style)
    means = losses.map(lambda found: found.mean)
    top = min(axes.get_ylim()[1], means[labels].min(axis=1).max() + 1.5)
    axes.set_ylim(max(axes.get_ylim()[0], means.min(axis=None) - 0.2), top)
    axes.set_xticks(places, losses.index)
