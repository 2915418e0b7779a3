"""The column schema, which is learned once from the training rows and then applied to any rows.

It encodes a raw table as one float64 matrix, with NaN for missing values and integer codes for the
levels of nominal columns. Scaling is left to the models. A schema is plain data, so it can be
stored as JSON.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import (
    DistinctValues,
    Floats,
    RawColumn,
    as_numbers,
    as_seconds,
    native_numbers,
)

Table: TypeAlias = pd.DataFrame | np.ndarray
Flags = NDArray[np.bool_]

# Limits on a training table, which is held in memory: 100 million float64 cells take 800 MB.
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
# Text is an identifier if it has this many levels, and nearly as many levels as cells.
MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE = 10, 0.95
# A column holds numbers (or dates) if this share of its distinct values do.
MIN_READABLE_SHARE = 0.8


class StrayTextWarning(UserWarning):
    """A column of numbers or dates also holds text, which is treated as missing."""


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
class Column:
    """What the training rows showed about one column.

    Attributes
    ----------
    name : str
        The column's name, or its position in an array.
    kind : {"number", "date", "nominal", "unused"}
        A column is unused if it is empty, constant or an identifier.
    levels : tuple of str
        The values of a nominal column, most frequent first. A value's code is its position here,
        and every unseen value gets the code `len(levels)`.
    low, high : float
        The training range of a number, or of a date in seconds since 1970.
    identifier : bool
        Whether the column is unused because it names or numbers the rows.
    """

    name: str
    kind: Literal["number", "date", "nominal", "unused"]
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    identifier: bool = False

    @classmethod
    def fit(cls, name: str, column: RawColumn, nominal: bool) -> "Column":
        """Infer the kind and the range or levels. `nominal` marks numbers as codes."""
        nominal = nominal or isinstance(column.dtype, pd.CategoricalDtype)
        if not nominal and (numbers := native_numbers(column)) is not None:
            return cls._of_numbers(name, "date" if column.dtype.kind == "M" else "number", numbers)
        distinct = DistinctValues.of(column)
        words, counts = distinct.words, distinct.counts()
        if not nominal and words:
            if mostly_readable(numbers := as_numbers(words)):
                return cls._of_numbers(name, "number", distinct.per_row(numbers))
            if mostly_readable(numbers := as_seconds(words)):
                return cls._of_numbers(name, "date", distinct.per_row(numbers))
        constant = not words or counts[0] == len(column)
        if constant or is_identifier(len(words), counts.sum()):
            return cls(name, "unused", identifier=not constant)
        ranked = sorted(zip(-counts, words, strict=True))
        return cls(name, "nominal", levels=tuple(word for _, word in ranked))

    @classmethod
    def _of_numbers(cls, name: str, kind: Literal["number", "date"], numbers: Floats) -> "Column":
        finite = numbers[np.isfinite(numbers)]
        if len(finite) == 0 or (numbers == finite[0]).all():
            return cls(name, "unused")
        return cls(name, kind, low=float(finite.min()), high=float(finite.max()))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def encode(self, column: RawColumn) -> Floats:
        """Convert cells to numbers, seconds or level codes, with NaN for missing values."""
        if self.kind == "unused":
            return np.full(len(column), np.nan)
        native_kind = "date" if column.dtype.kind == "M" else "number"
        if self.kind == native_kind and (numbers := native_numbers(column)) is not None:
            return numbers
        distinct = DistinctValues.of(column)
        if self.kind == "nominal":
            unknown = len(self.levels)
            return distinct.per_row([self._codes.get(word, unknown) for word in distinct.words])
        numbers = as_seconds(distinct.words) if self.kind == "date" else as_numbers(distinct.words)
        if (stray := np.isnan(numbers)).any():
            word = distinct.words[stray.argmax()]
            message = f"column {self.name!r} holds {self.kind}s, but also {word!r}"
            warnings.warn(message, StrayTextWarning, stacklevel=2)
        return distinct.per_row(numbers)


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, in order."""

    columns: tuple[Column, ...]

    @classmethod
    def fit(cls, table: Table, categorical: Iterable[str | int] | None = None) -> "Schema":
        """Learn the schema of a table.

        Parameters
        ----------
        table : DataFrame or ndarray of shape (rows, columns)
            The training rows, without the target.
        categorical : iterable of str or int, optional
            The names or positions of the columns whose numbers are codes.

        Returns
        -------
        Schema
        """
        check_size(*table.shape)
        names = column_names(table)
        marked = positions(categorical, names)
        columns = enumerate(zip(names, raw_columns(table), strict=True))
        return cls(tuple(Column.fit(name, raw, j in marked) for j, (name, raw) in columns))

    @property
    def names(self) -> list[str]:
        """The names of all columns."""
        return [column.name for column in self.columns]

    @property
    def identifiers(self) -> list[str]:
        """The names of the columns that are unused because they name or number the rows."""
        return [column.name for column in self.columns if column.identifier]

    @property
    def dates(self) -> list[str]:
        """The names of the columns of dates. The first feature of each is its time in seconds."""
        return [column.name for column in self.columns if column.kind == "date"]

    @property
    def column_of(self) -> NDArray[np.intp]:
        """For each feature, the position of the column that it comes from."""
        return np.arange(len(self.columns))

    @property
    def nominal(self) -> Flags:
        """One flag per column, true where it holds level codes."""
        return np.array([column.kind == "nominal" for column in self.columns])

    @property
    def used(self) -> Flags:
        """One flag per column, false where `encode` gives only NaN. Models should drop those."""
        return np.array([column.kind != "unused" for column in self.columns])

    def names_where(self, flags: Flags) -> list[str]:
        """Return the names of the flagged columns, as in `schema.names_where(schema.used)`."""
        return [name for name, flag in zip(self.names, flags, strict=True) if flag]

    def encode(self, table: Table) -> Floats:
        """Convert a raw table to a float64 matrix of shape (rows, columns).

        A frame that has all the training names is matched by name, and any other table by position.
        """
        columns, names = raw_columns(table), column_names(table)
        if names != self.names and set(self.names) <= set(names):
            columns = [columns[names.index(name)] for name in self.names]
        x = np.empty((len(table), len(self.columns)))
        for j, (column, raw) in enumerate(zip(self.columns, columns, strict=True)):
            x[:, j] = column.encode(raw)
        return x

    def outside(self, x: Floats) -> Flags:
        """Flag the encoded cells that lie beyond the training range or hold an unseen level."""
        low = np.array([column.low for column in self.columns])
        high = np.array([len(c.levels) - 1 if c.levels else c.high for c in self.columns])
        return (x < low) | (x > high)


