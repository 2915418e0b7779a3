"""What a single cell means: a missing value, a number, a date or text.

The meaning comes from the value and never from the column's dtype. So 1, 1.0, True and "1.0" are
the same value, and a column that happens to be empty in one batch of rows keeps its type. For
speed, each distinct value of a column is parsed once. A "word" is the text of one such value.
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

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# Dates with one meaning: the year comes first, or the month has a name.
UNAMBIGUOUS_DATE = re.compile(
    r"\d{4}(-\d\d$|[-/.]\d\d?[-/.]\d)|(\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )\d{4}"
)
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


@dataclass(frozen=True)
class DistinctValues:
    """A column, stored as its distinct values and one code per row.

    For example, ["a", 1.0, None, " a"] has the words ["a", "1"] and the codes [0, 1, 2, 0].

    Attributes
    ----------
    words : list of str
        The distinct values, each in its `canonical` spelling.
    codes : ndarray of shape (rows,)
        Each row's index into `words`, or `len(words)` where the cell is missing.
    """

    words: list[str]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, column: RawColumn) -> "DistinctValues":
        """Factorize a column, merging the values that have the same canonical spelling."""
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # cells such as lists cannot be hashed
            codes, values = pd.factorize(pd.Series(column).map(str, na_action="ignore"))
        words = [canonical(value) for value in values.tolist()]
        distinct = list(dict.fromkeys(word for word in words if word))
        code_of = {word: code for code, word in enumerate([*distinct, ""])}
        # pandas gives missing cells the code -1, which picks the empty word appended here.
        return cls(distinct, np.array([code_of[word] for word in [*words, ""]], np.intp)[codes])

    def per_row(self, values: Floats | list[float]) -> Floats:
        """Expand one value per word to one value per row, with NaN for missing cells."""
        return np.append(np.asarray(values, dtype=np.float64), np.nan)[self.codes]

    def counts(self) -> NDArray[np.intp]:
        """Count the rows that hold each word."""
        return np.bincount(self.codes, minlength=len(self.words) + 1)[:-1]


def clean_text(value: object) -> str:
    """Remove invisible differences: outer spaces, and the way accents are encoded."""
    return unicodedata.normalize("NFC", str(value).strip())


def canonical(value: object) -> str:
    """Return one spelling for all forms of a value: "1" for 1.0 or True, and "" if missing."""
    word = clean_text(value.total_seconds() if isinstance(value, timedelta) else value)
    if word.lower() in MISSING_WORDS:
        return ""
    number = as_number(word)
    if np.isnan(number):
        return word
    # Whole numbers keep all their digits, so that long codes stay distinct.
    return word.lstrip("0") or "0" if word.isdigit() else repr(number + 0.0).removesuffix(".0")


def as_number(word: str) -> float:
    """Parse a number or a truth value, or return NaN. A code such as "1_2" is not twelve."""
    try:
        return np.nan if "_" in word else float(word)
    except ValueError:
        return TRUTH_VALUES.get(word.lower(), np.nan)


def as_numbers(words: list[str]) -> Floats:
    """Apply `as_number` to each word."""
    return np.array([as_number(word) for word in words], dtype=np.float64)


def as_seconds(words: list[str]) -> Floats:
    """Convert unambiguous dates to seconds since 1970, and all other words to NaN."""
    dates = [word if UNAMBIGUOUS_DATE.match(word) else None for word in words]
    if not any(dates):
        return np.full(len(words), np.nan)
    return seconds(pd.to_datetime(dates, format="mixed", errors="coerce", utc=True))


def seconds(times: RawColumn | pd.Index) -> Floats:
    """Convert durations to seconds, and datetimes (UTC by default) to seconds since 1970."""
    if times.dtype.kind == "M":
        times = pd.to_datetime(pd.Index(times), utc=True) - EPOCH
    return np.asarray(pd.to_timedelta(pd.Index(times)).total_seconds(), dtype=np.float64)


def native_numbers(column: RawColumn) -> Floats | None:
    """Return the column as float64 if its dtype holds numbers or times, and otherwise None."""
    if column.dtype.kind in "mM":
        return seconds(column)
    if column.dtype.kind not in "biuf":
        return None
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column, dtype=np.float64)
    return pd.Series(column).to_numpy(dtype=np.float64, na_value=np.nan)
