"""The plot of Shapley values, and what `mtp predict explain=true` adds to its run folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.estimators.explanation import PredictionExplanation
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import COLOURS, GREY, panels
from mini_tabpfn.reporting.predict import count_rows
from mini_tabpfn.reporting.text import as_text, say, shorten
from mini_tabpfn.tables.files import write_table

MAX_PANELS, MAX_BARS, PANEL_COLUMNS, PANEL_SIZE = 10, 8, 2, (5.8, 2.7)
MAX_SHOWN_COLUMNS = 12  # of the influential rows in the report; their file has all
VALUES_FILE, ROWS_FILE = "shapley_values.csv", "influential_rows.csv"


def plot_explanation(explanation: PredictionExplanation, path: str | Path) -> None:
    """Draw the Shapley values of the first ten rows, with a panel for each.

    Parameters
    ----------
    explanation : PredictionExplanation
        What an estimator's `explain` returned.
    path : str or Path
        The image to write. Its suffix, such as `.png` or `.svg`, decides the format.
    """
    count = min(len(explanation.cells), MAX_PANELS)
    with panels(Path(path).expanduser(), count, PANEL_COLUMNS, PANEL_SIZE) as axes:
        _draw(axes, explanation.to_frame())


def add_explanation(
    report: Report,
    explanation: PredictionExplanation,
    cells: pd.DataFrame,
    training_cells: pd.DataFrame | None,
) -> None:
    """Write the explanation's two files, and end the report with its plot and its training rows.

    `cells` holds the explained rows as they were typed, and `training_cells` the row of each line
    of `influential_rows`. Both have the rows' numbers in their files as their index.
    """
    values, numbers = explanation.to_frame(), cells.index.to_numpy()
    typed = cells.loc[:, cells.columns != ""].reindex(columns=explanation.cells.columns)
    values["cell"] = typed.to_numpy(object)[
        values["row"], typed.columns.get_indexer(values["column"])
    ]
    values["row"] = numbers[values["row"]]
    write_table([values.copy()], report.folder / VALUES_FILE)
    notes = [
        f"Explained the first {count_rows(len(cells))} that got a prediction; explain_rows= sets "
        "how many. Rows are numbered from 1, under the header.",
        f"Wrote what each column adds to them to {report.folder / VALUES_FILE}",
    ]
    rows = explanation.influential_rows
    if rows is None:
        notes.append("No training rows are listed, as this network gives no weights of rows.")
    elif training_cells is None:
        notes.append("No training rows are listed, as a saved model does not know their file.")
        rows = None
    else:
        rows = rows.assign(row=numbers[rows["row"]], training_row=training_cells.index)
        own = training_cells.rename(columns={name: f"input_{name}" for name in rows})
        rows = pd.concat([rows, own.reset_index(drop=True)], axis=1)
        write_table([rows.copy()], report.folder / ROWS_FILE)
        notes.append(f"Wrote the training rows that weigh most to {report.folder / ROWS_FILE}")

    for note in notes:
        say(note)
    report.heading("Explanations")
    report.bullets(notes)
    with report.plot("explanation", min(len(cells), MAX_PANELS), PANEL_COLUMNS, PANEL_SIZE) as axes:
        _draw(axes, values)
    if rows is not None:
        shown = rows[rows["row"].isin(numbers[:MAX_PANELS])].iloc[:, :MAX_SHOWN_COLUMNS]
        report.table(shown, "Training rows that weigh most")
    report.save()


def _draw(grid: Sequence[Axes], values: pd.DataFrame) -> None:
    """Draw each row's largest values as bars, and the sum of the others as one more."""
    for axes, (number, row) in zip(grid, values.groupby("row"), strict=False):
        top = row if len(row) <= MAX_BARS else row[: MAX_BARS - 1]
        lengths = top["shapley_value"].tolist()
        labels = list(map(_label, top["column"], top["cell"]))
        colours = [COLOURS[int(length > 0)] for length in lengths]
        if len(top) < len(row):
            lengths.append(row["shapley_value"][len(top) :].sum())
            labels.append(f"{len(row) - len(top):,} other columns")
            colours.append(GREY)
        bars = axes.barh(range(len(lengths)), lengths, color=colours, tick_label=labels)
        axes.bar_label(
            bars, ["+" * (length > 0) + as_text(length) for length in lengths], padding=3
        )
        axes.axvline(0, color=GREY, linewidth=0.8)
        first = row.iloc[0]
        what = f"P({shorten(first['label'])}) = " if "label" in row else ""
        answer = (
            f"{what}{as_text(first['prediction'])}, from a base of {as_text(first['base_value'])}"
        )
        reach = 1.7 * np.abs(lengths).max() or 1  # which leaves room for the bars' labels
        axes.set(title=f"Row {number}: {answer}", xticks=[], xlim=(-reach, reach))
        axes.set(ylim=(len(lengths) - 0.5, -0.5), xlabel="Shapley value: what each cell adds")
        axes.grid(False)


def _label(column: str, cell: object) -> str:
    return f"{shorten(column)} = {shorten(cell) or '(empty)'}"
