"""Checks and conversions of what users pass to an estimator: tables, labels, targets and seeds."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Table


def as_table(X: Any) -> Table:
    """Return a DataFrame as it is, and anything else as a two-dimensional array."""
    if hasattr(X, "to_pandas"):  # Polars and Arrow
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    if isinstance(X, list | tuple) and not any(map(issparse, X)):
        X = np.array(X, dtype=object)  # or NumPy would turn numbers beside text into text
    return check_array(X, dtype=None, ensure_all_finite=False)


def with_text_names(table: Table) -> Table:
    """Turn mixed column names, such as 0 and "age", into text, as scikit-learn requires."""
    if isinstance(table, pd.DataFrame) and table.columns.inferred_type.startswith("mixed"):
        return table.rename(columns=str)
    return table


def resolve_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return the integer seed that a `random_state` stands for. None takes a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))


def check_labels(y: Any) -> tuple[np.ndarray, NDArray[np.int64]]:
    """Return the sorted classes, in their original type, and each row's index into them."""
    labels = column_or_1d(np.asarray(y), warn=True)
    _refuse_missing(pd.isna(labels))
    if labels.dtype == object:
        labels = np.asarray(pd.Series(labels).infer_objects())
    if labels.dtype.kind == "f":
        _refuse_missing(np.isinf(labels))
        check_classification_targets(labels)
    codes, classes = pd.factorize(labels, sort=True)
    return classes, codes.astype(np.int64)


def check_targets(y: Any, multi_output: bool = False) -> Floats:
    """Return finite float64 targets: [rows], or with `multi_output` also [rows, outputs]."""
    values = np.asarray(y)
    if not (multi_output and values.ndim == 2):
        values = column_or_1d(values, warn=True)
    _refuse_missing(pd.isna(values))
    try:
        targets = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"y must hold numbers ({error}); use a classifier for labels") from None
    _refuse_missing(np.isinf(targets))
    return targets


def _refuse_missing(bad: np.ndarray) -> None:
    if bad.any():
        raise UserError(f"y contains NaN or infinity in {bad.sum()} rows; leave those rows out")
