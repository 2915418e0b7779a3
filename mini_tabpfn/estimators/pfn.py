"""The scikit-learn estimators: input checks around an `Ensemble`, which does the work."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.ensemble import DOUBLE_ROWS, Ensemble
from mini_tabpfn.estimators.inputs import (
    TableEstimator,
    check_labels,
    check_targets,
    random_generator,
)
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import Mixture
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.training.checkpoint import find_checkpoint, load_network

MIN_PROBABILITY = 1e-9


class _MiniTabPFN(TableEstimator):
    def __init__(
        self,
        checkpoint: str | Path | InContextModel | None = None,
        n_estimators: int | str = "auto",
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        categorical_features: Iterable[str | int] | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.n_estimators = n_estimators
        self.device = device
        self.random_state = random_state
        self.categorical_features = categorical_features

    def _fit_ensemble(self, x: Floats, y: np.ndarray, n_classes: int | None) -> Self:
        network = self.checkpoint
        if not isinstance(network, InContextModel):
            file = find_checkpoint(network).resolve()
            stamp = file.stat().st_mtime_ns, file.stat().st_size
            network = _cached_network(file, stamp, double=len(y) <= DOUBLE_ROWS)
        rng = random_generator(self.random_state)
        self.ensemble_ = Ensemble(
            network, self.schema_, x, y, n_classes, self.n_estimators, self.device, rng
        )
        return self

    def embed(self, X: Any) -> Floats:
        """[rows, width]: each row as the network's head sees it, in the light of the context."""
        table = self._checked(X)
        return self.ensemble_.embeddings(table)

    def permutation_importance(self, X: Any, y: Any, n_repeats: int = 3) -> pd.Series:
        """By how much shuffling each column raises the log loss, or the RMSE, on these rows.

        Give rows that `fit` has not seen. The table is encoded once, and the context is cached.
        """
        x, truth, rng = self._encode(X), self._truth(y), random_generator(self.random_state)
        check_consistent_length(x, truth)
        if n_repeats < 1:
            raise UserError(f"n_repeats is {n_repeats}; give a number from 1 up")
        orders = np.concatenate([rng.permutation(len(x)) for _ in range(n_repeats)])
        repeated, truths = np.tile(x, (n_repeats, 1)), np.tile(truth, n_repeats)
        before, rises = self._loss(x, truth), np.zeros(x.shape[1])
        for j in np.flatnonzero(self.schema_.used):
            repeated[:, j] = x[orders, j]
            rises[j] = self._loss(repeated, truths) - before
            repeated[:, j] = np.tile(x[:, j], n_repeats)
        return pd.Series(rises, self.schema_.names, name="importance")

    def _truth(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _loss(self, x: Floats, truth: np.ndarray) -> float:
        raise NotImplementedError


class MiniTabPFNClassifier(ClassifierMixin, _MiniTabPFN):
    """Classification by a pretrained network that reads the training rows as its context.

    checkpoint: a run folder, a checkpoint file or a network; None is the bundled model.
    n_estimators: how many views of the table to average; "auto" chooses by the table's size.
    device: "auto" takes CUDA where there is one.
    random_state: seeds the views, and the partition of a large table.
    categorical_features: names or positions of columns whose numbers are codes.
    """

    def fit(self, X: Any, y: Any) -> Self:
        x = self._fit_schema(X, y)
        self.classes_, labels = check_labels(y)
        return self._fit_ensemble(x, labels, len(self.classes_))

    def predict_proba(self, X: Any) -> Floats:
        table = self._checked(X)
        return self.ensemble_.probabilities(table)

    def predict(self, X: Any) -> np.ndarray:
        table = self._checked(X)
        ensemble = self.ensemble_
        return self.classes_[
            ensemble.in_blocks(table, lambda x: ensemble.probabilities_of(x).argmax(1))
        ]

    def _truth(self, y: Any) -> np.ndarray:
        classes, labels = check_labels(y)
        return classes[labels]

    def _loss(self, x: Floats, truth: np.ndarray) -> float:
        of_truth = (self.ensemble_.probabilities_of(x) * (truth[:, None] == self.classes_)).sum(1)
        return float(-np.log(of_truth.clip(MIN_PROBABILITY)).mean())


class MiniTabPFNRegressor(RegressorMixin, _MiniTabPFN):
    """Regression with a full distribution for each row. Its arguments are the classifier's."""

    def fit(self, X: Any, y: Any) -> Self:
        x = self._fit_schema(X, y)
        return self._fit_ensemble(x, check_targets(y), None)

    def predict(self, X: Any) -> Floats:
        table = self._checked(X)
        return self.ensemble_.mean(table)

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """[rows, quantiles]."""
        table = self._checked(X)
        return self.ensemble_.mean_and_quantiles(table, quantiles)[:, 1:]

    def predict_distribution(self, X: Any) -> Mixture:
        """A mixture of Gaussians per row. Its methods take and give [1, rows] tensors."""
        x = self._encode(X)
        return self.ensemble_.mixture_of(x)

    def _truth(self, y: Any) -> np.ndarray:
        return check_targets(y)

    def _loss(self, x: Floats, truth: np.ndarray) -> float:
        errors = self.ensemble_.mixture_of(x).mean[0].numpy() - truth
        return float(np.sqrt(np.mean(errors**2)))


@lru_cache(maxsize=4)
def _cached_network(file: Path, stamp: tuple[int, int], double: bool) -> InContextModel:
    """Loading, and even a copy in float64, take longer than a small fit. A changed file is new."""
    network = load_network(file)
    return network.double() if double else network
