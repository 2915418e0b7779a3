"""Parse numbers and dates as people type them: 1.234,5 or $1,200 or 31/01/2024.

A file's notation is its decimal mark and its order of day and month. It is inferred from the cells
that have only one meaning, first in the same column and then in the whole file. For example,
31/01/2024 shows that the day comes first, so 01/02/2024 is 1 February. If no cell decides the
notation, an error asks the user for it: 1,234 and 01/02/2024 are never guessed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import MISSING_WORDS, UNAMBIGUOUS_DATE, as_numbers, clean_text
from mini_tabpfn.tables.options import ReadOptions

UNITS = re.compile(r"[$€£¥₹%\s'’]")  # noqa: RUF001 (the Swiss thousands mark)
NUMBERS = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d+)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?([eE][-+]?\d+)?"),
}
DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)( +\d\d?:\d\d.*)?")
HINTS = {
    "decimal": "read.decimal=, if the comma is a decimal mark, or else read.decimal=.",
    "dates": "read.dates=day_first or read.dates=month_first",
}

# Which key of ReadOptions decides a word, and what the word means under each value of that key.
Meanings = tuple[str, dict[str, float | pd.Timestamp]]


def possible_meanings(word: str) -> Meanings | None:
    """Return what a word could mean, or None if it is neither a number nor a date.

    For example, "1,234" gives ("decimal", {".": 1234.0, ",": 1.234}).
    """
    if DATE.fullmatch(word) and (dates := _dates(word)):
        return "dates", dict(dates)
    bare = UNITS.sub("", word)
    numbers = {
        mark: float(bare.replace("." if mark == "," else ",", "").replace(",", "."))
        for mark, pattern in NUMBERS.items()
        if pattern.fullmatch(bare)
    }
    return ("decimal", dict(numbers)) if numbers else None


def _dates(word: str) -> dict[str, pd.Timestamp]:
    """Parse the word in both orders of day and month, and keep the dates that exist."""
    first, second, year, time = re.findall(DATE, word)[0]
    # Two-digit years follow POSIX: 69 is 1969, and 68 is 2068.
    year = year if len(year) == 4 else f"{19 if int(year) > 68 else 20}{year}"
    dates = {}
    for order, day, month in [("day_first", first, second), ("month_first", second, first)]:
        with suppress(ValueError):
            dates[order] = pd.Timestamp(f"{year}-{month:0>2}-{day:0>2}{time}")
    return dates


@dataclass(frozen=True)
class TextColumn:
    """A column of text: its distinct words, their possible meanings, and a code per row."""

    name: str
    codes: np.ndarray
    words: list[object]
    meanings: list[Meanings | None]  # all None unless the column mostly holds numbers or dates

    @classmethod
    def of(cls, name: str, column: pd.Series, options: ReadOptions) -> Self:
        """Factorize a column. If over a fifth of its words are plain text, all stay text."""
        codes, values = pd.factorize(mark_missing(column, options))
        words = values.tolist()
        meanings = [possible_meanings(word) if isinstance(word, str) else None for word in words]
        pairs = zip(map(str, words), meanings, strict=True)
        texts = [w for w, meaning in pairs if not meaning and not UNAMBIGUOUS_DATE.match(w)]
        if np.isnan(as_numbers(texts)).sum() > len(words) / 5:
            meanings = [None] * len(words)
        return cls(name, codes, words, meanings)

    def parse(self, options: ReadOptions) -> pd.Series:
        """Return the column's values in the given notation, refusing any that stay ambiguous."""
        pairs = zip(self.words, self.meanings, strict=True)
        values = [self._value(word, meaning, options) for word, meaning in pairs]
        return pd.Series(np.array([*values, None], dtype=object)[self.codes]).infer_objects()

    def _value(self, word: object, meaning: Meanings | None, options: ReadOptions) -> object:
        if meaning is None:
            return word
        key, values = meaning
        if (choice := getattr(options, key)) is not None:
            return values.get(choice, word)
        if len(set(values.values())) == 1 or (key == "decimal" and "," not in str(word)):
            return next(iter(values.values()))
        raise UserError(f"{word!r} in column {self.name!r} has two meanings; add {HINTS[key]}")


def mark_missing(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Normalize the text of a column, and put None for each word that means "missing"."""
    marks, key = (MISSING_WORDS, str.lower) if options.gaps is None else ({"", *options.gaps}, str)
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # Parquet has lists, which cannot be hashed
        return mark_missing(column.map(str, na_action="ignore"), options)
    words = [clean_text(value) if isinstance(value, str) else value for value in values.tolist()]
    cells = [None if isinstance(word, str) and key(word) in marks else word for word in words]
    return pd.Series(np.array([*cells, None], dtype=object)[codes], dtype=object)


def parse_cells(
    cells: pd.DataFrame, verbatim: Sequence[str], options: ReadOptions, earlier: ReadOptions
) -> tuple[pd.DataFrame, ReadOptions]:
    """Convert cells to numbers, dates and text.

    Parameters
    ----------
    cells : DataFrame
        Cells as they were typed.
    verbatim : sequence of str
        Columns to leave as typed, such as class labels and codes.
    options : ReadOptions
        The user's options, which override anything inferred.
    earlier : ReadOptions
        The notation of the rows read before. It applies where these cells do not decide.

    Returns
    -------
    values : DataFrame
        The parsed columns.
    notation : ReadOptions
        `options` with the inferred notation filled in.
    """
    columns = dict(cells.reset_index(drop=True).items())
    to_parse = [name for name in columns if name not in verbatim]
    texts = {name: columns[name] for name in to_parse if columns[name].dtype.kind == "O"}
    plain = {name: _plain_numbers(column, options) for name, column in texts.items()}
    words = [TextColumn.of(name, texts[name], options) for name in texts if plain[name] is None]
    notation = _notation(words, options, earlier)
    if notation.decimal == ",":  # then 1.250 is no plain number
        words = [TextColumn.of(name, column, options) for name, column in texts.items()]
        notation = replace(notation, decimal=_notation(words, options, notation).decimal or ",")
    columns |= plain | {c.name: c.parse(_notation([c], options, notation)) for c in words}
    columns |= {name: mark_missing(columns[name], options) for name in verbatim}
    return pd.DataFrame(columns, index=range(len(cells))), notation


def _plain_numbers(column: pd.Series, options: ReadOptions) -> np.ndarray | None:
    """Convert a column of numbers in Python's own notation quickly, or return None."""
    numbers_mean_missing = np.isfinite(as_numbers(options.gaps or [])).any()
    if not numbers_mean_missing and "_" not in str(column.iloc[0]):
        with suppress(ValueError, TypeError):
            return column.to_numpy(dtype=object, na_value=np.nan).astype(np.float64)
    return None


def _notation(texts: list[TextColumn], options: ReadOptions, earlier: ReadOptions) -> ReadOptions:
    """Fill in `decimal` and `dates` where all the unambiguous words agree on them."""
    meanings = [meaning for text in texts for meaning in text.meanings if meaning]
    inferred: dict[str, Any] = {}
    for key in HINTS:
        votes = {next(iter(values)) for of, values in meanings if of == key and len(values) == 1}
        found = votes.pop() if len(votes) == 1 else None if votes else getattr(earlier, key)
        inferred[key] = getattr(options, key) or found
    return replace(options, **inferred)
