"""`explain` and `influential_rows`."""

import sys

import numpy as np
import pandas as pd
import pytest
from networks import network_of

import mini_tabpfn
from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.ensemble import LabelledRows
from mini_tabpfn.estimators.explanation import shapley_values
from mini_tabpfn.models.ridge.partition import EXACT_ROWS
from mini_tabpfn.reporting.explain import plot_explanation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 7))
Y = 3 * X[:, 0] - X[:, 1]


def regressor(**settings):
    return MiniTabPFNRegressor(n_estimators=1, **settings)


@pytest.mark.parametrize(("unit", "n_columns"), [(1, 5), (1, 7), (1e-14, 7)])
def test_a_known_function_gets_its_exact_values(unit, n_columns):
    """Five columns get all coalitions. Seven get pairs, which are exact for a product of two."""

    def function(x):
        return unit * (2 * x[:, :1] + x[:, 1:2] + x[:, 2:3] * x[:, 3:4])

    background, rows = np.split(np.random.default_rng(1).normal(size=(13, n_columns + 1)), [10])
    training = LabelledRows(background, Y[:10], np.ones(10), np.zeros(n_columns + 1, bool), None)
    # The first two features are one column, and column 1 has none.
    column_of = np.r_[0, 0, 2 : n_columns + 1]
    values, base = shapley_values(function, rows, training, column_of, n_columns + 1, 0)
    mean, expected = background.mean(0), np.zeros_like(rows)
    expected[:, 0] = (rows - mean)[:, :2] @ [2, 1]
    for own, other in (2, 3), (3, 2):
        change = rows[:, None, own] - background[:, own]
        expected[:, own] = (change * (rows[:, None, other] + background[:, other]) / 2).mean(1)
    np.testing.assert_allclose(values[..., 0] / unit, expected, atol=1e-8)
    np.testing.assert_allclose(base, function(background).mean(0))


def test_values_find_the_true_effects_and_are_seeded():
    model, before = regressor().fit(X, Y), np.random.get_state()[1].copy()
    explanation = model.explain(X[:2] + 0.1)
    effects = (X[:2] + 0.1 - X.mean(0)) * [3, -1, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(explanation.values, effects, atol=0.15)
    total = explanation.values.sum(1) + explanation.base_value
    np.testing.assert_allclose(total, model.predict(X[:2] + 0.1))
    assert (np.random.get_state()[1] == before).all()
    np.testing.assert_allclose(model.explain(X[1:2] + 0.1).values[0], explanation.values[1])


def test_classes_are_explained_by_original_column(tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.permutation(80), "D")
    table = pd.DataFrame({"same": 1, "$\\bad{$": X[:, 0], "day": days})
    labels = np.where(
        days.day_of_week >= 5, "weekend", np.where(days.day_of_week, "week", "monday")
    )
    model = MiniTabPFNClassifier(n_estimators=1).fit(table, labels)
    assert len(model.schema_.column_of) > 3
    explanation = model.explain(table[:3])
    total = explanation.values.sum(1) + explanation.base_value
    np.testing.assert_allclose(total, model.predict_proba(table[:3]), atol=1e-9)
    assert explanation.values.shape == (3, 3, 3) and not explanation.values[:, 0].any()
    largest = explanation.to_frame().groupby("row").first()
    assert largest["column"].tolist() == ["day"] * 3
    assert largest["label"].tolist() == labels[:3].tolist()
    plot_explanation(explanation, tmp_path / "plot.svg")
    assert "$\\bad{$ = " in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(("x", "y"), [(X[:, :1], Y), (X[:, :2], 0 * Y + 2), (0 * X, Y)])
def test_the_values_of_a_trivial_table_add_up(x, y):
    explanation = regressor().fit(x, y).explain(x[:2])
    total = explanation.values.sum(1) + explanation.base_value
    np.testing.assert_allclose(total, explanation.predictions)


@pytest.mark.parametrize("zero_inflated", [False, True])
def test_influential_rows_are_positions_in_the_table_that_fit_got(tmp_path, zero_inflated):
    x = np.vstack([X[:, :2], X[20:30, :2]])  # with repeats
    y = np.sin(3 * x[:, 0]) * np.cos(3 * x[:, 1])
    weights = (np.arange(90) >= 10) * 1.0
    model = regressor().fit(x, y.clip(min=0) if zero_inflated else y, sample_weight=weights)
    assert model._choices.zero_inflated == zero_inflated
    rows = model.influential_rows(x[10:80], n_rows=3)
    assert rows["training_row"].between(10, 79).all()
    assert (rows["training_row"] == rows["row"] + 10).sum() > 50
    model.save(tmp_path / "model.skops")
    loaded = mini_tabpfn.load(tmp_path / "model.skops")
    pd.testing.assert_frame_equal(loaded.influential_rows(x[10:80], n_rows=3), rows)


@pytest.mark.parametrize("n_rows", [200, EXACT_ROWS + 100])
def test_the_weights_make_the_prediction_from_the_labels(n_rows):
    x = np.random.default_rng(1).uniform(-2, 2, (n_rows + 20, 2))
    y = np.sin(2 * x[:, 0]) + np.cos(2 * x[:, 1])
    model = regressor().fit(x[20:], y[20:])
    rows = model.influential_rows(x[:20], n_rows)
    shares = rows["weight"] * (y[20:] - y.mean())[rows["training_row"]]
    np.testing.assert_allclose(shares.groupby(rows["row"]).sum() + y.mean(), y[:20], atol=0.1)


def test_a_network_without_a_ridge_layer_gives_only_shapley_values():
    model = regressor(checkpoint=network_of("plain")).fit(X[:20, :2], Y[:20])
    explanation = model.explain(X[:1, :2])
    assert explanation.influential_rows is None and explanation.values.all()
    with pytest.raises(UserError, match="ridge layer"):
        model.influential_rows(X[:1, :2])


def test_only_shapley_values_need_shap(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    model = regressor().fit(X, Y)
    assert len(model.influential_rows(X[:2])) == 10
    with pytest.raises(UserError, match=r"mini-tabpfn\[explain\]"):
        model.explain(X[:2])
    with pytest.raises(UserError, match="from 1 up"):
        model.influential_rows(X[:2], 0)
