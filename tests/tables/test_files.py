"""Table files as people and spreadsheets save them: which cells are read, and what is refused."""

import csv
import gzip
import io
from datetime import datetime
from decimal import Decimal

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables import files
from mini_tabpfn.tables.notes import collecting_notes
from mini_tabpfn.tables.options import ReadOptions

ROWS = [[shop, str(i + 2), f"{10.5 * i + 3:g}"] for i, shop in enumerate(["North", "South"] * 4)]
HEADER = "shop,x,y\n"
LINES = [",".join(row) + "\n" for row in ROWS]
CLEAN = HEADER + "".join(LINES)  # x sums to 44, and y to 318


@pytest.fixture
def read(tmp_path):
    """Return the rows of a file with this content, and the notes on it as one text."""

    def read(content, wanted=("y",), name="a.csv", **options):
        path = tmp_path / name
        if isinstance(content, openpyxl.Workbook):
            content.save(path := path.with_suffix(".xlsx"))
        elif content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with collecting_notes() as notes:
            table = pd.concat(files.read_cells(path, wanted, ReadOptions(**options)))
        return table.drop(columns="", errors="ignore").to_numpy().tolist(), " ".join(notes)

    return read


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_few_accented_letters_are_read_in_each_of_excels_encodings(read, encoding):
    for word in ["Süd", "Café", "São Paulo", "España", "Größe", "Århus", "€5", "£5", "m²", "É"]:
        rows, notes = read(f"y,BMI\n1,Nord\n2,{word}".encode(encoding))
        assert rows == [["1", "Nord"], ["2", word]]
        assert ("Windows-1252" in notes) == (encoding == "cp1252")


def test_a_late_accent_and_a_late_doubled_quote_are_read(read):
    text = HEADER + f"{'a' * 200},1,1\n" * 3000 + '"Süd ""A""",1,1\n'
    assert read(gzip.compress(text.encode("cp1252")), name="a.csv.gz")[0][-1][0] == 'Süd "A"'


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\\"), max_size=6))
@example("€5")
@example("Ã©")
@example("~{ab~}")
@example("\x1b[31mé\0")
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
def test_utf8_is_never_misread(read, text):
    csv.writer(content := io.StringIO()).writerows([["x", "y"], *[[f"a{text}", "1"]] * 3])
    assert read(content.getvalue()) == ([[f"a{text}", "1"]] * 3, "")


@pytest.mark.parametrize(("word", "named"), [("花园", "gbk"), ("Москва", "cp1251")])
def test_a_named_encoding_applies_only_to_files_that_are_not_unicode(read, word, named):
    for encoding in (named, "utf-8", "utf-16"):
        assert read(f"x,y\n{word},1\n".encode(encoding), encoding=named)[0] == [[word, "1"]]


@pytest.mark.parametrize("delimiter", ["\t", ";", "|"])
def test_commas_in_names_and_numbers_do_not_split(read, delimiter):
    text = "Area, m2:Price, net:y\n1,5:2,5:3\n4,5:5,5:6\n".replace(":", delimiter)
    assert read(text)[0] == [["1,5", "2,5", "3"], ["4,5", "5,5", "6"]]
    with pytest.raises(UserError, match="it has 'Area, m2', 'Price, net', 'y'"):
        read(text, wanted=["z"])


def test_other_dialects(read):
    assert read("y\n1,5\n2,5\n")[0] == [["1,5"], ["2,5"]]
    assert read('x,y\n"a \\"b\\", c",1\n')[0] == [['a "b", c', "1"]]
    assert read('x::y\n"a::b"::1\n', delimiter="::")[0] == [["a::b", "1"]]
    assert read("x\ty\n1\t2\n", delimiter="\\t")[0] == [["1", "2"]]


