"""What is particular to the pretrained estimators: the cache, distributions, limits, threads."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.integrate import cumulative_trapezoid
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators import ensemble, preparation, views
from mini_tabpfn.estimators.views import RECIPES
from mini_tabpfn.models.precision import exact_float32
from mini_tabpfn.models.ridge.network import RidgeNetwork
from mini_tabpfn.training.checkpoint import load_network

X = np.random.default_rng(0).normal(size=(1200, 4)).round(2)
Y = np.sin(2 * X[:, 0]) + X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 1200)


@pytest.fixture(scope="module")
def regressor():
    """With every kind of view, on rows that give each something to do."""
    x = np.column_stack([X[:150, :3], X[:150, 3].round()])
    return MiniTabPFNRegressor(n_estimators=len(RECIPES) + 1).fit(x, np.exp(Y[:150]))


@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
@pytest.mark.parametrize("estimator", [MiniTabPFNClassifier, MiniTabPFNRegressor])
def test_scikit_learns_checks_pass_with_none_excused(estimator):
    check_estimator(estimator(n_estimators=1))
    check_dataframe_column_names_consistency(estimator.__name__, estimator(n_estimators=1))


def test_it_learns_inside_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), MiniTabPFNRegressor())
    search = GridSearchCV(pipeline, {"minitabpfnregressor__n_estimators": [1, 2]}, cv=2)
    assert search.fit(X[:200], Y[:200]).score(X[1000:], Y[1000:]) > 0.9


def test_the_cached_context_gives_what_a_fresh_pass_gives(monkeypatch):
    x, y, rows = torch.tensor(X[None, :150]), torch.tensor(Y[None, :150]), X[1000:]
    network, nominal = load_network(None).double(), torch.zeros(1, 4, dtype=torch.bool)
    with torch.no_grad():
        fresh = network(x, y, torch.tensor(rows[None]), n_classes=None, nominal=nominal)
    model = MiniTabPFNRegressor(n_estimators=1).fit(X[:150], Y[:150])
    monkeypatch.setattr(RidgeNetwork, "encode", None)
    np.testing.assert_allclose(model.predict(rows), fresh.mean[0], atol=1e-6)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(others=arrays(np.float64, (5, 4)), place=st.integers(0, 5))
def test_no_other_query_rows_change_a_rows_answer(regressor, others, place):
    among = regressor.predict(np.insert(others, place, X[999], axis=0))
    assert np.isfinite(among).all()
    assert among[place] == pytest.approx(regressor.predict(X[999:1000])[0], abs=2e-3)


def test_density_cdf_quantiles_and_mean_agree_with_numerical_integration(regressor):
    row, levels = X[1000:1001], [0.001, 0.05, 0.5, 0.95, 0.999]
    quantiles = regressor.predict_quantiles(row, levels)[0]
    assert (np.diff(quantiles) > 0).all()
    grid = np.linspace(*regressor.predict_quantiles(row, [1e-8, 1 - 1e-8])[0], 20_000)
    mixture, points = regressor.predict_distribution(row), torch.tensor(grid[None])
    density = mixture.log_prob(points + 1e-12).exp()[0].numpy()
    cdf = mixture.cdf(points)[0, 0].item() + cumulative_trapezoid(density, grid, initial=0)
    np.testing.assert_allclose(mixture.cdf(points)[0], cdf, atol=1e-4)
    np.testing.assert_allclose(np.interp(quantiles, grid, cdf), levels, atol=1e-4)
    assert np.trapezoid(density * grid, grid) == pytest.approx(regressor.predict(row)[0], abs=1e-3)


def test_quantiles_follow_scale_and_shift_and_cover_the_truth():
    def interval(y):
        model = MiniTabPFNRegressor(n_estimators=1).fit(X[:200], y[:200])
        return model.predict_quantiles(X[800:], [0.05, 0.95])

    y = np.exp(Y / 2)
    plain = interval(y)
    np.testing.assert_allclose(interval(y * 1e-9) * 1e9, plain, atol=5e-3)
    # Only the floor at zero does not move with the target.
    np.testing.assert_allclose((interval(y + 1e9) - 1e9).clip(plain.min()), plain, atol=5e-3)
    assert 0.8 < np.mean((plain[:, 0] < y[800:]) & (y[800:] < plain[:, 1])) < 0.99


def test_each_member_adds_something_and_the_seed_decides_it():
    x = np.column_stack([np.exp(X[:, :2]), X[:, 2:].round(), X[::-1]])

    def predicted(**settings):
        return tuple(MiniTabPFNRegressor(**settings).fit(x[:90], Y[:90]).predict(x[-3:]).round(6))

    assert len({predicted(n_estimators=count) for count in range(1, 5)}) == 4
    assert predicted(n_estimators=8) != predicted(n_estimators=8, random_state=1)


def test_embeddings_separate_the_classes():
    model = MiniTabPFNClassifier().fit(X[:150], Y[:150] > 0)
    vectors, labels = model.embed(X[1000:]), Y[1000:] > 0
    centres = np.stack([vectors[~labels].mean(0), vectors[labels].mean(0)])
    nearest = np.linalg.norm(vectors[:, None] - centres, axis=-1).argmin(1)
    assert (nearest == labels).mean() > 0.85


@pytest.mark.parametrize(
    ("estimator", "y"), [(MiniTabPFNRegressor, Y), (MiniTabPFNClassifier, Y > 0)]
)
def test_permutation_importance_finds_the_columns_that_matter(estimator, y):
    table = pd.DataFrame(X, columns=list("abcd")).assign(constant=1)
    model = estimator(n_estimators=1).fit(table[:150], y[:150])
    importance = model.permutation_importance(table[1000:], y[1000:])
    assert importance[["a", "b"]].min() > 5 * importance[["c", "d"]].abs().max()
    assert importance["constant"] == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_estimators": 0}, "n_estimators"),
        ({"n_estimators": 10**8}, "n_estimators"),
        ({"n_estimators": 1e8}, "n_estimators"),
        ({"n_estimators": "many"}, "n_estimators"),
        ({"device": "abacus"}, "not available"),
        ({"checkpoint": "nowhere"}, "does not exist"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        MiniTabPFNRegressor(**settings).fit(X[:20], Y[:20])


@pytest.mark.parametrize("levels", [[0, 0.5], [95], [np.nan], [[0.5]]])
def test_bad_quantile_levels_are_refused(regressor, levels):
    with pytest.raises(UserError, match="between 0 and 1"):
        regressor.predict_quantiles(X[:2], levels)


def test_a_run_folder_is_a_checkpoint(trained_run):
    own = MiniTabPFNRegressor(trained_run).fit(X[:40], Y[:40]).predict(X[-9:])
    assert not np.allclose(own, MiniTabPFNRegressor().fit(X[:40], Y[:40]).predict(X[-9:]))


def test_a_model_pickled_on_a_gpu_loads_without_one(regressor, monkeypatch):
    expected = regressor.predict(X[:5])
    monkeypatch.setattr(regressor, "device", "cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(X[:5]), expected)


def test_members_past_the_cache_give_the_same_answers(monkeypatch):
    predicted = MiniTabPFNRegressor(n_estimators=3).fit(X[:60], Y[:60]).predict(X[-20:])
    monkeypatch.setattr(ensemble, "CACHE_BYTES", 1)
    monkeypatch.setattr(ensemble, "SIDE_BY_SIDE_CELLS", 1)
    model = MiniTabPFNRegressor(n_estimators=3).fit(X[:60], Y[:60])
    assert len(model.ensemble_.caches) == 1
    np.testing.assert_array_equal(model.predict(X[-20:]), predicted)


def test_a_table_past_the_column_limit_keeps_the_columns_that_matter(monkeypatch):
    for module in (ensemble, views):
        monkeypatch.setattr(module, "MAX_COLUMNS", 6)
    x = np.column_stack([np.random.default_rng(2).normal(size=(1200, 40)), X])
    for model, y in (
        (MiniTabPFNRegressor(n_estimators=1), X[:, 0] ** 2 + X[:, 1]),
        (MiniTabPFNClassifier(n_estimators=1), X[:, 0] ** 2 + X[:, 1] > 1),
    ):
        assert {40, 41} <= set(model.fit(x[:300], y[:300]).ensemble_.columns)
        assert len(model.ensemble_.columns) == 6
        assert model.score(x[1000:], y[1000:]) > 0.9


def test_a_table_past_the_row_limit_is_sampled_with_every_class(monkeypatch):
    monkeypatch.setattr(preparation, "MAX_CONTEXT_ROWS", 100)
    y = np.where(np.arange(1200) == 7, 2, Y > 0)
    with pytest.warns(UserWarning, match="random 100 of the 1,000"):
        model = MiniTabPFNClassifier(n_estimators=1).fit(X[:1000], y[:1000])
    assert np.bincount(model.ensemble_.rows.y_N)[2] == 1
    assert model.score(X[1000:], y[1000:]) > 0.85


def test_intervals_hold_on_a_wide_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(520, 160))
    y = x[:, :5].sum(1) + rng.normal(size=520)
    model = MiniTabPFNRegressor(n_estimators=1).fit(x[:120], y[:120])
    low, high = model.predict_quantiles(x[120:], [0.05, 0.95]).T
    assert 0.84 < np.mean((low < y[120:]) & (y[120:] < high)) < 0.97


def test_folds_that_miss_the_signal_do_not_narrow_the_intervals():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(700, 500))
    y = x[:, :5].sum(1) + rng.normal(0, 0.3, 700)
    low, high = (
        MiniTabPFNRegressor().fit(x[:100], y[:100]).predict_quantiles(x[100:], [0.05, 0.95]).T
    )
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.78  # it is 0.70 if they do


def test_float32_does_not_spoil_a_target_with_little_noise():
    x, y = make_friedman1(1000, noise=0.1, random_state=0)
    errors = MiniTabPFNRegressor().fit(x[:700], y[:700]).predict(x[700:]) - y[700:]
    assert np.sqrt(np.mean(errors**2)) < 0.15


def test_a_lower_matmul_precision_is_suspended_and_restored():
    def predicted():
        return MiniTabPFNRegressor(n_estimators=1).fit(X[:300], Y[:300]).predict(X[-50:])

    expected = predicted()
    torch.set_float32_matmul_precision("medium")
    try:
        with exact_float32():
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        np.testing.assert_array_equal(predicted(), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_threads_change_no_answer_and_a_forked_process_gets_one():
    code = """
import multiprocessing, numpy as np, torch
from concurrent.futures import ThreadPoolExecutor
from mini_tabpfn import MiniTabPFNRegressor
x = np.random.default_rng(0).normal(size=(1000, 5))
def answer(rows):
    return model.predict_quantiles(rows, [0.1, 0.9])
answers = []
for threads in (1, 2):
    torch.set_num_threads(threads)
    model = MiniTabPFNRegressor(n_estimators=2).fit(x[:300], x[:300, 0])
    answers.append(answer(x))
    assert torch.get_num_threads() == threads
with ThreadPoolExecutor(4) as callers:  # overlapping calls leave torch's setting as it was
    assert set(callers.map(lambda _: (answer(x), torch.get_num_threads())[1], range(8))) == {2}
torch.ones(500, 500) @ torch.ones(500, 500)  # starts the threads that a fork does not copy
with multiprocessing.get_context("fork").Pool(1) as pool:
    answers.append(pool.apply_async(answer, [x]).get(120))
assert (answers[0] == answers[1]).all() and (answers[0] == answers[2]).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
