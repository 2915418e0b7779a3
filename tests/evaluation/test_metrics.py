import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from mini_tabpfn.evaluation import intervals, metrics

quick = settings(max_examples=25, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32 - 1)


@quick
@given(seeds, st.integers(2, 6), st.integers(6, 60), st.booleans())
def test_classification_metrics_match_scikit_learn(seed, classes, rows, ties):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    scores = rng.integers(1, 4, (rows, classes)) if ties else rng.gamma(0.5, size=(rows, classes))
    proba = scores / scores.sum(1, keepdims=True)
    ours = metrics.classification_metrics(y, proba)

    ranked = proba[:, 1] if classes == 2 else proba
    assert ours["auc"] == pytest.approx(reference.roc_auc_score(y, ranked, multi_class="ovr"))
    assert ours["log_loss"] == pytest.approx(reference.log_loss(y, proba))
    assert ours["accuracy"] == pytest.approx(reference.accuracy_score(y, proba.argmax(1)))
    confidence = proba.max(1)
    accuracy, stated = calibration_curve(proba.argmax(1) == y, confidence, n_bins=10)
    counts = np.unique(np.digitize(confidence, np.linspace(0, 1, 11), True), return_counts=True)[1]
    assert ours["ece"] == pytest.approx(np.average(abs(accuracy - stated), weights=counts))


@quick
@given(seeds, st.integers(2, 60))
def test_regression_metrics_match_scikit_learn(seed, rows):
    y, predicted = np.random.default_rng(seed).normal(5, 3, (2, rows))
    assert metrics.regression_metrics(y, predicted) == pytest.approx(
        {
            "mse": reference.mean_squared_error(y, predicted),
            "mae": reference.mean_absolute_error(y, predicted),
            "r2": reference.r2_score(y, predicted),
        }
    )


def test_auc_skips_absent_classes_and_undefined_scores_are_nan():
    proba = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
    assert metrics.auc(np.array([0, 2]), proba) == 1
    assert math.isnan(metrics.auc(np.array([2, 2]), proba))
    assert math.isnan(metrics.regression_metrics(np.full(3, 0.1), np.zeros(3))["r2"])


def test_estimate_is_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    found = intervals.estimate([*values, math.nan])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx((low, high))
    assert found.within_noise
    assert not intervals.estimate(values + 5).within_noise
    assert intervals.estimate([3.0]).within_noise
    assert (str(intervals.estimate([3.0])), str(intervals.estimate([]))) == ("3.000", "")
