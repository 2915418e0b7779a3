"""The plain mean of several models' predictions, as one estimator.

Each member is a whole estimator of the catalogue, which reads the raw table by itself. A regressor
averages point predictions, so it has no distribution even if one of its members does.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.archive import State
from mini_tabpfn.estimators.base import TableClassifier, TableEstimator, TableRegressor
from mini_tabpfn.estimators.catalogue import make_model, restore_model
from mini_tabpfn.tables.cells import Floats

# What the members learned alike from the table. An array gives no names, and numbers no classes.
SHARED_ATTRIBUTES = ("schema_", "n_features_in_", "feature_names_in_", "classes_")


@dataclass(eq=False, repr=False)
class _Average(TableEstimator):
    members: dict[str, dict[str, Any]] | None = None
    categorical_features: Iterable[str | int] | None = None
    checkpoint: str | Path | None = None
    random_state: int = 0

    _family = "average"

    def fit(self, X: Any, y: Any) -> Self:
        """Fit every member to the same rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,)
            The labels or the targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not self.members:
            raise UserError("members is empty; give a dict such as {'linear': {}, 'tabnet': {}}")
        shared: dict[str, Any] = {
            "seed": self.random_state,
            "categorical_features": self.categorical_features,
            "checkpoint": self.checkpoint,
        }
        models = [
            make_model(name, is_classifier(self), **shared, **settings)
            for name, settings in self.members.items()
        ]
        return self.adopt([model.fit(X, y) for model in models])

    def adopt(self, estimators: Sequence[Any]) -> Self:
        """Take members that are already fitted, in place of `fit`.

        Parameters
        ----------
        estimators : sequence of estimators
            One for each of `members`, all fitted to the same rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.estimators_ = list(estimators)
        for name in SHARED_ATTRIBUTES:
            self.__dict__.pop(name, None)
            if hasattr(estimators[0], name):
                setattr(self, name, getattr(estimators[0], name))
        return self

    def _mean_of(self, method: str, X: Any) -> Floats:
        check_is_fitted(self)
        return np.mean([getattr(member, method)(X) for member in self.estimators_], axis=0)

    def __getstate__(self) -> State:
        """Store each member as its own `save` would: its kind, and its state."""
        state = super().__getstate__()
        if "estimators_" in state:
            state["estimators_"] = [member._stored() for member in self.estimators_]
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "estimators_" in state:
            self.estimators_ = [restore_model(*stored) for stored in state["estimators_"]]


class AverageClassifier(_Average, TableClassifier):
    """Classify by the mean of several models' probabilities.

    Parameters
    ----------
    members : dict of str to dict
        The names of the models in the catalogue, each with the overrides of its defaults.
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.
    checkpoint : str or Path, optional
        The network of a `mini_tabpfn` member. None is the bundled one.
    random_state : int, default=0
        Seeds every member.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted members, in the order of `members`.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    """

    def predict_proba(self, X: Any) -> Floats:
        """Return the mean of the members' probabilities, in the order of `classes_`."""
        return self._mean_of("predict_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest mean probability."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]


class AverageRegressor(_Average, TableRegressor):
    """Predict the mean of several models' predictions. It gives no quantiles or intervals.

    It takes the parameters of `AverageClassifier`, and has its `estimators_`.
    """

    def predict(self, X: Any) -> Floats:
        """Return the mean of the members' predictions."""
        return self._mean_of("predict", X)
