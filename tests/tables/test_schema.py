"""The column schema, on examples and on generated tables."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::mini_tabpfn.tables.schema.StrayTextWarning")
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

MISSING = st.sampled_from([None, np.nan, pd.NA, "", " NA ", "?"])
KINDS = [st.floats(), st.integers(-5, 5), st.booleans(), st.dates(), st.text(max_size=3)]


@st.composite
def tables(draw):
    n_rows = draw(st.integers(2, 12))
    kinds = draw(st.lists(st.sampled_from([*KINDS, st.one_of(KINDS)]), min_size=1, max_size=3))
    columns = [draw(st.lists(kind | MISSING, min_size=n_rows, max_size=n_rows)) for kind in kinds]
    return pd.DataFrame({f"c{j}": cells for j, cells in enumerate(columns)}, dtype=object)


@seeded
@given(tables())
def test_a_row_is_encoded_alike_alone_and_whatever_dtype_its_batch_has(table):
    schema, before = Schema.fit(table[::2]), table.copy()
    alone = [schema.encode(table[row : row + 1].infer_objects()) for row in range(len(table))]
    np.testing.assert_array_equal(np.vstack(alone), schema.encode(table))
    pd.testing.assert_frame_equal(table, before)


@seeded
@given(tables())
def test_the_schema_ignores_row_order_survives_json_and_covers_its_own_rows(table):
    schema = Schema.fit(table)
    assert Schema.fit(table[::-1]) == schema
    stored = json.loads(json.dumps(asdict(schema), allow_nan=False))["columns"]
    assert [tuple(column["levels"]) for column in stored] == [c.levels for c in schema.columns]
    x = schema.encode(table)
    assert not (schema.outside(x) & np.isfinite(x)).any()


@seeded
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, unique=True))
def test_numbers_written_as_text_keep_every_digit(numbers):
    text = pd.DataFrame({"x": map(repr, numbers)})
    assert Schema.fit(text).encode(text)[:, 0].tolist() == numbers


def test_each_kind_of_column_is_recognised_and_encoded():
    table = pd.DataFrame(
        {
            "number": ["1", 2.5, None],
            "level": ["b", "a", " b"],
            "category": pd.Categorical([30, 10, 10]),
            "marked": [7, 7, 5],
            "date": ["1970-01-02", "3 Jan 1970", "1970/01/01"],
            "zoned": pd.to_datetime(["1970-01-01 01:00+01:00", None, "1970-01-01 01:01+01:00"]),
            "duration": pd.to_timedelta([1, 2, None], unit="min"),
            "flag": [True, "false", None],
            "constant": [1, 1.0, "1"],
        }
    )
    schema, nan = Schema.fit(table, ["marked"]), np.nan
    assert schema.nominal.tolist() == [False, True, True, True, *[False] * 5]
    expected = [
        [1, 0, 1, 0, 86400, 0, 60, 1, nan],
        [2.5, 1, 0, 0, 172800, nan, 120, 0, nan],
        [nan, 0, 0, 1, 0, 60, nan, nan, nan],
    ]
    np.testing.assert_array_equal(schema.encode(table), expected)
    np.testing.assert_array_equal(schema.encode(table.iloc[:, ::-1]), expected)


def test_cells_beyond_the_training_rows_are_outside():
    schema = Schema.fit(pd.DataFrame({"x": [1, 3], "level": ["a", "b"]}))
    new = pd.DataFrame({"x": [1, 0.9, 3.1, None], "level": ["b", "a", "c", None]})
    assert schema.outside(schema.encode(new)).tolist() == [[0, 0], [1, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("marked", [["b"], "b", [1], np.array([False, True])])
def test_codes_are_marked_by_name_position_or_flag(marked):
    table = pd.DataFrame({"a": [1, 2], "b": [1, 2]})
    assert Schema.fit(table, marked).nominal.tolist() == [False, True]


@pytest.mark.parametrize("marked", [["c"], [2], [-1]])
def test_marking_an_unknown_column_is_refused(marked):
    with pytest.raises(UserError, match="choose from a, b"):
        Schema.fit(pd.DataFrame({"a": [1, 2], "b": [1, 2]}), marked)
