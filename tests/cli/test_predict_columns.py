"""The commands read each kind of column to the values that the estimators give it."""

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn import load
from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Reader

RNG = np.random.default_rng(0)
X = RNG.integers(200, 3000, 48)
TABLE = pd.DataFrame({"x": X, "y": 2 * X + RNG.integers(-50, 50, 48)})
TRAIN, TEST = TABLE[:40], TABLE[40:]


@pytest.fixture
def words(tmp_path):
    def make(train, test=None, sep=","):
        train.to_csv(tmp_path / "train.csv", index=False, sep=sep)
        given = ["predict", f"train={tmp_path}/train.csv", "target=y", "n_estimators=1"]
        if test is not None:
            test.to_csv(tmp_path / "test.csv", index=False)
            given.append(f"test={tmp_path}/test.csv")
        return given

    return make


@pytest.fixture
def labelled(tmp_path):
    def read(text, **settings):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return Reader(ReadOptions()).labelled(tmp_path / "table.csv", "y", **settings)

    return read


def output(result):
    return pd.read_csv(result.folder / "predictions.csv", dtype=str, keep_default_na=False)


def predictions(result):
    return output(result)["prediction"].astype(float)


@pytest.mark.parametrize("form", ["${:,}", "{} EUR", "{} kg", "{:_}"])
def test_amounts_as_features_and_targets_equal_the_plain_numbers(mtp, words, form):
    typed = TABLE.map(lambda value: form.format(value).replace("_", "."))
    expected = predictions(mtp(*words(TRAIN, TEST)))
    for test in (TEST, typed[40:41]):
        found = predictions(mtp(*words(typed[:40], test, sep=";")))
        np.testing.assert_allclose(found, expected[: len(test)])


def test_a_percentage_in_text_equals_that_of_a_workbook(mtp, words, tmp_path):
    (TEST / 1000).to_excel(tmp_path / "test.xlsx", index=False)
    train = TRAIN.assign(x=[f"{value / 10}%" for value in TRAIN["x"]])
    found = predictions(mtp(*words(train), f"test={tmp_path}/test.xlsx"))
    np.testing.assert_allclose(found, predictions(mtp(*words(TRAIN, TEST))), rtol=1e-6)


def test_other_units_are_refused_within_a_file_and_by_a_saved_model(mtp, words, tmp_path):
    kilos, pounds = (TABLE.assign(x=TABLE["x"].astype(str) + unit) for unit in (" kg", " lb"))
    assert "(kg, lb)" in mtp.refuses(*words(pd.concat([kilos[:20], pounds[20:]]), TEST))
    test = words(kilos, pounds)[-1]
    run = mtp("compare", f"data={tmp_path}/train.csv", "target=y", "models=linear").folder
    assert load(run).columns_.loc["x", "unit"] == "kg"
    assert "'x' mixes units (kg, lb)" in mtp.refuses("predict", f"run={run}", test)


def test_a_point_before_three_digits_follows_the_evidence_or_is_refused(labelled):
    assert labelled("x;y\n1.309;a\n828;b\n415;a\n").x["x"].tolist() == [1309, 828, 415]
    assert labelled("x,z,y\n1.309,0.5,a\n828,1,b\n").x["x"].tolist() == [1.309, 828]
    assert labelled('x,z,y\n"1,993",0.5,a\n').x["x"].tolist() == [1993]
    with pytest.raises(UserError, match=r"two meanings; add read\.decimal"):
        labelled('x,y\n"1,993",a\n')
    with pytest.raises(UserError, match="two meanings"):
        labelled("x;y\n1.309;a\n828;b\n")


def test_a_target_may_be_negative_in_brackets_or_a_duration(labelled):
    assert labelled("x,y\n1,(5.5)\n2,6.0-\n3,\u22127\n").y.tolist() == [-5.5, -6, -7]
    assert labelled("x,y\n1,0:01\n2,0:02\n3,1:00\n").y.tolist() == [60, 120, 3600]


def test_padded_and_declared_targets_are_classes(labelled):
    codes = [f"{number:02}" for number in range(20)] + ["1"]
    table = labelled("x,y\n" + "".join(f"{code},{code}\n" for code in codes))
    assert table.classify and table.y.tolist() == table.x["x"].tolist() == codes
    assert labelled("x,y\n1,1.1\n2,1.10\n", categorical=["y"]).y.tolist() == ["1.1", "1.10"]


def test_spellings_of_a_label_are_one_class_unless_the_rows_differ(labelled):
    def classes(labels):
        return set(labelled(TABLE.assign(y=labels).to_csv(index=False)).y)

    assert classes(["Cat", "cat ", "Cat", "dog"] * 12) == {"Cat", "dog"}
    assert classes(np.where(X > 1500, "AA", "Aa")) == {"AA", "Aa"}


def test_a_level_may_change_its_case_in_either_file(mtp, words):
    table = TABLE.assign(x=np.where(X > 1500, "Harbour", "Hill"))
    sloppy = table.assign(x=[*table["x"][:38], *table["x"][38:].str.lower()])
    found, expected = (predictions(mtp(*words(t[:40], t[40:]))) for t in (sloppy, table))
    np.testing.assert_allclose(found, expected)


def test_na_is_a_label_beside_regions_and_a_gap_beside_other_words(mtp, words):
    for other, n_filled in [("EU", 1), ("small", 1 + (X[1:] > 1500).sum())]:
        labels = ["", *np.where(X[1:] > 1500, "NA", other)]
        filled = output(mtp(*words(TABLE.assign(y=labels))))
        assert (filled["prediction"] != "").sum() == n_filled


def test_a_row_number_changes_nothing_and_is_not_enough(mtp, words):
    train = TRAIN.sort_values("y")
    found = predictions(mtp(*words(train.assign(n=range(40)), TEST.assign(n=range(8)))))
    np.testing.assert_allclose(found, predictions(mtp(*words(train, TEST))))
    assert "no usable column" in mtp.refuses(*words(train.assign(x=1, id=range(40)), TEST))


def test_a_parquet_file_keeps_an_ordered_category(tmp_path):
    sizes = pd.Categorical(["L", "S", "M"] * 16, ["S", "M", "L"], ordered=True)
    TABLE.assign(x=sizes).to_parquet(tmp_path / "table.parquet")
    table = Reader(ReadOptions()).labelled(tmp_path / "table.parquet", "y")
    assert table.x["x"].dtype == sizes.dtype


def test_the_delimiter_hints_at_what_a_point_before_three_digits_means(labelled):
    assert labelled("x,y\n1.309,1\n2.500,2\n").x["x"].tolist() == [1.309, 2.5]
    assert labelled("x,y\n1.250,1\n2,2\n3,3\n5,4\n").x["x"].tolist() == [1.25, 2, 3, 5]
    assert labelled("x;y\n1.309;1,5\n2.500;2\n").x["x"].tolist() == [1309, 2500]
    assert labelled("x;y\n1.309;1.5\n2.500;2\n").x["x"].tolist() == [1.309, 2.5]
    for text in ("x;y\n1.309;1\n2.500;2\n", "x;fee;y\n1.309;$1.25;1,5\n2.500;$2.50;2\n"):
        with pytest.raises(UserError, match="has two meanings"):
            labelled(text)


def test_truth_values_are_classes_even_if_there_is_only_one(labelled):
    table = labelled("x,y\n" + "1,1\n2,TRUE\n3,1\n")
    assert table.classify and table.y.tolist() == ["1"] * 3
