"""Permutation importance, for the estimators' own method and for `mtp compare`."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from sklearn import inspection

from mini_tabpfn.errors import UserError


def permutation_importance(
    estimator: Any,
    X: Any,
    y: Any,
    loss: Callable[[Any, Any, Any], float],
    n_repeats: int,
    seed: int,
) -> pd.Series:
    """Measure how much a loss rises when one column at a time is shuffled.

    The importance of column j is mean(loss with column j shuffled) - loss on the rows as given.

    Parameters
    ----------
    estimator : fitted estimator
        The model to explain, which has a `schema_`.
    X, y : array-like
        Rows that `fit` has not seen, with the columns of the schema, and their targets.
    loss : callable
        `loss(estimator, X, y)` gives a number, where lower is better.
    n_repeats : int
        How often each column is shuffled.
    seed : int
        Seeds the shuffles. It must be below 2**32.

    Returns
    -------
    pandas.Series
        The rise in loss by column name, in the table's order.
    """
    if n_repeats < 1:
        raise UserError(f"n_repeats is {n_repeats}; give a number from 1 up")
    result = inspection.permutation_importance(
        estimator, X, y, scoring=lambda *args: -loss(*args), n_repeats=n_repeats, random_state=seed
    )
    return pd.Series(result.importances_mean, estimator.schema_.names, name="importance")
