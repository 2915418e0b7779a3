"""Keep, in a small table, only those cycles of a date that show in the target.

With few rows, a model cannot tell a useless feature from a weak one, and a date brings up to six.
A cycle is the weekday, the season or the hour. It stays if it improves a linear regression on the
table's columns, by the F-test.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy import stats

from mini_tabpfn.tables.cells import Floats, RawColumn
from mini_tabpfn.tables.columns import Column
from mini_tabpfn.tables.outcomes import Outcomes, improves
from mini_tabpfn.tables.times import calendar_features

MAX_TESTED_ROWS = 200  # a larger table keeps every cycle, as the test sees no interactions
MAX_INDICATORS = 12  # of the commonest levels of a nominal column


def with_shown_cycles(
    columns: Sequence[Column], raw: Sequence[RawColumn], outcomes: Outcomes
) -> list[Column]:
    """Return the columns, with the calendar features of dates cut to those that have evidence."""
    n_rows, result = len(outcomes.values), list(columns)
    if n_rows > MAX_TESTED_ROWS or not any(column.calendar for column in columns):
        return result
    values = [column.values(cells) for column, cells in zip(columns, raw, strict=True)]
    used = [j for j, column in enumerate(columns) if column.measure or column.levels]
    regressors = {j: _regressors(values[j], columns[j].kind == "nominal") for j in used}
    all_columns = np.hstack(list(regressors.values()))
    for j, column in enumerate(columns):
        if not column.calendar:
            continue
        # Too many regressors would leave no residual to test against.
        base = all_columns if all_columns.shape[1] < n_rows / 2 else regressors[j]
        shown: tuple[str, ...] = ()
        for cycle, group in groupby(column.calendar, lambda part: part.split()[0]):
            parts = tuple(group)  # such as "season sine" and "season cosine"
            extra = calendar_features(values[j], parts, column.zone)
            extra = _regressors(extra[:, 0], True) if cycle == "weekday" else np.nan_to_num(extra)
            if improves(base, extra, outcomes.matrix):
                shown += parts
        result[j] = replace(column, calendar=shown)
    return result


def _regressors(values: Floats, nominal: bool) -> Floats:
    """Return indicators of level codes, or the ranks of numbers, which no outlier can upset."""
    if nominal:
        return 1.0 * (values[:, None] == np.unique(values[values < MAX_INDICATORS]))
    ranks = stats.rankdata(values, nan_policy="omit")
    return np.nan_to_num(ranks - np.nanmean(ranks))[:, None]
