"""Which columns call for a cautious split, and which are leaks or hide copies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from related_rows import series, visits
from sklearn.datasets import load_iris

from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.copies import compared_cells, row_ids
from mini_tabpfn.evaluation.selection.dependence import cautious_rules
from mini_tabpfn.evaluation.selection.leaks import likely_leaks
from mini_tabpfn.evaluation.selection.splits import at_random
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Schema

CONFIG = SelectionConfig(target="y", data=Path("unread.csv"), read=ReadOptions())


def rules(frame):
    table = Labelled(frame.drop(columns="y"), frame["y"], frame["y"].dtype == bool, 0)
    return [str(rule) for rule in cautious_rules(table, [], CONFIG)]


def renamed(frame, name, numbered=False):
    keys = frame.pop("patient")
    return frame.assign(**{name: keys.factorize()[0] * 7 + 100 if numbered else keys})


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize(
    ("frame", "rule"),
    [
        (renamed(visits(15, 20), "SubjectID", numbered=True), "group_by=SubjectID"),
        (renamed(visits(100, 3), "k"), "group_by=k"),
        (renamed(visits(100, 3), "k", numbered=True), "group_by=k"),
        (series().sample(frac=1, random_state=0), "order_by=date"),
        (series().assign(date=lambda rows: rows.date.mask(rows.index % 40 == 0)), "order_by=date"),
        (series().assign(date=lambda t: t.date.dt.strftime("%Y%m%d").astype(int)), "order_by=date"),
    ],
)
def test_related_rows_are_found(frame, rule, classify):
    assert rules(frame.assign(y=frame.y > frame.y.median()) if classify else frame) == [rule]


@pytest.mark.parametrize(
    "frame",
    [
        renamed(visits(5, 60), "k"),
        renamed(visits(30, 10), "colour"),
        renamed(visits(70, 4), "city"),
        renamed(visits(20, 15), "household_size", numbered=True),
        pd.DataFrame({"area": np.arange(300) % 100, "y": (np.arange(300) % 100) ** 2.0}),
        visits(100, 3)
        .assign(patient=np.repeat(np.arange(100) ** 3, 3))
        .rename(columns={"patient": "income"}),
        renamed(visits(20, 15), "months_as_member", numbered=True),
        series().rename(columns={"date": "date_of_birth"}),
        *(visits(effect=0, seed=seed) for seed in range(3)),
        *(series(effect=0, seed=seed) for seed in range(3)),
    ],
)
def test_categories_measurements_and_harmless_keys_are_not(frame):
    assert rules(frame) == []


def test_a_measurement_is_not_taken_for_an_id_that_hides_copies():
    rng = np.random.default_rng(0)
    shop, weight = rng.integers(40, size=300), rng.normal(0, 1e9, 300).round()
    of_shops = pd.DataFrame(rng.normal(size=(40, 3))[shop]).assign(weight=weight)
    flags = pd.DataFrame(rng.integers(2, size=(300, 3))).assign(weight=weight)
    for x, y in [(of_shops, weight > 0), (of_shops, weight > 1.5e9), (flags, flags[0] == 1)]:
        assert row_ids(compared_cells(x, pd.Series(y), True)).max() == 299


def test_the_petals_of_the_iris_are_no_leak():
    x, y = load_iris(return_X_y=True, as_frame=True)
    for seed in range(6):
        split = at_random(Labelled(x, y, True, 0), CONFIG.shares, seed)
        assert likely_leaks(Schema.fit(split.train.x), split.train, split.validation) == {}
