"""Every baseline, TabNet included, on the inputs that break tabular models."""

import random

import numpy as np
import pandas as pd
import pytest
import torch

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import BASELINES, SPACES, make_model, trial_settings

QUICK = {
    "tabnet": {"n_estimators": 1, "n_steps": 1, "max_updates": 30},
    "random_forest": {"n_estimators": 5},
    "gradient_boosting": {"max_iter": 15, "learning_rate": 0.5},
    "mlp": {"width": 8, "learning_rate": 0.05},
}
RNG = np.random.default_rng(0)
X = pd.DataFrame({"size": RNG.normal(size=60).round(3), "town": list("abc") * 20})
X["code"] = [1, 2] * 30
X.loc[[3, 7], "town"] = None
Y = 2 * X["size"] + (X.town == "a")


def fit(name, x, y, classify=False):
    return make_model(name, classify, **QUICK.get(name, {})).fit(x, y)


@pytest.fixture(scope="module", params=BASELINES[1:])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return fit(name, X, Y)


def test_a_row_is_predicted_alike_in_any_company(model):
    expected = model.predict(X)
    assert model.score(X, Y) > 0.8
    np.testing.assert_allclose(model.predict(X[::-1])[::-1], expected, atol=1e-9)
    np.testing.assert_allclose(model.predict(X[4:5]), expected[4:5], atol=1e-9)
    wild = X[:4].assign(size=[1e30, 1e300, np.inf, -np.inf])
    together = model.predict(pd.concat([wild, *[X] * 140]))  # more than one chunk
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together[4:], np.tile(expected, 140), atol=1e-9)


def test_an_infinite_training_cell_does_not_flatten_its_column(name):
    assert fit(name, X.assign(size=X["size"].replace(X["size"][0], np.inf)), Y).score(X, Y) > 0.7


def test_gaps_and_codes_are_alike_in_every_spelling(model):
    rows = X[:3].assign(town=np.nan, code=[1, 2, np.nan])
    for town in (None, pd.NA, pd.array([None] * 3, "string"), pd.Categorical([None] * 3)):
        spelled = rows.assign(town=town, code=["1.0", "2", ""])
        before = spelled.copy()
        np.testing.assert_allclose(model.predict(spelled), model.predict(rows))
        pd.testing.assert_frame_equal(spelled, before)


def test_idle_columns_and_global_seeds_change_nothing(name, model):
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    wider = fit(name, X.assign(empty=np.nan, same=3, id=[f"r{n}" for n in range(60)]), Y)
    drawn = random.random(), np.random.rand(), torch.rand(1)
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    assert drawn == (random.random(), np.random.rand(), torch.rand(1))
    np.testing.assert_allclose(
        wider.predict(X.assign(empty="x", same=9, id="r1")), model.predict(X)
    )


def test_the_scale_of_a_column_or_of_the_target_does_not_matter(name, model):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(X["size"], unit="D")
    for size, unit, shift in [
        (X["size"] + 1.7e9, 1e-9, 0),
        (X["size"] * 1e-12, 1, 1e9),
        (dates, 1, 0),
    ]:
        x, y = X.assign(size=size), Y * unit + shift
        assert fit(name, x, y).score(x, y) > model.score(X, Y) - 0.05


def test_with_nothing_to_learn_the_answer_is_the_mean_or_the_class_shares(name):
    constant = np.ones((4, 2))
    assert fit(name, constant, [1, 2, 3, 6]).predict(constant) == pytest.approx(3)
    assert fit(name, constant, list("aaab"), True).predict_proba(constant)[0].tolist() == [
        0.75,
        0.25,
    ]
    assert set(fit(name, X[:1], [7.5]).predict(X)) == {7.5}
    assert set(fit(name, X, ["only"] * 60, True).predict(X)) == {"only"}
    for value in (0, 5000, 1e12):
        assert set(fit(name, X, [value] * 60).predict(X)) == {value}
    with pytest.raises(UserError, match="infinity"):
        fit(name, X, Y.replace(Y[0], np.inf))


def test_labels_come_back_as_given(name):
    labels = np.where(X["size"] > 0, 7, 0)
    labels[0] = 2  # a class with one row
    model = fit(name, X, labels, True)
    assert model.classes_.tolist() == [0, 2, 7]
    assert model.predict_proba(X)[labels == 7, 2].mean() > 0.7
    assert (model.predict(X) == labels).mean() > 0.85


def test_rows_that_are_nearly_all_duplicates_are_learned(name):
    x = np.random.default_rng(0).integers(2, size=(2000, 2))
    assert fit(name, x, x[:, 0] + x[:, 1]).score(x, x.sum(1)) > 0.95


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_hundred_classes(name):
    x = np.arange(200.0)[:, None]
    probabilities = fit(name, x, np.arange(200) // 2, True).predict_proba(x[:5])
    assert probabilities.shape == (5, 100)
    np.testing.assert_allclose(probabilities.sum(1), 1)


def test_the_linear_model_is_regularised_where_least_squares_would_overfit():
    x = np.random.default_rng(0).normal(size=(540, 38))
    y = x[:, 0] + np.random.default_rng(1).normal(size=540)
    assert fit("linear", x[:40], y[:40]).score(x[40:], y[40:]) > 0


def test_coefficients_are_in_the_tables_own_units():
    x = X.dropna().assign(size=lambda frame: 1000 * frame["size"] + 50)
    weights = fit("linear", x, 0.5 * x["size"] + 7 * (x.town == "a")).coefficients()["coefficient"]
    assert weights["size"] == pytest.approx(0.5)
    assert weights["town = a"] - weights["town = b"] == pytest.approx(7, abs=1e-3)
    assert weights["(intercept)"] + weights["town = b"] == pytest.approx(0, abs=1e-3)


def test_tuning_gives_every_model_its_defaults_and_as_many_distinct_settings():
    for name in list(SPACES)[1:]:
        first, *others = trial_settings(name, 4, seed=0)
        assert first == {}
        assert len(set(map(str, others))) == 4
