"""Permutation importance, for the estimators' own method and for `mtp compare`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import inspection

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.inputs import as_classes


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
        Rows that `fit` has not seen, and their targets. The rows are a frame with the columns of
        the schema, or the encoded array, in which all features of a column are shuffled together.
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
    schema = estimator.schema_
    y = as_classes(y, estimator.classes_) if hasattr(estimator, "classes_") else y

    def score(estimator: Any, shuffled: Any, y: Any) -> float:
        if not isinstance(X, pd.DataFrame):
            shuffled = np.take_along_axis(X, shuffled[:, schema.column_of], axis=0)
        return -loss(estimator, shuffled, y)

    # For an encoded array, scikit-learn shuffles the row from which each column's cell is taken.
    cells = X if isinstance(X, pd.DataFrame) else np.indices((len(X), len(schema.names)))[0]
    result = inspection.permutation_importance(
        estimator, cells, y, scoring=score, n_repeats=n_repeats, random_state=seed
    )
    return pd.Series(result.importances_mean, schema.names, name="importance")
