"""Inputs that break tabular models, each tried on every estimator."""

import copy
import pickle
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone, is_classifier

import mini_tabpfn
from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.schema import StrayTextWarning

QUICK = {"MiniTabPFN": {"n_estimators": 2}, "TabNet": {"n_estimators": 2, "max_updates": 6}}
TRAIN, TEST = slice(120), slice(120, None)


def new(family, kind, **settings):
    return getattr(mini_tabpfn, family + kind)(**QUICK[family] | settings)


@pytest.fixture(params=QUICK)
def family(request):
    return request.param


@pytest.fixture(params=["Classifier", "Regressor"])
def model(request, family):
    return new(family, request.param)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "a": rng.normal(size=140),
            "steps": rng.integers(0, 1000, 140).astype(float),
            "colour": rng.choice(["red", "green", "blue"], 140),
        }
    )


def amounts(table):
    return (table["a"] + table["steps"] / 200 + 2 * (table["colour"] == "red")).to_numpy()


@pytest.fixture
def y(model, table):
    return amounts(table) > 3 if is_classifier(model) else amounts(table)


def outputs(model, rows):
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


def answers(model, table, y):
    rows = getattr(table, "iloc", table)
    return outputs(clone(model).fit(rows[TRAIN], y[TRAIN]), rows[TEST])


def assert_same(actual, expected, atol=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def test_a_row_is_predicted_alike_in_any_company(model, table, y):
    rows = table[TEST]
    together = outputs(model.fit(table[TRAIN], y[TRAIN]), rows)
    assert_same(outputs(model, rows[::-1])[::-1], together)
    for size in (1, 7):
        parts = [outputs(model, rows[start : start + size]) for start in range(0, 20, size)]
        assert_same(np.concatenate(parts), together)
    huge = rows[:1].assign(a=rows["a"] * 1000, steps=1e6)
    assert_same(outputs(model, pd.concat([huge, rows]))[1:], together)


def test_a_text_column_empty_in_every_test_row_is_missing(model, table, y):
    model.fit(table[TRAIN], y[TRAIN])
    empty = table[TEST].assign(colour=np.nan)
    before = empty.copy()
    beside_text = outputs(model, pd.concat([empty, table[:1]]))[:-1]
    assert_same(outputs(model, empty), beside_text)
    pd.testing.assert_frame_equal(empty, before)


def test_global_seeds_neither_matter_nor_move(model, table, y):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    results = []
    for seed in (1, 2):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        before = states()
        results.append(answers(model, table, y))
        assert states() == before
    np.testing.assert_array_equal(*results)


def test_empty_constant_and_identifier_columns_have_no_effect(model, table, y):
    padded = table.assign(
        empty=[None] * 120 + ["anything", 1e300] * 10,
        constant=[7] * 120 + list(range(19)) + ["text"],
        word=["same"] * 120 + ["other"] * 20,
        id=[f"row {number}" for number in range(140)],
    )
    np.testing.assert_array_equal(answers(model, padded, y), answers(model, table, y))


def test_with_nothing_to_learn_from_the_answer_is_the_shares_or_the_mean(family, table):
    constant, rows = np.ones((8, 2)), np.array([[1.0, 1.0], [5.0, np.nan]])
    classifier, regressor = new(family, "Classifier"), new(family, "Regressor")
    assert_same(outputs(classifier.fit(constant, list("aaaaaabb")), rows), [[0.75, 0.25]] * 2)
    assert_same(outputs(regressor.fit(constant, [0, 0, 0, 0, 0, 0, 0, 16]), rows), [2, 2])
    assert_same(outputs(regressor.fit(table[:1], [4.5]), table[TEST]), [4.5] * 20)
    for count in (1, 30):
        classifier.fit(table[:count], ["only"] * count)
        assert classifier.predict(table[TEST]).tolist() == ["only"] * 20
        assert_same(classifier.predict_proba(table[TEST]), np.ones((20, 1)))


def test_huge_test_values_give_finite_answers_and_leave_other_rows_alone(model, table, y):
    usual = outputs(model.fit(table[TRAIN], y[TRAIN]), table[TEST])
    huge = table[:5].assign(a=[1e30, 1e300, np.inf, -np.inf, -1.7e308])
    mixed = outputs(model, pd.concat([huge, table[TEST]]))
    assert np.isfinite(mixed).all()
    assert_same(mixed[5:], usual)


@pytest.mark.parametrize("bad", [np.inf, np.nan, None])
def test_an_infinite_or_empty_target_is_refused(model, table, bad):
    with pytest.raises(UserError, match="NaN or infinity in 1 rows"):
        model.fit(table[:4], [0, 1, bad, 1])


def test_timestamps_tiny_scales_and_dates_act_like_the_plain_column(model, table, y):
    table.loc[[3, 125], "steps"] = np.nan
    plain, steps = answers(model, table, y), table["steps"]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, unit="D")
    for column in (1.7e9 + steps, steps * 1e-12, dates, dates.dt.date, dates.dt.strftime("%F")):
        assert_same(answers(model, table.assign(steps=column), y), plain, atol=5e-3)


