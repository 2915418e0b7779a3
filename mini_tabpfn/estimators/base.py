"""What all estimators share: raw tables as input, prediction in chunks, and a state of plain data.

A subclass sees only encoded rows: the float64 matrix that the schema makes of a table.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators import archive
from mini_tabpfn.estimators.inputs import (
    are_text,
    as_classes,
    as_table,
    check_labels,
    check_targets,
    with_text_names,
)
from mini_tabpfn.estimators.scaling import Scaler, TargetScaler
from mini_tabpfn.migrations.estimators import upgrade_format_2
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.columns import Column
from mini_tabpfn.tables.labels import merge_labels
from mini_tabpfn.tables.measures import Measure
from mini_tabpfn.tables.outcomes import Outcomes
from mini_tabpfn.tables.schema import Schema, Table
from mini_tabpfn.tables.text import TextEncoder

CHUNK_ROWS = 8192  # encoded and predicted at a time, so that working memory stays flat
# The classes of fitted attributes, by the names under which they are stored.
PARTS = {
    "schema": Schema,
    "column": Column,
    "measure": Measure,
    "text_encoder": TextEncoder,
    "scaler": Scaler,
    "target_scaler": TargetScaler,
}
OLD_PICKLE = "this pickle is from version 0.1.0; open it with mini_tabpfn.upgrade_pickle(path)"


class TableEstimator(BaseEstimator):
    """An estimator that takes raw tables, through a schema that is fixed at `fit`."""

    categorical_features: Iterable[str | int] | None
    _family: str  # "tabnet" is stored as the kinds "tabnet_classifier" and "tabnet_regressor"
    _parts = PARTS
    _chunk_rows = CHUNK_ROWS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @property
    def columns_(self) -> pd.DataFrame:
        """How `fit` read each column, as a DataFrame with the columns' names as its index.

        `kind` is number, date, duration, nominal, ordinal or text, or, where `used` is false,
        constant (which includes empty) or identifier. `unit`, `low`, `high` and `levels` are those
        of the training rows, and `features` names what the model receives.
        """
        check_is_fitted(self)
        return self.schema_.describe()

    def _fit_encoded(self, x: Floats, y: np.ndarray) -> Self:
        """Learn from encoded rows, and from class indices or numbers."""
        raise NotImplementedError

    def _predict_encoded(self, x: Floats) -> Floats:
        """Return the class probabilities or the predicted targets of encoded rows."""
        raise NotImplementedError

    def _fit_schema(self, X: Any, y: Any) -> Floats:
        """Set `schema_`, `n_features_in_` and `feature_names_in_`, and encode the rows."""
        table = as_table(X)
        validate_data(self, with_text_names(table), y, skip_check_array=True)
        check_consistent_length(table, np.asarray(y))
        classify = is_classifier(self)
        outcomes = Outcomes(check_labels(y)[1] if classify else check_targets(y, True), classify)
        self.schema_ = Schema.fit(table, self.categorical_features, outcomes)
        return self.schema_.encode(table, outcomes)

    def _check_table(self, X: Any) -> Table:
        """Return new rows, still raw, once they are known to have the training columns."""
        check_is_fitted(self)
        table = as_table(X)
        validate_data(self, with_text_names(table), reset=False, skip_check_array=True)
        return table

    def _encode(self, X: Any) -> Floats:
        table = self._check_table(X)
        return self.schema_.encode(table)

    def _map_chunks(self, function: Callable[[Floats], np.ndarray], X: Any) -> np.ndarray:
        """Encode the rows a chunk at a time, and join what `function` gives for each chunk."""
        table, size = self._check_table(X), self._chunk_rows
        rows = getattr(table, "iloc", table)
        chunks = (rows[start : start + size] for start in range(0, table.shape[0], size))
        return np.concatenate([function(self.schema_.encode(chunk)) for chunk in chunks])

    def save(self, path: str | Path) -> None:
        """Write the fitted estimator to one file of plain data, which `mini_tabpfn.load` reads.

        Parameters
        ----------
        path : str or Path
            The file, by convention with the suffix `.skops`. An existing file is replaced only
            once the new one is complete.
        """
        check_is_fitted(self)
        archive.write_archive(Path(path).expanduser(), *self._stored())

    def _stored(self) -> tuple[str, archive.State]:
        """Return the kind and the state that a saved file holds."""
        state = self.__getstate__()
        state |= {name: _plain_argument(state[name]) for name in self.get_params(deep=False)}
        return f"{self._family}_{'classifier' if is_classifier(self) else 'regressor'}", state

    def __getstate__(self) -> archive.State:
        """Return the state for `save` and for pickle. It names no class of this package."""
        state = {name: archive.to_data(value, self._parts) for name, value in vars(self).items()}
        return state | {"format_version": archive.FORMAT_VERSION}

    def __setstate__(self, state: archive.State) -> None:
        if "schema_" in state and "format_version" not in state:
            raise UserError(OLD_PICKLE)
        archive.check_version(version := state.pop("format_version", 1))
        if version <= 2:
            state = upgrade_format_2(self._family, state)
        for name, data in state.items():
            setattr(self, name, archive.from_data(data, self._parts))


def _plain_argument(value: Any) -> Any:
    """Turn a Path into text, and a collection such as a pandas Index into a list."""
    if is_list_like(value) and not isinstance(value, dict):
        return [_plain_argument(item) for item in value]
    return str(value) if isinstance(value, Path) else value


class TableClassifier(ClassifierMixin, TableEstimator):
    """The public methods of every classifier."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from labelled rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,)
            The labels, of any type. None may be missing.

        Returns
        -------
        self
            The fitted classifier.
        """
        x = self._fit_schema(X, y)
        return self._fit_encoded(x, self._fit_classes(x, y))

    def _fit_classes(self, x: Floats, y: Any) -> np.ndarray:
        """Set `classes_`, with one spelling for each, and return the class index of each row."""
        self.classes_, indices = check_labels(y)
        if are_text(y):
            merged = merge_labels(self.classes_[indices], lambda: x)
            classes, indices = check_labels(merged)
            self.classes_ = classes.astype(self.classes_.dtype)
        return indices

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on labelled rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.
        y : array-like of shape (n_rows,)
            Their labels. As in `fit`, case and spaces do not matter.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The share of the rows that are predicted rightly.
        """
        check_is_fitted(self)
        return super().score(X, as_classes(y, self.classes_), sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._map_chunks(self._predict_encoded, X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels, in the type in which `fit` received them.
        """
        return self._map_chunks(lambda x: self.classes_[self._predict_encoded(x).argmax(1)], X)


class TableRegressor(RegressorMixin, TableEstimator):
    """The public methods of every regressor."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from labelled rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,)
            The targets, which must be finite numbers, or text such as "$1,200".

        Returns
        -------
        self
            The fitted regressor.
        """
        return self._fit_encoded(self._fit_schema(X, y), check_targets(y))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination on labelled rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            Their targets, in any form that `fit` takes.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            R^2 = 1 - (squared error) / (squared error of the mean of `y`).
        """
        return super().score(X, check_targets(y, multi_output=True), sample_weight)

    def predict(self, X: Any) -> Floats:
        """Predict the mean of the target.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions, with several outputs only if `fit` had several.
        """
        return self._map_chunks(self._predict_encoded, X)
