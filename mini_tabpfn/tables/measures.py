"""Read a column as one measure: numbers in one unit, dates, or durations.

The notation and the unit are fixed by the training rows, so that a later row means the same alone
as in any batch. Features and regression targets are both read here.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables import times
from mini_tabpfn.tables.cells import (
    DistinctValues,
    Floats,
    RawColumn,
    as_number,
    as_numbers,
    mostly_readable,
)
from mini_tabpfn.tables.notation import Meaning, TextColumn, meaning_of
from mini_tabpfn.tables.quantities import CURRENCY, KNOWN_UNIT

MAX_MIXED_UNITS = 5  # with more kinds of letters after the digits, the words are codes
MAX_NAMED_AMOUNTS = 20  # so few repeated words, such as "1 year" and "10+ years", may be levels
MAX_FRACTION = 5  # larger plain numbers are percentage points, and not fractions such as 0.45
BOUND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|or more)")


@dataclass(frozen=True)
class Measure:
    """How the cells of one column become numbers.

    Attributes
    ----------
    kind : {"number", "date", "duration"}
        Dates become seconds since 1970. Durations and times of day become seconds.
    notation : str
        The decimal mark of numbers, "day_first" or "month_first" for dates, and "h:mm" or "m:ss"
        for durations. It is empty if the training rows did not show it.
    unit : str
        The unit of numbers, if they had one.
    percent : float
        The value of 1%.
    """

    kind: Literal["number", "date", "duration"]
    notation: str = ""
    unit: str = ""
    percent: float = 0.01

    @classmethod
    def of_dtype(cls, column: RawColumn) -> Self | None:
        """Return the measure of a column whose dtype holds numbers or times, and otherwise None."""
        if column.dtype.kind in "mM":
            return cls("date" if column.dtype.kind == "M" else "duration")
        return cls("number") if column.dtype.kind in "biuf" else None

    @classmethod
    def infer(cls, name: str, distinct: DistinctValues) -> tuple[Self, Floats] | None:
        """Return the measure that most words have, and each word's value. Else return None."""
        words = distinct.words
        if 5 * sum(map(times.is_duration, words)) >= len(words):
            measure = cls("duration", times.clock_notation(words))
            if mostly_readable(numbers := measure.read(name, distinct)):
                return measure, numbers
        if (text := TextColumn.of(name, distinct)) is None:
            return None
        measure = cls("number", _agreed(text.votes("decimal")))
        if mostly_readable(numbers := measure._numbers(words, text.meanings)):
            unit = _one_unit(text, numbers)
            return None if unit is None else (cls("number", measure.notation, unit), numbers)
        measure = cls("date", _agreed(text.votes("dates")))
        numbers = measure._dates(name, words, text.meanings)
        return (measure, numbers) if mostly_readable(numbers) else None

    def read(self, name: str, distinct: DistinctValues) -> Floats:
        """Return each word's value, or NaN for a word of another kind."""
        if self.kind == "duration":
            return np.array([times.as_duration(word, self.notation) for word in distinct.words])
        meanings = list(map(meaning_of, distinct.cells, distinct.words))
        if self.kind == "date":
            return self._dates(name, distinct.words, meanings)
        if not self.unit:  # among plain numbers, "2nd" and "12A" are text
            meanings = [
                m if m and (not m.unit or KNOWN_UNIT.fullmatch(m.unit)) else None for m in meanings
            ]
        check_same_unit(name, self.unit, *(meaning.unit for meaning in meanings if meaning))
        return self._numbers(distinct.words, meanings)

    def check_percent(
        self, name: str, largest: float, numbers: Floats, words: Sequence[str] = ()
    ) -> None:
        """Refuse 45 where training had 45%, and the reverse. `largest` is training's magnitude."""
        if self.unit == "%":
            plain = np.abs(numbers[["%" not in word for word in words] if words else slice(None)])
            differs = bool((plain > max(1, 10 * largest)).any())
        else:
            differs = self.percent < 1 and largest > MAX_FRACTION and any("%" in w for w in words)
        if differs:
            raise _mixed_units(name, {"%", "plain numbers"})

    def _numbers(self, words: list[str], meanings: list[Meaning | None]) -> Floats:
        numbers = np.empty(len(words))
        for i, (word, meaning) in enumerate(zip(words, meanings, strict=True)):
            if meaning and meaning.key == "decimal":
                # The first value is that with a decimal point, as in Python.
                value = meaning.values.get(self.notation, next(iter(meaning.values.values())))
                numbers[i] = value / (1 / self.percent) if meaning.unit == "%" else value
            else:
                numbers[i] = as_number(word)
        return numbers

    def _dates(self, name: str, words: list[str], meanings: list[Meaning | None]) -> Floats:
        seconds = times.as_seconds(words)
        for i, meaning in enumerate(meanings):
            if not meaning or meaning.key != "dates":
                continue
            if self.notation in meaning.values:
                seconds[i] = meaning.values[self.notation].timestamp()
            elif not self.notation and not meaning.ambiguous:
                seconds[i] = next(iter(meaning.values.values())).timestamp()
            else:
                raise UserError(
                    f"the training rows do not settle whether {words[i]!r} in column {name!r} has "
                    "the day or the month first; convert the column with pandas.to_datetime"
                )
        return seconds


