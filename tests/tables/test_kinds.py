"""How each kind of column is recognised, and the values that its cells get."""

import datetime

import numpy as np
import pandas as pd
import pytest

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.outcomes import Outcomes
from mini_tabpfn.tables.schema import Schema, StrayTextWarning

N = 120


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def frame(cells):
    return pd.DataFrame({"c": cells})


def read(cells, new=None, **settings):
    schema = Schema.fit(frame(cells), **settings)
    return schema.columns[0], schema.encode(frame(cells if new is None else new))[:, 0].tolist()


@pytest.mark.parametrize(
    "values",
    [
        {"(5.0)": -5, "5.5-": -5.5, "\u22126": -6, "+7": 7, ".5": 0.5},
        {"$1,200": 1200, "-$3,400": -3400, "($5,600)": -5600, "USD 7": 7, "$1.5M": 1.5e6},
        {"EUR 5": 5, "1.200,50 €": 1200.5, "€ 3.000": 3000, "1 234,5 EUR": 1234.5},
        {"12 kg": 12, "1.5kg": 1.5, "3 KG": 3, "4": 4},
        {"1 lb": 1, "2 lbs.": 2},
        {"-3 °C": -3, "20°C": 20},
        {"45%": 0.45, "(2.5 %)": -0.025, "0.5": 0.5},
        {"1.309": 1309, "828": 828, "415": 415},
        {"1.309": 1.309, "828": 828, "41.5": 41.5},
        {"950": 950, "1.5k": 1500, "2M": 2e6},
        {"08.5": 8.5, "12.0": 12},
        {"1:23": 4980, "13:45": 49500, "13:45:10": 49510, "12:30 AM": 1800, "1 pm": 46800},
        {"59:30": 3570, "1:02:10": 3730},
        {"1:23.5": 83.5, "2:00": 120, "58.5": 58.5},
        {"1h 30m": 5400, "45 min": 2700, "2 days 01:00:00": 176400},
        {datetime.time(1, 23): 4980, datetime.timedelta(hours=25): 90000},
    ],
    ids=str,
)
def test_numbers_and_durations_are_read_as_people_mean_them(values):
    assert read(list(values))[1] == list(values.values())
    assert [read(list(values), [cell])[1][0] for cell in values] == list(values.values())


@pytest.mark.parametrize(
    "form",
    ["%d-%b-%y", "%d%b%Y", "%b %d, %y", "%a, %d %B %Y", "%d/%m/%Y", "%m/%d/%y %H:%M", "%B %d %Y"],
)
def test_dates_in_any_form_are_the_same_dates(form):
    dates = pd.to_datetime(["2022-03-01", "1971-12-31", "2001-05-02"])
    assert read(dates.strftime(form))[1] == read(dates)[1]


def test_months_and_quarters_are_dates():
    expected = read(pd.to_datetime(["2022-04-01", "2021-10-01"]))[1]
    months = ["Apr-22", "Oct-21"], ["April 2022", "Oct 2021"], ["4/2022", "10/2021"]
    for cells in (*months, ["2022Q2", "2021-Q4"], ["Q2 2022", "Q4-2021"]):
        assert read(cells)[1] == expected


def test_the_order_of_day_and_month_comes_from_the_training_rows_and_is_never_guessed():
    assert read(["31/01/1970", "05/03/1970"], ["02/01/1970"])[1] == [86400]
    with pytest.raises(UserError, match="day or the month first"):
        read(["01/02/2024", "03/04/2024"])


def test_a_date_has_the_calendar_features_that_its_rows_can_show():
    def parts(periods, freq):
        return read(pd.date_range("2021-01-01", periods=periods, freq=freq))[0].calendar

    assert parts(10, "D") == parts(30, "YS") == ()
    assert parts(100, "D") == ("weekday",)
    assert parts(36, "MS") == ("season sine", "season cosine")
    assert parts(100, "h") == ("hour", "hour sine", "hour cosine")


def test_a_small_table_keeps_only_the_cycles_that_its_target_shows(rng):
    dates, shop = pd.date_range("2021-01-01", periods=N, freq="5D"), rng.choice(["a", "b"], N)
    table, plain = frame(dates).assign(shop=shop), 100 * (shop == "a") + rng.normal(size=N)
    for effect, parts in [
        (0, ()),
        (2 * (dates.day_of_week == 6), ("weekday",)),
        (2 * (dates.quarter == 3), ("season sine", "season cosine")),
    ]:
        schema = Schema.fit(table, outcomes=Outcomes(plain + effect, False))
        assert schema.columns[0].calendar == parts


