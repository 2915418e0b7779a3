"""What a single cell holds: a missing value, a number or text.

The meaning comes from the value and never from the column's dtype. So 1, 1.0 and True are the same
value, and a column that happens to be empty in one batch of rows keeps its type. For speed, each
distinct value of a column is parsed once. A "word" is the text of one such value.
"""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RawColumn: TypeAlias = pd.Series | np.ndarray

MISSING_WORDS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# A column holds numbers (or dates) if this share of its distinct values do.
MIN_READABLE_SHARE = 0.8


@dataclass(frozen=True, slots=True)
class Quantity:
    """A cell such as "1.200,5 kg", once the notation of its file has settled its value."""

    value: float
    unit: str
    typed: str

    def __str__(self) -> str:
        return self.typed


@dataclass(frozen=True)
class DistinctValues:
    """A column, stored as its distinct values and one code per row.

    For example, ["a", 1.0, None, "a"] has the words ["a", "1"] and the codes [0, 1, 2, 0].

    Attributes
    ----------
    cells : list
        The distinct values.
    words : list of str
        Their text: as it was typed, or for a true number in its `canonical` spelling. Two cells,
        such as "a" and " a", may have the same word.
    codes : ndarray of shape (rows,)
        Each row's index into `words`, or `len(words)` where the cell is missing.
    """

    cells: list[object]
    words: list[str]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, column: RawColumn) -> Self:
        """Factorize a column. Words such as "NA" are still among the result's values."""
        codes, values = factorize(column)
        cells = values.tolist()
        words = [clean_text(c) if isinstance(c, str | Quantity) else canonical(c) for c in cells]
        return cls(cells, words, np.where(codes < 0, len(cells), codes))

    def present(self, labels: Collection[str] = ()) -> Self:
        """Treat the words that mean "missing" as missing, except those in `labels`."""
        return self.only([w.lower() not in MISSING_WORDS or w in labels for w in self.words])

    def only(self, keep: Sequence[bool]) -> Self:
        """Treat each word that is not flagged as missing."""
        if all(keep):
            return self
        cells, words = list(compress(self.cells, keep)), list(compress(self.words, keep))
        kept = np.array([*keep, True])
        return type(self)(cells, words, np.where(kept, kept.cumsum() - 1, len(words))[self.codes])

    def per_row(self, values: Floats | Sequence[float]) -> Floats:
        """Expand one value per word to one value per row, with NaN for missing cells."""
        return np.append(np.asarray(values, dtype=np.float64), np.nan)[self.codes]

    def objects_per_row(self, values: Sequence[object]) -> pd.Series:
        """Expand one object per word to one per row, with None for missing cells."""
        return pd.Series(np.fromiter([*values, None], object)[self.codes], dtype=object)

    def counts(self) -> Counter[str]:
        """Count the rows that hold each word."""
        counts: Counter[str] = Counter()
        for word, count in zip(self.words, np.bincount(self.codes).tolist(), strict=False):
            counts[word] += count
        return counts


def factorize(column: RawColumn) -> tuple[NDArray[np.intp], np.ndarray | pd.Index]:
    """Return each row's index into the distinct cells, or -1 if it is missing, and those cells."""
    try:
        return pd.factorize(column)
    except TypeError:  # cells such as lists cannot be hashed
        return pd.factorize(pd.Series(column).map(str, na_action="ignore"))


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


def mostly_readable(numbers: Floats) -> bool:
    """Tell whether enough distinct values were parsed (are not NaN) to trust the parse."""
    return bool(np.mean(~np.isnan(numbers)) >= MIN_READABLE_SHARE)
