"""Repeated rows, `sample_weight` and `class_weight`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import log_loss

import mini_tabpfn
from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.estimators.repeats import merge_repeats

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(160, 4)), RNG.normal(size=(400, 4))
Y, NEW_Y = (x[:, 0] + x[:, 1] + RNG.normal(size=len(x)) for x in (X, NEW))
RARE = Y > 1.5


def classifier(**settings):
    return MiniTabPFNClassifier(n_estimators=1, **settings)


def regressor():
    return MiniTabPFNRegressor(n_estimators=1)


def test_doubling_every_row_changes_nothing():
    plain, doubled = regressor().fit(X, Y), regressor().fit(X.repeat(2, 0), Y.repeat(2))
    np.testing.assert_allclose(*(m.predict_quantiles(NEW, [0.05, 0.95]) for m in (plain, doubled)))


def test_doubling_the_rare_class_doubles_its_odds_as_its_class_weight_does():
    def odds(model):
        probabilities = model.predict_proba(NEW)
        return probabilities[:, 1] / probabilities[:, 0]

    plain, rows = odds(classifier().fit(X, RARE)), np.arange(160).repeat(1 + RARE)
    np.testing.assert_allclose(odds(classifier().fit(X[rows], RARE[rows])), 2 * plain)
    np.testing.assert_allclose(odds(classifier(class_weight={True: 2}).fit(X, RARE)), 2 * plain)
    balanced = odds(classifier(class_weight="balanced").fit(X, RARE))
    np.testing.assert_allclose(balanced, plain * (~RARE).sum() / RARE.sum())


@pytest.mark.parametrize(
    "rows",
    [np.arange(160).repeat(RNG.integers(1, 4, 160)), np.append(np.arange(160), [3] * 500)],
    ids=["one to three copies", "one row 500 times"],
)
def test_uneven_copies_leave_new_rows_as_well_answered(rows):
    plain, copied = regressor().fit(X, Y), regressor().fit(X[rows], Y[rows])
    assert copied.score(NEW, NEW_Y) > plain.score(NEW, NEW_Y) - 0.03
    low, high = copied.predict_quantiles(NEW, [0.05, 0.95]).T
    assert 0.84 < np.mean((low < NEW_Y) & (high > NEW_Y)) < 0.96


def test_a_new_row_that_repeats_a_training_row_gets_its_label(tmp_path):
    rows = np.append(np.arange(160), np.arange(40))  # the other 120 have no copy in training
    regressor().fit(X[rows], Y[rows]).save(tmp_path / "model")
    assert mini_tabpfn.load(tmp_path / "model").score(X[40:], Y[40:]) > 0.99
    assert classifier().fit(X[rows], RARE[rows]).score(X[40:], RARE[40:]) == 1


def test_rows_that_are_equal_by_chance_all_count():
    x = np.arange(400)[:, None] % 2
    y = np.arange(400) // 2 % 10 < np.where(x[:, 0], 8, 3)
    probabilities = classifier().fit(x, y).predict_proba([[0], [1]])[:, 1]
    np.testing.assert_allclose(probabilities, [0.3, 0.8], atol=0.04)


def test_a_common_value_among_scattered_ones_keeps_its_share_of_the_mean():
    group, rng = np.arange(270) % 3, np.random.default_rng(0)
    y = 100 * (group + 1) * np.where(rng.random(270) < 0.85, 1, rng.uniform(0.3, 0.7, 270))
    means = [y[group == value].mean() for value in range(3)]
    predicted = regressor().fit(group[:, None], y).predict([[0], [1], [2]])
    np.testing.assert_allclose(predicted, means, rtol=0.06)


def test_whole_weights_on_a_table_of_flags_are_not_taken_for_observations():
    rng = np.random.default_rng(1)
    x = rng.integers(2, size=(1200, 8))
    y = rng.random(1200) < 1 / (1 + np.exp(x[:, 1] - x[:, 0]))
    losses = [
        log_loss(y[200:], classifier().fit(x[:200], y[:200], weights).predict_proba(x[200:]))
        for weights in (None, rng.integers(1, 6, 200))
    ]
    assert losses[1] < losses[0] + 0.03


@pytest.mark.parametrize("n_levels", [4, 50])
def test_a_lookup_table_is_learned(n_levels):
    names, values = np.array([[f"level {i}"] for i in range(n_levels)]), RNG.normal(size=n_levels)
    model = regressor().fit(names.repeat(50, 0), values.repeat(50))
    np.testing.assert_allclose(model.predict(names), values, atol=0.02)


@pytest.mark.parametrize("weight", [1e307, 1e-320])
def test_the_scale_of_the_weights_does_not_matter(weight):
    weighted = regressor().fit(X[:50], Y[:50], np.full(50, weight))
    np.testing.assert_allclose(weighted.predict(NEW), regressor().fit(X[:50], Y[:50]).predict(NEW))


def test_class_weight_takes_labels_as_they_are_and_names_a_wrong_one():
    labels = np.where(RARE, "1", "0")
    assert (classifier(class_weight={"1": 1e9}).fit(X, labels).predict(NEW) == "1").all()
    with pytest.raises(ValueError, match="'one'"):
        classifier(class_weight={"one": 2}).fit(X, labels)


@pytest.mark.parametrize("classify", [False, True])
def test_the_heavier_of_two_conflicting_groups_wins(classify):
    first = np.arange(160) % 2 == 0
    y, truth = np.where(first, X[:, 0], -X[:, 0]), NEW[:, 0]
    model, y, truth = (classifier(), y > 0, truth > 0) if classify else (regressor(), y, truth)
    assert model.fit(X, y, sample_weight=np.where(first, 2.5, 0.025)).score(NEW, truth) > 0.9


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match="sample_weight"):
        regressor().fit(X, Y, sample_weight=np.append(np.ones(159), bad))
    with pytest.raises(ValueError, match="class_weight"):
        classifier(class_weight={True: bad}).fit(X, RARE)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    table=arrays(float, (25, 3), elements=st.sampled_from([0, -0.0, 1, 2, np.nan])),
    counts=arrays(int, 25, elements=st.integers(1, 4)),
    classify=st.booleans(),
)
def test_weights_and_copies_merge_alike_and_lose_no_weight(table, counts, classify):
    x, y, rows = table[:, :2], np.nan_to_num(table[:, 2]), np.arange(25).repeat(counts)[::-1]
    weighted = merge_repeats(x, y, counts.astype(float), classify)
    copied = merge_repeats(x[rows], y[rows], np.ones(len(rows)), classify)
    np.testing.assert_array_equal(x[weighted.index_N], x[rows[copied.index_N]])
    np.testing.assert_array_equal(weighted.weight_N, copied.weight_N)
    assert weighted.weight_N.sum() == pytest.approx(counts.sum())
