"""The reports of `mtp eval-real`: one for shuffled tables, and one for whole tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.published import (
    ANCHOR_RATING,
    SIZE_GROUPS,
    choose_anchor,
    choose_reference,
    standings,
)
from mini_tabpfn.evaluation.real import ERROR_OFFSET, error_ratios
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY
from mini_tabpfn.reporting.text import as_text
from mini_tabpfn.tables.files import write_table

LEADERS = 3  # the best published methods, which the terminal shows beside the scored models


def summarize(scores: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Return one row per model, best first.

    Its error ratio is exp(mean over tables of log ratio), with the t interval of that mean.
    """
    log_ratios = error_ratios(scores, reference).apply(np.log)
    margins = log_ratios.apply(lambda column: estimate(column).margin)
    summary = pd.DataFrame({"error ratio": np.exp(log_ratios.mean())})
    summary["95% low"] = summary["error ratio"] / np.exp(margins)
    summary["95% high"] = summary["error ratio"] * np.exp(margins)
    summary = summary.join(log_ratios.groupby("kind").mean().apply(np.exp).T)
    summary[f"wins of {len(log_ratios)}"] = (log_ratios < 0).sum()
    summary["median seconds"] = scores.groupby("model")["seconds"].median()
    return summary.sort_values("error ratio")


def write_real_report(
    folder: Path, scores: pd.DataFrame, reference: str, trained: list[str], splits: int, rows: int
) -> pd.DataFrame:
    """Print and write the report on shuffled tables.

    Parameters
    ----------
    folder : Path
        The run folder.
    scores : DataFrame
        One row per model and table, with `model`, `name`, `kind`, `error` and `seconds`.
    reference : str
        The model that errors are divided by.
    trained : list of str
        The models to highlight in the plot.
    splits, rows : int
        The number of shuffles, and the most rows that were trained on or scored in each.

    Returns
    -------
    DataFrame
        The result of `summarize`.
    """
    summary, report = summarize(scores, reference), Report(folder, "Real tables")
    report.text(
        f"Each table is shuffled {splits} times. Two thirds of its rows train and the rest "
        f"are scored, {rows:,} of each at most. The error is 1 - ROC AUC for two classes, "
        "log loss for more, and RMSE / std(y) for regression. The ratio is the geometric mean "
        f"over tables of (error + {ERROR_OFFSET}) / (that of {reference} + {ERROR_OFFSET}). "
        "Lower is better. Seconds are per fit and predict; recorded ones are from another machine."
    )
    for values, title in [("error", "Error"), ("seconds", "Seconds")]:
        by_table = scores.pivot(index="name", columns="model", values=values)[summary.index]
        report.table(by_table.rename_axis("table").reset_index(), title, show=values == "error")
    report.table(summary.reset_index(), f"Error ratio to {reference}", show=True)

    ratios, places = error_ratios(scores, reference), range(len(summary))
    times = scores.pivot(index="name", columns="model", values="seconds")
    with report.plot("real", count=2, size=(5.2, 1.2 + 0.32 * len(summary))) as (left, right):
        for axes, each, key in [(left, ratios, "error ratio"), (right, times, "median seconds")]:
            for place, model in enumerate(summary.index):
                colour = COLOURS[0] if model in trained else GREY
                axes.plot(each[model], [place] * len(each), "o", color=colour, alpha=0.3)
            axes.plot(summary[key], places, "|", color="black", markersize=14, markeredgewidth=2)
            axes.set(yticks=places, yticklabels=[], ylim=(len(summary) - 0.5, -0.5))
        left.axvline(1, color=GREY, linewidth=0.8)
        left.set_xscale("log", base=2)
        left.set(title="Error ratio: tables and their mean", xlabel=f"error / {reference}")
        left.set_yticks(places, map(as_text, summary.index))
        right.set(title="Seconds: tables and their median", xlabel="seconds", xscale="log")
    report.save()
    return summary


def write_standings_report(
    folder: Path, scores: pd.DataFrame, published: pd.DataFrame, trained: list[str]
) -> pd.DataFrame:
    """Print and write the report on whole tables, and write standings.csv.

    Parameters
    ----------
    folder : Path
        The run folder.
    scores : DataFrame
        One row per model and table, with `model`, `name`, `rows`, `error` and `seconds`.
    published : DataFrame of shape (tables, methods)
        The errors of the methods to rank among.
    trained : list of str
        The models to plot.

    Returns
    -------
    DataFrame
        The result of `standings`.
    """
    summary, report = standings(scores, published), Report(folder, "Whole tables")
    reference, anchor = choose_reference(published), choose_anchor(published)
    report.text(
        "Each table is scored whole, on its own test rows. The error is 1 - ROC AUC for two "
        "classes, log loss for more, and RMSE for regression. The ratio is the geometric mean over "
        f"tables of error / that of {reference}, and a win is a lower error than it has. Small "
        f"tables have up to {SIZE_GROUPS['small']:,} rows, and medium ones up to "
        f"{SIZE_GROUPS['medium']:,}. Elo puts {anchor} at {ANCHOR_RATING}. Seconds are the sum "
        "over tables of fit and predict."
    )
    rows = scores.groupby("name")["rows"].first().sort_values()
    errors = scores.pivot(index="name", columns="model", values="error").loc[rows.index]
    by_table = pd.concat([rows, errors, published[reference]], axis=1)
    report.table(by_table.rename_axis("table").reset_index(), "Error", show=True)

    ranked = summary.join(scores.groupby("model")["seconds"].sum()).reset_index()
    ranked.insert(0, "rank", ranked.index + 1)
    leaders = [name for name in summary.index if name in published][:LEADERS]
    shown = ranked[ranked["model"].isin([*errors, *leaders, reference, anchor])]
    report.table(shown, f"Error ratio to {reference}, and Elo among {len(ranked)}", show=True)
    with report.plot("real", size=(6, 3.6)) as (axes,):
        for model in trained:
            ratios = by_table[model] / by_table[reference]
            axes.plot(by_table["rows"], ratios, "o", label=as_text(model))
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set(title="Error ratio of each table", xlabel="rows", ylabel=f"error / {reference}")
        axes.legend()
    report.table(ranked, "All methods")
    write_table([ranked], folder / "standings.csv")
    report.save()
    return summary
