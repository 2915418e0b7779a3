"""`mtp predict weight=` and `class_weight=`."""

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=30).round(2)})
Y = (3 * X["x"] + RNG.normal(size=30)).round(2)
WEIGHTS = np.tile([0, 0.5, 4], 10)


@pytest.fixture
def words(tmp_path):
    def make(**columns):
        X.assign(**{"y": Y} | columns).to_csv(tmp_path / "train.csv", index=False)
        X[:5].to_csv(tmp_path / "test.csv", index=False)
        files = [f"{part}={tmp_path}/{part}.csv" for part in ("train", "test")]
        return ["predict", *files, "target=y", "n_estimators=1"]

    return make


def test_weights_reach_the_estimator_and_are_no_feature(mtp, words):
    result = mtp(*words(W=WEIGHTS), "weight=w")
    predicted = pd.read_csv(result.folder / "predictions.csv")["prediction"]
    model = MiniTabPFNRegressor(n_estimators=1)
    np.testing.assert_allclose(predicted, model.fit(X, Y, sample_weight=WEIGHTS).predict(X[:5]))
    assert not np.allclose(predicted, model.fit(X, Y).predict(X[:5]))
    assert "10 rows with a weight of 0" in result.out


def test_balanced_classes_reach_the_estimator(mtp, words):
    labels = np.where(Y > 2, "rare", "common")
    result = mtp(*words(y=labels), "class_weight=balanced")
    predicted = pd.read_csv(result.folder / "predictions.csv")["probability_rare"]
    plain, balanced = (
        MiniTabPFNClassifier(n_estimators=1, class_weight=weight)
        .fit(X, labels)
        .predict_proba(X[:5])
        for weight in (None, "balanced")
    )
    np.testing.assert_allclose(predicted, balanced[:, 1])
    assert (predicted > plain[:, 1]).all()


@pytest.mark.parametrize(
    ("weights", "word", "cause"),
    [
        ([-1, *WEIGHTS[1:]], "weight=w", "'w' holds '-1'"),
        ([np.inf, *WEIGHTS[1:]], "weight=w", "'w' holds 'inf'"),
        (["heavy", *WEIGHTS[1:]], "weight=w", "'heavy'"),
        ([None, *WEIGHTS[1:]], "weight=w", "'w' holds an empty cell"),
        ("2024-01-31", "weight=w", "finite number"),
        (0, "weight=w", "only 0"),
        (1, "weight=v", "no column 'v'"),
        (1, "weight=Y", "cannot name the target"),
        (1, "class_weight=even", "give balanced"),
        (1, "class_weight=balanced", "is for classes"),
    ],
)
def test_a_mistake_gets_one_line(mtp, words, weights, word, cause):
    assert cause in mtp.refuses(*words(w=weights), word)
