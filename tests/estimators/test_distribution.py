"""Targets that cannot be negative, are skewed, or are often exactly zero."""

import numpy as np
import pytest
import torch
from scipy.special import expit

import mini_tabpfn
from mini_tabpfn import MiniTabPFNRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3))
CLAIM_CHANCE = expit(2 * X[:, 0] - 1)
TARGETS = {
    "counts": RNG.poisson(np.exp(X[:, 0] - 1)).astype(float),
    "claims": (RNG.random(600) < CLAIM_CHANCE) * RNG.lognormal(8 + X[:, 1], 0.5),
    "prices": RNG.lognormal(2 * X[:, 0] + 1.5 * X[:, 1], 0.4),
    "distances": abs(X[:, 0] + 0.3 * RNG.normal(size=600)),
    "flags": (X[:, 0] > 0) * 5.0,
}
TRAIN, TEST = slice(250), slice(250, None)


@pytest.fixture(scope="module")
def models():
    return {
        name: MiniTabPFNRegressor(n_estimators=1).fit(X[TRAIN], y[TRAIN])
        for name, y in TARGETS.items()
    }


@pytest.mark.parametrize("name", TARGETS)
def test_no_answer_is_negative_even_far_from_the_training_rows(models, name):
    rows = np.vstack([X[TEST], 5 * X[TEST]])
    for answers in models[name].predict(rows), models[name].predict_quantiles(rows, [1e-3, 0.5]):
        assert np.isfinite(answers).all()
        assert answers.min() >= 0


def test_a_target_with_a_negative_value_has_no_floor():
    model = MiniTabPFNRegressor(n_estimators=1).fit(X[TRAIN], X[TRAIN, 0])
    assert model.predict([[-2, 0, 0]])[0] == pytest.approx(-2, abs=0.1)


def test_zeros_are_a_point_mass_of_the_right_size(models):
    distribution = models["claims"].predict_distribution(X[TEST])
    zeros = torch.zeros(1, 350)
    mass = distribution.cdf(zeros)[0].numpy()
    assert abs(mass - (1 - CLAIM_CHANCE[TEST])).mean() < 0.07
    assert distribution.cdf(zeros - 1e-9).max() == 0
    np.testing.assert_allclose(distribution.log_prob(zeros)[0].exp(), mass)
    medians = models["claims"].predict_quantiles(X[TEST], [0.5])[:, 0]
    np.testing.assert_array_equal(medians == 0, mass >= 0.5)


def test_a_skewed_target_does_as_well_as_its_logs(models):
    logs = np.log(TARGETS["prices"])
    by_user = MiniTabPFNRegressor(n_estimators=1).fit(X[TRAIN], logs[TRAIN]).predict(X[TEST])
    ours = np.log(models["prices"].predict_quantiles(X[TEST], [0.5])[:, 0])
    assert abs(ours - logs[TEST]).mean() < 1.1 * abs(by_user - logs[TEST]).mean()


@pytest.mark.parametrize("name", TARGETS)
def test_mean_and_crps_agree_with_the_quantiles_and_the_cdf(models, name):
    distribution, y = models[name].predict_distribution(X[-1:]), TARGETS[name][-1]
    quantiles = distribution.quantiles((torch.arange(4000) + 0.5) / 4000)[0, 0]
    assert distribution.mean.item() == pytest.approx(quantiles.mean().item(), rel=0.03, abs=0.01)
    grid = torch.linspace(-1, 2 * max(quantiles.max().item(), y) + 1, 200_001, dtype=torch.float64)
    integral = torch.trapezoid((distribution.cdf(grid[None])[0] - 1.0 * (grid >= y)) ** 2, grid)
    assert distribution.crps(torch.tensor([[y]])).item() == pytest.approx(
        integral.item(), 0.03, 1e-3
    )


@pytest.mark.parametrize("name", ["claims", "prices"])
def test_a_saved_model_keeps_its_treatment_of_the_target(models, name, tmp_path):
    models[name].save(tmp_path / "model")
    loaded = mini_tabpfn.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X[TEST]), models[name].predict(X[TEST]))


def test_a_few_zeros_apart_from_the_amounts_are_a_point_mass_too():
    y = (10 + X[:, 0]) * (np.arange(600) % 33 > 0)
    distribution = MiniTabPFNRegressor().fit(X[TRAIN], y[TRAIN]).predict_distribution(X[TEST])
    assert distribution.cdf(torch.zeros(1, 350)).mean() == pytest.approx(0.03, abs=0.015)


@pytest.mark.parametrize("column", range(0, 10, 3))
def test_the_default_ensemble_of_a_small_table_loses_no_column(column):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 10))
    y = 10 * x[:, column] + rng.normal(size=600)
    model = MiniTabPFNRegressor().fit(x[TRAIN], y[TRAIN])
    assert np.std(model.predict(x[TEST]) - y[TEST]) < 1.15