def test_a_date_alone_forecasts_weekly_and_yearly_effects():
    days, t = (
        pd.DataFrame({"date": pd.date_range("2021-01-01", periods=400, freq="2D")}),
        np.arange(400),
    )
    y = 0.1 * t + 20 * np.sin(4 * np.pi * t / 365.25) + 30 * (days["date"].dt.day_of_week >= 5)
    noisy = y + np.random.default_rng(0).normal(0, 3, 400)
    model = new("MiniTabPFN", "Regressor", n_estimators=1).fit(days[:370], noisy[:370])
    assert np.abs(model.predict(days[370:]) - y[370:]).mean() < 3


def test_dates_and_text_are_explained_by_column_and_survive_saving(family, table, tmp_path):
    rng = np.random.default_rng(1)
    words = [" ".join(rng.choice(["box", "came", "late", "the", "shop"], 6)) for _ in range(140)]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["steps"], unit="D")
    x = pd.DataFrame({"date": dates, "note": table["colour"] + " " + words, "id": range(140)})
    y = table["colour"] == "red"
    extra = {"X_unlabelled": x[TEST]} if family == "TabNet" else {}
    model = new(family, "Classifier").fit(x[TRAIN], y[TRAIN], **extra)
    assert model.columns_["kind"].to_dict() == {"date": "date", "note": "text", "id": "identifier"}
    if family == "TabNet":
        assert model.explain(x[TEST]).importances.shape == (20, 3)
        assert model.feature_importances_[:2].sum() == pytest.approx(1)
    else:
        assert model.score(x[TEST], y[TEST]) == 1
        importances = model.permutation_importance(x[TEST], y[TEST], n_repeats=1)
        assert importances.idxmax() == "note" and importances["id"] == 0
    model.save(tmp_path / "model.skops")
    loaded = mini_tabpfn.load(tmp_path / "model.skops")
    np.testing.assert_array_equal(outputs(loaded, x[TEST]), outputs(model, x[TEST]))


def test_money_is_a_number_as_a_feature_and_as_a_target(family, table):
    model, y = new(family, "Regressor"), (1000 * amounts(table)).round()
    typed, typed_y = table.assign(steps=table["steps"].map("${:,}".format)), [f"${v:,}" for v in y]
    assert_same(answers(model, typed, typed_y), answers(model, table, y))
    assert model.fit(typed, typed_y).score(typed, typed_y) == model.score(table, y)


def test_labels_that_differ_in_case_are_one_class(family, table):
    clean = np.where(table["a"] > 0, "Yes", "no")
    typed = [label.upper() + " " if row % 3 == 0 else label for row, label in enumerate(clean)]
    model = new(family, "Classifier").fit(table, typed)
    assert model.classes_.tolist() == ["Yes", "no"]
    assert model.score(table, typed) == model.score(table, clean)


def test_a_sparse_matrix_is_its_dense_table(model, table, y):
    x = table[["a", "steps"]].to_numpy().clip(min=0)
    model.fit(sparse.coo_matrix(x[TRAIN]), y[TRAIN])
    assert_same(outputs(model, sparse.csc_array(x[TEST])), answers(model, x, y))


def test_thousands_of_duplicate_rows_are_solved(family):
    x = np.random.default_rng(0).integers(0, 2, (2000, 2))
    settings = {"n_estimators": 1} if family == "MiniTabPFN" else {"max_updates": 60}
    model = new(family, "Classifier", **settings).fit(x, x[:, 0] ^ x[:, 1])
    assert model.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [0, 1, 1, 0]


def test_a_row_alone_equals_itself_in_a_batch_on_a_large_smooth_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(720, 3))
    y = x[:, 0] * x[:, 1] + x[:, 2] + 0.1 * rng.normal(size=720)
    model = new("MiniTabPFN", "Regressor", n_estimators=1).fit(x[:700], y[:700])
    alone = np.concatenate([model.predict(row[None]) for row in x[700:]])
    np.testing.assert_allclose(alone, model.predict(x[700:]), atol=5e-4)


def test_gaps_are_alike_in_every_dtype(model, table, y):
    present = np.arange(140) % 7 > 0

    def written(gap, text, whole, truth):
        cells = table.assign(steps=table["steps"].astype(int), flag=table["a"] > 0).astype(object)
        cells.loc[~present, ["steps", "colour", "flag"]] = gap
        return cells.astype({"colour": text, "steps": whole, "flag": truth})

    expected = answers(model, written(np.nan, object, float, float), y)
    for form in [
        (None, object, object, object),
        (pd.NA, object, object, object),
        (pd.NA, "string", "Int64", "boolean"),
        (None, "category", "Float64", "boolean"),
    ]:
        np.testing.assert_array_equal(answers(model, written(*form), y), expected)


@pytest.mark.parametrize("marked", [None, ["code"]])
def test_codes_written_as_text_are_the_same_codes(model, table, y, marked):
    table["code"] = 1 + (table["a"] > 0)
    model.set_params(categorical_features=marked).fit(table, y)
    as_text = outputs(model, table[:3].assign(code=["1.0", "2", " "]))
    np.testing.assert_array_equal(as_text, outputs(model, table[:3].assign(code=[1, 2, np.nan])))


