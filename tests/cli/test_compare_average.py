"""The average of the best candidates in `mtp compare`, and the model that it saves."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.base import clone

from mini_tabpfn.estimators.catalogue import CANDIDATES
from mini_tabpfn.evaluation.saved_model import load_model
from mini_tabpfn.evaluation.selection.comparison import predict
from mini_tabpfn.evaluation.selection.splits import SIDES

MEMBERS = {"linear", "gradient_boosting"}
MODELS = "models=[mean,linear,gradient_boosting,average]"


def write_files(folder, classify):
    """A line and a few jumps, so that neither the linear model nor the trees fit well alone."""
    rng = np.random.default_rng(0)
    for side, rows in zip(SIDES, (150, 400, 50), strict=True):
        x = pd.DataFrame(rng.normal(size=(rows, 8)), columns=list("abcdefgh"))
        y = x.iloc[:, 1:].sum(axis=1) + 2.8 * (x.a.abs() > 0.7)
        y = np.where(y > 1.4, "high", "low") if classify else y
        x.assign(y=y).to_csv(folder / f"{side}.csv", index=False)
    return [f"{side}={folder / side}.csv" for side in SIDES]


def scores(folder):
    return pd.read_csv(folder / "metrics.csv").set_index(["split", "model"]).sort_index()


@pytest.mark.parametrize("classify", [False, True])
def test_it_wins_and_is_tested_saved_and_used_like_any_model(classify, mtp, tmp_path):
    result = mtp("compare", *write_files(tmp_path, classify), "target=y", MODELS)
    card = json.loads((result.folder / "model.json").read_text())
    assert result.manifest["chosen"] == card["model"] == "average"
    assert set(card["settings"]["members"]) == MEMBERS
    assert set(scores(result.folder).loc["test"].index) == {"average", "mean"}
    assert "cross-validated" in result.out
    assert "of average worsens" in (result.folder / "report.md").read_text()

    model, x = load_model(result.folder).estimator, pd.read_csv(tmp_path / "test.csv")
    y, predicted = x.pop("y"), predict(model, x)
    first, second = (predict(member, x) for member in model.estimators_)
    np.testing.assert_allclose(predicted, (first + second) / 2)
    train = pd.read_csv(tmp_path / "train.csv")
    np.testing.assert_allclose(predict(clone(model).fit(train[x.columns], train.y), x), predicted)

    words = "predict", f"run={result.folder}", f"test={tmp_path / 'test.csv'}"
    written = pd.read_csv(mtp(*words).folder / "predictions.csv")
    if classify:
        np.testing.assert_allclose(written[["probability_high", "probability_low"]], predicted)
        assert written.prediction.tolist() == model.predict(x).tolist()
        assert card["scores"]["test"]["accuracy"] == model.score(x, y)
    else:
        np.testing.assert_allclose(written.prediction, predicted)
        assert card["scores"]["test"]["mae"] == pytest.approx((predicted - y).abs().mean())
        assert "lower" not in written


def test_the_test_rows_have_no_part_in_it(mtp, tmp_path):
    words = "compare", *write_files(tmp_path, False), "target=y", MODELS
    before = scores(mtp(*words).folder).drop(columns="seconds")
    test = pd.read_csv(tmp_path / "test.csv")
    test.assign(y=-test.y).to_csv(tmp_path / "test.csv", index=False)
    after = scores(mtp(*words).folder).drop(columns="seconds")
    pd.testing.assert_frame_equal(before.drop("test"), after.drop("test"))
    assert after.mae["test", "average"] > 2 * before.mae["test", "average"]


def test_with_one_validation_row_it_is_skipped(mtp, tmp_path):
    files = write_files(tmp_path, False)
    pd.read_csv(tmp_path / "validation.csv")[:1].to_csv(tmp_path / "validation.csv", index=False)
    result = mtp("compare", *files, "target=y", MODELS)
    assert "average could not be fitted: it needs two distinct validation rows" in result.out
    assert result.manifest["chosen"] != "average"


def test_it_cannot_win_unless_it_is_named(mtp, tmp_path):
    """It would take the intervals and explanations from a user who asked for no average."""
    words = "compare", *write_files(tmp_path, False), "target=y", "--cfg"
    assert yaml.safe_load(mtp(*words).out)["models"] == [*CANDIDATES]
    assert yaml.safe_load(mtp(*words, "models=average").out)["models"] == [*CANDIDATES, "average"]