def native_numbers(column: RawColumn) -> Floats:
    """Return a column whose dtype holds numbers or times as float64."""
    if column.dtype.kind in "mM":
        return times.seconds(column)
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column, dtype=np.float64)
    return pd.Series(column).to_numpy(dtype=np.float64, na_value=np.nan)


def read_amounts(name: str, distinct: DistinctValues) -> tuple[Floats, str]:
    """Return the value of each word of a regression target, or NaN for text, and their unit."""
    found = Measure.infer(name, distinct) if distinct.words else None
    if found is None or found[0].kind == "date":
        return as_numbers(distinct.words), ""
    return found[1], found[0].unit


def check_same_unit(name: str, *units: str) -> None:
    """Refuse units that differ. Numbers without one are taken to be in the unit of the others."""
    if len(set(units) - {""}) > 1:
        raise _mixed_units(name, set(units) - {""})


def _agreed(votes: set[str]) -> str:
    return min(votes) if len(votes) == 1 else ""


def _one_unit(text: TextColumn, numbers: Floats) -> str | None:
    """Return the unit of a column of numbers, or None if its words are better taken as levels."""
    unit_of = np.array([meaning.unit if meaning else "" for meaning in text.meanings])
    units, n_words = set(unit_of.tolist()) - {""}, len(numbers)
    n_known = sum(bool(KNOWN_UNIT.fullmatch(unit)) for unit in units)
    few = n_words <= min(MAX_NAMED_AMOUNTS, len(text.distinct.codes) / 3)
    if few and any(map(BOUND.fullmatch, text.distinct.words)):  # as in 1, 2, 3, 4 and 5+
        return None
    if not n_known and np.mean(unit_of == "") >= 0.5:
        # Letters after a few of the numbers, as in 12a or 1O, are stray text and no unit.
        return "" if mostly_readable(np.where(unit_of == "", numbers, np.nan)) else None
    if len(units) == 1:
        (unit,) = units
        if unit == "%":
            largest = np.abs(numbers[unit_of == "%"]).max()
            Measure("number", unit=unit).check_percent(text.name, largest, numbers[unit_of == ""])
        is_amount = unit == "%" or CURRENCY.fullmatch(unit)
        return None if few and np.isnan(numbers).any() and not is_amount else unit
    if few or not n_known or (len(units) > MAX_MIXED_UNITS and n_known < 0.8 * len(units)):
        return None
    raise _mixed_units(text.name, units)


def _mixed_units(name: str, units: set[str]) -> UserError:
    listed = ", ".join(sorted(units))
    return UserError(f"column {name!r} mixes units ({listed}); convert its values to one unit")
