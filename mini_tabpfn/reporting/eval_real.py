"""The report of `mtp eval-real`: error ratios overall, then errors and seconds table by table."""

from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.real import ERROR_OFFSET, error_ratios
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY
from mini_tabpfn.reporting.text import as_text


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
    """Print and write the report.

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
