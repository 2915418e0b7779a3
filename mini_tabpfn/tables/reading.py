"""Read files into tables, with numbers and dates parsed and class labels kept as typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import TRUTH_VALUES, as_number
from mini_tabpfn.tables.files import read_cells
from mini_tabpfn.tables.notation import mark_missing, parse_cells
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.schema import Schema, check_size, is_identifier, mostly_readable

MAX_NUMBERED_CLASSES = 10  # with more distinct numbers than this, kind=auto means regression
WHOLE_FLOAT = re.compile(r"-?\d+\.0")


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
        self.labels: dict[str, object] = {}  # each class, as it was first typed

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
            "auto" takes text, and a few whole numbers that repeat, as classes.
        categorical : sequence of str
            Columns of codes, which are kept as typed.
        ignore : sequence of str
            Columns to leave out. Every other named column is a feature.
        wanted : sequence of str
            Further columns that must exist.

        Returns
        -------
        Labelled
        """
        parts, labels, numbers, unlabelled = [], [], [], 0
        verbatim = [*categorical, target] if kind == "classification" else categorical
        for cells in read_cells(path, [target, *categorical, *ignore, *wanted], self.options):
            typed = mark_missing(cells[target], self.options)
            keep = typed.notna().to_numpy()
            unlabelled += int((~keep).sum())
            values = self._values(cells.drop(columns=["", *ignore], errors="ignore"), verbatim)
            labels.append(typed[keep])
            numbers.append(values.pop(target)[keep])
            parts.append(values[keep])
            check_size(sum(map(len, parts)), values.shape[1])
        x, y = pd.concat(parts, ignore_index=True), pd.concat(labels, ignore_index=True)
        if y.empty:
            raise UserError(f"column {target!r} of {path} is empty; give a file that has labels")
        if x.columns.empty:
            raise UserError(f"{path} has no column besides {target!r}; add some to predict it from")
        floats = _numeric_target(pd.concat(numbers, ignore_index=True), target, kind)
        y = self._classes(y) if floats is None else pd.Series(floats)
        return Labelled(x, y.rename(target), floats is None, unlabelled, self.notation)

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
        used, nominal = schema.names_where(schema.used), schema.names_where(schema.nominal)
        for chunk in read_cells(path, [*used, empty_in] if empty_in else used, self.options):
            cells = chunk.reset_index(drop=True)
            rows = self._values(cells[used], nominal).reindex(columns=schema.names)
            if empty_in:
                rows = rows[mark_missing(cells[empty_in], self.options).isna()]
            yield cells, rows

    def _values(self, cells: pd.DataFrame, verbatim: Sequence[str]) -> pd.DataFrame:
        table, self.notation = parse_cells(cells, verbatim, self.options, self.notation)
        return table

    def _classes(self, typed: pd.Series) -> pd.Series:
        """Give each class the spelling with which it first appeared in any file."""
        codes, distinct = pd.factorize(typed)
        first = [self.labels.setdefault(_class_key(label), label) for label in distinct.tolist()]
        labels = pd.Series(np.array(first, dtype=object)[codes]).infer_objects()
        # A workbook may mix numbers with text, which cannot be sorted into classes.
        return labels if labels.dtype.kind in "biu" else labels.map(str)


def _numeric_target(values: pd.Series, target: str, kind: str) -> np.ndarray | None:
    """Return the target as numbers, or None if it holds classes."""
    if kind == "classification":
        return None
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    numbers = np.array([as_number(str(value)) for value in distinct.tolist()])
    odd = ~np.isfinite(numbers)
    if kind == "auto" and not np.isinf(numbers).any():
        if odd.any() and not mostly_readable(numbers):
            if not is_identifier(len(distinct), len(values)):
                return None
        elif not odd.any() and _are_classes(numbers, len(values)):
            return None
    if odd.any():
        raise UserError(
            f"the target {target!r} holds {str(distinct[odd.argmax()])!r}, which is no finite "
            "number; correct it, or add kind=classification if the values are labels"
        )
    return numbers[codes]


def _are_classes(numbers: np.ndarray, n_rows: int) -> bool:
    """Tell whether the distinct values are a few whole numbers that repeat, like class codes."""
    few = 2 <= len(numbers) <= min(MAX_NUMBERED_CLASSES, max(2, n_rows // 3), n_rows - 1)
    return few and bool((numbers % 1 == 0).all())


def _class_key(label: object) -> str:
    """Map "1.0" to "1" and "TRUE" to "true". Codes such as "01" or "1.10" stay as they are."""
    word = str(label)
    if word.lower() in TRUTH_VALUES:
        return word.lower()
    return word.removesuffix(".0") if WHOLE_FLOAT.fullmatch(word) else word
