"""One column of the schema: its kind, as the training rows showed it, and its features."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from mini_tabpfn.tables import times
from mini_tabpfn.tables.cells import DistinctValues, Floats, RawColumn, canonical
from mini_tabpfn.tables.identifiers import is_identifier
from mini_tabpfn.tables.levels import (
    LevelIndex,
    are_padded_codes,
    by_frequency,
    merge_spellings,
    na_labels,
)
from mini_tabpfn.tables.measures import Measure, native_numbers
from mini_tabpfn.tables.outcomes import Outcomes
from mini_tabpfn.tables.text import TextEncoder


class StrayTextWarning(UserWarning):
    """A column of numbers or dates also holds text, which is treated as missing."""


class Feature(NamedTuple):
    """One column of the encoded matrix. It has `levels` if it holds their codes."""

    name: str
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """What the training rows showed about one column.

    Attributes
    ----------
    name : str
        The column's name, or its position in an array.
    kind : {"number", "date", "duration", "nominal", "ordinal", "text", "unused"}
        A column is unused if it is empty, constant or an identifier.
    levels : tuple of str
        The values of a nominal column, most frequent first, or of an ordinal one, in their order.
        A value's code is its position here. An unseen value gets the code `len(levels)` in a
        nominal column, and is missing in an ordinal one.
    low, high : float
        The training range of a number, a duration in seconds, or a date in seconds since 1970.
    identifier : bool
        Whether the column is unused because it names or numbers the rows.
    measure : Measure, optional
        How the cells of a number, a date or a duration are read.
    calendar : tuple of str
        The features of a date that follow its time, such as "weekday".
    zone : str
        The time zone of those features, if it is not UTC.
    text : TextEncoder, optional
        The features of free text.
    by_value : bool
        Whether cells find their level by their `canonical` value, and not by their spelling.
    """

    name: str
    kind: Literal["number", "date", "duration", "nominal", "ordinal", "text", "unused"]
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    identifier: bool = False
    measure: Measure | None = None
    calendar: tuple[str, ...] = ()
    zone: str = ""
    text: TextEncoder | None = None
    by_value: bool = False

    @classmethod
    def fit(
        cls, name: str, column: RawColumn, nominal: bool, outcomes: Outcomes | None = None
    ) -> "Column":
        """Infer the kind, and the range or levels. `nominal` declares the values to be codes."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            if column.dtype.ordered and not nominal and pd.Series(column).nunique() > 1:
                levels = DistinctValues.of(column.dtype.categories).words
                return cls(name, "ordinal", tuple(levels))
            nominal = True
        if not nominal and (measure := Measure.of_dtype(column)):
            return cls._of_measure(name, measure, native_numbers(column), times.zone_of(column))
        distinct = DistinctValues.of(column)
        distinct = distinct.present(na_labels(distinct.words))
        if nominal or not distinct.words or are_padded_codes(distinct):
            return cls._of_levels(name, distinct.counts(), len(column))
        if found := Measure.infer(name, distinct):
            return cls._of_measure(name, found[0], distinct.per_row(found[1]))
        if text := TextEncoder.fit(distinct, outcomes):
            return cls(name, "text", text=text)
        level_of = merge_spellings(distinct, (lambda: outcomes.matrix) if outcomes else None)
        merged = replace(distinct, words=[level_of[word] for word in distinct.words])
        return cls._of_levels(name, merged.counts(), len(column))

    @classmethod
    def _of_levels(cls, name: str, counts: Counter[str], n_rows: int) -> "Column":
        constant = not counts or n_rows in counts.values()
        if constant or is_identifier(len(counts), counts.total()):
            return cls(name, "unused", identifier=not constant)
        return cls(name, "nominal", tuple(by_frequency(counts)))

    @classmethod
    def _of_measure(cls, name: str, measure: Measure, numbers: Floats, zone: str = "") -> "Column":
        finite = numbers[np.isfinite(numbers)]
        if len(finite) == 0 or (numbers == finite[0]).all():
            return cls(name, "unused")
        if measure == Measure("number") and times.are_compact_dates(finite):
            measure = Measure("date")
            finite = measure.read(name, DistinctValues.of(finite))
        calendar = times.calendar_parts(finite, zone) if measure.kind == "date" else ()
        low, high = float(finite.min()), float(finite.max())
        return cls(name, measure.kind, (), low, high, False, measure, calendar, zone)

    def with_levels_of(self, column: RawColumn) -> "Column":
        """Return this nominal column, with the unseen values of more rows as further levels."""
        distinct = DistinctValues.of(column).present()
        codes = map(self._index.find, distinct.cells, distinct.words)
        unseen = distinct.only([code is None for code in codes]).counts()
        return replace(self, levels=(*self.levels, *by_frequency(unseen)))

    @property
    def features(self) -> list[Feature]:
        """The features that `encode` gives. An unused column has one, which is always NaN."""
        if self.text:
            return [Feature(f"{self.name}: {part}") for part in self.text.parts]
        calendar = [
            Feature(f"{self.name}: {part}", times.WEEKDAYS if part == "weekday" else ())
            for part in self.calendar
        ]
        return [Feature(self.name, self.levels if self.kind == "nominal" else ()), *calendar]

    def describe(self) -> dict[str, object]:
        """Return this column's row of `Schema.describe`."""
        ends: list[object] = [self.low, self.high] if self.measure else [None, None]
        if self.kind == "date":
            ends = [pd.Timestamp(round(end), unit="s") for end in (self.low, self.high)]
        used, unused = self.kind != "unused", "identifier" if self.identifier else "constant"
        return {
            "kind": self.kind if used else unused,
            "used": used,
            "unit": self.measure.unit if self.measure else "",
            "low": ends[0],
            "high": ends[1],
            "levels": self.levels,
            "features": tuple(feature.name for feature in self.features if used),
        }

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def encode(self, column: RawColumn, outcomes: Outcomes | None = None) -> Floats:
        """Convert cells to a [rows, features] matrix. `outcomes` is as for `Schema.encode`."""
        if self.text:
            return self.text.encode(DistinctValues.of(column).present(), outcomes)
        values = self.values(column)
        if not self.calendar:
            return values[:, None]
        return np.column_stack([values, times.calendar_features(values, self.calendar, self.zone)])

    def values(self, column: RawColumn) -> Floats:
        """Convert cells to numbers, seconds or level codes, with NaN for missing values."""
        if self.levels:
            return self._codes(DistinctValues.of(column))
        if self.measure is None:
            return np.full(len(column), np.nan)
        largest = max(-self.low, self.high)
        if column.dtype.kind in ("M" if self.kind == "date" else "biufm"):
            self.measure.check_percent(self.name, largest, numbers := native_numbers(column))
            return numbers
        distinct = DistinctValues.of(column).present()
        numbers = self.measure.read(self.name, distinct)
        if self.kind == "number":
            self.measure.check_percent(self.name, largest, numbers, distinct.words)
        if (stray := np.isnan(numbers)).any():
            word = distinct.words[stray.argmax()]
            message = f"column {self.name!r} holds {self.kind}s, but also {word!r}"
            warnings.warn(message, StrayTextWarning, stacklevel=2)
        return distinct.per_row(numbers)

    def _codes(self, distinct: DistinctValues) -> Floats:
        unknown = len(self.levels) if self.kind == "nominal" else np.nan
        if not self.by_value:
            return self._index.encode(distinct, unknown)
        words = map(canonical, distinct.words)
        return distinct.per_row([self._index.codes.get(w, unknown) if w else np.nan for w in words])
