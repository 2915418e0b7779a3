"""The report across runs: the settings that differ, and what those changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.synthetic.heldout import EvaluatedRun, by, mean_of
from mini_tabpfn.reporting.eval_heldout import add_differences, add_transfer_matrix
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, heat_map, legend_panel
from mini_tabpfn.reporting.train import CAUSAL_NOTE
from mini_tabpfn.run_folders.settings import label_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVES = {
    "train_loss": "Train loss",
    "validation_loss": "Held-out loss, on each run's own prior",
    "ood_loss": "OOD loss",
    "calibration_error": "Calibration error of classes",
    "coverage_90": "Coverage of 90% intervals",
    "real_error_ratio": "Error ratio on real tables",
}
NOTES = [
    "Validation loss is the lowest of each run, on tasks that depend on its prior and its seed. "
    "Its 95% interval is over seeds.",
    "Common loss is that of best.pt on held-out tasks which are the same for all runs, drawn in "
    "equal parts from their priors. Its intervals and differences cover tasks and seeds.",
    CAUSAL_NOTE,
]
ONE_SEED = (
    "Some settings have one run only, so their intervals leave out the noise between seeds. "
    "Sweep seed.run=0,1,2 to measure it."
)


def add_comparison(
    report: Report,
    entrants: Sequence[EvaluatedRun],
    histories: dict[str, pd.DataFrame],
    scores: pd.DataFrame,
) -> None:
    groups: dict[str, list[EvaluatedRun]] = {}
    for entrant in entrants:
        groups.setdefault(entrant.label, []).append(entrant)
    models = by(scores, "model")
    table = pd.DataFrame(
        runs[0].settings
        | {
            "seeds": len(runs),
            "validation loss": estimate([histories[e.run]["validation_loss"].min() for e in runs]),
            "common loss": mean_of(models[label]),
        }
        for label, runs in groups.items()
    )
    report.table(table, "Means by setting", show=True)
    add_differences(report, scores, list(groups), show=True)
    report.bullets([*NOTES, *[ONE_SEED] * int(table["seeds"].min() == 1)])
    if len(keys := list(entrants[0].settings)) > 1:
        _add_heat_maps(report, table, keys)
    if scores["tasks"].nunique() > 1:
        add_transfer_matrix(report, scores)

    report.heading("Curves")
    report.text("One line for each run, and one colour for each setting.")
    columns = [c for c in CURVES if any(c in histories[e.run] for e in entrants)]
    with report.plot("curves", len(columns) + 1) as (*panels, legend):
        for axes, column in zip(panels, columns, strict=True):
            _draw_curves(axes, column, groups, histories)
        legend_panel(legend, panels[columns.index("validation_loss")])


def _add_heat_maps(report: Report, table: pd.DataFrame, keys: list[str]) -> None:
    """The last key goes across. Further keys share the rows, so that nothing is averaged away."""
    table = table.assign(row=[label_of(row) for row in table[keys[:-1]].to_dict("records")])
    rows, columns = table["row"].unique(), table[keys[-1]].unique()
    size = (3 + 0.7 * len(columns), 1.6 + 0.35 * len(rows))
    with report.plot("heat_map", 2, size=size) as panels:
        for axes, metric in zip(panels, ("validation loss", "common loss"), strict=True):
            means = table.assign(mean=[found.mean for found in table[metric]])
            grid = means.pivot(index="row", columns=keys[-1], values="mean").loc[rows, columns]
            heat_map(axes, grid.rename_axis(index=None))
            axes.set_title(metric.capitalize())


def _draw_curves(
    axes: Axes,
    column: str,
    groups: dict[str, list[EvaluatedRun]],
    histories: dict[str, pd.DataFrame],
) -> None:
    for number, (label, runs) in enumerate(groups.items()):
        dashes, colour = divmod(number, len(COLOURS))
        line = (".-", ".--", ".:")[dashes % 3]
        for run in runs:
            if column in (history := histories[run.run]):
                name = label if run is runs[0] else None
                axes.plot(history[column].dropna(), line, color=COLOURS[colour], label=name)
    axes.set(title=CURVES[column], xlabel="step")
