"""How much TabNet's importances change with the seed."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from mini_tabpfn import TabNetClassifier, TabNetRegressor
from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.stability import ImportanceStability

X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcde"))
QUICK = {"n_estimators": 4, "n_steps": 2, "max_updates": 60}


def test_each_seed_is_a_real_fit_and_the_estimator_stays_as_it_was():
    y, weights = X.c + X.a / 2 > 0, np.arange(300) % 3
    model = TabNetClassifier(**QUICK, random_state=7)
    stability = model.importance_stability(X, y, n_seeds=2, sample_weight=weights)
    assert model.random_state == 7 and not hasattr(model, "schema_")
    second = model.set_params(random_state=8).fit(X, y, weights).feature_importances_
    np.testing.assert_array_equal(stability.importances.loc[8], second)
    first = stability.importances.loc[7]
    assert stability.rank_correlation == pytest.approx(spearmanr(first, second).statistic)
    np.testing.assert_allclose(stability.std, abs(first - second) / math.sqrt(2))
    assert stability.to_frame().index[:2].tolist() == ["c", "a"]
    with pytest.raises(UserError, match="n_seeds"):
        model.importance_stability(X, y, n_seeds=1)


def test_the_members_give_an_estimate_and_equally_useful_columns_get_a_note():
    graded = TabNetRegressor(**QUICK).fit(X, X @ [8, 4, 2, 1, 0]).explain(X)
    np.testing.assert_allclose(graded.stability.importances.mean(), graded.importances.mean(0))
    assert graded.stability.rank_correlation > 0.8 and not graded.stability.notes()
    equal = TabNetRegressor(**QUICK).fit(X, X.sum(axis=1)).explain(X).stability
    assert ["depends on the seed" in note for note in equal.notes()] == [True]


def test_the_estimate_from_members_is_near_what_whole_fits_give():
    rng = np.random.default_rng(0)
    members = rng.normal(size=400) + 2 * rng.normal(size=(10, 8, 400))  # [fits, members, columns]
    fits = ImportanceStability(pd.DataFrame(members.mean(1)))
    one_fit = ImportanceStability(pd.DataFrame(members[0]), n_averaged=8)
    assert one_fit.rank_correlation == pytest.approx(fits.rank_correlation, abs=0.06)
    assert one_fit.std.mean() == pytest.approx(fits.std.mean(), rel=0.05)


def test_unused_and_grouped_columns_do_not_count_as_agreement():
    frame = pd.DataFrame({"a": [0.4, 0.3], "b": [0.3, 0.4], "unused": 0.0})
    assert ImportanceStability(frame.assign(with_a=frame.a)).rank_correlation == pytest.approx(-1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("x", "y", "members"), [(X, X.a, 1), (X[["a"]], X.a, 2), (X, 0 * X.a, 2)])
def test_one_member_one_column_or_nothing_to_learn_gives_no_correlation(x, y, members):
    stability = TabNetRegressor(n_estimators=members, max_updates=5).fit(x, y).explain(x).stability
    assert math.isnan(stability.rank_correlation) and not stability.notes()
    assert len(stability.to_frame()) == x.shape[1]