@pytest.mark.parametrize(
    "text",
    [
        "sep=,\n" + CLEAN,
        "# Exported: 2024-01-01\n# Source: shops; all\n" + CLEAN,
        ",,y\n" + CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        HEADER + "".join(LINES).replace("\n", ",\n"),
        CLEAN.replace("y\n", "y,\n"),
        CLEAN.replace(",", ", ") + " \n,,\n\t\n",
    ],
)
def test_titles_and_stray_delimiters_change_nothing(read, text):
    assert read(text) == (ROWS, "")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN + "Total,44,318\n", "1 row of totals (line 10)"),
        (CLEAN + 'Grand total:,,"$318.00"\n', "1 row of totals"),
        (CLEAN + "合计,44,318\n", "1 row of totals"),
        (CLEAN + ",44,318\n", "1 row of totals"),
        (CLEAN + "Yhteensä,44,318\n", "1 row of totals"),
        (CLEAN + ",TOTAL,\n", "1 row of totals"),
        (CLEAN + "Total,44,318\nAverage,5.5,39.75\n", "2 rows of totals (lines 10, 11)"),
        (HEADER + "Total,44,318\n" + "".join(LINES), "1 row of totals (line 2)"),
        (
            "".join([HEADER, *LINES[:3], "A Total,9,40.5\n", *LINES[3:], "B Total,35,277.5\n"])
            + "Total,44,318\n",
            "3 rows of totals (lines 5, 11, 12)",
        ),
        (CLEAN + "\nSource: registry 2024\n", "1 row of notes (line 11)"),
        (CLEAN + "Source: registry, 2024\n", "1 row of notes"),
        (CLEAN + "Source: registry,,\nProvisional,,\n", "2 rows of notes"),
        (CLEAN + ",,\nAll prices are net,,\n", "1 row of notes"),
        (CLEAN + "Total,44,318\n\n* provisional\n", "1 row of totals (line 10)"),
        (f"```csv\n{CLEAN}```\n", "1 row of notes"),
        (HEADER + ",m2,$\n" + "".join(LINES), "1 row of units (line 2)"),
        ("".join([HEADER, *LINES[:3], HEADER, *LINES[3:]]), "1 row of repeated headers (line 5)"),
    ],
    ids=lambda value: value[-25:],
)
def test_rows_that_are_no_data_are_left_out_and_counted(read, text, note):
    rows, notes = read(text)
    assert rows == ROWS and note in notes


@pytest.mark.parametrize(
    "line",
    ["Total,5,20", "Average,5,39.75", "North,,", "Old Town,,", "Note: late,5,20", "North,44,1"],
)
def test_data_that_looks_like_totals_or_notes_is_kept(read, line):
    row = [cell or None for cell in line.split(",")]
    assert read(f"{CLEAN}{line}\n") == ([*ROWS, row], "")
    assert read(f"{HEADER}{line}\n{''.join(LINES)}") == ([row, *ROWS], "")


def test_totals_with_decimal_commas_and_in_a_later_chunk(read, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 150)
    for n_rows, total in [(10, "12.345,0"), (249, "307.390,5"), (400, "493.800")]:
        rows, notes = read("s;y\n" + "a;1.234,5\n" * n_rows + f"Summe;{total} €\nQuelle: Amt\n")
        assert rows == [["a", "1.234,5"]] * n_rows
        assert f"totals (line {n_rows + 2})" in notes and f"notes (line {n_rows + 3})" in notes


@pytest.mark.parametrize("line", ["a,1", "a,1,5,2", "a,1,5,", "7", 'a,1,"5'])
def test_a_ragged_row_is_named_by_its_line(read, line):
    with pytest.raises(UserError, match="line 5 "):
        read(f'{HEADER}"two\nlines",1,1\n\n{line}\n{"".join(LINES)}')


def test_a_file_with_too_many_columns_gets_the_limit(read):
    header = ",".join(["y", *(f"x{i}" for i in range(99_999))])
    with pytest.raises(UserError, match="100,000 columns, past the limit of 2,000"):
        read(f"{header}\n{'1,' * 99_999}1\n")


def test_the_first_visible_sheet_is_read(read):
    book = workbook(["x", "y"], [9, 9])
    book.active.sheet_state = "hidden"
    book.create_sheet("Data").append(["x", "y"])
    book["Data"].append([datetime(2024, 1, 31), 0])
    assert read(book)[0] == [[datetime(2024, 1, 31), 0]]
    assert read(book, sheet="Sheet")[0] == [[9, 9]]
    with pytest.raises(UserError, match=r"no sheet 'data2'.*Data"):
        read(book, sheet="data2")


