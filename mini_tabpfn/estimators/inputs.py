"""The input checks that every estimator shares, so that all take the same raw tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema, Table


class TableEstimator(BaseEstimator):
    """An estimator whose schema is fixed at `fit`. Subclasses take `categorical_features`."""

    categorical_features: Iterable[str | int] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _fit_schema(self, X: Any, y: Any = "no_validation") -> Floats:
        """Set `schema_`, `n_features_in_` and `feature_names_in_`, and encode the rows."""
        table = as_table(X)
        validate_data(self, _named(table), y, skip_check_array=True)
        if not isinstance(y, str):
            check_consistent_length(table, np.asarray(y))
        self.schema_ = Schema.fit(table, self.categorical_features)
        return self.schema_.encode(table)

    def _checked(self, X: Any) -> Table:
        """New rows, still raw, once they are known to have the training columns."""
        check_is_fitted(self)
        table = as_table(X)
        validate_data(self, _named(table), reset=False, skip_check_array=True)
        return table

    def _encode(self, X: Any) -> Floats:
        table = self._checked(X)
        return self.schema_.encode(table)


def as_table(X: Any) -> Table:
    """A DataFrame as it is, and anything else as a two-dimensional array."""
    if hasattr(X, "to_pandas"):  # Polars and Arrow
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    if isinstance(X, list | tuple) and not any(map(issparse, X)):
        X = np.array(X, dtype=object)  # or NumPy would turn numbers beside text into text
    return check_array(X, dtype=None, ensure_all_finite=False)


def _named(table: Table) -> Table:
    """scikit-learn refuses a mix of text and other column names."""
    if isinstance(table, pd.DataFrame) and table.columns.inferred_type.startswith("mixed"):
        return table.rename(columns=str)
    return table


def random_generator(seed: int | np.random.RandomState | None) -> np.random.Generator:
    """From a `random_state`. NumPy takes a RandomState as a seed only from version 2.2."""
    return np.random.default_rng(
        seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
    )


def check_labels(y: Any) -> tuple[np.ndarray, NDArray[np.int64]]:
    """The sorted classes, in the type they were given in, and each row's index into them."""
    labels = column_or_1d(np.asarray(y), warn=True)
    _refuse_gaps(pd.isna(labels))
    if labels.dtype == object:
        labels = np.asarray(pd.Series(labels).infer_objects())
    if labels.dtype.kind == "f":
        _refuse_gaps(np.isinf(labels))
        check_classification_targets(labels)
    codes, classes = pd.factorize(labels, sort=True)
    return classes, codes.astype(np.int64)


def check_targets(y: Any, multi_output: bool = False) -> Floats:
    """Finite float64 targets: [rows], or with `multi_output` also [rows, outputs]."""
    values = np.asarray(y)
    if not (multi_output and values.ndim == 2):
        values = column_or_1d(values, warn=True)
    _refuse_gaps(pd.isna(values))
    try:
        targets = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"y must hold numbers ({error}); use a classifier for labels") from None
    _refuse_gaps(np.isinf(targets))
    return targets


def _refuse_gaps(bad: np.ndarray) -> None:
    if bad.any():
        raise UserError(f"y contains NaN or infinity in {bad.sum()} rows; leave those rows out")
