"""Checks and conversions of what users pass to an estimator: tables, labels, targets and seeds."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import DistinctValues, Floats
from mini_tabpfn.tables.labels import match_labels
from mini_tabpfn.tables.measures import read_amounts
from mini_tabpfn.tables.schema import Table


def as_table(X: Any) -> Table:
    """Return a DataFrame as it is, and anything else as a two-dimensional array, dense or CSR."""
    if issparse(X):
        return csr_array(check_array(X, "csr", dtype=None, ensure_all_finite=False))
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
    if values.dtype.kind in "OU":
        columns = values.reshape(len(values), -1).T
        targets = np.column_stack(list(map(_parse_targets, columns))).reshape(values.shape)
    else:
        targets = values.astype(np.float64)
    _refuse_missing(np.isinf(targets))
    return targets


def check_weights(weights: ArrayLike, name: str = "sample_weight") -> Floats:
    """Return one finite weight from 0 up for each row or class, or raise an error."""
    values = check_array(weights, dtype=np.float64, ensure_2d=False, input_name=name)
    if values.ndim != 1 or values.min() < 0 or values.max() == 0:
        raise UserError(f"{name} must be one list of weights from 0 up that are not all zero")
    return values


def _parse_targets(cells: np.ndarray) -> Floats:
    """Read text such as "$1,200" or "12 kg" as the features are read."""
    distinct = DistinctValues.of(cells).present()
    numbers, _ = read_amounts("y", distinct)
    if np.isnan(numbers).any():
        word = distinct.words[np.isnan(numbers).argmax()]
        raise UserError(f"y must hold numbers, but has {word!r}; use a classifier for labels")
    _refuse_missing(np.isnan(targets := distinct.per_row(numbers)))
    return targets


def are_text(labels: Any) -> bool:
    """Tell whether labels are text whose spelling may vary. That of a category is declared."""
    declared = isinstance(getattr(labels, "dtype", None), pd.CategoricalDtype)
    return not declared and pd.api.types.infer_dtype(np.asarray(labels).ravel()) == "string"


def as_classes(y: Any, classes: np.ndarray) -> Any:
    """Spell the labels of new rows as the `classes` of a fitted classifier are spelled."""
    return match_labels(np.asarray(y).ravel(), classes) if are_text(y) and are_text(classes) else y


def _refuse_missing(bad: np.ndarray) -> None:
    if bad.any():
        raise UserError(f"y contains NaN or infinity in {bad.sum()} rows; leave those rows out")
