"""Each recipe of docs/recipes.md gives a good result."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score
from test_docs import code_blocks


@pytest.fixture(scope="module")
def page():
    names = {}
    for _, code in code_blocks("docs/recipes.md"):
        exec(code, names)
    return SimpleNamespace(**names)


def test_the_forecast_beats_last_weeks_value_and_its_interval_covers(page):
    forecast, truth = page.forecast, page.sales[page.future.index]
    assert 0.8 <= truth.between(forecast["lower"], forecast["upper"]).mean() <= 0.98
    assert (forecast["median"] - truth).abs().mean() < page.sales.diff(7)[-90:].abs().mean()


def test_filled_gaps_are_far_closer_than_the_columns_means(page):
    gaps = np.isnan(page.with_gaps)
    errors = abs(page.filled - page.complete)
    assert errors[gaps].mean() < 0.25 * abs(page.complete.mean(0) - page.complete)[gaps].mean()
    assert not errors[~gaps].any()


def test_both_targets_are_learned(page):
    assert r2_score(page.Y[150:], page.both, multioutput="raw_values").min() > 0.85


@pytest.mark.parametrize("rule", ["costs", "balanced", "tuned"])
def test_a_moved_threshold_finds_the_rare_class(page, rule):
    truth = page.fraud[page.test]
    moved, plain = (balanced_accuracy_score(truth, page.alarms[key]) for key in (rule, "likeliest"))
    assert moved > max(0.75, plain + 0.05)
