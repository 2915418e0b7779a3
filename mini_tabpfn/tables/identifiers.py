"""Recognise the columns that only name or number the rows.

Such a column does harm: in a file that is sorted by its target, the row number predicts the target
perfectly, and says nothing about new rows. But a year, a price or a dose may be whole and distinct
too, so distinct values alone never make a number an identifier.
"""

import re
from collections.abc import Sequence

import numpy as np

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.outcomes import Outcomes, groups_differ, improves

# A column can be an identifier if it has this many distinct values, and nearly as many as cells.
MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE = 10, 0.95
MIN_COUNTER_DENSITY = 0.4  # rows / range, which is below 1 once other rows are split off
MAX_COUNTER_START = 10  # past 0, or past a multiple of 1000
MIN_COUNTER_ROWS = 30  # among fewer rows, only its name tells a row number from a measurement
YEARS = range(1500, 2201)
N_STRETCHES = 5  # into which a counter is cut, to see whether the target changes along it
MAX_TESTED_ROWS, MAX_TESTED_COLUMNS = 2000, 100  # in the regression on a counter

# These match the result of `name_words`.
ID_NAME = re.compile(r"(.* )?(id|uid|uuid|identifier|rowid)|id .*")
SERIAL_NAME = re.compile(r"unnamed|index|idx|row|(.* )?(no|nr|num|number|key|code|serial)")
MEASURE_NAME = re.compile(
    r"(.* )?(t|time|timestamp|timestep|date|year|yr|quarter|month|week|day|hour|minute|second|step|"
    r"period|epoch|age|cycle|dose|score|temperature|size|weight|height|length|depth|distance|"
    r"speed|price|cost|income|amount|quantity|atomic)s?( .*)?"
)


def name_words(name: str) -> str:
    """Return a name's words in lower case: "patientID" and "Patient_Id2" give "patient id"."""
    return " ".join(re.findall(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])", name)).lower()


def is_identifier(n_levels: int, n_cells: int) -> bool:
    """Tell whether nearly every cell of a column is distinct, as names and IDs are."""
    return n_levels >= max(MIN_IDENTIFIER_LEVELS, MIN_IDENTIFIER_SHARE * n_cells)


def is_numeric_identifier(
    name: str, numbers: Floats, others: Sequence[Floats] | None, outcomes: Outcomes | None
) -> bool:
    """Tell whether a column of numbers is a row number or an ID.

    Parameters
    ----------
    name : str
        The column's name.
    numbers : ndarray of shape (rows,)
        Its values.
    others : sequence of ndarray, or None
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
    if ID_NAME.fullmatch(words := name_words(name)):
        return True
    low, high = int(known.min()), int(known.max())
    is_measure = name == "x" or MEASURE_NAME.fullmatch(words)  # "X" is R's name for row numbers
    if low < 0 or is_measure or (low in YEARS and high in YEARS):
        return False
    is_counter = len(known) >= MIN_COUNTER_DENSITY * (high - low)
    if is_counter and (SERIAL_NAME.fullmatch(words) or name.strip() in ("", "#", "№")):
        return True
    is_serial = bool(SERIAL_NAME.fullmatch(words)) and len(str(low)) == len(str(high))
    is_counter &= others is not None and MIN_COUNTER_ROWS <= len(known) == len(numbers)
    if not (is_serial or is_counter):
        return False
    order = np.argsort(numbers)[: len(known)]
    outcomes = outcomes and outcomes.take(order)
    if outcomes and _is_sorted_by_target(numbers[order], outcomes):
        return True
    if is_counter and low % 1000 > MAX_COUNTER_START:
        return False
    # A number along which the target changes is a dose, a time or a Reynolds number, unless it
    # merely follows the column by which the file is sorted.
    others = [other[order] for other in others or []]
    if outcomes is None or not _changes_along(outcomes.matrix, others):
        return True
    return any(_is_sorted_sample(numbers[order], other) for other in others)


def _changes_along(y: Floats, others: Sequence[Floats]) -> bool:
    """Tell whether the target differs between stretches of its rows, or has a trend or waves.

    The last two are F-tests of the row's position and of the previous row's target. They allow
    for the other columns, whose effects could hide a weak one.
    """
    n_rows = len(y)
    if groups_differ(np.arange(n_rows) * N_STRETCHES // n_rows, y):
        return True
    rows = np.arange(1, n_rows, 1 + n_rows // MAX_TESTED_ROWS)
    others = others[: min(MAX_TESTED_COLUMNS, n_rows // 4)]
    base = np.array([other[rows] for other in others]).reshape(-1, len(rows)).T
    base = np.nan_to_num(base, posinf=0, neginf=0)
    base /= np.abs(base).max(0).clip(min=1e-300)
    position = rows[:, None].astype(np.float64)
    return improves(base, position, y[rows]) or improves(base, y[rows - 1], y[rows])


def _is_sorted_by_target(counter: Floats, outcomes: Outcomes) -> bool:
    y = outcomes.values
    if outcomes.classify:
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
