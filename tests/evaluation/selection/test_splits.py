"""The rules by which rows are split into training, validation and test rows."""

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_tabpfn.evaluation.selection import splits


def test_many_copies_stay_together_unless_the_columns_leave_no_choice():
    rows = pd.DataFrame({"size": range(30), "town": list("abc") * 10, "price": range(-15, 15)})
    frame = pd.concat([rows] * 25, ignore_index=True)
    y, shares = frame.pop("price"), [0.6, 0.2, 0.2]
    sides, _ = splits.at_random(frame, y, False, shares, 0)
    assert pd.Series(sides).groupby(y).nunique().max() == 1
    sides, _ = splits.at_random(frame[["town"]], y > 0, True, shares, 0)
    assert pd.Series(sides).groupby(frame.town).nunique().min() == 3


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.integers(0, 12), min_size=3).filter(lambda v: len(set(v)) > 2), st.booleans())
def test_every_side_gets_rows_and_no_group_is_cut(values, classify):
    column, shares = pd.Series(values, name="v"), [0.6, 0.2, 0.2]
    ids = column.factorize()[0]
    for sides in (
        splits.by_group(ids, column % 3, classify, shares, 0),
        splits.by_time(column, shares),
    ):
        assert set(sides) == {0, 1, 2}
        assert pd.Series(sides).groupby(ids).nunique().max() == 1
