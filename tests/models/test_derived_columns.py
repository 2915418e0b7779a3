"""Derived columns find ratios, equalities and quiet directions, and cost nothing elsewhere."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import network_of, numbers, same

from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor, load
from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.ridge import derived_columns
from mini_tabpfn.training.checkpoint import load_network

N_TRAIN, N_ROWS = 400, 800


def ratio(rng):
    x = np.exp(2 * rng.normal(size=(N_ROWS, 1)) + 0.2 * rng.normal(size=(N_ROWS, 8)))
    return x, np.sin(4 * x[:, 0] / x[:, 1]) + 0.1 * rng.normal(size=N_ROWS)


def equality(rng):
    x, is_equal = rng.normal(size=(N_ROWS, 8)), rng.random(N_ROWS) < 0.4
    x[:, 1] = x[:, 0] + 0.1 * rng.normal(size=N_ROWS) * ~is_equal
    return x, is_equal + 0.2 * x[:, 3] + 0.1 * rng.normal(size=N_ROWS)


def quiet_direction(rng):
    """Twelve columns hold three loud factors, and one that is a thousand times quieter."""
    factors = rng.normal(size=(N_ROWS, 4))
    x = factors * [1, 1, 1, 1e-3] @ rng.normal(size=(4, 12))
    return x, np.sin(2 * factors[:, 3]) + 0.1 * rng.normal(size=N_ROWS)


def bundled(derive_columns):
    network = load_network()
    network.config = replace(network.config, derive_columns=derive_columns)
    return network


def predictions(x, y, derive_columns):
    model = MiniTabPFNRegressor(checkpoint=bundled(derive_columns), n_estimators=1)
    return model.fit(x[:N_TRAIN], y[:N_TRAIN]).predict(x[N_TRAIN:])


@pytest.mark.parametrize("table", [ratio, equality, quiet_direction])
def test_they_lower_the_error_where_single_columns_hide_the_signal(table):
    x, y = table(np.random.default_rng(0))
    without, with_them = (np.std(predictions(x, y, on) - y[N_TRAIN:]) for on in (False, True))
    assert with_them < 0.75 * without


@pytest.mark.parametrize(
    ("table", "cell"), [(equality, np.nan), (quiet_direction, np.nan), (quiet_direction, 5.0)]
)
def test_a_row_that_they_would_mislead_is_answered_without_them(table, cell):
    x, y = table(np.random.default_rng(0))
    clean = predictions(x, y, True)
    x[N_TRAIN::2, 0] = cell
    with_them, without = predictions(x, y, True), predictions(x, y, False)
    np.testing.assert_allclose(with_them[::2], without[::2], atol=1e-3)
    np.testing.assert_allclose(with_them[1::2], clean[1::2], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_target_of_pure_noise_is_answered_as_without_them(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(N_ROWS, 12)), rng.normal(size=N_ROWS)
    np.testing.assert_array_equal(predictions(x, y, True), predictions(x, y, False))


def test_the_default_estimator_uses_them_and_keeps_them_when_saved(tmp_path):
    x, _ = equality(np.random.default_rng(1))
    labels = x[:, 0] == x[:, 1]
    model = MiniTabPFNClassifier().fit(x[:N_TRAIN], labels[:N_TRAIN])
    assert model.score(x[N_TRAIN:], labels[N_TRAIN:]) > 0.97
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(x), model.predict_proba(x))


def test_they_come_from_the_context_alone_in_any_order_of_rows_and_columns():
    x, y = (torch.tensor(array)[None] for array in equality(np.random.default_rng(2)))
    network, nominal = network_of("ridge").eval(), torch.zeros(1, 8, dtype=torch.bool)
    cache = network.encode(Context(x[:, :N_TRAIN], y[:, :N_TRAIN], nominal, None))
    assert cache[0].derived is not None
    together = numbers(network.decode(cache, x[:, N_TRAIN:]))
    assert same(numbers(network.decode(cache, x[:, -1:])), together[:, -1:])

    cache = network.encode(
        Context(x[:, :N_TRAIN].flip(1, 2), y[:, :N_TRAIN].flip(1), nominal, None)
    )
    assert same(numbers(network.decode(cache, x[:, N_TRAIN:].flip(2))), together)


def test_a_search_on_a_sample_serves_the_whole_context(monkeypatch):
    monkeypatch.setattr(derived_columns, "MAX_ROWS", N_TRAIN // 2)
    x, y = equality(np.random.default_rng(3))
    assert np.std(predictions(x, y, True) - y[N_TRAIN:]) < 0.15


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    odd=st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 1e300, 1e-300]),
    share=st.sampled_from([0.01, 0.5, 1.0]),
)
def test_no_cell_makes_an_answer_infinite(seed, odd, share):
    rng = np.random.default_rng(seed)
    x, y = equality(rng)
    x[:, 2:5][rng.random((N_ROWS, 3)) < share] = odd
    x[N_TRAIN:, :2][rng.random((N_ROWS - N_TRAIN, 2)) < share] = odd
    x, y = torch.tensor(x)[None], torch.tensor(y)[None]
    network, nominal = network_of("ridge").eval(), torch.zeros(1, 8, dtype=torch.bool)
    with torch.no_grad():
        cache = network.encode(Context(x[:, :200], y[:, :200], nominal, None))
        assert network.decode(cache, x[:, -50:]).mean.isfinite().all()