def test_column_names_and_containers_do_not_matter(model, table, y):
    expected = answers(model, table, y)
    mixed = table.to_numpy(dtype=object)
    for form in (table.set_axis([5, 3, 9], axis=1), table.set_axis([0, "b", 2], axis=1), mixed):
        np.testing.assert_array_equal(answers(model, form, y), expected)
    model.fit(mixed[TRAIN].tolist(), y[TRAIN].tolist())
    np.testing.assert_array_equal(outputs(model, mixed[TEST].tolist()), expected)


def test_wrong_columns_are_named_and_stray_text_is_reported(model, table, y):
    model.fit(table, y)
    with pytest.raises(ValueError, match="steps"):
        model.predict(table.drop(columns="steps"))
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["steps", "a", "colour"]])
    with pytest.warns(StrayTextWarning, match="'a' holds numbers, but also 'many'"):
        stray = outputs(model, table[:1].assign(a="many"))
    np.testing.assert_array_equal(stray, outputs(model, table[:1].assign(a=np.nan)))


def test_an_unseen_category_is_never_a_known_one(model, table, y):
    rows = table.iloc[[0] * 5].assign(colour=["pink", "teal", "red", "green", "blue"])
    pink, teal, *known = outputs(model.fit(table, y), rows)
    assert_same(pink, teal, atol=1e-5)
    assert all(np.abs(pink - level).max() > 1e-7 for level in known)


@pytest.mark.parametrize("value", [0, 5000, 1e12])
def test_a_constant_target_is_predicted_exactly(family, table, value):
    model = new(family, "Regressor").fit(table[TRAIN], np.full(120, value))
    assert (model.predict(table[TEST]) == value).all()
    if family == "MiniTabPFN":
        assert (model.predict_quantiles(table[TEST], [0.01, 0.5, 0.99]) == value).all()


def test_predictions_follow_the_targets_scale_and_shift(family, table):
    model, y = new(family, "Regressor"), np.exp(amounts(table) / 2).round(2)
    plain = answers(model, table, y)
    assert_same(answers(model, table, y * 1e-9) * 1e9, plain, atol=1e-3)
    assert_same(answers(model, table, y + 1e9) - 1e9, plain, atol=0.01)


@pytest.mark.parametrize("labels", [(7, 0, 2), ("z", "=1+1", "NA"), (True, False, False)])
def test_labels_come_back_as_given(family, table, labels):
    y = table["colour"].map(dict(zip(["red", "green", "blue"], labels, strict=True)))
    settings = {"max_updates": 60} if family == "TabNet" else {}
    model = new(family, "Classifier", **settings).fit(table[TRAIN], y[TRAIN])
    predicted = model.predict(table[TEST])
    assert model.classes_.tolist() == sorted(set(labels))
    assert type(predicted.tolist()[0]) is type(labels[0])
    assert (predicted == y[TEST]).mean() >= 0.9
    assert (model.classes_[model.predict_proba(table[TEST]).argmax(1)] == predicted).all()


def test_a_hundred_classes_some_with_one_row(family, table):
    model = new(family, "Classifier").fit(table[TRAIN], np.arange(120) % 100 * 3)
    probabilities = model.predict_proba(table[TEST])
    assert model.classes_.tolist() == list(range(0, 300, 3))
    assert probabilities.shape == (20, 100)
    assert_same(probabilities.sum(1), 1, atol=1e-6)


def test_working_memory_does_not_grow_with_test_rows(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(42_000, 3))
    model = new(family, "Regressor", n_estimators=1).fit(x[:12], x[:12, 0])
    batches, peaks = [], []

    def note_batch(module, inputs):
        batches.extend(tensor.numel() for tensor in inputs if torch.is_tensor(tensor))

    for count in (17_000, 42_000):
        batches.clear()
        tracemalloc.start()  # which sees NumPy's memory, but not torch's
        with torch.nn.modules.module.register_module_forward_pre_hook(note_batch):
            model.predict(x[:count])
        peaks.append((tracemalloc.get_traced_memory()[1], max(batches)))
        tracemalloc.stop()
    (few_bytes, few_cells), (many_bytes, many_cells) = peaks
    assert many_cells == few_cells
    assert many_bytes - few_bytes < 25_000 * 8 * 8  # a few numbers a row, for the answers


def test_pickles_and_copies_keep_all_that_was_fitted(model, table, y):
    expected = outputs(model.fit(table[TRAIN], y[TRAIN]), table[TEST])
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert vars(twin).keys() == vars(model).keys()
        np.testing.assert_array_equal(outputs(twin, table[TEST]), expected)
    np.testing.assert_array_equal(answers(model, table, y), expected)


@pytest.mark.parametrize("shape", [(1_000_001, 1), (2, 2001), (200_001, 500)])
def test_a_table_past_the_limits_is_refused_at_once(model, shape):
    with pytest.raises(UserError, match="past the limit"):
        model.fit(np.broadcast_to(0.0, shape), np.zeros(shape[0]))
