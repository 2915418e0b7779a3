"""Shifts move only the query rows, rows stay whole, and wide tasks keep to their sizes."""

import numpy as np
import pytest
from priors import make_prior

from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES
from mini_tabpfn.data.scm.draw import MAX_DEVIATIONS
from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.synthetic.shifts import make_shifts, ood_label

BASE = {
    "target": "regression",
    "features": [4, 4],
    "context_rows": [600, 600],
    "query_rows": [300, 300],
}
TEMPORAL = {"link": "temporal", "link__forecast": 0.0}
DUPLICATES = {"defect": "duplicate_rows", "defect__weight": 1.0, "defect__share": [0.5, 0.5]}
CASES = {link: {"link": link} for link in COMPONENT_NAMES["link"]} | {
    "temporal": TEMPORAL,
    "forecast": TEMPORAL | {"link__forecast": 1.0},
    "duplicates": DUPLICATES,
}


def tables(**changes):
    prior = make_prior(**BASE | changes)
    return [prior.episode("train", task_id) for task_id in range(8)]


@pytest.mark.parametrize("shift", ["translated", "extrapolated"])
@pytest.mark.parametrize("case", CASES)
def test_a_shift_moves_the_query_rows_by_its_distance_and_no_others(case, shift):
    still, moved = (tables(**CASES[case], shift=shift, shift__distance=[d, d]) for d in (0, 3))
    first = int(CASES[case].get("link") == "temporal")  # the time stays
    for before, after in zip(still, moved, strict=True):
        np.testing.assert_array_equal(after.x_context, before.x_context)
        np.testing.assert_array_equal(after.y_context, before.y_context)
        x, query = before.x_query.numpy()[:, first:], after.x_query.numpy()[:, first:]
        expected = 3 if shift == "translated" else 3 * abs(x)
        unclipped = abs(query) < MAX_DEVIATIONS
        np.testing.assert_allclose((abs(query - x) - expected)[unclipped], 0, atol=1e-3)
    assert np.median([each.x_context.std(0) for each in moved]) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("changes", [TEMPORAL, DUPLICATES | {"defect__share": [0.9, 0.9]}])
def test_informative_gaps_follow_their_own_row(changes):
    whole = tables(**changes)
    holed = tables(**changes, missing=[0.4, 0.4], informative_missing=1.0)
    correlations = [
        abs(np.corrcoef(x, gaps)[0, 1])
        for full, part in zip(whole, holed, strict=True)
        for x, gaps in zip(full.x_context.T.numpy(), part.x_context.T.isnan().numpy(), strict=True)
        if gaps.any()
    ]
    assert np.median(correlations) > 0.15


def sizes(prior):
    return [prior.size("train", task_id) for task_id in range(0, 8000, 8)]


def test_wide_tasks_have_their_share_and_size_and_leave_the_others_alone():
    plain, mixed = sizes(make_prior("default")), sizes(make_prior("default", wide_share=0.2))
    wide = [new for old, new in zip(plain, mixed, strict=True) if new != old]
    assert len(wide) == pytest.approx(200, abs=5)
    assert all(100 <= size.n_features <= 400 and size.n_context >= 36 for size in wide)
    assert 80_000 < max(size.n_features * size.n_context for size in wide) <= 90 * 1000
    assert make_prior("default", wide_share=1.0).episode("train", 0).x_context.shape[1] >= 100


def test_shifts_of_the_features_know_of_wide_tasks():
    prior = make_prior("default", wide_share=0.5)
    words = ["features:4", "features:200", "more_features"]
    narrow, wide, wider = make_shifts(words, prior.config)
    assert {size.n_features for size in sizes(narrow.source(prior.seeds))} == {4}
    assert wider.prior.features == [600, 800]
    assert [ood_label(shift.prior, prior.config) for shift in (wide, wider)] == ["not OOD", "OOD"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wide_share": 1.5}, "wide_share"),
        ({"wide_features": [100, 2001]}, "bad range"),
        ({"wide_share": 0.1, "query_rows": [60_000, 60_000]}, "lower prior.wide_features"),
    ],
)
def test_wide_tasks_keep_to_the_limits(changes, cause):
    with pytest.raises(UserError, match=cause):
        make_prior(**changes)


def test_a_group_of_tasks_is_one_batch():
    batches = make_prior("default", group_size=16, small_share=1.0).batches("train", range(16, 32))
    assert [len(batch.x_context) for batch in batches] == [16]
    with pytest.raises(UserError, match="group_size"):
        make_prior("default", group_size=0)
