"""`mtp predict`: the files that it reads, the predictions that it writes, and its refusals."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn import MiniTabPFNRegressor
from mini_tabpfn.tables import files
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.reading import Reader

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
HOUSES = pd.read_csv(EXAMPLES / "houses.csv", dtype=str)[:40]
NEW = pd.read_csv(EXAMPLES / "new.csv", dtype=str)
CLEAN = HOUSES.to_csv(index=False)
TARGET = "target=Sale Price"


def saved(path, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def written(result):
    return pd.read_csv(result.folder / "predictions.csv", dtype=str, keep_default_na=False)


def numbers(result):
    return written(result)[["prediction", "lower", "upper"]].astype(float).to_numpy()


@pytest.fixture
def words(tmp_path):
    """The words of a quick `mtp predict`, with tables or file contents in place of paths."""

    def make(train=HOUSES, test=NEW, name="train.csv"):
        train = train if isinstance(train, Path) else saved(tmp_path / name, train)
        given = [] if test is None else [f"test={saved(tmp_path / 'test.csv', test)}"]
        return ["predict", f"train={train}", *given, TARGET, "n_estimators=1"]

    return make


@pytest.fixture(scope="module")
def clean():
    table, new = HOUSES.drop(columns="Sale Price"), NEW
    model = MiniTabPFNRegressor(n_estimators=1).fit(table, HOUSES["Sale Price"].astype(float))
    return np.column_stack([model.predict(new), model.predict_quantiles(new, [0.05, 0.95])])


def test_the_example_runs_in_a_process_that_loads_neither_pyplot_nor_the_compiler(tmp_path):
    arguments = ["predict", "train=houses.csv", "test=new.csv", TARGET, f"runs_dir={tmp_path}"]
    code = (
        f"import sys; from mini_tabpfn.cli.main import main; main({arguments}); "
        "assert not {'matplotlib.pyplot', 'torch._dynamo'} & set(sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=EXAMPLES, encoding="utf-8")
    assert "Task: regression of 'Sale Price', inferred" in out
    assert "Learned from 200 rows and 6 columns." in out
    assert "Extrapolation: 1 row outside the training range, in Area." in out


def test_it_writes_the_input_rows_with_the_estimators_predictions(mtp, words, clean, tmp_path):
    result = mtp(*words(), f"out={tmp_path}/new folder/out.tsv")
    table = pd.read_csv(tmp_path / "new folder/out.tsv", sep="\t", dtype=str)
    pd.testing.assert_frame_equal(table[NEW.columns], NEW)
    np.testing.assert_allclose(table[["prediction", "lower", "upper"]].astype(float), clean)
    assert "Area" in table["outside_training_range"].iloc[-1]
    assert result.manifest["checkpoint"]["sha256"] and len(result.manifest["inputs"]) == 2
    assert pd.read_csv(result.folder / "metrics.csv")["predicted_rows"].tolist() == [6]
    assert (result.folder / "predictions.png").exists()


def european(table):
    table = table.assign(Area=table["Area"].str.replace(".", ","))
    table["Sale Price"] = [f"{int(price):,} €".replace(",", ".") for price in table["Sale Price"]]
    table["Sold"] = pd.to_datetime(table["Sold"]).dt.strftime("%d.%m.%Y")
    return table.to_csv(index=False, sep=";")


FORMS = {
    "semicolons and decimal commas.csv": european(HOUSES),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "bom and crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows.csv": CLEAN.replace("\n", "\n\n", 3).replace("\n", "\n \n,,,,,,\n", 1),
    "title.csv": "Sales, spring\n\n" + CLEAN,
    "padded title.csv": "Sales,,,,,,\n,,,,,,\n" + CLEAN,
    "the target as title.csv": "Sale Price,,,,,,\n" + CLEAN,
    "gaps.csv": HOUSES.to_csv(index=False, na_rep="?"),
    "other gaps.csv": HOUSES.to_csv(index=False, na_rep="NA"),
    "index column.csv": HOUSES.to_csv(),
    "spaces and case.csv": CLEAN.replace(",", " , ").replace("Sale Price", "SALE PRICE"),
    "month first.csv": re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\2/\3/\1", CLEAN),
    "房价 [1]*.CSV.GZ": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_in_another_form_gives_the_clean_result(mtp, words, clean, name):
    assert HOUSES["Built"].isna().any()
    np.testing.assert_allclose(numbers(mtp(*words(FORMS[name], name=name))), clean)


def test_parquet_and_workbooks_give_the_clean_result(mtp, words, clean, tmp_path):
    typed = pd.read_csv(EXAMPLES / "houses.csv", parse_dates=["Sold"])[:40]
    typed.set_axis([*range(39), 77]).to_parquet(parquet := tmp_path / "a=[1].parquet")
    with pd.ExcelWriter(workbook := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="Notes")
        typed.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert "read.sheet=" in mtp.refuses(*words(workbook))
    np.testing.assert_allclose(numbers(mtp(*words(workbook), "read.sheet=Data")), clean)
    assert mtp(*words(parquet), f"out={tmp_path}/out.parquet").status == 0
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet")["prediction"], clean[:, 0])


@pytest.mark.parametrize(
    ("train", "test", "option"),
    [
        (
            CLEAN,
            NEW.assign(Sold=["06/06/2022", "04/08/2024", *NEW["Sold"][2:]]),
            "read.dates=day_first",
        ),
        (HOUSES.fillna("unknown"), NEW, "read.gaps=[unknown]"),
    ],
    ids=["date", "gap"],
)
def test_an_ambiguous_file_names_the_option_to_add(mtp, words, clean, train, test, option):
    assert option.partition("=")[0] in mtp.refuses(*words(train, test))
    np.testing.assert_allclose(numbers(mtp(*words(train, test), option)), clean)


def test_a_comma_that_nothing_explains_names_the_option_to_add(mtp, words):
    train, test = 'x,Sale Price\n"1,250",10\n"2,500",20\n"3,750",35\n', 'x\n"2,600"\n'
    assert "read.decimal" in mtp.refuses(*words(train, test))
    report = mtp(*words(train, test), "read.decimal=.").folder / "report.md"
    assert "| x | number | 1250 to 3750 |" in report.read_text()


def test_each_file_is_read_in_its_own_encoding(mtp, words, clean):
    train, test = (t.to_csv(index=False).replace("Garden", "Gärten") for t in (HOUSES, NEW))
    np.testing.assert_allclose(numbers(mtp(*words(train.encode("cp1252"), test))), clean)
    train, test = (text.replace("Gärten", "花园") for text in (train, test))
    command = words(train.encode("gbk"), test.encode("utf-16"))
    assert "read.encoding=" in mtp.refuses(*command)
    np.testing.assert_allclose(numbers(mtp(*command, "read.encoding=gbk")), clean)


def test_a_short_test_file_follows_the_training_files_notation(mtp, words, clean):
    test = "Area;Rooms;District;Built;Garden;Sold\n107,900;4;Riverside;1.993;no;04.08.2024\n"
    np.testing.assert_allclose(numbers(mtp(*words(european(HOUSES), test))), clean[1:2])


def test_a_decimal_comma_elsewhere_does_not_make_thousands_of_decimal_points(tmp_path):
    reader = Reader(ReadOptions())
    mixed = saved(tmp_path / "mixed.csv", 'a,b,y\n"1,5",1.250,3.14\n"2,5",2.500,1.125\n')
    table = reader.labelled(mixed, "y")
    assert table.x.to_numpy().tolist() == [[1.5, 1250], [2.5, 2500]]
    assert table.y.tolist() == [3.14, 1.125]
    points = reader.labelled(saved(tmp_path / "points.csv", "a,y\n1.125,2.5\n"), "y")
    assert points.x["a"].tolist() == [1.125]


def test_test_columns_are_matched_by_name(mtp, words, clean):
    shuffled = NEW.iloc[:, ::-1].assign(**{"Sale Price": 1, "id": "007", "prediction": "old"})
    result = mtp(*words(HOUSES.assign(Code=range(40)), shuffled), "ignore=[Code]")
    np.testing.assert_allclose(numbers(result), clean)
    assert written(result).loc[0, ["id", "input_prediction"]].tolist() == ["007", "old"]
    assert "no column 'Rooms'" in mtp.refuses(*words(test=NEW.drop(columns="Rooms")))


def test_odd_test_cells_get_predictions_and_flags(mtp, words, clean):
    odd = NEW.assign(Area=["1e300", "-inf", *NEW["Area"][2:]], Rooms=NEW["Rooms"] + ".0")
    odd.loc[2, "District"] = "Moon"
    result = mtp(*words(test=odd))
    assert np.isfinite(numbers(result)).all()
    np.testing.assert_allclose(numbers(result)[3:], clean[3:])
    flags = written(result)["outside_training_range"]
    assert "Area" in flags[0] and "Area" in flags[1] and "District" in flags[2]


def test_without_a_test_file_empty_targets_are_filled_in_chunk_by_chunk(
    mtp, words, clean, monkeypatch
):
    monkeypatch.setattr(files, "CHUNK_ROWS", 2000)
    table = pd.concat([HOUSES[:25], *[NEW] * 700, HOUSES[25:]], ignore_index=True)
    result = mtp(*words(table, test=None))
    assert "Left out of training: 4,200 rows with an empty target" in result.out
    filled, empty = written(result), table["Sale Price"].isna()
    assert filled["Sale Price"][~empty].tolist() == HOUSES["Sale Price"].tolist()
    assert (filled["prediction"][~empty] == "").all()
    for column in ("prediction", "Sale Price"):
        np.testing.assert_allclose(filled[column][empty].astype(float), np.tile(clean[:, 0], 700))


def test_a_chunk_may_have_nothing_to_fill_in(mtp, words, monkeypatch):
    def in_two_chunks(*arguments):
        (chunk,) = files.read_cells(*arguments)
        return [chunk[:-1], chunk[-1:]]

    monkeypatch.setattr("mini_tabpfn.tables.reading.read_cells", in_two_chunks)
    result = mtp(*words(pd.concat([HOUSES, NEW[:1]]), test=None))
    assert (written(result)["prediction"] != "").tolist() == [False] * 40 + [True]


@pytest.mark.parametrize(
    "labels", [("7", "0"), ("01", "1.50x"), ("TRUE", "FALSE"), ("None", "大"), ("+", "-")]
)
def test_labels_come_back_as_typed(mtp, words, labels):
    train = HOUSES.assign(**{"Sale Price": np.where(HOUSES["Garden"] == "yes", *labels)})
    train.loc[0, "Sale Price"] = None
    result = mtp(*words(train))
    table = written(result)
    assert "classification (2 classes)" in result.out and "1 row with an empty target" in result.out
    assert table["prediction"].tolist() == np.where(NEW["Garden"] == "yes", *labels).tolist()
    first, second = (table[f"probability_{label}"].astype(float) for label in labels)
    assert ((first > second) == (NEW["Garden"] == "yes")).all()
    np.testing.assert_allclose(first + second, 1)


def test_kind_overrides_the_inferred_task(mtp, words):
    train = HOUSES.assign(**{"Sale Price": HOUSES["Rooms"]})
    assert "Task: classification" in mtp(*words(train)).out
    assert "upper" in written(mtp(*words(train), "kind=regression"))
    assert "Task: classification" in mtp(*words(), "kind=classification").out
    assert "Task: classification" in mtp(*words(), "categorical=[Sale Price]").out


def test_filled_in_whole_labels_stay_whole(mtp, words, tmp_path):
    labels = pd.array([1, 2, None, 1] * 10, dtype="Int64")
    HOUSES.assign(**{"Sale Price": labels}).to_parquet(tmp_path / "codes.parquet")
    table = written(mtp(*words(tmp_path / "codes.parquet", test=None)))
    assert set(table["Sale Price"]) == {"1", "2"} and set(table["prediction"]) <= {"", "1", "2"}


def test_read_gaps_lets_na_be_a_label(mtp, words):
    train = HOUSES.assign(**{"Sale Price": np.where(HOUSES["Garden"] == "yes", "NA", "EU")})
    assert set(written(mtp(*words(train), "read.gaps=[]"))["prediction"]) == {"NA", "EU"}


def test_a_constant_target_is_its_own_interval(mtp, words):
    assert (numbers(mtp(*words(HOUSES.assign(**{"Sale Price": 5000})))) == 5000).all()


def test_hostile_names_and_labels_stay_text(mtp, words):
    names = {"Area": "[usd]", "Rooms": "a|b", "Built": "=2+2", "Sale Price": "${x}"}
    train = HOUSES.assign(**{"Sale Price": np.where(HOUSES["Garden"] == "yes", "=1+1", "[b]")})
    result = mtp(*words(train.rename(columns=names), NEW.rename(columns=names)), "target=${x}")
    table, report = written(result), (result.folder / "report.md").read_text()
    assert all(text in result.out for text in ("${x}", "[usd]", "=1+1", "[b]"))
    assert set(table["prediction"]) == {"'=1+1", "[b]"} and "'=2+2" in table
    assert r"a\|b" in report and r"\[usd\]" in report


def test_levels_that_look_alike_are_pointed_out(mtp, words):
    result = mtp(*words(CLEAN.replace("Harbour", "Harbour.", 1)))
    assert "'Harbour' and 'Harbour.' look alike" in result.out


def test_no_input_is_overwritten_and_a_refusal_leaves_out_alone(mtp, words, tmp_path):
    command = words()
    (tmp_path / "link.csv").symlink_to(tmp_path / "test.csv")
    for name in ("train.csv", "link.csv"):
        assert "overwrite an input" in mtp.refuses(
            *command, f"out={tmp_path / name}", "overwrite=true"
        )
    out = saved(tmp_path / "out.csv", "kept")
    assert "'many'" in mtp.refuses(
        *words(test=NEW.assign(Rooms="many")), f"out={out}", "overwrite=true"
    )
    assert out.read_text() == "kept" and (tmp_path / "train.csv").read_text() == CLEAN


@pytest.mark.parametrize(
    ("train", "word", "cause"),
    [
        (CLEAN, "target=Price", "no column 'Price'"),
        (CLEAN, "target=", "target=COLUMN"),
        (CLEAN, "test=", "give rows as test=FILE"),
        (CLEAN, "test=nowhere.csv", "is not a file"),
        (CLEAN, "kind=ranking", "no kind 'ranking'"),
        (CLEAN, "interval=90", "between 0 and 1"),
        (CLEAN, "out=out.docx", "ends in .csv"),
        (CLEAN, "categorical=[Zip]", "no column 'Zip'"),
        (CLEAN, "run=nowhere", "does not exist"),
        (CLEAN, "read.encoding=klingon", "encoding 'klingon'"),
        ("", "seed=0", "has no rows"),
        (HOUSES[:0], "seed=0", "has no rows"),
        (CLEAN.replace("Rooms", "Area"), "seed=0", "two columns named 'Area'"),
        (CLEAN + "1,2\n", "seed=0", "line 42 of"),
        (CLEAN + "1,2,a,3,no,2020-01-01,inf\n", "seed=0", "'inf', which is no finite number"),
        (CLEAN + "#DIV/0!,2,a,3,no,2020-01-01,5\n", "seed=0", "but also '#DIV/0!'"),
        (HOUSES.assign(**{"Sale Price": ""}), "seed=0", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "file",
)
def test_a_mistake_gets_one_line(mtp, words, train, word, cause):
    assert cause in mtp.refuses(*words(train), word)


@pytest.mark.parametrize("model", ["linear", "mini_tabpfn"])
def test_a_model_saved_by_compare_predicts_without_its_training_file(mtp, tmp_path, model):
    data, test = saved(tmp_path / "data.csv", HOUSES), saved(tmp_path / "new.csv", NEW)
    run = mtp("compare", f"data={data}", TARGET, f"models={model}").folder
    assert "no train=" in mtp.refuses("predict", f"run={run}", f"train={data}", f"test={test}")
    data.unlink()
    table = written(mtp("predict", f"run={run}", f"test={test}"))
    assert table["prediction"].astype(float).idxmax() == 5
    assert "Area" in table["outside_training_range"][5]
    assert ("upper" in table) == (model == "mini_tabpfn")


def test_a_saved_model_keeps_its_files_notation_and_its_target(mtp, tmp_path):
    data = saved(tmp_path / "data.csv", european(HOUSES.fillna("-999")))
    run = mtp("compare", f"data={data}", TARGET, "models=linear", "read.gaps=[-999]").folder
    rows = "Area;Rooms;District;Built;Garden;Sold\n107;-999;Riverside;1.993;no;04.08.2024\n"
    rows += "107;;Riverside;1993;no;2024-08-04\n"
    words = ["predict", f"run={run}", f"test={saved(tmp_path / 'new.csv', rows)}"]
    typed, plain = written(mtp(*words, TARGET))["prediction"].astype(float)
    assert typed == pytest.approx(plain)
    assert "predicts 'Sale Price'" in mtp.refuses(*words, "target=Rooms")
    assert "cannot change" in mtp.refuses(*words, "ignore=[Rooms]")
