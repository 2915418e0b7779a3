"""The reports of `mtp eval-real`: one for shuffled tables, and one for whole tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.evaluation.intervals import Estimate
from mini_tabpfn.evaluation.paired import by_task, group_by, mean_score
from mini_tabpfn.evaluation.published import (
    ANCHOR_RATING,
    SIZE_GROUPS,
    choose_anchor,
    choose_reference,
    standings,
)
from mini_tabpfn.evaluation.real import ERROR_OFFSET, log_ratios, mean_errors
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.reporting import score_tables
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, legend_below, wrapped
from mini_tabpfn.reporting.score_plots import NO_LINE, model_name, model_styles
from mini_tabpfn.tables.files import write_table

LEADERS = 3  # the best published methods, which the terminal shows beside the scored models
INTERVAL_NOTE = (
    "A 95% interval covers the choice of tables, and of seeds where several runs share their "
    "settings. Their errors on a table are averaged geometrically; metrics.csv has each run's."
)


def summarize(ratios: pd.DataFrame) -> pd.DataFrame:
    """Return one row per model of a result of `log_ratios`, best first.

    Its error ratio is exp(mean over tables and seeds of log ratio), with that mean's interval.
    """
    rows, n_tables = {}, ratios["name"].nunique()
    for model, own in group_by(ratios, "model").items():
        mean, low, high = _as_ratio(mean_score(own))
        rows[model] = {"error ratio": mean, "95% low": low, "95% high": high}
        rows[model] |= np.exp(own.groupby("kind")["loss"].mean()).to_dict()
        rows[model][f"wins of {n_tables}"] = (by_task(own) < 0).sum()
        rows[model]["median seconds"] = by_task(own, "seconds").median()
    summary = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return summary.sort_values("error ratio")


def _as_ratio(log_ratio: Estimate) -> np.ndarray:
    """The ratio, and the two ends of its interval."""
    return np.exp(log_ratio.mean + np.array([0, -log_ratio.margin, log_ratio.margin]))


def _write_ratio(log_ratio: Estimate) -> str:
    mean, low, high = _as_ratio(log_ratio)
    interval = "" if np.isnan(low) else f" ({low:.3f} to {high:.3f})"
    return "" if np.isnan(mean) else f"{mean:.3f}{interval}"


def _add_pairs(report: Report, runs: Sequence[EvaluatedRun], ratios: pd.DataFrame) -> None:
    """Every model against the best trained one, table by table."""
    table = score_tables.against_best(ratios, [run.label for run in runs], _write_ratio)
    best = table["model"][0]
    seeds = ratios[ratios["run"] != ""].groupby("model")["run"].nunique()
    table.insert(1, "seeds", table["model"].map(seeds))
    table = table.rename(columns={"loss": "error ratio", "difference": "ratio to the first"})
    report.table(table, f"Error against {best}, paired on the same tables", show=True)
    report.text(INTERVAL_NOTE)


def write_real_report(
    folder: Path,
    runs: Sequence[EvaluatedRun],
    scores: pd.DataFrame,
    reference: str,
    splits: int,
    rows: int,
) -> pd.DataFrame:
    """Print and write the report on shuffled tables.

    Parameters
    ----------
    folder : Path
        The run folder.
    runs : sequence of EvaluatedRun
    scores : DataFrame
        One row per model, run and table, with `model`, `run`, `name`, `kind`, `error`, `seconds`.
    reference : str
        The model that errors are divided by.
    splits, rows : int
        The number of shuffles, and the most rows that were trained on or scored in each.

    Returns
    -------
    DataFrame
        The result of `summarize`.
    """
    errors = mean_errors(scores, ERROR_OFFSET).sort_index()
    ratios = log_ratios(scores, errors[reference], ERROR_OFFSET)
    summary, report = summarize(ratios), Report(folder, "Real tables")
    report.text(f"Runs: {', '.join(run.run for run in runs)}")
    report.text(
        f"Each table is shuffled {splits} times. Two thirds of its rows train and the rest "
        f"are scored, {rows:,} of each at most. The error is 1 - ROC AUC for two classes, "
        "log loss for more, and RMSE / std(y) for regression. The ratio is the geometric mean "
        f"over tables of (error + {ERROR_OFFSET}) / (that of {reference} + {ERROR_OFFSET}). "
        "Lower is better. Seconds are per fit and predict; recorded ones are from another machine."
    )
    seconds = scores.pivot_table("seconds", "name", "model", dropna=False)
    for by_table, title in [(errors, "Error"), (seconds, "Seconds")]:
        shown = by_table[summary.index].rename_axis("table").reset_index()
        report.table(shown, title, show=by_table is errors)
    report.table(summary.reset_index(), f"Error ratio to {reference}", show=True)
    _add_pairs(report, runs, ratios)

    trained = {run.label for run in runs}
    with report.plot("real", count=2, size=(4.8, 1.2 + 0.32 * len(summary))) as (left, right):
        each = ratios.pivot_table("loss", "name", "model", dropna=False).apply(np.exp)
        _draw_tables(left, each[summary.index], summary["error ratio"], trained)
        _draw_tables(right, seconds[summary.index], summary["median seconds"], trained)
        ends = summary["95% low"], summary["95% high"]
        left.hlines(range(len(summary)), *ends, color="black", linewidth=1, label="95% interval")
        left.axvline(1, color=GREY, linewidth=0.8)
        left.set_yticks(range(len(summary)), wrapped(map(model_name, summary.index)))
        left.set(title="Error ratio", xlabel=f"error / that of {model_name(reference)} (log scale)")
        right.set(title="Time to fit and predict", xlabel="seconds (log scale)")
        legend_below([left])
    report.save()
    return summary


def _draw_tables(axes: Axes, each: pd.DataFrame, middle: pd.Series, trained: set[str]) -> None:
    """Draw a row for each model: a dot for each table, and a bar at their mean or median."""
    for place, (model, values) in enumerate(each.items()):
        colour = COLOURS[0] if model in trained else GREY
        axes.plot(values, [place] * len(values), "o", color=colour, alpha=0.4, label="one table")
    places, label = range(len(middle)), "mean ratio, median time"
    axes.plot(middle, places, "|", color="black", markersize=12, markeredgewidth=2, label=label)
    axes.set(xscale="log", yticks=places, yticklabels=[], ylim=(len(middle) - 0.5, -0.5))


def write_standings_report(
    folder: Path, runs: Sequence[EvaluatedRun], scores: pd.DataFrame, published: pd.DataFrame
) -> pd.DataFrame:
    """Print and write the report on whole tables, and write standings.csv.

    Parameters
    ----------
    folder : Path
        The run folder.
    runs : sequence of EvaluatedRun
    scores : DataFrame
        One row per model, run and table, with `model`, `run`, `name`, `rows`, `error`, `seconds`.
    published : DataFrame of shape (tables, methods)
        The errors of the methods to rank among.

    Returns
    -------
    DataFrame
        The result of `standings`.
    """
    summary, report = standings(scores, published), Report(folder, "Whole tables")
    reference, anchor = choose_reference(published), choose_anchor(published)
    report.text(f"Runs: {', '.join(run.run for run in runs)}")
    report.text(
        "Each table is scored whole, on its own test rows. The error is 1 - ROC AUC for two "
        "classes, log loss for more, and RMSE for regression. The ratio is the geometric mean over "
        f"tables of error / that of {reference}, and a win is a lower error than it has. Small "
        f"tables have up to {SIZE_GROUPS['small']:,} rows, and medium ones up to "
        f"{SIZE_GROUPS['medium']:,}. Elo puts {anchor} at {ANCHOR_RATING}. Seconds are the sum "
        "over tables of fit and predict."
    )
    rows = scores.groupby("name")["rows"].first().sort_values()
    errors = mean_errors(scores, offset=0).loc[rows.index]
    by_table = pd.concat([rows, errors, published[reference]], axis=1)
    report.table(by_table.rename_axis("table").reset_index(), "Error", show=True)

    seconds = scores.pivot_table("seconds", "name", "model").sum().rename("seconds")
    ranked = summary.join(seconds).reset_index()
    ranked.insert(0, "rank", ranked.index + 1)
    leaders = [name for name in summary.index if name in published][:LEADERS]
    shown = ranked[ranked["model"].isin([*errors, *leaders, reference, anchor])]
    report.table(shown, f"Error ratio to {reference}, and Elo among {len(ranked)}", show=True)
    _add_pairs(report, runs, log_ratios(scores, published[reference], offset=0))
    with report.plot("real", size=(6, 3.6)) as (axes,):
        for model, style in model_styles(errors, [run.label for run in runs]).items():
            axes.plot(rows, errors[model] / published[reference][rows.index], **style | NO_LINE)
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set(xscale="log", yscale="log", title="Error ratio of each table")
        axes.set(xlabel="rows (log scale)", ylabel=f"error / that of {model_name(reference)}")
        legend_below([axes])
    report.table(ranked, "All methods")
    write_table([ranked], folder / "standings.csv")
    report.save()
    return summary
