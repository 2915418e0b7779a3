"""TabNet's parts against plain references, and its estimators on what users give them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

from mini_tabpfn import TabNetClassifier, TabNetRegressor
from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.layers import GhostNorm
from mini_tabpfn.tabnet.masks import POWER_OF, sparse_mask
from mini_tabpfn.tabnet.network import Steps

QUICK = {"n_estimators": 2, "n_steps": 2, "max_updates": 60}


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.sampled_from(list(POWER_OF)), st.integers(1, 300), st.floats(0, 30), st.integers(0, 99))
def test_masks_match_their_definition(kind, size, scale, seed):
    logits = np.round(normal(size, 1, seed)[:, 0], 1) * scale  # rounded, to have ties
    power = POWER_OF[kind]
    low, high = logits.max() / power - 1, logits.max() / power
    for _ in range(60):
        middle = (low + high) / 2
        expected = (logits / power - middle).clip(0) ** power
        low, high = (middle, high) if expected.sum() > 1 else (low, middle)
    for dtype, error in [(torch.float64, 1e-10), (torch.float32, 1e-4)]:
        mask = sparse_mask(torch.tensor(logits, dtype=dtype)[None, :, None], kind)
        np.testing.assert_allclose(mask.ravel(), expected, atol=error)


@pytest.mark.parametrize("kind", POWER_OF)
def test_mask_gradients_match_finite_differences(kind):
    logits = torch.tensor(normal(12, 3)).view(2, 6, 3).requires_grad_()
    assert torch.autograd.gradcheck(lambda z: sparse_mask(z, kind), logits)


def test_ghost_norm_is_batch_norm_on_each_ghost_batch():
    x, norm = torch.tensor(normal(6, 12), requires_grad=True), GhostNorm(2, 3, 4).double()
    norm.gain.data = torch.arange(6.0).double()
    plain = torch.nn.BatchNorm1d(6).double()
    looped = torch.cat([plain(ghost.T).T for ghost in x.split(4, 1)], 1) * norm.gain[:, None]
    results = [
        (y, torch.autograd.grad(y.sin().sum(), [x, norm.gain]))
        for y in (norm(x.view(2, 3, 12)).view(6, 12), looped)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("estimator", [TabNetClassifier, TabNetRegressor])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks_pass(estimator):
    check_estimator(estimator(n_estimators=1, n_steps=1, n_shared=0, max_updates=30))


@pytest.mark.parametrize("mask", POWER_OF)
def test_masks_find_the_relevant_columns(mask):
    x = normal(1000, 10)
    y = x[:, 2] * x[:, 7] + x[:, 4]
    model = TabNetRegressor(n_estimators=4, max_updates=250, mask=mask, sparsity=0.05)
    importances = model.fit(x[:800], y[:800]).feature_importances_
    assert set(np.argsort(-importances)[:3]) == {2, 4, 7}
    assert importances[[2, 4, 7]].sum() > 0.7
    assert model.score(x[800:], y[800:]) > 0.85
    explanation = model.explain(x[800:])
    assert explanation.masks.shape == (200, 3, 10)
    np.testing.assert_allclose(explanation.masks.sum(2), 1)
    np.testing.assert_allclose(explanation.importances.sum(1), 1)
    assert explanation.active_share.mean() < 0.8


def test_the_two_widths_are_separate_and_equal_by_default():
    x = normal(200, 3)

    def fit(**more):
        return TabNetRegressor(**QUICK, width=6, pretrain_updates=3, **more).fit(
            x, x[:, 0], None, x
        )

    np.testing.assert_array_equal(fit().predict(x), fit(attention_width=6).predict(x))
    model = pickle.loads(pickle.dumps(fit(attention_width=3, learning_rate=0.15)))
    network = model.network_
    assert (network.head.shape[-1], network.attention[0].linear.weight.shape[-1]) == (6, 3)
    assert model.score(x, x[:, 0]) > 0.9


def test_active_shares_count_the_mask_values_above_zero():
    x = normal(300, 6)
    model = TabNetRegressor(**QUICK | {"n_estimators": 1}, mask="sparsemax", sparsity=0.1)
    why = model.fit(x, x[:, 0] + x[:, 1]).explain(x)
    active = why.masks > 0
    np.testing.assert_allclose(why.active_share, active.mean((0, 2)))
    np.testing.assert_allclose(why.column_active_share, active.any(1).mean(0))
    assert why.any_step_active_share == pytest.approx(active.any(1).mean())
    assert set(np.argsort(-why.column_active_share)[:2]) == {0, 1}
    history = model.history_
    assert len(history.active_share) == len(history.updates)
    assert history.active_share[0] > history.active_share[-1]
    assert history.active_share[-1] == pytest.approx(active.mean(), abs=0.1)


def test_defaults_learn_from_a_small_table():
    x = normal(300, 3)
    y = np.where(x[:, 0] + x[:, 1] > 0, "yes", "no")
    assert TabNetClassifier().fit(x[:30], y[:30]).score(x[30:], y[30:]) > 0.85


def test_notes_name_repeating_steps_and_runaway_sparsity():
    x = normal(300, 8)
    untrained = TabNetRegressor(**QUICK, learning_rate=0).fit(x, x[:, 0])
    assert ["same features" in note for note in untrained.explain(x).notes()] == [True]
    starved = TabNetRegressor(**QUICK | {"max_updates": 150}, sparsity=5, validation_fraction=0)
    assert "run away" in " ".join(starved.fit(x, x.sum(1)).explain(x).notes())


def test_a_group_shares_one_mask_value_and_a_category_is_one_column():
    frame = pd.DataFrame(normal(200, 3), columns=["a", "b", "c"])
    frame = frame.assign(town=list("wxyz") * 50, same=1)
    model = TabNetRegressor(**QUICK, feature_groups=[["a", "c"]]).fit(frame, frame.b)
    explanation = model.explain(frame)
    assert (explanation.columns, explanation.n_features) == (list(frame), 3)
    np.testing.assert_array_equal(explanation.masks[..., 0], explanation.masks[..., 2])
    assert not explanation.masks[..., 4].any()
    assert explanation.column_active_share[4] == 0


def test_many_levels_are_hashed_and_an_unknown_one_keeps_its_own_row():
    frame = pd.DataFrame({"code": [f"c{n}" for n in range(200)] * 3})
    model = TabNetRegressor(**QUICK, max_categories=32).fit(frame, normal(600, 1)[:, 0])
    assert 24 < model.network_.layout.n_codes <= 33
    unseen = model.predict(pd.DataFrame({"code": ["new"]}))
    assert np.abs(model.predict(frame) - unseen).min() > 0


@pytest.mark.parametrize("tails", ["log", "quantile"])
def test_a_long_tail_is_shortened(tails):
    z = normal(400, 1)
    model = TabNetRegressor(**QUICK, tails=tails).fit(np.exp(3 * z[:300]), z[:300, 0])
    assert model.score(np.exp(3 * z[300:]), z[300:, 0]) > 0.85


def test_several_targets_keep_their_own_scales():
    x = normal(300, 2)
    y = np.column_stack([1e9 + x[:, 0], 1e-9 * x[:, 1], np.full(300, 5000)])
    predicted = TabNetRegressor(**QUICK).fit(x, y).predict(x)
    assert (np.abs(predicted - y).mean(0) <= [0.2, 0.2e-9, 0]).all()


def test_weights_move_the_probabilities():
    x, y = normal(400, 1), np.arange(400) % 5 == 0

    def chance(sample_weight=None, **more):
        model = TabNetClassifier(**QUICK, **more).fit(x, y, sample_weight)
        return model.predict_proba(x)[:, 1].mean()

    assert chance() == pytest.approx(0.2, abs=0.07)
    assert chance(class_weight="balanced") == pytest.approx(0.5, abs=0.07)
    assert chance(np.where(y, 16, 1)) == pytest.approx(0.8, abs=0.07)


def test_training_stops_early_on_noise():
    model = TabNetRegressor(n_estimators=2, n_steps=1, max_updates=240, patience=2)
    history = model.fit(normal(100, 10), normal(100, 1, 1)[:, 0]).history_
    assert history.kept_update < history.updates[-1] < 240


def test_pretraining_fills_in_cells_and_helps_with_few_labels():
    y = np.arange(900) % 6
    x = 0.9 * normal(6, 24, 1)[y] + normal(900, 24)
    model = TabNetClassifier(**QUICK, pretrain_updates=200)
    alone = model.fit(x[:12], y[:12]).score(x[600:], y[600:])
    model.fit(x[:12], y[:12], X_unlabelled=x[12:600])
    assert np.mean(model.history_.pretrain_loss[-20:]) < 0.8  # guessing the mean gives 1
    assert model.score(x[600:], y[600:]) > alone + 0.05


def test_updates_that_are_not_finite_are_skipped_and_many_stop_the_fit(monkeypatch):
    x, entropy = normal(60, 2), Steps.entropy
    factors = iter([1, np.nan, 1, np.inf] + [1] * 56 + [np.nan] * 60)
    monkeypatch.setattr(Steps, "entropy", lambda steps: entropy(steps) * next(factors))
    model = TabNetRegressor(**QUICK, validation_fraction=0).fit(x, x[:, 0])
    assert model.history_.skipped_updates == 2
    assert model.score(x, x[:, 0]) > 0.9
    with pytest.raises(UserError, match="lower learning_rate"):
        model.fit(x, x[:, 0])


def test_a_pickle_holds_no_tensors_and_so_no_device():
    x = normal(50, 2)
    model = TabNetRegressor(max_updates=2).fit(x, x[:, 0])
    stored = pickle.dumps(model)
    assert b"torch" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).explain(x).masks, model.explain(x).masks)


@pytest.mark.parametrize(
    "wrong",
    [
        {"mask": "softmax"},
        {"tails": "long"},
        {"width": 0},
        {"attention_width": 0},
        {"n_steps": 1.5},
        {"batch_size": "big"},
        {"validation_fraction": 0.9},
        {"class_weight": {"typo": 2}},
        {"feature_groups": [[0, 1], [1]]},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(UserError, match=next(iter(wrong))):
        TabNetClassifier(**wrong).fit(normal(10, 2), [0, 1] * 5)
