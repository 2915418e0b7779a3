"""Read files into tables, with numbers and dates parsed and class labels kept as typed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import TRUTH_VALUES, DistinctValues, Floats, mostly_readable
from mini_tabpfn.tables.files import read_cells
from mini_tabpfn.tables.identifiers import is_identifier
from mini_tabpfn.tables.labels import match_labels, merge_labels
from mini_tabpfn.tables.levels import NA_SPELLINGS, are_padded_codes, na_labels
from mini_tabpfn.tables.measures import check_same_unit, read_amounts
from mini_tabpfn.tables.notation import mark_missing, parse_cells
from mini_tabpfn.tables.notes import first_few
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.schema import Schema, check_size

MAX_NUMBERED_CLASSES = 10  # with more distinct numbers than this, kind=auto means regression


@dataclass(frozen=True)
class Labelled:
    """The rows of a table that have a target.

    Attributes
    ----------
    x : DataFrame
        The feature columns.
    y : Series
        Class labels as they were typed, or float64 for regression. It is named after its column.
    classify : bool
        Whether the task is classification.
    unlabelled : int
        How many rows were left out because their target is empty.
    notation : ReadOptions
        The decimal mark and date order that the file turned out to have.
    """

    x: pd.DataFrame
    y: pd.Series
    classify: bool
    unlabelled: int
    notation: ReadOptions = field(default_factory=ReadOptions)

    @property
    def kind(self) -> str:
        """The task: "classification" or "regression"."""
        return "classification" if self.classify else "regression"


class Reader:
    """Reads all the files of one command, and remembers their notation and class labels.

    A test file of one row may not show whether 01/02/2024 is in January. It is then read like the
    training file before it.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.options = self.notation = options
        self.classes = np.empty(0, object)  # as the first file with each of them spelled it
        self.target_unit = ""

    def follow(self, notation: ReadOptions) -> None:
        """Continue in the notation of an earlier file, such as a saved model's training file."""
        self.notation = notation
        if self.options.gaps is None:
            self.options = replace(self.options, gaps=notation.gaps)

    def labelled(
        self,
        path: Path,
        target: str,
        kind: str = "auto",
        categorical: Sequence[str] = (),
        ignore: Sequence[str] = (),
        wanted: Sequence[str] = (),
    ) -> Labelled:
        """Read the rows of a file that have a target.

        Parameters
        ----------
        path : Path
            The file.
        target : str
            The column to predict.
        kind : {"auto", "classification", "regression"}
            "auto" takes text, codes, and a few whole numbers that repeat, as classes.
        categorical : sequence of str
            Columns of codes, which are kept as typed. The target may be among them.
        ignore : sequence of str
            Columns to leave out. Every other named column is a feature.
        wanted : sequence of str
            Further columns that must exist.

        Returns
        -------
        Labelled
        """
        parts, labels, n_rows, declared = [], [], 0, target in categorical
        verbatim = [*categorical, target] if kind == "classification" else categorical
        for cells in read_cells(
            path, [target, *categorical, *ignore, *wanted], self.options, ignore
        ):
            typed = mark_missing(cells[target], self.options, keep_na=True)
            values = self._values(cells.drop(columns=["", *ignore], errors="ignore"), verbatim)
            labels.append(typed[typed.notna()])
            parts.append(values[typed.notna()])
            n_rows += len(cells)
            check_size(sum(map(len, parts)), values.shape[1] - 1)
        x, y = pd.concat(parts, ignore_index=True), pd.concat(labels, ignore_index=True)
        keep = ~self._is_missing(y, [*y.unique(), *self.classes])
        x, y = x[keep].reset_index(drop=True), y[keep].reset_index(drop=True)
        values = x.pop(target)
        if y.empty:
            raise UserError(f"column {target!r} of {path} is empty; give a file that has labels")
        if x.columns.empty:
            raise UserError(f"{path} has no column besides {target!r}; add some to predict it from")
        declared |= isinstance(values.dtype, pd.CategoricalDtype)
        floats = None if declared and kind == "auto" else self._numbers(values, target, kind)
        y = self._classes(y, x, declared) if floats is None else pd.Series(floats)
        return Labelled(x, y.rename(target), floats is None, n_rows - len(y), self.notation)

    def new_rows(
        self, path: Path, schema: Schema, empty_in: str | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Read the rows to predict, chunk by chunk.

        Parameters
        ----------
        path : Path
            The file.
        schema : Schema
            The training columns, which are matched by name.
        empty_in : str, optional
            Predict only the rows in which this column is empty.

        Yields
        ------
        cells : DataFrame
            All rows and columns of the chunk, as typed.
        rows : DataFrame
            The rows to predict, parsed, with the schema's columns and the index of `cells`.
        """
        if not (used := schema.names_where(schema.used)):
            raise UserError(
                "no usable column is left to predict from, as each is empty, constant or an "
                f"identifier ({first_few(schema.names)}); add columns that describe the rows"
            )
        for chunk in read_cells(path, [*used, empty_in] if empty_in else used, self.options):
            cells = chunk.reset_index(drop=True)
            rows = self._values(cells[used], schema.worded).reindex(columns=schema.names)
            if empty_in:
                typed = mark_missing(cells[empty_in], self.options, keep_na=True)
                rows = rows[self._is_missing(typed, self.classes.tolist())]
            yield cells, rows

    def _values(self, cells: pd.DataFrame, verbatim: Sequence[str]) -> pd.DataFrame:
        table, self.notation = parse_cells(cells, verbatim, self.options, self.notation)
        return table

    def _is_missing(self, typed: pd.Series, labels: list[object]) -> pd.Series:
        """Flag the targets that are empty, or say NA where that is not one of the `labels`."""
        if self.options.gaps is not None or not typed.isin(NA_SPELLINGS).any():
            return typed.isna()
        return typed.isna() | typed.isin(set(NA_SPELLINGS) - set(na_labels(set(map(str, labels)))))

    def _classes(self, typed: pd.Series, x: pd.DataFrame, declared: bool) -> pd.Series:
        """Give each class one spelling, which in a later file is that of the first."""
        cells = typed.to_numpy()
        if len(self.classes):
            cells = match_labels(cells, self.classes)
        elif not declared:
            cells = merge_labels(cells, lambda: Schema.fit(x).encode(x))
        self.classes = pd.unique(np.concatenate([self.classes, cells]))
        labels = pd.Series(cells).infer_objects()
        # A workbook may mix numbers with text, which cannot be sorted into classes.
        return labels if labels.dtype.kind in "biu" else labels.map(str)

    def _numbers(self, values: pd.Series, target: str, kind: str) -> Floats | None:
        """Return the target as numbers, or None if it holds classes."""
        if kind == "classification":
            return None
        distinct = DistinctValues.of(values)
        has_truths = len(distinct.cells) < MAX_NUMBERED_CLASSES and any(
            str(cell).lower() in TRUTH_VALUES for cell in distinct.cells
        )
        if kind == "auto" and (has_truths or are_padded_codes(distinct)):
            return None
        numbers, unit = read_amounts(target, distinct)
        odd = ~np.isfinite(numbers)
        if kind == "auto" and not np.isinf(numbers).any():
            if odd.any() and not mostly_readable(numbers):
                if not is_identifier(len(numbers), len(values)):
                    return None
            elif not odd.any() and _are_classes(np.unique(numbers), len(values)):
                return None
        if not np.isfinite(floats := distinct.per_row(numbers)).all():
            word = str(values[np.isfinite(floats).argmin()])
            raise UserError(
                f"the target {target!r} holds {word!r}, which is no finite number; correct it, "
                "or add kind=classification if the values are labels"
            )
        check_same_unit(target, self.target_unit, unit)
        self.target_unit = self.target_unit or unit
        return floats


def _are_classes(numbers: np.ndarray, n_rows: int) -> bool:
    """Tell whether the distinct values are a few whole numbers that repeat, like class codes."""
    few = 2 <= len(numbers) <= min(MAX_NUMBERED_CLASSES, max(2, n_rows // 3), n_rows - 1)
    return few and bool((numbers % 1 == 0).all())