def test_weekday_and_hour_are_those_of_the_columns_time_zone():
    times = pd.date_range("2024-03-20", periods=100, freq="5h", tz="Europe/Berlin")
    schema = Schema.fit(table := pd.DataFrame({"at": times, "x": np.arange(100) % 3}))
    x = schema.encode(table.assign(at=times.tz_convert("UTC")))
    assert x[:, 1].tolist() == times.day_of_week.tolist()
    assert x[:, 2].tolist() == times.hour.tolist()
    assert schema.column_of.tolist() == [0, 0, 0, 0, 0, 1]
    assert schema.nominal.tolist() == [False, True, False, False, False, False]
    assert schema.names_where(schema.nominal) == [] and schema.outside(x).shape == (100, 2)


@pytest.mark.parametrize(
    ("train", "new", "units"),
    [
        (["12 kg", "30 lb", "14 kg"], None, "kg, lb"),
        (["$5", "€6"], None, "EUR, USD"),
        (["12 kg", "14 kg"], ["30 lbs"], "kg, lb"),
        (["45%", "30%", "50"], None, "%, plain numbers"),
        (["45%", "30%"], [50], "%, plain numbers"),
        ([45, 30], ["50%"], "%, plain numbers"),
    ],
)
def test_mixed_units_are_named(train, new, units):
    with pytest.raises(UserError, match=rf"'c' mixes units \({units}\)"):
        read(train, new)


def test_letters_after_one_number_are_stray_text():
    with pytest.warns(StrayTextWarning, match="'1O'"):
        assert np.isnan(read([*"12345", "1O"])[1][-1])


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "1", "02", "10"],
        ["250.0", "250.00", "038.1", "38.1"],
        ["12A", "12B", "14C"],
        ["SKU 1", "SKU 2"],
        ["1st", "2nd", "3rd"],
        ["6 months", "1 year", "2 years"],
        ["10+ years", *(f"{n} years" for n in range(2, 10))],
        [*"01234", "5+"],
        ["V56", "V57", "E885", "250.1", "250.10", *map(str, range(400, 420))],
        ["EU", "NA", "APAC"],
        ["Na", "Cl", "K"],
        [f"AB-{n}-XY" for n in range(200)],
    ],
    ids=lambda levels: levels[0],
)
def test_codes_are_levels_as_typed(levels):
    column, codes = read(levels * 3)
    assert column.kind == "nominal" and [column.levels[int(code)] for code in codes] == levels * 3


@pytest.mark.parametrize("levels", [["YES", "NO"], ["red", "blue"], ["M", "F"], ["LOW", "HIGH"]])
def test_na_beside_ordinary_words_is_missing(levels):
    assert np.isnan(read([*levels, "NA"])[1][-1])


def test_declared_levels_are_as_typed_and_true_numbers_find_them():
    assert read(["1.1", "1.10", "a", "A"], categorical=["c"])[0].levels == ("1.1", "1.10", "A", "a")
    assert read(["01", "02"], ["02", 2, "2"])[1] == [1, 1, 2]


def test_case_and_spaces_make_one_level_unless_the_target_tells_them_apart(rng):
    cells = rng.choice(["New York", "new  york", "a", "A"], N)
    y = 5.0 * (cells == "a") + rng.normal(size=N)
    column, codes = read(cells, ["NEWYORK", "New York", "a", "A"], outcomes=Outcomes(y, False))
    assert len(column.levels) == 3 and codes[0] == codes[1] and len(set(codes)) == 3


def test_an_ordered_category_keeps_its_order():
    sizes = pd.Categorical(["L", "S", "L", None], ["S", "M", "L"], ordered=True)
    column, ranks = read(sizes, ["S", "m", "L", "XL"])
    assert column.kind == "ordinal"
    np.testing.assert_array_equal(ranks, [0, 1, 2, np.nan])


def is_dropped(name, values, y):
    table = pd.DataFrame({name: values, "z": np.random.default_rng(1).normal(size=N)})
    return Schema.fit(table, outcomes=Outcomes(y, y.dtype.kind == "i")).identifiers == [name]


@pytest.mark.parametrize("name", ["Unnamed: 0", "id", "PassengerId", "Order No.", "n", "Zeile"])
def test_a_row_number_is_no_feature(name, rng):
    y, kept = rng.normal(size=N), np.sort(rng.permutation(2 * N)[:N])
    for target in (y, np.sort(y), np.sort(y)[::-1], np.sort(y > 0).astype(int)):
        assert is_dropped(name, np.arange(N), target) and is_dropped(name, 1001 + kept, target)


