"""What `mtp predict` prints and reports: how it read the table, and which rows extrapolate."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.estimators.predictor import FLAG, Predictor
from mini_tabpfn.reporting.bars import draw_bars
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.text import as_text, say
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Column, Schema

SHOWN_ROWS, SHOWN_NAMES, SHOWN_BARS = 10, 8, 12


class PredictionReport:
    """Nothing is printed before `save`, so that a refusal stays the only line."""

    def __init__(self, folder: Path) -> None:
        self.report = Report(folder, "Predictions")
        self.notes: list[str] = []
        self.counts: dict[str, int] = {}
        self.first = pd.DataFrame()
        self.predictions: list[pd.Series] = []
        self.flags: Counter[str] = Counter()

    def note(self, line: str) -> None:
        self.notes.append(line)

    def training(self, table: Labelled, schema: Schema, inferred: bool) -> None:
        kind = table.kind
        if table.classify:
            kind += f" ({table.y.nunique()} classes)"
            self._note_lookalikes(str(table.y.name), map(str, table.y.unique()))
        origin = ", inferred from its values; kind= overrides that" if inferred else ""
        self.note(f"Task: {kind} of {table.y.name!r}{origin}.")
        self.note(f"Learned from {len(table.y):,} rows and {schema.used.sum()} columns.")
        if table.unlabelled:
            self.note(f"Left out of training: {rows(table.unlabelled)} with an empty target.")
        if unused := schema.names_where(~schema.used):
            self.note(f"Not used, being empty, constant or an identifier: {listed(unused)}.")
        for column in schema.columns:
            self._note_lookalikes(column.name, column.levels)
        self.counts = {"training_rows": len(table.y), "unlabelled_rows": table.unlabelled}

    def _note_lookalikes(self, name: str, words: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for word in words:
            bare = re.sub(r"[\s.\0]", "", unicodedata.normalize("NFKC", word).casefold())
            if (other := seen.setdefault(bare, word)) != word and not bare.lstrip("-").isdigit():
                self.note(f"In {name!r}, {other!r} and {word!r} look alike but count as two.")
                return

    def add(self, answers: pd.DataFrame) -> None:
        if self.first.empty:
            self.first = answers.head(SHOWN_ROWS)
        self.predictions.append(answers["prediction"])
        self.flags.update(flag for flag in answers[FLAG].tolist() if flag)

    def save(self, predictor: Predictor, interval: float, out: Path) -> dict[str, int]:
        """Print and write the report, and return its counts."""
        predictions, flagged = pd.concat(self.predictions), self.flags.total()
        if "lower" in self.first:
            self.note(f"lower and upper bound a {100 * interval:g}% interval.")
        if flagged:
            names = Counter(name for flag in self.flags.elements() for name in flag.split("; "))
            self.note(
                f"Extrapolation: {rows(flagged)} outside the training range, in "
                f"{listed([name for name, _ in names.most_common()])}. Trust those less."
            )
        self.note(f"Wrote predictions for {rows(len(predictions))} to {out}")
        for line in self.notes:
            say(line)
        self.report.bullets(self.notes)
        shown = self.first
        if shown.shape[1] > SHOWN_NAMES:
            shown = shown[["prediction", FLAG]]
        self.report.table(shown, "First rows", show=True)
        self._plot(predictions, classify=predictor.classes is not None)
        columns = [(c.name, c.kind, training_range(c)) for c in predictor.schema.columns]
        self.report.table(pd.DataFrame(columns, columns=["column", "read as", "range"]), "Columns")
        self.report.save()
        return self.counts | {"predicted_rows": len(predictions), "extrapolated_rows": flagged}

    def _plot(self, predictions: pd.Series, classify: bool) -> None:
        if classify:
            counts = predictions.astype(str).value_counts().head(SHOWN_BARS).to_dict()
        else:
            low, high = predictions.min(), predictions.max()
            edges = np.linspace(low, high, min(predictions.nunique(), SHOWN_BARS) + 1)
            labels = (f"{as_text(start)} to {as_text(end)}" for start, end in pairwise(edges))
            counts = Counter[str]()
            for label, count in zip(labels, np.histogram(predictions, edges)[0], strict=True):
                counts[label] += count
        draw_bars(self.report.image("predictions"), "Rows by prediction", counts)


def training_range(column: Column) -> str:
    if column.kind in ("nominal", "unused"):
        return listed(column.levels)
    ends = [column.low, column.high]
    if column.kind == "date":
        return " to ".join(str(pd.Timestamp(round(end), unit="s").date()) for end in ends)
    return " to ".join(map(as_text, ends))


def listed(names: list[str] | tuple[str, ...]) -> str:
    more = f" and {len(names) - SHOWN_NAMES} more" if len(names) > SHOWN_NAMES else ""
    return ", ".join(names[:SHOWN_NAMES]) + more


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
