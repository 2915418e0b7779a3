"""`mtp predict explain=true`."""

import sys

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn.tables import files

X = np.random.default_rng(0).permutation(60) / 10
NAME = "=<b>$\\x{$"
TABLE = pd.DataFrame({"x": X, NAME: np.tile(["=1+1", "<i>"], 30), "y": np.sin(2 * X).round(3)})


def saved(path, table):
    table.to_csv(path, index=False)
    return path


def test_rows_are_numbered_as_in_the_file_and_text_stays_text(mtp, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 7)
    table = TABLE.assign(y=TABLE["y"].mask(TABLE.index % 9 == 2), w=(TABLE.index % 7 > 0) * 1)
    words = [f"train={saved(tmp_path / 'a.csv', table)}", "target=y", "weight=w", "n_estimators=1"]
    folder = mtp("predict", *words, "explain=true", "explain_rows=3").folder
    values, rows, predictions = (
        pd.read_csv(folder / f"{name}.csv")
        for name in ("shapley_values", "influential_rows", "predictions")
    )
    by_row = values.groupby("row")
    total = by_row["shapley_value"].sum() + by_row["base_value"].first()
    assert total.index.tolist() == [3, 12, 21]
    np.testing.assert_allclose(total, predictions["prediction"][total.index - 1])
    np.testing.assert_allclose(rows[["x", "y"]], table.loc[rows["training_row"] - 1, ["x", "y"]])
    assert rows["y"].notna().all() and rows["w"].all()
    assert abs(rows.groupby("row")["x"].first() - X[total.index - 1]).max() < 0.35
    assert f"'{NAME}" in rows and f"'{NAME}" in set(values["column"])
    assert "'=1+1" in set(values["cell"])
    report = (folder / "report.md").read_text()
    assert "explanation.png" in report and "<b>" not in report and "<i>" not in report
    assert (folder / "explanation.png").stat().st_size


def test_a_saved_network_is_explained_and_another_model_refused(mtp, tmp_path):
    noise = np.random.default_rng(1).normal(size=60)  # or compare would take x for a leak
    data = saved(tmp_path / "a.csv", TABLE.assign(y=np.where(X + noise > 3, "high", "low")))
    words = [f"test={saved(tmp_path / 'b.csv', TABLE[:2].assign(x=[1, 5]))}", "explain=true"]
    network, linear = (
        mtp("compare", f"data={data}", "target=y", f"models={model}").folder
        for model in ("mini_tabpfn", "linear")
    )
    result = mtp("predict", f"run={network}", *words)
    largest = pd.read_csv(result.folder / "shapley_values.csv").groupby("row").first()
    assert largest["column"].tolist() == ["x", "x"]
    assert largest["label"].tolist() == ["low", "high"]
    assert "No training rows are listed" in result.out
    assert "saved linear" in mtp.refuses("predict", f"run={linear}", *words)


@pytest.mark.parametrize(("word", "cause"), [("seed=0", "need shap"), ("explain_rows=0", "1,000")])
def test_a_mistake_gets_one_line(mtp, tmp_path, monkeypatch, word, cause):
    monkeypatch.setitem(sys.modules, "shap", None)
    train = f"train={saved(tmp_path / 'a.csv', TABLE)}"
    assert cause in mtp.refuses("predict", train, "target=y", "explain=true", word)
