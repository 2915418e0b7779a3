"""Which candidates the average takes, and that its validation score does not flatter it."""

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn.estimators.catalogue import BASELINES, make_model
from mini_tabpfn.evaluation.selection.averaging import average_trial
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.search import Trial, choose
from mini_tabpfn.evaluation.selection.splits import in_folds
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Labelled

CONFIG = SelectionConfig(target="y", data="table.csv", read=ReadOptions())
ROWS = 40
TABLE = Labelled(pd.DataFrame({"x": np.arange(ROWS) % 3}), pd.Series(np.zeros(ROWS)), False, 0)
ESTIMATOR = make_model("mean", False).fit(TABLE.x, TABLE.y)


def average_of(predictions):
    """The average of trials with these names and predictions, for a target that is always 0."""
    trials = [
        Trial(
            name,
            {"trial": n},
            ESTIMATOR,
            validation={"mae": np.abs(predicted).mean()},
            predicted=dict.fromkeys(["train", "validation"], np.broadcast_to(predicted, ROWS)),
        )
        for n, (name, predicted) in enumerate(predictions)
    ]
    best, _ = choose(trials, BASELINES, "mae")
    return average_trial(CONFIG, trials, best, TABLE, TABLE, in_folds(np.arange(ROWS)), "mae", None)


def test_it_takes_as_many_of_the_best_as_help_and_never_the_mean():
    errors = [("mean", 0), ("linear", 9), ("linear", 2), ("mlp", 1), ("random_forest", -3)]
    average = average_of([*errors, ("tabnet", 8)])
    members = [(name, settings["trial"]) for name, settings in average.settings["members"].items()]
    assert members == [("mlp", 3), ("linear", 2), ("random_forest", 4)]
    assert average.validation["mae"] == 0


def test_picking_among_trials_that_differ_by_luck_does_not_improve_its_score():
    # Every trial has the same error of 1, plus its own noise. So on new rows any average has MAE 1.
    rng, names = np.random.default_rng(0), BASELINES[1:] * 6
    averages = [average_of([(name, rng.uniform(0, 2, ROWS)) for name in names]) for _ in range(20)]
    on_the_rows_that_picked = np.mean([average.train["mae"] for average in averages])
    assert on_the_rows_that_picked < 0.87
    assert np.mean([each.validation["mae"] for each in averages]) == pytest.approx(1, abs=0.06)


def test_one_fitted_model_is_too_few():
    assert "fewer than two" in average_of([("mean", 1), ("linear", 1), ("linear", 2)]).failure
