"""Decide how a column or a file writes numbers and dates: 1.234,5 or 1,234.5, and 31/01 or 01/31.

A notation is a decimal mark and an order of day and month. It is inferred from the cells that have
only one meaning, first in the same column and then in the whole file. For example, 31/01/2024
shows that the day comes first, so 01/02/2024 is 1 February. If nothing in a file decides the
notation, an error asks the user for it: 1,234 and 01/02/2024 are never guessed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import (
    MIN_READABLE_SHARE,
    DistinctValues,
    Quantity,
    as_number,
    as_numbers,
)
from mini_tabpfn.tables.levels import NA_SPELLINGS, are_padded_codes
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.quantities import possible_numbers
from mini_tabpfn.tables.times import possible_dates, unambiguous_date

HINTS = {
    "decimal": "read.decimal=, if the comma is a decimal mark, or else read.decimal=.",
    "dates": "read.dates=day_first or read.dates=month_first",
}
POINT_CURRENCIES = ("USD", "GBP", "JPY", "INR")  # $1,200 is never a dollar and twenty cents
# With a few words like these, the numbers beside them are codes too: 428, 250.01, V56 and E885.
LETTERED_CODE, MIN_LETTERED_CODES = re.compile(r"[A-Z]{1,3}-?\d[\d.]*"), 3
# These two search a column's cells, joined by line breaks.
DECIMAL_POINT = re.compile(r"\.(?!\d{3}\s)|\.(?<=\d{4}\.)|\.(?<=[-\s]0\.)")
ZERO_PADDED = re.compile(r"\n *0\d")


class Meaning(NamedTuple):
    """What a word means under each value of the key of `ReadOptions` that decides it."""

    key: str
    values: dict[str, Any]
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        """Whether the notation makes a difference."""
        return len(set(self.values.values())) > 1


def meaning_of(cell: object, word: str) -> Meaning | None:
    """Return what a cell could mean, or None if it needs no notation or is plain text.

    For example, "1,234" gives Meaning("decimal", {".": 1234.0, ",": 1.234}).
    """
    if isinstance(cell, Quantity):
        return Meaning("decimal", dict.fromkeys(".,", cell.value), cell.unit)
    if not isinstance(cell, str):
        return None
    if numbers := possible_numbers(word):
        return Meaning("decimal", *numbers)
    return Meaning("dates", dates) if (dates := possible_dates(word)) else None


@dataclass(frozen=True)
class TextColumn:
    """A column's distinct values, with the possible meanings of each."""

    name: str
    distinct: DistinctValues
    meanings: list[Meaning | None]

    @classmethod
    def of(cls, name: str, distinct: DistinctValues) -> Self | None:
        """Find the meanings, or return None as soon as the words prove to be text or codes."""
        meanings, n_readable, n_codes = [], len(distinct.words), 0
        for cell, word in zip(distinct.cells, distinct.words, strict=True):
            meanings.append(meaning := meaning_of(cell, word))
            if not meaning and np.isnan(as_number(word)) and not unambiguous_date(word):
                n_readable -= 1
                n_codes += bool(LETTERED_CODE.fullmatch(word))
                is_text = n_readable / len(distinct.words) < MIN_READABLE_SHARE
                if is_text or n_codes >= MIN_LETTERED_CODES:
                    return None
        return cls(name, distinct, meanings)

    def votes(self, key: str) -> set[str]:
        """Return the values of `decimal` or `dates` for which this column holds evidence."""
        meanings = [meaning for meaning in self.meanings if meaning and meaning.key == key]
        votes = {next(iter(meaning.values)) for meaning in meanings if len(meaning.values) == 1}
        if votes or key == "dates":
            return votes
        if any(meaning.unit in POINT_CURRENCIES and meaning.ambiguous for meaning in meanings):
            return {"."}
        return {self._grouping[0]} if self._grouping[1] == "sure" else set()

    @cached_property
    def _grouping(self) -> tuple[str, str]:
        """Return the decimal mark if the separator in 1.309 groups thousands, and how sure that is.

        A program writes either three decimals always (828.000), or as few as it needs (1.25).
        So whole numbers beside numbers that all have three digits after the mark point to grouping.
        """
        numbers = [meaning for meaning in self.meanings if meaning and meaning.key == "decimal"]
        grouped = [meaning.values for meaning in numbers if meaning.ambiguous]
        whole = {abs(m.values["."]) for m in numbers if not m.ambiguous and "." in m.values} - {0}
        marks = {"." if abs(values["."]) > abs(values[","]) else "," for values in grouped}
        n_hundreds = sum(number >= 100 for number in whole)
        if len(marks) != 1 or max(whole, default=0) >= 1000 or not (n_hundreds or len(whole) > 2):
            return "", "no"
        (mark,) = marks
        sure = n_hundreds > (0 if any(values[mark] % 10 == 0 for values in grouped) else 1)
        return mark, "sure" if sure else "maybe"

    def parse(self, options: ReadOptions, delimiter: str | None) -> pd.Series:
        """Return the column's values in the given notation, refusing any that stay ambiguous.

        If any cell has a unit, all numbers become a `Quantity`, so that the schema sees the units.
        """
        has_units = any(meaning and meaning.unit for meaning in self.meanings)
        values = list(self.distinct.cells)
        for i, (word, meaning) in enumerate(zip(self.distinct.words, self.meanings, strict=True)):
            if meaning:
                choice = getattr(options, meaning.key)
                values[i] = value = self._value(word, meaning, choice, delimiter)
                if has_units and meaning.key == "decimal":
                    values[i] = Quantity(value, meaning.unit, word)
        return self.distinct.objects_per_row(values).infer_objects()

    def _value(self, word: str, meaning: Meaning, choice: str | None, delimiter: str | None) -> Any:
        where = f"{word!r} in column {self.name!r}"
        if choice in meaning.values:
            return meaning.values[choice]
        if choice and meaning.key == "dates":
            raise UserError(f"{where} is no date under read.dates={choice}; correct one of them")
        # Spreadsheets split by semicolons where 1.309 is over a thousand, and by commas elsewhere.
        point = meaning.key == "decimal" and "," not in word and delimiter != ";"
        if not meaning.ambiguous or (point and (delimiter == "," or self._grouping[1] == "no")):
            return next(iter(meaning.values.values()))
        raise UserError(f"{where} has two meanings; add {HINTS[meaning.key]}")


