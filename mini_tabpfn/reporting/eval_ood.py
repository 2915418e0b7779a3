"""The report of `mtp eval-ood`: every shift, with what it changed and what that cost."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.paired import group_by, mean_score
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.shifts import Shift, changed_axes, ood_label
from mini_tabpfn.evaluation.synthetic.summaries import loss_table, ood_gap
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import GREY, legend_below
from mini_tabpfn.reporting.score_plots import (
    INTERVALS,
    Styles,
    draw_line,
    draw_rows,
    model_name,
    model_styles,
    readable,
)

OOD_NOTES = [
    "The gap is the loss on the shift minus the loss on held-out tasks of the same kinds. A shift "
    "can be harder in itself, so set the loss beside those of the other models in its row.",
    "Not OOD: the run's own prior can draw every such task. Partly OOD: it can draw some.",
]
MAX_EXCESS_SHOWN = 1.5  # nats above the trained models; a model that is worse leaves the panel
HELD_OUT, SHADE = "held-out", "#F3EFE0"
AXIS_TITLES = {
    "missing": "share of missing cells",
    "distance": "distance of the queries, in standard deviations",
}


def write_ood_report(
    folder: Path, runs: Sequence[EvaluatedRun], shifts: Sequence[Shift], scores: pd.DataFrame
) -> None:
    """Write report.md from the result of `Evaluation.shifted`."""
    report = Report(folder, "Shifted priors")
    score_tables.add_runs(report, runs)
    report.text(f"The shifts start from the prior {runs[0].prior_label}.")
    by_label = {run.label: run for run in runs}
    tables = {label: _shift_table(run, shifts, scores) for label, run in by_label.items()}
    for label, table in tables.items():
        report.table(table, f"Loss on each shift: {label}", show=True)
    report.bullets(OOD_NOTES)
    seen = {s.name for s in shifts if all(t["OOD"][s.name] == "not OOD" for t in tables.values())}
    styles = model_styles(scores["model"], by_label)
    _add_gaps(report, runs, shifts, scores, styles, seen)
    _add_axis_sweeps(report, shifts, scores, styles, list(by_label), seen)
    report.heading("All scores")
    score_tables.add_metric_tables(report, scores, ["tasks", "model"], show=False)
    report.bullets(score_tables.NOTES)
    report.save()


def _shift_table(run: EvaluatedRun, shifts: Sequence[Shift], scores: pd.DataFrame) -> pd.DataFrame:
    """A row for the run's own prior and one for each shift, with the other models' losses."""
    prior, own = run.prior, group_by(group_by(scores, "model")[run.label], "tasks")
    heldout = own[run.prior_label]
    rows: dict[str, tuple] = {run.prior_label: (HELD_OUT, "", "", mean_score(heldout), "")}
    for shift in shifts:
        changes, shifted = changed_axes(shift.prior, prior), own[shift.name]
        loss, gap = mean_score(shifted), ood_gap(shifted, heldout)
        rows[shift.name] = (shift.name, changes, ood_label(shift.prior, prior), loss, gap)
    table = pd.DataFrame(rows.values(), list(rows), ["shift", "changes", "OOD", "loss", "gap"])
    table.insert(3, "tasks", scores.groupby("tasks")["task_id"].nunique())
    losses = scores.pivot_table("loss", "tasks", "model").round(3)
    return table.assign(untrained=losses[run.untrained_label]).join(
        losses[score_tables.baseline_names(scores)]
    )


def _add_gaps(
    report: Report,
    runs: Sequence[EvaluatedRun],
    shifts: Sequence[Shift],
    scores: pd.DataFrame,
    styles: Styles,
    seen: set[str],
) -> None:
    """Every model's loss and gap on every shift. Those named in `seen` are not OOD."""
    priors = {run.untrained_label: run.prior_label for run in reversed(runs)}
    priors |= {run.label: run.prior_label for run in runs}
    losses, gaps = {}, {}
    for model, rows in group_by(scores, "model").items():
        sets = group_by(rows, "tasks")
        heldout = sets.get(priors.get(model, runs[0].prior_label), rows[:0])
        shifted = {
            shift.name + " (not OOD)" * (shift.name in seen): sets.get(shift.name, rows[:0])
            for shift in shifts
        }
        losses[model] = {name: mean_score(s) for name, s in ({HELD_OUT: heldout} | shifted).items()}
        gaps[model] = {HELD_OUT: estimate([])} | {
            n: ood_gap(s, heldout) for n, s in shifted.items()
        }
    size = (4.8, 1 + (0.12 + 0.07 * len(styles)) * (len(shifts) + 1))
    with report.plot("gaps", 2, size=size) as (left, right):
        for axes, table in [(left, pd.DataFrame(losses)), (right, pd.DataFrame(gaps))]:
            draw_rows(axes, table, styles, _highest_shown(table, [run.label for run in runs]))
        right.axvline(0, color=GREY, linewidth=1)
        right.tick_params(labelleft=False)
        left.set(title="Loss on each shift", xlabel="loss, in nats")
        right.set(title="OOD gap", xlabel="loss minus the model's held-out loss, in nats")
        legend_below([left], INTERVALS)


