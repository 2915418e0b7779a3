"""Numbers and dates as people type them: 1.234,5 or $1,200 or 31/01/2024.

The notation is taken from the cells that have a single meaning: those of the same column, or else
of the file. Where none has, the user is asked: 1,234 and 01/02/2024 are never guessed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import CLEAR_DATE, GAP_WORDS, as_numbers, tidy
from mini_tabpfn.tables.options import ReadOptions

UNITS = re.compile(r"[$€£¥₹%\s'’]")  # noqa: RUF001 (the Swiss thousands mark)
NUMBERS = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d+)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?([eE][-+]?\d+)?"),
}
DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)( +\d\d?:\d\d.*)?")
QUESTIONS = {
    "decimal": "read.decimal=, if the comma is a decimal mark, or else read.decimal=.",
    "dates": "read.dates=day_first or read.dates=month_first",
}

# Which key of ReadOptions settles a word, and what the word means under each value of that key.
Readings = tuple[str, dict[str, float | pd.Timestamp]]


def readings(word: str) -> Readings | None:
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
    first, second, year, time = re.findall(DATE, word)[0]
    year = year if len(year) == 4 else f"{19 if int(year) > 68 else 20}{year}"
    dates = {}
    for order, day, month in [("day_first", first, second), ("month_first", second, first)]:
        with suppress(ValueError):
            dates[order] = pd.Timestamp(f"{year}-{month:0>2}-{day:0>2}{time}")
    return dates


@dataclass(frozen=True)
class Words:
    """A column of text as its distinct words, which are empty for gaps."""

    name: str
    codes: np.ndarray
    words: list[object]
    meanings: list[Readings | None]  # all None unless the column mostly holds numbers or dates

    @classmethod
    def of(cls, name: str, column: pd.Series, options: ReadOptions) -> Self:
        codes, values = pd.factorize(without_gaps(column, options))
        words = values.tolist()
        meanings = [readings(word) if isinstance(word, str) else None for word in words]
        pairs = zip(map(str, words), meanings, strict=True)
        texts = [w for w, meaning in pairs if not meaning and not CLEAR_DATE.match(w)]
        if np.isnan(as_numbers(texts)).sum() > len(words) / 5:
            meanings = [None] * len(words)
        return cls(name, codes, words, meanings)

    def rewritten(self, options: ReadOptions) -> pd.Series:
        pairs = zip(self.words, self.meanings, strict=True)
        values = [self._value(word, meaning, options) for word, meaning in pairs]
        return pd.Series(np.array([*values, None], dtype=object)[self.codes]).infer_objects()

    def _value(self, word: object, meaning: Readings | None, options: ReadOptions) -> object:
        if meaning is None:
            return word
        key, values = meaning
        if (choice := getattr(options, key)) is not None:
            return values.get(choice, word)
        if len(set(values.values())) == 1 or (key == "decimal" and "," not in str(word)):
            return next(iter(values.values()))
        raise UserError(f"{word!r} in column {self.name!r} has two meanings; add {QUESTIONS[key]}")


def without_gaps(column: pd.Series, options: ReadOptions) -> pd.Series:
    """The column with its text tidied, and None for each word that means a gap."""
    gaps, spelled = (GAP_WORDS, str.lower) if options.gaps is None else ({"", *options.gaps}, str)
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # Parquet has lists, which cannot be hashed
        return without_gaps(column.map(str, na_action="ignore"), options)
    words = [tidy(value) if isinstance(value, str) else value for value in values.tolist()]
    cells = [None if isinstance(word, str) and spelled(word) in gaps else word for word in words]
    return pd.Series(np.array([*cells, None], dtype=object)[codes], dtype=object)


def interpret(
    cells: pd.DataFrame, verbatim: Sequence[str], options: ReadOptions, earlier: ReadOptions
) -> tuple[pd.DataFrame, ReadOptions]:
    """The cells as numbers, dates and text, and their notation. `earlier` rows break a tie."""
    columns = dict(cells.reset_index(drop=True).items())
    texts = {
        name: column
        for name, column in columns.items()
        if column.dtype.kind == "O" and name not in verbatim
    }
    plain = {name: _plain_numbers(column, options) for name, column in texts.items()}
    words = [Words.of(name, texts[name], options) for name in texts if plain[name] is None]
    notation = _settle(words, options, earlier)
    if notation.decimal == ",":  # then 1.250 is no plain number
        words = [Words.of(name, column, options) for name, column in texts.items()]
        notation = replace(notation, decimal=_settle(words, options, notation).decimal or ",")
    columns |= plain | {c.name: c.rewritten(_settle([c], options, notation)) for c in words}
    columns |= {name: without_gaps(columns[name], options) for name in verbatim}
    return pd.DataFrame(columns, index=range(len(cells))), notation


def _plain_numbers(column: pd.Series, options: ReadOptions) -> np.ndarray | None:
    """The quick way for the usual column, which holds only numbers that Python can read."""
    numbers_as_gaps = np.isfinite(as_numbers(options.gaps or [])).any()
    if not numbers_as_gaps and "_" not in str(column.iloc[0]):
        with suppress(ValueError, TypeError):
            return column.to_numpy(dtype=object, na_value=np.nan).astype(np.float64)
    return None


def _settle(texts: list[Words], options: ReadOptions, earlier: ReadOptions) -> ReadOptions:
    """Fill in each key on which the words with a single meaning agree."""
    meanings = [meaning for text in texts for meaning in text.meanings if meaning]
    settled: dict[str, Any] = {}
    for key in QUESTIONS:
        clear = {next(iter(values)) for of, values in meanings if of == key and len(values) == 1}
        found = clear.pop() if len(clear) == 1 else None if clear else getattr(earlier, key)
        settled[key] = getattr(options, key) or found
    return replace(options, **settled)
