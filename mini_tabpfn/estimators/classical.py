"""The mean, a linear model, an MLP, a random forest and gradient boosting, on raw tables.

One pair of estimators wraps all five, so that they share the schema, the scaling and the answer to
a table with nothing to learn from. Libraries load on first use, since a command needs few of them.
"""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV

from mini_tabpfn.estimators.inputs import TableEstimator, check_labels, check_targets
from mini_tabpfn.estimators.scaling import DenseEncoder, TreeEncoder, centre_and_unit
from mini_tabpfn.tables.cells import Floats

TREES = ("random_forest", "gradient_boosting")
CHUNK_ROWS = 8192


class _Classical(TableEstimator):
    def __init__(
        self,
        name: str = "linear",
        settings: dict[str, Any] | None = None,
        categorical_features: Iterable[str | int] | None = None,
        random_state: int = 0,
    ) -> None:
        self.name = name
        self.settings = settings
        self.categorical_features = categorical_features
        self.random_state = random_state

    def _fit_model(self, x: Floats, y: np.ndarray) -> Self:
        used = self.schema_.used
        encoder = TreeEncoder if self.name in TREES else DenseEncoder
        self.encoder_ = encoder.fit(x[:, used], self.schema_.nominal[used])
        inputs = self.encoder_.transform(x[:, used])
        self.model_ = self._new_model(inputs, y).fit(inputs, y)
        return self

    def _new_model(self, inputs: Floats, y: np.ndarray) -> Any:
        classify, settings = is_classifier(self), self.settings or {}
        if self.name == "mean" or inputs.size == 0 or (y == y[0]).all():
            return DummyClassifier() if classify else DummyRegressor()
        if self.name == "mlp":
            return SingleTaskMLP(classify, self.random_state, settings)
        if self.name == "linear":
            return _linear_model(classify, inputs, **settings)
        from sklearn import ensemble as trees

        if self.name == "random_forest":
            forest = trees.RandomForestClassifier if classify else trees.RandomForestRegressor
            return forest(
                n_jobs=-1 if len(y) > 5000 else 1, random_state=self.random_state, **settings
            )
        defaults = {
            "categorical_features": self.schema_.nominal[self.schema_.used],
            "min_samples_leaf": int(np.clip(len(y) // 20, 1, 20)),  # 20 cannot split a tiny table
            # Without these three, small tables are overfitted and probabilities far too sure.
            "max_leaf_nodes": int(np.clip(len(y) // 100, 8, 31)),
            "max_features": 0.5,
            "l2_regularization": 3.0,
            "max_iter": 100 if len(y) < 10_000 else 1000,
            "early_stopping": len(y) >= 10_000 and (not classify or np.bincount(y).min() > 1),
            "random_state": self.random_state,
        }
        if classify:
            return trees.HistGradientBoostingClassifier(**defaults | settings)
        return trees.HistGradientBoostingRegressor(**defaults | settings)

    def _outputs(self, X: Any, method: str) -> Floats:
        x = self._encode(X)[:, self.schema_.used]
        chunks = np.split(x, range(CHUNK_ROWS, len(x), CHUNK_ROWS))
        predict = getattr(self.model_, method)
        return np.concatenate([predict(self.encoder_.transform(chunk)) for chunk in chunks])

    def _slopes(self) -> tuple[list[str], Floats]:
        """The linear model's terms, and its [terms, outputs] weights on unscaled columns."""
        encoder = self.encoder_
        assert isinstance(encoder, DenseEncoder)
        columns = [column for column in self.schema_.columns if column.kind != "unused"]
        levels = zip(encoder.level_columns, encoder.level_codes.astype(int), strict=True)
        terms = [columns[j].name for j in encoder.numeric]
        terms += [f"{columns[j].name} is empty" for j in encoder.gapped]
        terms += [f"{columns[j].name} = {columns[j].levels[code]}" for j, code in levels]
        scaler, n_numbers = encoder.scaler, len(encoder.numeric)
        weights = np.atleast_2d(self.model_.coef_).T.copy()
        scaled_zero = -(scaler.median / scaler.spread + scaler.mean) / scaler.deviation
        intercept = self.model_.intercept_ + scaled_zero @ weights[:n_numbers]
        weights[:n_numbers] /= (scaler.spread * scaler.deviation)[:, None]
        return ["(intercept)", *terms], np.vstack([intercept, weights])


class ClassicalClassifier(ClassifierMixin, _Classical):
    def fit(self, X: Any, y: Any) -> Self:
        x = self._fit_schema(X, y)
        self.classes_, labels = check_labels(y)
        return self._fit_model(x, labels)

    def predict_proba(self, X: Any) -> Floats:
        return self._outputs(X, "predict_proba")

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def coefficients(self) -> pd.DataFrame:
        """Of a linear model: the change in each class's log odds per unit of each term."""
        terms, weights = self._slopes()
        return pd.DataFrame(weights, terms, self.classes_[-weights.shape[1] :])


class ClassicalRegressor(RegressorMixin, _Classical):
    def fit(self, X: Any, y: Any) -> Self:
        x = self._fit_schema(X, y)
        targets = check_targets(y)
        self.centre_, self.unit_ = centre_and_unit(targets)
        return self._fit_model(x, (targets - self.centre_) / (self.unit_ or 1))

    def predict(self, X: Any) -> Floats:
        return self._outputs(X, "predict") * self.unit_ + self.centre_

    def coefficients(self) -> pd.DataFrame:
        """Of a linear model: the change in the target per unit of each term."""
        terms, weights = self._slopes()
        weights *= self.unit_
        weights[0] += self.centre_
        return pd.DataFrame(weights, terms, ["coefficient"])


def _linear_model(classify: bool, inputs: Floats, penalty: float | None = None) -> Any:
    if classify:
        return LogisticRegression(C=1 / (penalty or 1), max_iter=1000)
    if penalty:
        return Ridge(penalty)
    n_rows, n_inputs = inputs.shape
    if n_inputs < 3:  # here no shrinkage beats least squares throughout (Stein, 1956)
        return LinearRegression()
    # With few rows per input, leave-one-out error often favours a fit through every point.
    return RidgeCV(np.logspace(-6 if n_rows >= 3 * n_inputs else 0, 4, 21))


class SingleTaskMLP:
    """The batched per-task MLP on a batch of one. Its weights are arrays, which can be saved."""

    def __init__(self, classify: bool, seed: int, settings: dict[str, Any]) -> None:
        self.classify, self.seed, self.settings = classify, seed, settings

    def fit(self, inputs: Floats, y: np.ndarray) -> Self:
        import torch

        from mini_tabpfn.models.task_mlp import fit_task_mlps

        self.n_classes = int(y.max()) + 1 if self.classify else None
        x_BCP = torch.tensor(inputs, dtype=torch.float32)[None]
        y_BC = torch.tensor(y, dtype=torch.int64 if self.classify else torch.float32)[None]
        fitted = fit_task_mlps(x_BCP, y_BC, self.n_classes, seed=self.seed, **self.settings)
        self.layers = [layer.double().numpy() for layer in fitted.layers]
        return self

    def predict(self, inputs: Floats) -> Floats:
        import torch

        from mini_tabpfn.models.task_mlp import TaskMLPs

        fitted = TaskMLPs(
            [torch.tensor(layer) for layer in self.layers], self.n_classes, torch.zeros(1)
        )
        return fitted.predict(torch.tensor(inputs)[None])[0].numpy()

    predict_proba = predict
