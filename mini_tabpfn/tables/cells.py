"""What a cell means: a gap, a number, a moment in time, or a word.

Meaning comes from the value and never from the dtype, so 1, 1.0, True and "1.0" are one value,
and a column that is empty in some batch of rows cannot change its type. Each distinct value of a
column is looked at once.
"""

import re
import unicodedata
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RawColumn: TypeAlias = pd.Series | np.ndarray

GAP_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# Dates with one meaning: the year comes first, or the month has a name.
CLEAR_DATE = re.compile(
    r"\d{4}(-\d\d$|[-/.]\d\d?[-/.]\d)|(\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )\d{4}"
)
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


@dataclass(frozen=True)
class Distinct:
    """A column as its distinct values. `words[codes]` is the column; gaps have the last code."""

    words: list[str]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, column: RawColumn) -> "Distinct":
        index: dict[str, int] = {}
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # cells such as lists cannot be hashed
            codes, values = pd.factorize(pd.Series(column).map(str, na_action="ignore"))
        words = [canonical(value) for value in values.tolist()]
        merged = [index.setdefault(word, len(index)) if word else None for word in words]
        gap = len(index)
        # pandas gives gaps the code -1, which picks the entry appended here.
        table = np.array([gap if code is None else code for code in merged] + [gap], dtype=np.intp)
        return cls(list(index), table[codes])

    def spread(self, values: Floats | list[float]) -> Floats:
        """One value per row, from one per distinct word."""
        return np.append(np.asarray(values, dtype=np.float64), np.nan)[self.codes]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.words) + 1)[:-1]


def tidy(value: object) -> str:
    """Text without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", str(value).strip())


def canonical(value: object) -> str:
    """One spelling for all forms of a value, and the empty word for a gap."""
    word = tidy(value.total_seconds() if isinstance(value, timedelta) else value)
    if word.lower() in GAP_WORDS:
        return ""
    number = as_number(word)
    if np.isnan(number):
        return word
    # Whole numbers keep all their digits, so that long codes stay distinct.
    return word.lstrip("0") or "0" if word.isdigit() else repr(number + 0.0).removesuffix(".0")


def as_number(word: str) -> float:
    """NaN unless the word is a number. Python would take the code "1_2" for twelve."""
    try:
        return np.nan if "_" in word else float(word)
    except ValueError:
        return TRUTH_VALUES.get(word.lower(), np.nan)


def as_numbers(words: list[str]) -> Floats:
    return np.array([as_number(word) for word in words], dtype=np.float64)


def as_seconds(words: list[str]) -> Floats:
    """Seconds since 1970 for the words that are clear dates, and NaN for the others."""
    dates = [word if CLEAR_DATE.match(word) else None for word in words]
    if not any(dates):
        return np.full(len(words), np.nan)
    return seconds(pd.to_datetime(dates, format="mixed", errors="coerce", utc=True))


def seconds(times: RawColumn | pd.Index) -> Floats:
    """Datetimes (taken as UTC if they have no zone) or durations, in seconds."""
    if times.dtype.kind == "M":
        times = pd.to_datetime(pd.Index(times), utc=True) - EPOCH
    return np.asarray(pd.to_timedelta(pd.Index(times)).total_seconds(), dtype=np.float64)


def native_numbers(column: RawColumn) -> Floats | None:
    """The column as float64 if its dtype already holds numbers or times."""
    if column.dtype.kind in "mM":
        return seconds(column)
    if column.dtype.kind not in "biuf":
        return None
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column, dtype=np.float64)
    return pd.Series(column).to_numpy(dtype=np.float64, na_value=np.nan)