def _present(column: pd.Series, options: ReadOptions, keep_na: bool = False) -> DistinctValues:
    """Factorize a column without its missing cells, and with its text cleaned."""
    distinct = DistinctValues.of(column)
    pairs = zip(distinct.cells, distinct.words, strict=True)
    distinct = replace(distinct, cells=[w if isinstance(cell, str) else cell for cell, w in pairs])
    if options.gaps is None:
        return distinct.present(NA_SPELLINGS if keep_na else ())
    return distinct.only([word not in ("", *options.gaps) for word in distinct.words])


def mark_missing(column: pd.Series, options: ReadOptions, keep_na: bool = False) -> pd.Series:
    """Clean the text of a column, and put None for each word that means "missing".

    With `keep_na`, the word NA stays unless `read.gaps` lists it, since it may be a label.
    """
    distinct = _present(column, options, keep_na)
    return distinct.objects_per_row(distinct.cells)


def parse_cells(
    cells: pd.DataFrame, verbatim: Sequence[str], options: ReadOptions, earlier: ReadOptions
) -> tuple[pd.DataFrame, ReadOptions]:
    """Convert cells to numbers, quantities, dates and text.

    Parameters
    ----------
    cells : DataFrame
        Cells as they were typed, from `read_cells`.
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
    parsed: dict[str, Any] = {}
    unsettled, shows_point = [], False
    for name, column in columns.items():
        if name in verbatim:
            continue
        if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
            parsed[name] = column
        elif plain := _plain_numbers(column, options):
            parsed[name], has_point = plain
            shows_point |= has_point
        else:
            unsettled.append(name)
    texts = []
    for name in unsettled:
        text = TextColumn.of(name, _present(columns[name], options))
        if text and not are_padded_codes(text.distinct):
            texts.append(text)
    notation = _notation(texts, options, replace(earlier, decimal=".") if shows_point else earlier)
    delimiter = cells.attrs.get("delimiter")
    for text in texts:
        parsed[text.name] = text.parse(_notation([text], options, notation), delimiter)
    values = {
        name: parsed[name] if name in parsed else mark_missing(column, options, keep_na=True)
        for name, column in columns.items()
    }
    return pd.DataFrame(values, index=range(len(cells))), notation


def _plain_numbers(column: pd.Series, options: ReadOptions) -> tuple[np.ndarray, bool] | None:
    """Convert a column quickly if it holds only numbers that Python reads as they are meant.

    Return the numbers and whether they have a decimal point, or None if a closer look is needed.
    """
    if np.isfinite(as_numbers(options.gaps or [])).any():  # some numbers mean "missing"
        return None
    cells = column.to_numpy(dtype=object, na_value=np.nan)
    with suppress(ValueError, TypeError):
        numbers = cells.astype(np.float64)
        text = "\n".join(["", *(cell for cell in cells.tolist() if isinstance(cell, str)), ""])
        if "_" in text or ZERO_PADDED.search(text):
            return None
        if "." not in text:
            return numbers, False
        if options.decimal != "," and DECIMAL_POINT.search(text):
            return numbers, True
    return None


def _notation(texts: list[TextColumn], options: ReadOptions, earlier: ReadOptions) -> ReadOptions:
    """Fill in `decimal` and `dates` where all the evidence agrees on them."""
    inferred: dict[str, Any] = {}
    for key in HINTS:
        votes = {vote for text in texts for vote in text.votes(key)}
        found = votes.pop() if len(votes) == 1 else None if votes else getattr(earlier, key)
        inferred[key] = getattr(options, key) or found
    return replace(options, **inferred)
