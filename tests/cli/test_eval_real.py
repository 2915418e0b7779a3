"""`mtp eval-real`, and the real-data score that training can follow."""

import shutil

import numpy as np
import pandas as pd
import pytest
from figures import words_of
from sklearn.metrics import log_loss, roc_auc_score

from mini_tabpfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.published import elo_ratings

KINDS = {"two": "classification", "three": "classification", "amount": "regression"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.normal(size=60).round(3), "side": rng.choice(["l", "r"], 60)})
    signal = x["x"] + (x["side"] == "l") + rng.normal(0, 0.5, 60)
    targets = [np.where(signal > 0, "yes", "no"), np.digitize(signal, [0, 1]), signal.round()]
    for name, target in zip(KINDS, targets, strict=True):
        x.assign(target=target).to_csv(folder / f"{name}.csv.gz", index=False)
    index = pd.DataFrame(KINDS.items(), columns=["name", "kind"])
    index.to_csv(folder / "index.csv", index=False)
    recorded = index.assign(error=0.3, seconds=1.0, model="catboost")
    recorded.to_csv(folder / "baselines.csv", index=False)
    return folder


def error_by_hand(name, table, seed):
    table = table.iloc[np.random.RandomState(seed).permutation(60)]
    x, y = table.drop(columns="target"), table["target"].to_numpy()
    if name == "amount":
        predicted = MiniTabPFNRegressor(n_estimators=1).fit(x[:40], y[:40]).predict(x[40:])
        return np.sqrt(np.mean((predicted - y[40:]) ** 2)) / y[40:].std()
    shares = MiniTabPFNClassifier(n_estimators=1).fit(x[:40], y[:40]).predict_proba(x[40:])
    return 1 - roc_auc_score(y[40:], shares[:, 1]) if name == "two" else log_loss(y[40:], shares)


def test_errors_and_their_ratio_follow_the_protocol(mtp, data):
    result = mtp("eval-real", "run=bundled", f"data={data}", "n_estimators=1", "baselines=mean")
    scores = pd.read_csv(result.folder / "metrics.csv").set_index(["model", "name"])
    assert set(scores.index.levels[0]) == {"trained", "untrained", "mean"}
    expected = [
        np.mean([error_by_hand(name, pd.read_csv(data / f"{name}.csv.gz"), s) for s in range(3)])
        for name in KINDS
    ]
    np.testing.assert_allclose(scores["error"]["trained"][list(KINDS)], expected, atol=1e-6)
    assert scores["error"]["mean", "two"] == 0.5 and (scores["seconds"] > 0).all()
    ratio = np.prod((np.array(expected) + 0.01) / 0.31) ** (1 / 3)
    assert result.manifest["error_ratios"]["trained"] == pytest.approx(ratio)
    assert result.manifest["reference"] == "catboost (recorded)"
    assert (result.folder / "real.png").exists()


def test_by_default_it_scores_scikit_learns_tables_beside_four_baselines(mtp, trained_run):
    result = mtp("eval-real", f"run={trained_run}", "splits=1", "max_rows=30", "n_estimators=1")
    ratios = result.manifest["error_ratios"]
    assert (
        len(ratios) == 6 and ratios["gradient_boosting"] == 1 and ratios["linear"] < ratios["mean"]
    )
    assert all(name in result.out for name in ("iris", "wine", "digits", "diabetes", "cancer"))


def test_a_folder_needs_no_index_but_needs_tables(mtp, data, tmp_path):
    words = ["eval-real", "run=bundled", f"data={tmp_path}", "baselines=mean", "splits=1"]
    assert "not a folder of tables" in mtp.refuses(*words)
    pd.read_csv(data / "two.csv.gz").to_csv(tmp_path / "a|b.csv", index=False)
    assert "no column 'y'" in mtp.refuses(*words, "target=y")
    assert r"a\|b" in (mtp(*words).folder / "report.md").read_text()


@pytest.fixture
def whole(data, tmp_path):
    """The same tables with a split of their own. `two` has 3,060 rows, so it is of medium size."""
    folder = tmp_path / "whole"
    folder.mkdir()
    for name in KINDS:
        table = pd.read_csv(data / f"{name}.csv.gz").assign(is_test=[0] * 45 + [1] * 15)
        more = [table[45:]] * 200 if name == "two" else []
        pd.concat([table, *more]).to_csv(folder / f"{name}.csv", index=False)
    shutil.copy(data / "index.csv", folder)
    errors = {"CAT (default)": 2.0, "RF (default)": 3.0, "oracle": 1e-6}
    rows = [(name, *entry) for name in KINDS for entry in errors.items()][:-1]
    published = pd.DataFrame(rows, columns=["name", "method", "error"])
    published.to_csv(folder / "published.csv", index=False)
    return folder


