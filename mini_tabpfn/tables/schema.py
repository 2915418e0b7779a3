"""The column schema, which is learned once from the training rows and then applied to any rows.

It encodes a raw table as one float64 matrix of features, with NaN for missing values and integer
codes for levels. A date or a text gives several features, and any other column one. Scaling is left
to the models. A schema is plain data, so it can be stored as JSON.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import Floats, RawColumn
from mini_tabpfn.tables.columns import Column, Feature, StrayTextWarning
from mini_tabpfn.tables.cycles import with_shown_cycles
from mini_tabpfn.tables.identifiers import is_numeric_identifier
from mini_tabpfn.tables.measures import Measure
from mini_tabpfn.tables.originals import find_originals
from mini_tabpfn.tables.outcomes import Outcomes

Table: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_array
Flags = NDArray[np.bool_]

# Limits on a training table, which is held in memory: 100 million float64 cells take 800 MB.
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000


@contextmanager
def refusing_stray_text() -> Iterator[None]:
    """Turn a `StrayTextWarning` into an error.

    Commands use this, because a warning would scroll away and a file is easy to correct.
    """
    try:
        with warnings.catch_warnings(action="error", category=StrayTextWarning):
            yield
    except StrayTextWarning as stray:
        raise UserError(
            f"{stray}; correct that cell, name its text in read.gaps=[...] if it means missing, "
            "or list the column in categorical=[...]"
        ) from None


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, in order."""

    columns: tuple[Column, ...]

    @classmethod
    def fit(
        cls,
        table: Table,
        categorical: Iterable[str | int] | None = None,
        outcomes: Outcomes | None = None,
    ) -> "Schema":
        """Learn the schema of a table.

        Parameters
        ----------
        table : DataFrame, ndarray or sparse array of shape (rows, columns)
            The training rows, without the target.
        categorical : iterable of str or int, optional
            The names or positions of the columns whose values are codes.
        outcomes : Outcomes, optional
            The target. Without it, levels that differ in case are always merged, a counter from 0
            or 1 is always a row number, a date keeps all its cycles, and text has no scores.

        Returns
        -------
        Schema
        """
        check_size(*table.shape)
        names, raw = column_names(table), raw_columns(table)
        marked = positions(categorical, names)
        raw, outcomes, _ = _without_copies(raw, outcomes)
        columns = [Column.fit(name, raw[j], j in marked, outcomes) for j, name in enumerate(names)]
        with warnings.catch_warnings(action="ignore", category=StrayTextWarning):  # `encode` warns
            columns = _without_numeric_identifiers(columns, raw, outcomes)
            return cls(tuple(with_shown_cycles(columns, raw, outcomes) if outcomes else columns))

    @property
    def names(self) -> list[str]:
        """The names of all columns."""
        return [column.name for column in self.columns]

    @property
    def identifiers(self) -> list[str]:
        """The names of the columns that are unused because they name or number the rows."""
        return [column.name for column in self.columns if column.identifier]

    @property
    def worded(self) -> list[str]:
        """The names of the columns of levels and of text, whose cells must stay as typed."""
        return [column.name for column in self.columns if column.levels or column.text]

    @property
    def features(self) -> list[Feature]:
        """The features of all columns, in the order in which `encode` gives them."""
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def _widths(self) -> list[int]:
        return [len(column.features) for column in self.columns]

    @property
    def column_of(self) -> NDArray[np.intp]:
        """For each feature, the position of the column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), self._widths)

    @property
    def nominal(self) -> Flags:
        """One flag per feature, true where it holds level codes."""
        return np.array([bool(feature.levels) for feature in self.features])

    @property
    def used(self) -> Flags:
        """One flag per feature, false where `encode` gives only NaN. Models should drop those."""
        return np.repeat([column.kind != "unused" for column in self.columns], self._widths)

    @property
    def _first_features(self) -> NDArray[np.intp]:
        return np.cumsum(self._widths) - self._widths

    def names_where(self, flags: Flags) -> list[str]:
        """Name the columns whose first feature is flagged, as in `names_where(schema.used)`."""
        return [self.columns[j].name for j in np.flatnonzero(flags[self._first_features])]

    def encode(self, table: Table, outcomes: Outcomes | None = None) -> Floats:
        """Convert a raw table to a float64 matrix of shape (rows, features).

        A frame that has all the training names is matched by name, and any other table by position.
        For the training rows, give the `outcomes` that `fit` had, so that no feature of a row
        holds that row's own target.
        """
        columns, names = raw_columns(table), column_names(table)
        if names != self.names and set(self.names) <= set(names):
            columns = [columns[names.index(name)] for name in self.names]
        rows: np.ndarray | slice = slice(None)
        if outcomes and any(column.text for column in self.columns):
            columns, outcomes, rows = _without_copies(columns, outcomes)
        x, start = np.empty((table.shape[0], sum(self._widths))), 0
        for column, raw, width in zip(self.columns, columns, self._widths, strict=True):
            x[:, start : start + width] = column.encode(raw, outcomes)[rows]
            start += width
        return x

    def outside(self, x: Floats) -> Flags:
        """Flag the cells, [rows, columns], beyond the training range or with an unseen level."""
        low = np.array([column.low for column in self.columns])
        high = np.array([len(c.levels) - 1 if c.levels else c.high for c in self.columns])
        values, is_text = x[:, self._first_features], [c.kind == "text" for c in self.columns]
        return ((values < low) | (values > high)) & ~np.array(is_text)

    def describe(self) -> pd.DataFrame:
        """Return a table of how each column is read. `TableEstimator.columns_` lists its fields."""
        rows = [column.describe() for column in self.columns]
        return pd.DataFrame(rows, pd.Index(self.names, name="column"))


def _without_copies(
    raw: list[RawColumn], outcomes: Outcomes | None
) -> tuple[list[RawColumn], Outcomes | None, np.ndarray | slice]:
    """Return the columns and the target without copied rows, and the index that restores those."""
    if (found := find_originals(raw, outcomes)) is None:
        return raw, outcomes, slice(None)
    originals, groups = found
    return [column.take(originals) for column in raw], outcomes and outcomes.take(originals), groups


def _without_numeric_identifiers(
    columns: list[Column], raw: list[RawColumn], outcomes: Outcomes | None
) -> list[Column]:
    """Mark row numbers and IDs as unused. Only the whole table can tell them from features."""
    values = {j: column.values(raw[j]) for j, column in enumerate(columns) if column.measure}
    result, n_used = list(columns), sum(column.kind != "unused" for column in columns)
    for j, numbers in values.items():
        others = [other for i, other in values.items() if i != j] if n_used > 1 else None
        plain = columns[j].measure == Measure("number")  # an ID has no unit and no separator
        if plain and is_numeric_identifier(columns[j].name, numbers, others, outcomes):
            result[j], n_used = Column(columns[j].name, "unused", identifier=True), n_used - 1
    return result


def check_size(n_rows: int, n_columns: int) -> None:
    """Refuse a training table that is past the size limits."""
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise UserError(
            f"the training table has {n_rows:,} rows and {n_columns:,} columns, past the limit of "
            f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; use fewer"
        )


def column_names(table: Table) -> list[str]:
    """Return a frame's column names, or an array's column positions, as text."""
    labels = table.columns.tolist() if isinstance(table, pd.DataFrame) else range(table.shape[1])
    return [str(label) for label in labels]


def dense(table: Table) -> pd.DataFrame | np.ndarray:
    """Fill in the zeros of a sparse table, and return any other as it is."""
    return table.toarray() if isinstance(table, sparse.csr_array) else table


def raw_columns(table: Table) -> list[RawColumn]:
    """Split a table into its columns."""
    # Making a Series of each column takes longer than encoding a few rows does.
    if isinstance(table, pd.DataFrame) and set(table.dtypes.tolist()) != {np.dtype(float)}:
        return [column for _, column in table.items()]
    return list(np.asarray(dense(table)).T)


def positions(wanted: Iterable[str | int] | None, names: Sequence[str]) -> set[int]:
    """Return the positions of columns given by name, by position, or as one flag per column."""
    keys = [] if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if len(keys) == len(names) and all(isinstance(key, bool | np.bool_) for key in keys):
        return {j for j, flag in enumerate(keys) if flag}
    for key in keys:
        if key not in (names if isinstance(key, str) else range(len(names))):
            raise UserError(f"there is no column {key!r}; choose from {', '.join(names)}")
    return {names.index(key) if isinstance(key, str) else int(key) for key in keys}
