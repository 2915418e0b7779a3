"""`mtp compare` and the model that it saves, through the command line."""

import json
import os
import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io

from mini_tabpfn.estimators.catalogue import CANDIDATES, CHOICES, make_model
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, load_model, save_model
from mini_tabpfn.evaluation.selection import splits
from mini_tabpfn.evaluation.selection.comparison import predict
from mini_tabpfn.tables.reading import Labelled

PRINTING = Path(__file__).parents[2] / "docs/examples/printing"
FILES = [f"{side}={PRINTING / side}.csv" for side in splits.SIDES]
CHEAP = "models=[mean,linear]"


def scores(folder):
    return pd.read_csv(folder / "metrics.csv").set_index(["model", "split"]).sort_index()


def shop(rows=150):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=rows), "town": rng.choice(list("abc"), rows)})
    return frame.assign(price=5 * frame["size"] + 4 * (frame.town == "a") + rng.normal(size=rows))


@pytest.fixture
def compare(mtp, tmp_path):
    def run(frame, *words):
        frame.to_csv(tmp_path / "table.csv", index=False)
        result = mtp("compare", f"data={tmp_path / 'table.csv'}", *words)
        return result, pd.read_csv(result.folder / "split.csv")["split"]

    return run


@pytest.fixture(scope="module")
def printing(session_mtp):
    return session_mtp()("compare", *FILES, "target=seconds", CHEAP)


def test_printing_gives_the_least_squares_figures(printing):
    table = scores(printing.folder)
    assert table.mse["linear", "train"] == pytest.approx(14 / 3)
    assert table.mae["mean", "validation"] == pytest.approx(21.17, abs=0.005)
    assert table.mae["linear", "validation"] == pytest.approx(4 / 3)
    assert table.mae["linear", "test"] == pytest.approx(2)
    assert "seconds = 3 x pages + 20" in printing.out
    assert (printing.folder / "predicted_against_actual.png").exists()


def test_a_search_over_lines_finds_the_same_one(printing):
    pages, seconds = pd.read_csv(PRINTING / "train.csv").to_numpy().T
    lines = [(intercept, slope) for intercept in range(41) for slope in np.arange(0, 5.5, 0.5)]
    best = min(lines, key=lambda line: np.mean((line[0] + line[1] * pages - seconds) ** 2))
    fitted = pd.read_csv(printing.folder / "coefficients.csv")["coefficient"]
    assert fitted.tolist() == pytest.approx(best) == (20, 3)


def test_the_saved_model_predicts_and_flags_extrapolation(mtp, printing):
    folder = mtp("predict", f"run={printing.folder}", f"test={PRINTING / 'new.csv'}").folder
    answers = pd.read_csv(folder / "predictions.csv")
    assert answers["prediction"].tolist() == pytest.approx([92, 920])
    assert answers["outside_training_range"].fillna("").tolist() == ["", "pages"]
    card = json.loads((printing.folder / "model.json").read_text())
    assert card["scores"]["test"]["mae"] == pytest.approx(2)
    assert card["schema"]["columns"][0]["name"] == "pages"
    assert card["data_sha256"] == printing.manifest["data_sha256"]
    assert len(set(card["data_sha256"].values())) == 3


def test_all_candidates_answer_on_twelve_rows_and_only_the_chosen_is_tested(mtp, trained_run):
    result = mtp("compare", *FILES, "target=seconds", f"run={trained_run}", "models=average")
    table, chosen = scores(result.folder).mae.unstack(), result.manifest["chosen"]
    assert set(table["validation"].dropna().index) == set(CHOICES)
    assert table["validation"].idxmin() == chosen
    assert set(table["test"].dropna().index) == {chosen, "mean"}
    report = (result.folder / "report.md").read_text()
    assert "features active" in report and "from the 8 members of one fit" in report
    assert (result.folder / "masks.png").exists()


def test_more_tabnet_seeds_measure_the_stability_of_its_importances(compare):
    result, _ = compare(shop(60), "target=price", "models=tabnet", "tabnet_seeds=2")
    section = (result.folder / "report.md").read_text().split("importances over seeds")[1]
    assert "over 2 fits" in section and "rank correlation of 1.00" in section
    assert section.index("| size |") < section.index("| town |")


def test_test_rows_change_nothing_but_the_test_scores(mtp, printing, tmp_path):
    (tmp_path / "test.csv").write_text("note,seconds,pages\na,74,1\nb,74,2\nc,,3\n")
    other = mtp("compare", *FILES[:2], f"test={tmp_path / 'test.csv'}", "target=seconds", CHEAP)
    before, after = (scores(run.folder).mae.unstack() for run in (printing, other))
    assert after["test"].idxmin() == "mean"
    assert other.manifest["chosen"] == "linear"
    pd.testing.assert_frame_equal(before.drop(columns="test"), after.drop(columns="test"))
    assert "empty target: 1" in other.out


def test_classes_are_stratified_copies_stay_together_and_a_leak_is_named(compare):
    frame = shop(100).assign(price=lambda rows: np.where(rows.index % 4, "=1+1", "a|b"))
    frame = pd.concat([frame, frame], ignore_index=True)
    frame["[usd]"] = frame.price.map({"=1+1": 1, "a|b": 2})
    result, side = compare(frame.assign(id=[f"r{n}" for n in range(200)]), "target=price", CHEAP)
    assert side[:100].tolist() == side[100:].tolist()
    assert pd.crosstab(frame.price, side).to_numpy().tolist() == [[30, 90, 30], [10, 30, 10]]
    assert result.out.count("Likely leak") == result.out.count("Likely leak: '[usd]'") == 1
    assert "a\\|b" in (result.folder / "report.md").read_text()
    assert (result.folder / "confusion_matrix.png").exists()