def test_whole_distinct_measurements_are_features(rng):
    steps, noise, spread = np.arange(N), rng.normal(size=N), rng.permutation(10**5)[:N]
    assert is_dropped("customer_id", spread, noise)
    for name, values in [("c", 1900 + steps), ("c", 1.7e9 + 60 * steps), ("price", spread)]:
        assert not is_dropped(name, values, noise)
        assert not is_dropped(name, np.sort(values), np.sort(noise))
    assert not is_dropped("day", steps, noise) and not is_dropped("height", 90 + steps, noise)
    for y in (steps**2.0, steps + 9 * noise, np.sin(steps / 20)):
        assert not is_dropped("dose", steps, y)
    assert read(steps)[0].kind == "number"


def reviews(rng, y):
    words = [a + b + c for a in "bcdfg" for b in "aeiou" for c in "lmnrst"]
    return [" ".join([*rng.choice(words, 6), ("lovely", "broken")[label]]) for label in y]


def test_a_texts_score_predicts_new_rows_and_does_not_hold_a_rows_own_target(rng):
    y, coins = rng.integers(0, 2, (2, 2 * N))
    table = frame(reviews(rng, y))
    schema = Schema.fit(table[:N], outcomes=Outcomes(y[:N], True))
    assert abs(np.corrcoef(schema.encode(table[N:])[:, 0], y[N:])[0, 1]) > 0.9
    assert np.isnan(schema.encode(frame([None, "n/a"]))).all()
    np.testing.assert_array_equal(schema.encode(table[-1:]), schema.encode(table)[-1:])
    schema = Schema.fit(table, outcomes=(outcomes := Outcomes(coins, True)))
    assert abs(np.corrcoef(schema.encode(table, outcomes)[:, 0], coins)[0, 1]) < 0.2


def test_two_words_are_text_only_if_they_predict_the_target(rng):
    y = rng.integers(0, 2, N)
    names = [f"{text.split()[0]} {text.split()[1]}" for text in reviews(rng, y)]
    phrases = [f"{text.split()[0]}{text.split()[1]} {text.split()[-1]}" for text in reviews(rng, y)]
    assert read(names, outcomes=Outcomes(y, True))[0].identifier
    assert read(phrases, outcomes=Outcomes(y, True))[0].kind == "text"


def test_a_counter_that_the_target_follows_is_a_feature(rng):
    steps, other = np.arange(N), np.random.default_rng(1).normal(size=N)  # that of `is_dropped`
    assert not is_dropped("c", steps, np.sin(steps / 2))
    assert not is_dropped("c", steps, 0.01 * steps + 10 * other)
    assert not is_dropped("dose", steps, (steps > 50).astype(int))
    flow = 1000 + rng.permutation(9000)[:N]
    assert not is_dropped("Reynolds number", flow, flow + 300 * rng.normal(size=N))
    assert is_dropped("Account number", flow, rng.normal(size=N))
    pages = pd.DataFrame({"pages": steps[1:13], "z": other[:12]})
    outcomes = Outcomes(3 * steps[1:13] + 3 * rng.normal(size=12), False)
    assert Schema.fit(pages, outcomes=outcomes).identifiers == []


@pytest.mark.parametrize("copies", [(2, 2), (1, 4), (7, 7)])
def test_copied_rows_are_read_and_encoded_as_their_originals(copies, rng):
    y = (rng.random(N) < 0.3).astype(int)
    table = frame(reviews(rng, y)).assign(id=range(N), ref=[f"R{i}" for i in range(N)])
    rows = np.repeat(np.arange(N), np.take(copies, y))
    once, copied = Outcomes(y, True), Outcomes(y[rows], True)
    schema = Schema.fit(table.iloc[rows], outcomes=copied)
    assert schema == Schema.fit(table, outcomes=once) and schema.identifiers == ["id", "ref"]
    expected = schema.encode(table, once)[rows]
    np.testing.assert_array_equal(schema.encode(table.iloc[rows], copied), expected)


def test_levels_that_decide_the_target_are_no_copies_of_an_identifier():
    codes = np.arange(N) % 20
    assert read([f"town {n}" for n in codes], outcomes=Outcomes(codes % 2, True))[0].levels


def test_dates_without_separators_are_dates():
    dates = pd.date_range("2022-12-28", periods=8)
    for cells in (dates.strftime("%Y%m%d"), dates.strftime("%Y%m%d").astype(float)):
        assert read(cells)[1] == read(dates)[1]
    assert read(20221228 + np.arange(8))[0].kind == "number"
