"""What `mtp predict` prints and reports: how it read the table, and which rows extrapolate."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.estimators.predictor import FLAG, Predictor
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.text import as_text, say
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Column

MAX_ROWS, MAX_NAMES, MAX_BARS = 10, 8, 12  # so that the summary fits on one screen


class PredictionReport:
    """Collects notes while the rows are predicted, and writes the report in `folder` at the end.

    Nothing is printed before `save`, so that a user's mistake ends in one line and nothing else.
    """

    def __init__(self, folder: Path) -> None:
        self.report = Report(folder, "Predictions")
        self.report.copies = [".svg"]  # a PDF would add a quarter of a second to every prediction
        self.notes: list[str] = []
        self.counts: dict[str, int] = {}
        self.first = pd.DataFrame()
        self.chunks: list[pd.DataFrame] = []  # without the probabilities, which can be many

    def note(self, line: str) -> None:
        """Add a sentence to the summary."""
        self.notes.append(line)

    def add_training(self, table: Labelled, estimator: Any, kind_inferred: bool) -> None:
        """Note what the fitted estimator made of the training table."""
        kind, schema, ensemble = table.kind, estimator.schema_, estimator.ensemble_
        if table.classify:
            kind += f" ({table.y.nunique()} classes)"
            self._note_lookalikes(str(table.y.name), map(str, table.y.unique()))
        origin = ", inferred from its values; kind= overrides that" if kind_inferred else ""
        self.note(f"Task: {kind} of {table.y.name!r}{origin}.")
        n_columns = len(schema.names_where(schema.used))
        self.note(f"Learned from {len(table.y):,} rows and {n_columns:,} columns.")
        if table.unlabelled:
            self.note(f"Left out of training: {count_rows(table.unlabelled)} with an empty target.")
        if unused := schema.names_where(~schema.used):
            self.note(f"Not used, being empty, constant or an identifier: {join_names(unused)}.")
        for column in schema.columns:
            self._note_lookalikes(column.name, column.levels)
        if len(ensemble.columns) < schema.used.sum():
            self.note(f"The network sees only the {len(ensemble.columns)} most useful features.")
        self.counts = {"training_rows": len(table.y), "unlabelled_rows": table.unlabelled}

    def _note_lookalikes(self, name: str, words: Iterable[str]) -> None:
        """Note the first two levels that differ only in case, spaces or points."""
        seen: dict[str, str] = {}
        for word in words:
            bare = re.sub(r"[\s.\0]", "", unicodedata.normalize("NFKC", word).casefold())
            if (other := seen.setdefault(bare, word)) != word and not bare.lstrip("-").isdigit():
                self.note(f"In {name!r}, {other!r} and {word!r} look alike but count as two.")
                return

    def add_weights(self, name: str | None, weights: np.ndarray | None, balanced: bool) -> None:
        """Note how rows and classes were weighted, if they were."""
        if weights is not None:
            self.note(f"Rows are weighted by {name!r}, which is no feature.")
            if n_zeros := int((weights == 0).sum()):
                self.note(f"Of no effect: {count_rows(n_zeros)} with a weight of 0.")
        if balanced:
            self.note("Classes are balanced: probabilities are as if all were equally common.")

    def add_predictions(self, chunk: pd.DataFrame) -> None:
        """Take note of one chunk of the output of a `Predictor`."""
        if self.first.empty:
            self.first = chunk.head(MAX_ROWS)
        self.chunks.append(chunk[["prediction", FLAG]])

    def save(self, predictor: Predictor, out: Path) -> dict[str, int]:
        """Print and write the report, and return its counts of rows for metrics.csv."""
        rows = pd.concat(self.chunks)
        flags = [flag for flag in rows[FLAG].tolist() if flag]
        if "lower" in self.first:
            self.note(f"lower and upper bound a {100 * predictor.interval:g}% interval.")
        if flags:
            names = pd.Series(flags).str.split("; ").explode().value_counts().index.tolist()
            where = f"{count_rows(len(flags))} outside the training range, in {join_names(names)}"
            self.note(f"Extrapolation: {where}. Trust those less.")
        self.note(f"Wrote predictions for {count_rows(len(rows))} to {out}")
        for line in self.notes:
            say(line)
        self.report.bullets(self.notes)
        shown = rows.head(MAX_ROWS) if self.first.shape[1] > MAX_NAMES else self.first
        self.report.table(shown, "First rows", show=True)
        counts = _histogram(rows["prediction"], classify=predictor.classes is not None)
        self.report.bar_chart("predictions", counts, "Rows by prediction")
        schema = predictor.schema
        kinds, ranges = schema.describe()["kind"], map(training_range, schema.columns)
        columns = list(zip(schema.names, kinds, ranges, strict=True))
        self.report.table(pd.DataFrame(columns, columns=["column", "read as", "range"]), "Columns")
        self.report.save()
        return self.counts | {"predicted_rows": len(rows), "extrapolated_rows": len(flags)}


def _histogram(predictions: pd.Series, classify: bool) -> pd.Series:
    """Count the rows of the commonest classes, or of equal ranges of a number."""
    if classify:
        return predictions.astype(str).value_counts().head(MAX_BARS)
    n_bins = min(predictions.nunique(), MAX_BARS)
    edges = np.linspace(predictions.min(), predictions.max(), n_bins + 1)
    labels = [f"{as_text(start)} to {as_text(end)}" for start, end in pairwise(edges)]
    return pd.Series(np.histogram(predictions, edges)[0], labels)


def training_range(column: Column) -> str:
    """Describe a column's training range, or list its levels."""
    if column.kind in ("nominal", "ordinal", "text", "unused"):
        return join_names(column.levels)
    ends = [column.low, column.high]
    if column.kind == "date":
        return " to ".join(str(pd.Timestamp(round(end), unit="s").date()) for end in ends)
    return " to ".join(map(as_text, ends)) + (" seconds" if column.kind == "duration" else "")


def join_names(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def count_rows(count: int) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} row{'s' * (count != 1)}"