def _highest_shown(losses: pd.DataFrame, labels: list[str]) -> float:
    """One model that is far off must not squeeze the others together."""
    best = losses[labels].map(lambda each: each.mean).min(axis=1)
    return best[np.isfinite(best)].max() + MAX_EXCESS_SHOWN


def _add_axis_sweeps(
    report: Report,
    shifts: Sequence[Shift],
    scores: pd.DataFrame,
    styles: Styles,
    labels: list[str],
    seen: set[str],
) -> None:
    """One panel for each key that several shifts move on its own."""
    names: dict[str, dict[str, str]] = defaultdict(dict)  # of the shifts, by key and value
    for shift in shifts:
        if len(shift.changes) == 1 and ":" in shift.name:
            ((key, value),) = shift.changes.items()
            names[key][value] = shift.name
    sets = group_by(scores, "tasks")
    sweeps = {
        key: pd.concat(sets[name].assign(tasks=value) for value, name in steps.items())
        for key, steps in names.items()
        if len(steps) > 1
    }
    if not sweeps:
        return
    report.heading("One axis at a time")
    inside = {key: [name in seen for name in names[key].values()] for key in sweeps}
    size = (3.4, 2.7) if len(sweeps) > 1 else (5.5, 3.4)
    with report.plot("axes", len(sweeps), size=size) as panels:
        for axes, (key, sweep) in zip(panels, sweeps.items(), strict=True):
            losses = loss_table(sweep).T
            _draw_axis_sweep(axes, key, losses, styles, inside[key], _highest_shown(losses, labels))
            axes.set_ylabel("loss, in nats")
        legend_below(panels, INTERVALS)
    for key, sweep in sweeps.items():
        if all("bayes" in set(step["model"]) for step in group_by(sweep, "tasks").values()):
            excess = loss_table(sweep, minus="bayes").drop("bayes").T
            _add_excess(report, key, excess, styles, inside[key], _highest_shown(excess, labels))


def _add_excess(
    report: Report, key: str, excess: pd.DataFrame, styles: Styles, inside: list[bool], top: float
) -> None:
    """The same lines twice: from zero, and on a log scale, which shows how fast they near it."""
    report.table(excess.reset_index(names=key), f"Excess loss over Bayes by {key}", show=True)
    means = excess.map(lambda each: each.mean).to_numpy()
    positive = means[np.isfinite(means) & (means > 0)]
    with report.plot(f"excess_{key}", 2 if positive.size else 1, size=(4.4, 3.4)) as panels:
        _draw_axis_sweep(panels[0], key, excess, styles, inside, top)
        panels[0].axhline(0, color="black", linewidth=1, label=model_name("bayes"))
        panels[0].set_ylim(bottom=min(panels[0].get_ylim()[0], -0.05))
        panels[0].set(title="Loss minus the Bayes predictor's", ylabel="excess loss, in nats")
        for axes in panels[1:]:
            _draw_axis_sweep(axes, key, excess, styles, inside, np.inf)
            axes.set(title="The same on a log scale", ylabel="excess loss, in nats")
            axes.set(ylim=(positive.min() / 2, positive.max() * 1.5), yscale="log")
        legend_below(panels, INTERVALS)


def _draw_axis_sweep(
    axes: Axes, key: str, losses: pd.DataFrame, styles: Styles, inside: list[bool], top: float
) -> None:
    """Draw each column of `losses`, and shade the values that lie `inside` the runs' priors."""
    is_number = losses.index.str.fullmatch(r"[\d.e-]+").all()
    draw_line(axes, losses, styles, top, joined=is_number)
    limits = axes.get_xlim()
    for place in np.flatnonzero(inside).tolist():
        label = "within the training prior"
        axes.axvspan(place - 0.5, place + 0.5, color=SHADE, linewidth=0, zorder=0, label=label)
    axes.set(xlim=limits, xlabel=AXIS_TITLES.get(key, readable(key)))
