"""The mean, a linear model, an MLP, a random forest and gradient boosting, on raw tables.

One pair of estimators wraps all five. So they share the schema and the scaling, and all predict the
mean or the class frequencies for a table with nothing to learn from.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV

from mini_tabpfn.estimators.base import PARTS, TableClassifier, TableEstimator, TableRegressor
from mini_tabpfn.estimators.scaling import DenseEncoder, TargetScaler, TreeEncoder
from mini_tabpfn.models.task_mlp import TaskMLPs, fit_task_mlps
from mini_tabpfn.tables.cells import Floats

ENCODERS = {"dense_encoder": DenseEncoder, "tree_encoder": TreeEncoder}
TREES = ("random_forest", "gradient_boosting")
MAX_SERIAL_ROWS = 5000  # on fewer rows, a forest's threads cost more than they save
MIN_EARLY_STOPPING_ROWS = 10_000  # scikit-learn's threshold for holding out rows in boosting


@dataclass
class SingleTaskMLP:
    """The batched per-task MLP on a batch of one task, with its weights kept as arrays."""

    classify: bool
    seed: int
    settings: dict[str, Any]

    def fit(self, inputs: Floats, y: np.ndarray) -> Self:
        """Train on scaled inputs, and on class indices or standardised targets."""
        self.n_classes = int(y.max()) + 1 if self.classify else None
        x_BCP = torch.tensor(inputs, dtype=torch.float32)[None]
        y_BC = torch.tensor(y, dtype=torch.int64 if self.classify else torch.float32)[None]
        fitted = fit_task_mlps(x_BCP, y_BC, self.n_classes, seed=self.seed, **self.settings)
        self.layers = [layer.double().numpy() for layer in fitted.layers]
        return self

    def predict(self, inputs: Floats) -> Floats:
        """Return class probabilities or standardised targets."""
        mlps = TaskMLPs(list(map(torch.tensor, self.layers)), self.n_classes, torch.zeros(1))
        return mlps.predict(torch.tensor(inputs)[None])[0].numpy()

    predict_proba = predict


@dataclass(eq=False, repr=False)
class _Classical(TableEstimator):
    name: str = "linear"
    settings: dict[str, Any] | None = None
    categorical_features: Iterable[str | int] | None = None
    random_state: int = 0

    _family = "classical"
    _parts = PARTS | ENCODERS | {"mlp": SingleTaskMLP}

    def _fit_encoded(self, x: Floats, y: np.ndarray) -> Self:
        encoder = TreeEncoder if self.name in TREES else DenseEncoder
        used = self.schema_.used
        self.encoder_ = encoder.fit(x[:, used], self.schema_.nominal[used])
        inputs = self._inputs(x)
        self.model_ = self._new_model(inputs, y).fit(inputs, y)
        return self

    def _inputs(self, x: Floats) -> Floats:
        return self.encoder_.transform(x[:, self.schema_.used])

    def _new_model(self, inputs: Floats, y: np.ndarray) -> Any:
        classify, settings, n_rows = is_classifier(self), self.settings or {}, len(y)
        if self.name == "mean" or inputs.size == 0 or (y == y[0]).all():
            return DummyClassifier() if classify else DummyRegressor()
        if self.name == "mlp":
            return SingleTaskMLP(classify, self.random_state, settings)
        if self.name == "linear":
            return linear_model(classify, inputs, **settings)
        if self.name == "random_forest":
            forest = ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor
            n_jobs = -1 if n_rows > MAX_SERIAL_ROWS else 1
            return forest(n_jobs=n_jobs, random_state=self.random_state, **settings)
        large = n_rows >= MIN_EARLY_STOPPING_ROWS
        defaults = {
            "categorical_features": self.schema_.nominal[self.schema_.used],
            "min_samples_leaf": int(np.clip(n_rows // 20, 1, 20)),  # 20 cannot split a tiny table
            # Without these three, small tables are overfitted and probabilities overconfident.
            "max_leaf_nodes": int(np.clip(n_rows // 100, 8, 31)),
            "max_features": 0.5,
            "l2_regularization": 3.0,
            "max_iter": 1000 if large else 100,
            # The stratified split for early stopping needs two rows of every class.
            "early_stopping": large and (not classify or np.bincount(y).min() > 1),
            "random_state": self.random_state,
        }
        if classify:
            return ensemble.HistGradientBoostingClassifier(**defaults | settings)
        return ensemble.HistGradientBoostingRegressor(**defaults | settings)

    def _unscaled_weights(self) -> pd.DataFrame:
        """Return the linear model's [terms, outputs] weights, for the columns in their own units.

        The model saw z = a x + b. So w z = (w a) x + w b, and w b joins the intercept.
        """
        encoder = self.encoder_
        assert isinstance(encoder, DenseEncoder)
        features = list(compress(self.schema_.features, self.schema_.used))
        levels = zip(encoder.level_columns, encoder.level_codes.astype(int), strict=True)
        terms = [features[j].name for j in encoder.numeric]
        terms += [f"{features[j].name} is empty" for j in encoder.has_missing]
        terms += [f"{features[j].name} = {features[j].levels[code]}" for j, code in levels]
        scaler, n_numbers = encoder.scaler, len(encoder.numeric)
        weights = np.atleast_2d(self.model_.coef_).T.copy()
        offsets = -(scaler.median / scaler.mad + scaler.mean) / scaler.std
        intercept = self.model_.intercept_ + offsets @ weights[:n_numbers]
        weights[:n_numbers] /= (scaler.mad * scaler.std)[:, None]
        return pd.DataFrame(np.vstack([intercept, weights]), ["(intercept)", *terms])


class ClassicalClassifier(TableClassifier, _Classical):
    """One of the classical baselines, as a classifier.

    Parameters
    ----------
    name : {"mean", "linear", "mlp", "random_forest", "gradient_boosting"}, default="linear"
        The model.
    settings : dict, optional
        Overrides of the model's defaults. `catalogue.SPACES` lists those that tuning tries.
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.
    random_state : int, default=0
        Seeds the model.
    """

    def _predict_encoded(self, x: Floats) -> Floats:
        return self.model_.predict_proba(self._inputs(x))

    def coefficients(self) -> pd.DataFrame:
        """Return a linear model's change in each class's log odds per unit of each term."""
        weights = self._unscaled_weights()
        return weights.set_axis(self.classes_[-weights.shape[1] :], axis=1)


class ClassicalRegressor(TableRegressor, _Classical):
    """One of the classical baselines, fitted to the standardised target.

    It takes the parameters of `ClassicalClassifier`.
    """

    def _fit_encoded(self, x: Floats, y: np.ndarray) -> Self:
        self.target_scaler_ = TargetScaler.fit(y)
        return super()._fit_encoded(x, self.target_scaler_.transform(y))

    def _predict_encoded(self, x: Floats) -> Floats:
        return self.target_scaler_.inverse_transform(self.model_.predict(self._inputs(x)))

    def coefficients(self) -> pd.DataFrame:
        """Return a linear model's change in the target per unit of each term."""
        weights = self._unscaled_weights() * self.target_scaler_.scale
        weights.iloc[0] += self.target_scaler_.loc
        return weights.set_axis(["coefficient"], axis=1)


def linear_model(classify: bool, inputs: Floats, penalty: float | None = None) -> Any:
    """Return the unfitted scikit-learn model that the `linear` baseline gives these inputs."""
    if classify:
        return LogisticRegression(C=1 / (penalty or 1), max_iter=1000)
    if penalty:
        return Ridge(penalty)
    n_rows, n_inputs = inputs.shape
    if n_inputs < 3:  # below three inputs, no shrinkage dominates least squares (Stein, 1956)
        return LinearRegression()
    # With few rows per input, leave-one-out error often favours a fit through every point. So
    # the penalties then start at 1.
    return RidgeCV(np.logspace(-6 if n_rows >= 3 * n_inputs else 0, 4, 21))