def test_error_cells_and_formulas_without_a_value_are_named(read):
    book = workbook(["x", "y"], [1, 2], [3, "#DIV/0!"], [4, "#N/A"])
    with pytest.raises(UserError, match="#DIV/0! in row 3 of column 'y'"):
        read(book)
    assert "#DIV/0! in row 3" in read(book, wanted=["x"])[1]
    assert read(book, gaps=["#DIV/0!"]) == ([[1, 2], [3, "#DIV/0!"], [4, "#N/A"]], "")
    with pytest.raises(UserError, match="#REF! in line 2 of column 'y'"):
        read("x,y\n1,#REF!\n")
    with pytest.raises(UserError, match="formula with no stored value in row 2 of column 'y'"):
        read(workbook(["x", "y"], [1, "=A2*2"], [2, "=A3*2"]))
    rows, notes = read(workbook(["x", "y"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]))
    assert rows == [["a", 1], ["b", 2]] and "1 row of totals (row 4)" in notes


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz"])
def test_a_damaged_file_is_refused(read, name):
    with pytest.raises(UserError, match="cannot read"):
        read(CLEAN, name=name)


def test_parquet_keeps_mixed_columns_and_names_that_differ_in_case(read, tmp_path):
    first = pd.DataFrame([[1, "a", 0.25, 7, Decimal("1.5")]], dtype=object)
    second = pd.DataFrame([["n/a", "A", 0.75, None, Decimal("2.5")]], dtype=object)
    names = ["y", "p_a", "p_A", "", "price"]
    files.write_table(
        [part.set_axis(names, axis=1) for part in (first, second)], tmp_path / "a.parquet"
    )
    assert list(pd.read_parquet(tmp_path / "a.parquet")) == ["y", "p_a", "p_A", "column_4", "price"]
    rows, _ = read(None, name="a.parquet")
    assert rows == [["1", "a", 0.25, 7, 1.5], ["n/a", "A", 0.75, None, 2.5]]


@pytest.mark.parametrize("text", ["total waste", "Max", "Old Mill Road", "\nnew film"])
def test_a_last_row_that_lacks_only_its_target_is_kept(read, text):
    rows, notes = read("t,y\n" + "".join(f"{i} Main Street,{i}\n" for i in range(9)) + f"{text},\n")
    assert (rows[-1], notes) == ([text.strip(), None], "")


@pytest.mark.parametrize("footer", ["Source - ONS, 2024", "\nData from ONS, 2024"])
def test_a_footnote_may_have_as_many_fields_as_the_header(read, footer):
    assert read(f"x,y\n1,2\n5,3\n4,9\n{footer}\n")[0] == [["1", "2"], ["5", "3"], ["4", "9"]]


@pytest.mark.parametrize("first", ["EUR 2581;EUR 5100", "P1;", "unknown;"])
def test_a_first_row_of_data_is_not_taken_for_units(read, first):
    rows, notes = read(f"x;y\n{first}\n" + "".join(f"P{i};EUR {i}\n" for i in range(2, 9)))
    assert (len(rows), notes) == (8, "")


def test_a_total_adds_up_amounts_in_brackets(read):
    rows, notes = read("s,y\n" + "a,(5.0)\nb,2\nc,9\n" * 3 + "Total net,18\n")
    assert len(rows) == 9 and "1 row of totals" in notes


def test_a_level_with_the_word_total_stays_where_it_adds_up_by_chance(read):
    lines = ["hip,1", "hip,2", "total knee,3", *["hip,2", "hip,3", "total knee,1"] * 4]
    rows, notes = read("\n".join(["operation,y", *lines]))
    assert (len(rows), notes) == (15, "")


def test_the_subtotal_of_a_single_row_is_left_out(read):
    parts = [*LINES[:3], "A Total,9,40.5\n", LINES[3], "B Total,5,34.5\n", *LINES[4:]]
    assert read("".join([HEADER, *parts, "C Total,30,243\nTotal,44,318\n"]))[0] == ROWS


def test_a_number_that_a_workbook_pads_with_zeros_is_read_as_shown(read):
    book = workbook(["x", "y"], [123, 4], [None, 5], [90210, 6])
    for line in (2, 3, 4, 9):
        book.active.cell(line, 1).number_format = "00000"
    assert read(book)[0] == [["00123", 4], [None, 5], ["90210", 6]]
