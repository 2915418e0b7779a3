"""Recognise the rows that people put around a table's data: units, totals and footnotes.

A word alone never decides, since "Total" may be a brand and "Average" a rating. The row must also
add up, or break the pattern of the rows above it.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from mini_tabpfn.tables.cells import MISSING_WORDS
from mini_tabpfn.tables.quantities import possible_numbers
from mini_tabpfn.tables.rows import Row
from mini_tabpfn.tables.workbooks import UNCALCULATED

NEARBY_ROWS = 50  # how many rows show what a column usually holds
EDGE_ROWS = 5  # how many rows of totals, averages and the like may close a table
LABEL_COLUMNS = 3  # the label of a subtotal stands in one of the first columns
SUM_TOLERANCE = 1e-3  # a total is often rounded, or is the sum of values before their rounding

TOTAL = re.compile(
    r"\b((sub)?tota(l|ls|le|les|al|lt|ux)|sum|summa|suma|soma|somme|(gesamt|zwischen)?summe"
    r"|(ins)?gesamt|razem|итого|всего)\b|[合总總小][计計]"
)
STATISTIC = re.compile(r"(average|avg|mean|median|min|max|minimum|maximum|count|std|all)\W*")
FOOTNOTE = re.compile(
    r"(data )?(sources?|notes?|quelle|fuente|fonte|bron|exported|generated)\b([^:]{0,12}:| - )"
    r"|(数据|资料)?来源|注[:\uff1a]|#+ |\*+ ?[^\W\d]|©|```|\(\d+ rows?"
)
UNIT = re.compile(r"[-\u2013]|[(\[].*[)\]]")  # in a column of text
DATE = re.compile(r"\d+[-/.]\w+[-/.]\d")
NO_VALUE = MISSING_WORDS | {"-", "none", "unknown", "missing", "n.a.", UNCALCULATED.lower()}


def is_units_row(row: Row, below: Sequence[Row]) -> bool:
    """Tell whether the row under the header holds units, such as "kg" above a column of numbers."""
    if any(map(_is_number, row.cells)):
        return False
    cells = [(_word(cell), _holds_numbers(below, place)) for place, cell in enumerate(row.cells)]
    units = [word for word, numeric in cells if numeric and word not in NO_VALUE]
    others = [word for word, numeric in cells if word and not numeric]
    is_unit = (not re.match(r"[#\d]|\W*\d", word) for word in units)
    return bool(units) and all(is_unit) and all(map(UNIT.fullmatch, others))


def count_footnotes(rows: Sequence[Row], width: int) -> int:
    """Count the rows of notes at the end of a table whose header has `width` fields."""
    count, first = 0, max(1, len(rows) - NEARBY_ROWS)
    for index in reversed(range(first, len(rows))):
        row, above = rows[index], rows[max(0, index - NEARBY_ROWS) : index]
        filled = row.filled or [""]
        word, place = _word(filled[0]), row.cells.index(filled[0])
        set_apart = row.line > above[-1].line + 1
        marked, alone = bool(FOOTNOTE.match(word)), len(filled) == 1 < width
        is_text = isinstance(filled[0], str) and word not in NO_VALUE and not _is_number(filled[0])
        if not is_text or not (marked or alone or set_apart):
            break
        out_of_place = len(row.cells) < width or _holds_numbers(above, place)
        if marked:
            is_note = alone or set_apart or out_of_place or len(row.cells) > width or word == "```"
        else:  # it may be a row of data in which only this cell is known
            is_new = all(filled[0] not in other.cells for other in above)
            stands_out = out_of_place or (alone and set_apart and width > 2)
            is_note = is_new and " " in word and stands_out
        if is_note:  # and so is all that follows it
            count = len(rows) - index
    return count


def find_totals(rows: Sequence[Row], is_first: bool, is_last: bool) -> list[int]:
    """Return the indices of the totals, subtotals and closing statistics in a chunk of a table.

    Parameters
    ----------
    rows : sequence of Row
        Rows of equal length.
    is_first, is_last : bool
        Whether the table starts, and whether it ends, with this chunk.
    """
    found = _find_subtotals(rows)
    if rows and _has_label(rows[0].cells) and _adds_up(rows[0], rows, _data(len(rows), found)[1:]):
        found.add(0)
    for index in range(max(2, len(rows) - EDGE_ROWS), len(rows)) if is_last else ():
        row, data = rows[index], _data(index, found)
        nearby, is_total = [rows[other] for other in data[-NEARBY_ROWS:]], False
        if _has_label(row.cells):  # the rows of earlier chunks are gone, so their sum is not known
            is_total = _adds_up(row, rows, data, or_more=not is_first)
        elif index == len(rows) - 1 and len(data) >= EDGE_ROWS:
            # With no known label, every number must be a sum, and that not by chance.
            sums = _sums(row, rows, data)
            is_total = all(sums) and len(sums) >= (1 if _count_unusual_gaps(row, nearby) else 2)
        if is_total or _has_odd_label(row, nearby, after_total=index - 1 in found):
            found.add(index)
    return sorted(found)


def _find_subtotals(rows: Sequence[Row]) -> set[int]:
    """Return the labelled rows that sum the rows since the last such row, if most of them do.

    Where the word is part of a level, as in "total knee replacement", a few add up by chance.
    """
    labelled = [i for i, row in enumerate(rows) if _has_label(row.cells[:LABEL_COLUMNS])]
    groups = {
        end: range(last + 1, end) for last, end in pairwise([-1, *labelled]) if end > last + 1
    }
    sample = [end for end, group in groups.items() if len(group) > 1][:NEARBY_ROWS]
    if 2 * sum(_adds_up(rows[end], rows, groups[end]) for end in sample) < max(1, len(sample)):
        return set()
    alone = {end for end, group in groups.items() if len(group) == 1}
    found = {end for end, group in groups.items() if _adds_up(rows[end], rows, group)}
    return found | {end for end in alone if _repeats_numbers(rows[end], rows[end - 1])}


def _has_label(cells: Sequence[object]) -> bool:
    return bool(TOTAL.search("\t".join(map(str, cells)).lower()))


def _data(end: int, totals: set[int]) -> list[int]:
    return [index for index in range(end) if index not in totals]


def _repeats_numbers(row: Row, above: Row) -> bool:
    """Tell whether a row has the numbers of the row above, as the subtotal of one row does."""
    pairs = zip(row.cells[1:], above.cells[1:], strict=True)
    equal = [cell == other for cell, other in pairs if _is_number(cell)]
    return bool(equal) and all(equal)


def _adds_up(row: Row, rows: Sequence[Row], group: Sequence[int], or_more: bool = False) -> bool:
    """Tell whether a row sums a group of rows. In a small group, one sum may be chance."""
    sums = _sums(row, rows, group, or_more)
    return any(sums) and (len(group) > EDGE_ROWS or 2 * sum(sums) >= len(sums))


def _sums(row: Row, rows: Sequence[Row], group: Sequence[int], or_more: bool = False) -> list[bool]:
    """For each number of a row, tell whether it is the sum of its column over a group of rows."""

    def is_sum(place: int, mark: str) -> bool:
        value, total, n_terms = _number(row.cells[place], mark), 0.0, 0
        for index in reversed(group):
            if (term := _number(rows[index].cells[place], mark)) and not math.isnan(term):
                total, n_terms = total + term, n_terms + 1
                # An ordinary value stops here within a few rows, which keeps large files quick.
                if not (abs(term) < abs(value) and abs(total) < 10 * abs(value)):
                    return False
        is_close = math.isclose(value, total, rel_tol=SUM_TOLERANCE)
        return n_terms > 1 and (is_close or (or_more and abs(value) > abs(total)))

    places = [place for place, cell in enumerate(row.cells) if _is_number(cell)]
    return [is_sum(place, ".") or is_sum(place, ",") for place in places]


def _has_odd_label(row: Row, above: Sequence[Row], after_total: bool) -> bool:
    """Tell whether a row has a label such as "Average" that is out of place in the table."""
    for place, cell in enumerate(row.cells):
        word = _word(cell)
        is_total = TOTAL.fullmatch(word.removeprefix("grand ").rstrip(":. "))
        if is_total or (STATISTIC.fullmatch(word) and cell == row.filled[0]):
            is_new = all(other.cells[place] != cell for other in above)
            # Max may be a person, and a single gap the target that is to be predicted.
            is_bare = _count_unusual_gaps(row, above) >= (1 if is_total else 2)
            return is_new and (after_total or is_bare or _holds_numbers(above, place))
    return False


def _count_unusual_gaps(row: Row, above: Sequence[Row]) -> int:
    """Count the columns in which the row is empty, though all the rows above fill them."""
    gaps = [place for place, cell in enumerate(row.cells) if cell in ("", UNCALCULATED)]
    return sum(all(other.cells[place] != "" for other in above) for place in gaps)


def _holds_numbers(rows: Sequence[Row], place: int) -> bool:
    """Tell whether most of a column's values are numbers or dates."""
    cells = [row.cells[place] for row in rows if place < len(row.cells)]
    numeric = [
        bool(DATE.match(_word(c))) or _is_number(c) for c in cells if _word(c) not in NO_VALUE
    ]
    return sum(numeric) > 0.8 * len(numeric)


def _word(cell: object) -> str:
    return str(cell).strip().lower()


def _is_number(cell: object) -> bool:
    return any(math.isfinite(_number(cell, mark)) for mark in ".,")


def _number(cell: object, mark: str) -> float:
    """Read a cell with this decimal mark, since the file's notation is not yet known."""
    if isinstance(cell, int | float):
        return float(cell)
    found = possible_numbers(str(cell).strip())
    return found[0].get(mark, math.nan) if found else math.nan
