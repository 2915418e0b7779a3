"""The rules by which rows are split into training, validation and test rows."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_tabpfn.evaluation.selection import splits
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Labelled


def test_many_copies_stay_together_unless_the_columns_leave_no_choice():
    rows = pd.DataFrame({"size": range(30), "town": list("abc") * 10, "price": range(-15, 15)})
    frame = pd.concat([rows] * 25, ignore_index=True)
    y, shares = frame.pop("price"), [0.6, 0.2, 0.2]
    split = splits.at_random(Labelled(frame, y, False, 0), shares, 0)
    assert split.sides()["split"].groupby(y.to_numpy()).nunique().max() == 1
    assert split.validation.y.groupby(split.folds).nunique().tolist() == [1] * 6
    split = splits.at_random(Labelled(frame[["town"]], y > 0, True, 0), shares, 0)
    assert split.sides()["split"].groupby(frame.town.to_numpy()).nunique().min() == 3


def test_validation_folds_keep_groups_together_and_follow_time():
    key = pd.Series(np.random.default_rng(0).permutation(600) // 3)
    table = Labelled(key.to_frame("key"), key % 7, False, 0)
    config = SelectionConfig(target="y", data="table.csv", read=ReadOptions())
    for rule in ("group_by", "order_by"):
        split = splits.SplitRule(rule, "key").split(table, config)
        folds = pd.Series(split.folds).groupby(key[split.validation.y.index].to_numpy())
        assert folds.nunique().max() == 1 and len(set(split.folds)) == splits.FOLDS
        assert folds.first().is_monotonic_increasing == (rule == "order_by")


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