def test_whole_tables_are_ranked_among_published_results(mtp, whole):
    result = mtp("eval-real", "run=bundled", f"data={whole}", "n_estimators=1")
    errors = pd.read_csv(result.folder / "metrics.csv").set_index(["model", "name"])["error"]
    assert set(errors.index.levels[0]) == {"trained", "untrained"}
    table = pd.read_csv(whole / "amount.csv")
    x, y = table[["x", "side"]], table["target"]
    predicted = MiniTabPFNRegressor(n_estimators=1).fit(x[:45], y[:45]).predict(x[45:])
    errors = errors["trained"]
    assert errors["amount"] == pytest.approx(np.sqrt(np.mean((predicted - y[45:]) ** 2)))
    standings = pd.read_csv(result.folder / "standings.csv", index_col="model")
    own = standings.loc["trained"]
    assert own["small"] == pytest.approx(np.sqrt(errors["three"] * errors["amount"]) / 2)
    assert own["medium"] == pytest.approx(errors["two"] / 2)
    assert result.manifest["error_ratios"]["trained"] == pytest.approx(errors.prod() ** (1 / 3) / 2)
    assert (own["wins"], standings["tables"]["oracle"]) == (3, 2)
    elo = result.manifest["elo"]
    assert elo["oracle"] > elo["trained"] > elo["CAT (default)"] > elo["RF (default)"] == 1000


@pytest.fixture(scope="module")
def swept(session_mtp):
    mtp, quick = session_mtp(), ["model=plain", "train.steps=2", "train.monitor_tasks=0"]
    mtp("train", "-m", "experiment=debug", *quick, "train.learning_rate=0.001,0.01", "seed.run=0,1")
    return mtp


@pytest.mark.parametrize(("folder", "offset"), [("data", 0.01), ("whole", 0)])
def test_a_sweep_is_grouped_over_seeds_and_paired_on_tables(swept, request, folder, offset):
    words = [f"data={request.getfixturevalue(folder)}", "n_estimators=1", "baselines=[]"]
    result = swept("eval-real", "run=sweep", *words)
    scores = pd.read_csv(result.folder / "metrics.csv")
    labels = ["train.learning_rate=0.001", "train.learning_rate=0.01"]
    assert scores.groupby("model")["run"].nunique().to_dict() == dict.fromkeys(
        [*labels, "untrained"], 2
    )
    scores["log"] = np.log(scores["error"] + offset)
    logs = [
        scores[scores["model"] == label].pivot(index="name", columns="run", values="log")
        for label in labels
    ]
    for label, log in zip(labels, logs, strict=True):
        expected = np.exp(log.mean(axis=None)) / (0.31 if folder == "data" else 2)
        assert result.manifest["error_ratios"][label] == pytest.approx(expected)
    best, other = sorted(logs, key=lambda log: log.mean(axis=None))
    found = estimate(other.mean(axis=1) - best.mean(axis=1), other.mean(), best.mean())
    ratio, low, high = np.exp([found.mean, found.mean - found.margin, found.mean + found.margin])
    assert f"{ratio:.3f} ({low:.3f} to {high:.3f})" in result.out
    assert {"learning rate: 0.001", "untrained"} <= words_of(result.folder / "real.svg")


def test_tables_are_left_out_by_size_and_a_split_needs_no_published_results(mtp, whole):
    (whole / "published.csv").unlink()
    words = ["eval-real", "run=bundled", f"data={whole}", "baselines=mean", "n_estimators=1"]
    result = mtp(*words, "max_table_rows=60")
    assert set(pd.read_csv(result.folder / "metrics.csv")["name"]) == {"three", "amount"}
    assert result.manifest["reference"] == "mean" and result.manifest["error_ratios"]["trained"] < 1
    assert "no table has 61 to 99 rows" in mtp.refuses(
        *words, "min_table_rows=61", "max_table_rows=99"
    )


def test_mistakes_in_a_folder_of_whole_tables_are_named_before_any_fit(mtp, whole):
    words = ["eval-real", "run=bundled", f"data={whole}"]
    assert "max_table_rows=" in mtp.refuses(*words, "max_rows=50")
    (whole / "published.csv").write_text("name,method,error\ntwo,a,0.1\n")
    assert "every table" in mtp.refuses(*words)
    table = pd.read_csv(whole / "three.csv")
    table.assign(is_test=0).to_csv(whole / "three.csv", index=False)
    assert "1 in test rows" in mtp.refuses(*words)
    table.drop(columns="is_test").to_csv(whole / "three.csv", index=False)
    assert "'three' lacks the column is_test" in mtp.refuses(*words)


def test_three_wins_to_one_set_the_gap_in_elo():
    errors = pd.DataFrame({"a": [1, 1, 2, 2, 1], "b": [2, 2, 2, 2, np.nan]})  # two wins, two ties
    assert elo_ratings(errors, "b")["a"] == pytest.approx(1000 + 400 * np.log10(3.01 / 1.01))


def test_training_can_follow_a_real_score_which_changes_no_weight(mtp, data, trained_run):
    folder = mtp("train", "experiment=debug", f"train.real_data={data}").folder
    assert (pd.read_csv(folder / "metrics.csv")["real_error_ratio"].dropna() > 0).sum() > 1
    x = np.arange(20.0)[:, None]
    own, other = (MiniTabPFNRegressor(run).fit(x, x[:, 0] ** 2) for run in (folder, trained_run))
    np.testing.assert_array_equal(own.predict(x), other.predict(x))