def test_files_may_spell_a_class_differently_and_an_unseen_one_is_named(mtp, tmp_path):
    spellings = [["2", "TRUE"], ["2.0", "True"], ["2.0", "02"]]
    for side, labels in zip(splits.SIDES, spellings, strict=True):
        pd.DataFrame({"x": [0, 9] * 5, "y": labels * 5}).to_csv(tmp_path / f"{side}.csv")
    files = [f"{side}={tmp_path / side}.csv" for side in splits.SIDES]
    result = mtp("compare", *files, "target=y", CHEAP)
    assert scores(result.folder).accuracy["linear"][["validation", "test"]].tolist() == [1, 0.5]
    assert "no training row has, such as '02': 5." in result.out


def test_left_out_rows_and_the_reading_of_columns_are_reported(mtp, tmp_path):
    frame = shop(40).round(2).assign(id=range(40), rent=[f"${n % 7 + 1},200.50" for n in range(40)])
    frame.loc[3, "price"] = None
    text = frame.to_csv(index=False) + "Source: the town hall\n"
    (tmp_path / "t.csv").write_text(text)
    result = mtp("compare", f"data={tmp_path / 't.csv'}", "target=price", CHEAP)
    report = (result.folder / "report.md").read_text()
    for shown in (result.out, report):
        assert "empty target: 1" in shown and "line 42" in shown
        assert "size, rent (number)" in shown and "id (not used: identifier)" in shown
    assert "| rent | number | 1200 to 7200 |" in report


def test_a_split_by_time_tests_on_the_latest_rows(compare):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(150) * 7 % 50, unit="D")
    frame = shop().assign(day=days, tax=lambda rows: np.exp(rows.price))
    result, side = compare(frame, "target=price", "order_by=day", CHEAP)
    span = frame.day.groupby(side).agg(["min", "max", "size"]).loc[list(splits.SIDES)]
    assert (span["max"].to_numpy()[:2] < span["min"].to_numpy()[1:]).all()
    assert span["size"].tolist() == [90, 30, 30]
    assert result.out.count("Likely leak") == result.out.count("Likely leak: 'tax'") == 1


def test_groups_stay_on_one_side_and_tuning_is_equal(compare):
    frame = shop().assign(owner=np.arange(150) // 10)
    models = "models=[linear,gradient_boosting]"
    result, side = compare(frame, "target=price", "group_by=owner", models, "tune=1")
    assert side.groupby(frame.owner).nunique().max() == 1
    assert load_model(result.folder).estimator.schema_.names == ["size", "town"]
    trials = scores(result.folder).xs("validation", level="split").index.value_counts()
    assert trials.to_dict() == {"linear": 2, "gradient_boosting": 2, "mean": 1}
    assert "Likely leak" not in result.out
    report = (result.folder / "report.md").read_text()
    assert report.index("| size |") < report.index("| town |")


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.parametrize("name", CANDIDATES)
def test_every_candidate_survives_saving(name, classify, trained_run, tmp_path):
    x = shop(30)
    y = x.pop("price")
    y = (y > 0).map({True: "dear", False: "cheap"}) if classify else y
    checkpoint = tmp_path / "checkpoints/model.pt"
    checkpoint.parent.mkdir()
    shutil.copy(trained_run / "checkpoints/best.pt", checkpoint)
    quick = {"tabnet": {"max_updates": 2}, "random_forest": {"n_estimators": 3}}
    quick["gradient_boosting"] = {"max_iter": 3}
    model = make_model(name, classify, checkpoint=checkpoint, **quick.get(name, {})).fit(x, y)
    save_model(tmp_path, name, model, Labelled(x, y, classify, 0))
    np.testing.assert_array_equal(predict(load_model(tmp_path).estimator, x), predict(model, x))


@pytest.mark.parametrize("damage", ["cut", "newer", "pickle", "function"])
def test_a_damaged_model_is_refused_and_runs_nothing(damage, mtp, printing, tmp_path):
    folder, marker = shutil.copytree(printing.folder, tmp_path / "copy"), tmp_path / "marker"
    file, card = folder / MODEL_FILE, folder / "model.json"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    if damage == "newer":
        card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 99}))
    elif damage == "function":
        skops.io.dump({"estimator": partial(os.mkdir, str(marker)), "context": None}, file)
    else:
        file.write_bytes(file.read_bytes()[:500] if damage == "cut" else pickle.dumps(Payload()))
    line = mtp.refuses("predict", f"run={folder}", f"test={PRINTING / 'new.csv'}")
    assert "mtp compare" in line
    assert not marker.exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["models=[xgboost]"], "xgboost"),
        (["models=[mean,linear,average]"], "two more models"),
        (["tabnet_seeds=0"], "from 1 up"),
        (["tabnet_seeds=3"], "add tabnet"),
        ([FILES[0]], "either data="),
        (["order_by=size", "group_by=town"], "one way"),
        (["order_by=town"], "number or a date"),
        (["group_by=nobody"], "nobody"),
        (["group_by=half"], "2 distinct rows or groups"),
        (["metric=auc"], "mae, rmse"),
        (["test_share=0.9"], "test_share"),
    ],
)
def test_mistakes_get_one_line(words, cause, mtp, tmp_path):
    shop(20).assign(half=[0, 1] * 10).to_csv(tmp_path / "t.csv", index=False)
    models = [] if words[0].startswith("models") else [CHEAP]
    line = mtp.refuses("compare", f"data={tmp_path / 't.csv'}", "target=price", *models, *words)
    assert cause in line
