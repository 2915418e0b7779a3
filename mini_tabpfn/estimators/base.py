"""What all estimators share: raw tables as input, prediction in chunks, and a state of plain data.

A subclass sees only encoded rows: the float64 matrix that the schema makes of a table.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pandas.api.types import is_list_like
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators import archive
from mini_tabpfn.estimators.inputs import as_table, check_labels, check_targets, with_text_names
from mini_tabpfn.estimators.scaling import Scaler, TargetScaler
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Column, Schema, Table

CHUNK_ROWS = 8192  # encoded and predicted at a time, so that working memory stays flat
# The classes of fitted attributes, by the names under which they are stored.
PARTS = {"schema": Schema, "column": Column, "scaler": Scaler, "target_scaler": TargetScaler}
OLD_PICKLE = "this pickle is from version 0.1.0; open it with mini_tabpfn.upgrade_pickle(path)"


class TableEstimator(BaseEstimator):
    """An estimator that takes raw tables, through a schema that is fixed at `fit`."""

    categorical_features: Iterable[str | int] | None
    _family: str  # "tabnet" is stored as the kinds "tabnet_classifier" and "tabnet_regressor"
    _parts = PARTS
    _chunk_rows = CHUNK_ROWS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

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
        self.schema_ = Schema.fit(table, self.categorical_features)
        return self.schema_.encode(table)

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
        chunks = (rows[start : start + size] for start in range(0, len(table), size))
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
        state = self.__getstate__()
        state |= {name: _plain_argument(state[name]) for name in self.get_params(deep=False)}
        kind = f"{self._family}_{'classifier' if is_classifier(self) else 'regressor'}"
        archive.write_archive(Path(path).expanduser(), kind, state)

    def __getstate__(self) -> archive.State:
        """Return the state for `save` and for pickle. It names no class of this package."""
        state = {name: archive.to_data(value, self._parts) for name, value in vars(self).items()}
        return state | {"format_version": archive.FORMAT_VERSION}

    def __setstate__(self, state: archive.State) -> None:
        if "schema_" in state and "format_version" not in state:
            raise UserError(OLD_PICKLE)
        archive.check_version(state.pop("format_version", 1))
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
        self.classes_, labels = check_labels(y)
        return self._fit_encoded(x, labels)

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
            The targets, which must be finite numbers.

        Returns
        -------
        self
            The fitted regressor.
        """
        return self._fit_encoded(self._fit_schema(X, y), check_targets(y))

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
