"""The column schema: learned once from the training rows, then applied to any rows.

A raw table becomes one float64 matrix, with NaN for gaps and level codes in nominal columns.
Scaling is left to the models. The schema is plain data, so storing it runs no code.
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
    Distinct,
    Floats,
    RawColumn,
    as_numbers,
    as_seconds,
    native_numbers,
)

Table: TypeAlias = pd.DataFrame | np.ndarray
Flags = NDArray[np.bool_]

MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
# Text is an identifier if it has this many levels, and nearly as many levels as cells.
IDENTIFIER_LEVELS, IDENTIFIER_SHARE = 10, 0.95
# A column holds numbers (or dates) if this share of its distinct values do.
READABLE_SHARE = 0.8


class StrayTextWarning(UserWarning):
    """A column of numbers or dates also holds text, which counts as a gap."""


@contextmanager
def refusing_stray_text() -> Iterator[None]:
    """For commands, where a warning would scroll away and a file is easy to mend."""
    try:
        with warnings.catch_warnings(action="error", category=StrayTextWarning):
            yield
    except StrayTextWarning as stray:
        raise UserError(
            f"{stray}; mend that cell, name its text in read.gaps=[...] if it means a gap, "
            "or list the column in categorical=[...]"
        ) from None


@dataclass(frozen=True)
class Column:
    """`unused` is a column that cannot tell rows apart: empty, constant, or an identifier."""

    name: str
    kind: Literal["number", "date", "nominal", "unused"]
    levels: tuple[str, ...] = ()  # most frequent first; an unseen value gets the next code
    low: float = 0.0  # the training range of a number or date
    high: float = 0.0

    @classmethod
    def fit(cls, name: str, column: RawColumn, nominal: bool) -> "Column":
        nominal = nominal or isinstance(column.dtype, pd.CategoricalDtype)
        if not nominal and (numbers := native_numbers(column)) is not None:
            return cls._of_numbers(name, "date" if column.dtype.kind == "M" else "number", numbers)
        distinct = Distinct.of(column)
        words, counts = distinct.words, distinct.counts()
        if not nominal and words:
            if mostly_readable(numbers := as_numbers(words)):
                return cls._of_numbers(name, "number", distinct.spread(numbers))
            if mostly_readable(numbers := as_seconds(words)):
                return cls._of_numbers(name, "date", distinct.spread(numbers))
        constant = not words or counts[0] == len(column)
        if constant or is_identifier(len(words), counts.sum()):
            return cls(name, "unused")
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
        if self.kind == "unused":
            return np.full(len(column), np.nan)
        native_kind = "date" if column.dtype.kind == "M" else "number"
        if self.kind == native_kind and (numbers := native_numbers(column)) is not None:
            return numbers
        distinct = Distinct.of(column)
        if self.kind == "nominal":
            unknown = len(self.levels)
            return distinct.spread([self._codes.get(word, unknown) for word in distinct.words])
        numbers = as_seconds(distinct.words) if self.kind == "date" else as_numbers(distinct.words)
        if (stray := np.isnan(numbers)).any():
            word = distinct.words[stray.argmax()]
            message = f"column {self.name!r} holds {self.kind}s, but also {word!r}"
            warnings.warn(message, StrayTextWarning, stacklevel=2)
        return distinct.spread(numbers)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]

    @classmethod
    def fit(cls, table: Table, categorical: Iterable[str | int] | None = None) -> "Schema":
        """`categorical` names the columns, or gives the positions, that hold codes."""
        check_size(*table.shape)
        names = column_names(table)
        marked = positions(categorical, names)
        columns = enumerate(zip(names, raw_columns(table), strict=True))
        return cls(tuple(Column.fit(name, raw, j in marked) for j, (name, raw) in columns))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def nominal(self) -> Flags:
        return np.array([column.kind == "nominal" for column in self.columns])

    @property
    def used(self) -> Flags:
        """False for the columns that `encode` leaves all NaN. Models should drop them."""
        return np.array([column.kind != "unused" for column in self.columns])

    def names_where(self, flags: Flags) -> list[str]:
        return [name for name, flag in zip(self.names, flags, strict=True) if flag]

    def encode(self, table: Table) -> Floats:
        """[rows, columns]. A frame that has all the training names is matched by name."""
        columns, names = raw_columns(table), column_names(table)
        if names != self.names and set(self.names) <= set(names):
            columns = [columns[names.index(name)] for name in self.names]
        x = np.empty((len(table), len(self.columns)))
        for j, (column, raw) in enumerate(zip(self.columns, columns, strict=True)):
            x[:, j] = column.encode(raw)
        return x

    def outside(self, x: Floats) -> Flags:
        """Which encoded cells lie beyond the training range, or hold an unseen level."""
        low = np.array([column.low for column in self.columns])
        high = np.array([len(c.levels) - 1 if c.levels else c.high for c in self.columns])
        return (x < low) | (x > high)


def is_identifier(n_levels: int, n_cells: int) -> bool:
    return n_levels >= max(IDENTIFIER_LEVELS, IDENTIFIER_SHARE * n_cells)


def mostly_readable(numbers: Floats) -> bool:
    return bool(np.mean(~np.isnan(numbers)) >= READABLE_SHARE)


def check_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise UserError(
            f"the training table has {n_rows:,} rows and {n_columns:,} columns, past the limit of "
            f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; use fewer"
        )


def column_names(table: Table) -> list[str]:
    labels = table.columns.tolist() if isinstance(table, pd.DataFrame) else range(table.shape[1])
    return [str(label) for label in labels]


def raw_columns(table: Table) -> list[RawColumn]:
    # Making a Series of each column takes longer than encoding a few rows does.
    if isinstance(table, pd.DataFrame) and set(table.dtypes.tolist()) != {np.dtype(float)}:
        return [column for _, column in table.items()]
    return list(np.asarray(table).T)


def positions(wanted: Iterable[str | int] | None, names: Sequence[str]) -> set[int]:
    """Column positions, from names, positions, or one flag per column."""
    keys = [] if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if len(keys) == len(names) and all(isinstance(key, bool | np.bool_) for key in keys):
        return {j for j, flag in enumerate(keys) if flag}
    for key in keys:
        if key not in (names if isinstance(key, str) else range(len(names))):
            raise UserError(f"there is no column {key!r}; choose from {', '.join(names)}")
    return {names.index(key) if isinstance(key, str) else int(key) for key in keys}
