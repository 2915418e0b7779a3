"""The report of `mtp eval-real`: error ratios overall, then errors and seconds table by table."""

from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.real import FLOOR, error_ratios
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY
from mini_tabpfn.reporting.text import as_text


def summarize(scores: pd.DataFrame, reference: str) -> pd.DataFrame:
    """One row per model, best first."""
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
    folder: Path, scores: pd.DataFrame, reference: str, trained: list[str], protocol: str
) -> pd.DataFrame:
    """Print and write the report, and return its summary."""
    summary, report = summarize(scores, reference), Report(folder, "Real tables")
    report.text(
        f"{protocol} The error is 1 - ROC AUC for two classes, log loss for more, and RMSE in "
        "standard deviations of the target for regression. The error ratio is the geometric mean "
        f"over tables of (error + {FLOOR}) / (that of {reference} + {FLOOR}); lower is better. "
        "Seconds are for one fit and predict; recorded ones come from another machine."
    )
    for values, title in [("error", "Error"), ("seconds", "Seconds")]:
        by_table = scores.pivot(index="name", columns="model", values=values)[summary.index]
        report.table(by_table.rename_axis("table").reset_index(), title, show=values == "error")
    report.table(summary.reset_index(), f"Error ratio to {reference}", show=True)

    ratios = error_ratios(scores, reference)
    with report.plot("real", count=2, size=(5.2, 1.2 + 0.32 * len(summary))) as (errors, seconds):
        for place, model in enumerate(summary.index):
            colour = COLOURS[0] if model in trained else GREY
            for axes, each, middle in [
                (errors, ratios[model], summary["error ratio"][model]),
                (
                    seconds,
                    scores["seconds"][scores["model"] == model],
                    summary["median seconds"][model],
                ),
            ]:
                axes.plot(each, [place] * len(each), "o", color=colour, alpha=0.3)
                axes.plot(middle, place, "|", color="black", markersize=14, markeredgewidth=2)
        errors.axvline(1, color=GREY, linewidth=0.8)
        errors.set_xscale("log", base=2)
        errors.set(title="Error ratio: tables and their mean", xlabel=f"error / {reference}")
        errors.set_yticks(range(len(summary)), map(as_text, summary.index))
        seconds.set(
            title="Seconds: tables and their median",
            xlabel="seconds to fit and predict",
            xscale="log",
        )
        seconds.set_yticks(range(len(summary)), [""] * len(summary))
        for axes in (errors, seconds):
            axes.set_ylim(len(summary) - 0.5, -0.5)
    report.save()
    return summary
