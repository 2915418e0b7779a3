"""`mtp compare` does not flatter: dated rows, repeating identifiers, copies and leaks."""

import json

import numpy as np
import pandas as pd
import pytest
from related_rows import series, visits

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.saved_model import load_model


@pytest.fixture
def words(tmp_path):
    def of(frame, models="linear"):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return "compare", f"data={tmp_path / 'table.csv'}", "target=y", f"models={models}"

    return of


def headline(result, metric="mae"):
    return json.loads((result.folder / "model.json").read_text())["scores"]["test"][metric]


@pytest.mark.parametrize(
    ("frame", "model", "key"),
    [(visits(), "linear", "group_by=patient"), (series(), "random_forest", "order_by=date")],
)
def test_a_clearly_worse_cautious_split_is_the_headline(frame, model, key, mtp, words):
    command = words(frame, model)
    default, cautious, random = mtp(*command), mtp(*command, key), mtp(*command, "split=random")
    assert headline(default) == headline(cautious) > 1.5 * headline(random)
    assert len({(run.folder / "split.csv").read_text() for run in (default, cautious)}) == 1
    assert key in default.out and "split=random" in default.out
    logged = pd.read_csv(default.folder / "metrics.csv").set_index(["model", "split"])["mae"]
    assert logged[model]["test, split=random"] == pytest.approx(headline(random))
    assert "flatter" not in cautious.out + random.out


def test_an_ignored_identifier_still_shows_which_rows_are_related(mtp, words):
    result = mtp(*words(visits(), "random_forest"), "ignore=patient")  # the age gives it away
    assert result.manifest["split"] == {"key": "group_by", "column": "patient"}


def test_a_label_of_the_patient_is_no_leak_but_needs_new_patients(mtp, words):
    frame = visits(groups=30, each=10)
    result = mtp(*words(frame.assign(y=frame.groupby("patient").y.transform("mean") > 0)))
    assert result.manifest["split"]["column"] == "patient" and "Likely leak" not in result.out


def test_a_trend_that_the_winner_follows_leaves_the_random_split(mtp, words):
    frame = series().assign(y=np.arange(300) + np.tile([-9.0, 9.0], 150))
    result = mtp(*words(frame))
    assert result.manifest["split"] is None and "With order_by=date, linear has" in result.out
    assert result.manifest["leaks_left_out"] == []


def test_copies_with_their_own_ids_do_not_make_coin_flips_predictable(mtp, words):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    frame = pd.concat([frame.assign(y=rng.integers(2, size=100))] * 3, ignore_index=True)
    result = mtp(*words(frame.assign(ref=rng.integers(10**9, size=300)), "random_forest"))
    sides = pd.read_csv(result.folder / "split.csv")["split"]
    assert sides.groupby(frame.a).nunique().max() == 1
    assert headline(result, "accuracy") < 0.75


def test_a_leak_is_left_out_of_the_saved_model_unless_it_is_kept(mtp, words):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=100)})
    frame["y"] = frame["size"] + rng.normal(size=100)
    frame["tax"] = 0.2 * frame["y"]
    default, kept = mtp(*words(frame)), mtp(*words(frame), "keep=tax")
    assert load_model(default.folder).estimator.schema_.names == ["size"]
    assert headline(default) > 0.5 and "keep=[tax]" in default.out
    assert headline(kept) < 0.01 and "Likely leak" not in kept.out
    assert "keep=[tax]" in mtp.refuses(*words(frame.assign(size=1)))
    assert headline(mtp(*words(frame), "ignore=size")) < 0.01  # the only column that was given
    assert "no column 'taxes'" in mtp.refuses(*words(frame), "keep=taxes")


def test_it_stops_when_no_usable_column_is_left(mtp, words):
    frame = visits().assign(site="a", id=range(300))
    assert "no usable column" in mtp.refuses(*words(frame[["site", "id", "y"]]))
    assert "no column besides" in mtp.refuses(*words(frame[["visit", "y"]]), "ignore=visit")
    assert "split=random" in mtp.refuses(*words(frame[["patient", "y"]]))


def test_a_text_that_names_its_label_is_a_leak_and_a_review_is_not(mtp, words):
    rng = np.random.default_rng(0)
    y, filler = rng.integers(2, size=100), ["box", "came", "item", "late", "shop", "size", "week"]
    frame = pd.DataFrame({"z": rng.normal(size=100), "y": np.take(["paid", "fraud"], y)})
    for column, endings in [("review", ["lovely", "broken"]), ("note", ["as paid", "as fraud"])]:
        frame[column] = [" ".join([*rng.choice(filler, 5), endings[label]]) for label in y]
    result = mtp(*words(frame))
    assert load_model(result.folder).estimator.schema_.names == ["z", "review"]


def test_a_target_in_categorical_holds_classes_and_the_saved_model_is_hashed(mtp, words):
    frame = pd.DataFrame({"x": np.arange(60) % 7, "y": ["1.1", "1.10", "2.5"] * 20})
    result = mtp(*words(frame, "[linear,mini_tabpfn]"), "categorical=y")
    assert load_model(result.folder).estimator.classes_.tolist() == ["1.1", "1.10", "2.5"]
    with (result.folder / "checkpoints/model.skops").open("ab") as file:
        file.write(b"0")
    with pytest.raises(UserError, match="has changed"):
        load_model(result.folder)