def is_identifier(n_levels: int, n_cells: int) -> bool:
    """Tell whether nearly every cell of a text column is distinct, as names and IDs are."""
    return n_levels >= max(MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE * n_cells)


def mostly_readable(numbers: Floats) -> bool:
    """Tell whether enough distinct values were parsed (are not NaN) to trust the parse."""
    return bool(np.mean(~np.isnan(numbers)) >= MIN_READABLE_SHARE)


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


def raw_columns(table: Table) -> list[RawColumn]:
    """Split a table into its columns."""
    # Making a Series of each column takes longer than encoding a few rows does.
    if isinstance(table, pd.DataFrame) and set(table.dtypes.tolist()) != {np.dtype(float)}:
        return [column for _, column in table.items()]
    return list(np.asarray(table).T)


def positions(wanted: Iterable[str | int] | None, names: Sequence[str]) -> set[int]:
    """Return the positions of columns given by name, by position, or as one flag per column."""
    keys = [] if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if len(keys) == len(names) and all(isinstance(key, bool | np.bool_) for key in keys):
        return {j for j, flag in enumerate(keys) if flag}
    for key in keys:
        if key not in (names if isinstance(key, str) else range(len(names))):
            raise UserError(f"there is no column {key!r}; choose from {', '.join(names)}")
    return {names.index(key) if isinstance(key, str) else int(key) for key in keys}
