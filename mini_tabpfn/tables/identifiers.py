"""Recognise the columns that only name or number the rows.

Such a column does harm: in a file that is sorted by its target, the row number predicts the target
perfectly, and says nothing about new rows. But a year, a price or a dose may be whole and distinct
too, so distinct values alone never make a number an identifier.
"""

import re
from collections.abc import Iterable

import numpy as np

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.outcomes import Outcomes, groups_differ

# A column can be an identifier if it has this many distinct values, and nearly as many as cells.
MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE = 10, 0.95
MIN_COUNTER_DENSITY = 0.4  # rows / range, which is below 1 once other rows are split off
MAX_COUNTER_START = 10  # past 0, or past a multiple of 1000
YEARS = range(1500, 2201)
N_STRETCHES = 5  # into which a counter is cut, to see whether the target changes along it

# These match a name's words, in lower case and joined by spaces.
ID_NAME = re.compile(r"(.* )?(id|uid|uuid|identifier|rowid)( \d+)?|id .*")
SERIAL_NAME = re.compile(r"|unnamed \d+|index|idx|row|(.* )?(no|nr|num|number|key|code|serial)")
TIME_NAME = re.compile(
    r"(.* )?(t|time|timestamp|timestep|date|year|yr|quarter|month|week|day|hour|minute|second|step|"
    r"period|epoch|age)s?( .*)?"
)


def is_identifier(n_levels: int, n_cells: int) -> bool:
    """Tell whether nearly every cell of a column is distinct, as names and IDs are."""
    return n_levels >= max(MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE * n_cells)


def is_numeric_identifier(
    name: str, numbers: Floats, others: Iterable[Floats] | None, outcomes: Outcomes | None
) -> bool:
    """Tell whether a column of numbers is a row number or an ID.

    Parameters
    ----------
    name : str
        The column's name.
    numbers : ndarray of shape (rows,)
        Its values.
    others : iterable of ndarray, or None
        The table's other columns of numbers and dates. None if it has no other usable column.
    outcomes : Outcomes, optional
        The target.

    Returns
    -------
    bool
    """
    known = numbers[np.isfinite(numbers)]
    if (known != np.floor(known)).any() or not is_identifier(len(np.unique(known)), len(known)):
        return False
    words = " ".join(re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+", name)).lower()
    if ID_NAME.fullmatch(words):
        return True
    low, high = int(known.min()), int(known.max())
    if low < 0 or TIME_NAME.fullmatch(words) or (low in YEARS and high in YEARS):
        return False
    is_counter = len(known) >= MIN_COUNTER_DENSITY * (high - low)
    if SERIAL_NAME.fullmatch(words) and (is_counter or len(str(low)) == len(str(high))):
        return True
    if not is_counter or others is None or len(known) < len(numbers):
        return False
    order = np.argsort(numbers)
    if outcomes and _is_sorted_by_target(numbers[order], outcomes.values[order], outcomes.classify):
        return True
    if low % 1000 > MAX_COUNTER_START:
        return False
    # A counter along which the target changes is a dose or a time, unless it merely follows the
    # column by which the file is sorted.
    stretches = np.arange(len(order)) * N_STRETCHES // len(order)
    if outcomes is None or not groups_differ(stretches, outcomes.matrix[order]):
        return True
    return any(_is_sorted_sample(numbers[order], other[order]) for other in others)


def _is_sorted_by_target(counter: Floats, y: np.ndarray, classify: bool) -> bool:
    if classify:
        return bool(0 < np.count_nonzero(np.diff(y)) == len(np.unique(y)) - 1)
    return y.ndim == 1 and _is_sorted_sample(counter, y)


def _is_sorted_sample(counter: Floats, values: Floats) -> bool:
    """Tell whether values only rise or only fall, but are no smooth function of the counter.

    From one value of a sorted sample to the next, the slope changes by about its own size.
    """
    known = np.isfinite(values)
    slopes = np.diff(values[known]) / np.diff(counter[known]).clip(min=1)
    if len(slopes) < 2 or (slopes > 0).any() == (slopes < 0).any():
        return False
    return bool(np.median(np.abs(np.diff(slopes))) >= 0.5 * np.median(np.abs(slopes)))
