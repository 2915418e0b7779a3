"""What all rows of a large table say, as extra columns for each local context.

A thousand rows cannot learn an effect that is rare or faint, which the whole table shows clearly.
So gradient boosting summarises the table, and the network decides how far to trust it. A training
row gets the estimate of a model that never saw it, just as a new row does. The answer is then moved
part of the way to that estimate, which evens out the noise of each context and the steps between.
"""

from typing import Any

import numpy as np

from mini_tabpfn.estimators.classical import ClassicalClassifier, ClassicalRegressor
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

FOLDS = 3
SHARE = 0.5  # of the answer
MAX_CLASSES = 10  # boosting grows a tree per class, so rarer classes are pooled
MIN_PROBABILITY = 1e-6


class Guide:
    """Boosted trees in folds, whose estimates become extra columns."""

    def fit_transform(
        self,
        x_NP: Floats,
        y_N: np.ndarray,
        nominal: Flags,
        classify: bool,
        rng: np.random.Generator,
    ) -> Floats:
        """[rows, outputs]: the estimated target, or the log probabilities of the classes."""
        self.n_classes = None
        if classify:
            if y_N.max() >= MAX_CLASSES:
                rank_K = np.argsort(-np.bincount(y_N), kind="stable").argsort()
                y_N = rank_K[y_N].clip(max=MAX_CLASSES - 1)
            self.n_classes = int(y_N.max()) + 1
        estimator = ClassicalClassifier if classify else ClassicalRegressor
        # Several trees a round are slow, so they take fewer rounds of twice the step.
        fewer = {"learning_rate": 0.2, "max_iter": max(50, len(y_N) // 300)}
        settings = fewer if (self.n_classes or 0) > 2 else None
        fold_N = rng.permutation(len(y_N)) % FOLDS
        self.models = []
        estimates = []
        for fold in range(FOLDS):
            model = estimator("gradient_boosting", settings, nominal, int(rng.integers(2**31)))
            self.models.append(model.fit(x_NP[fold_N != fold], y_N[fold_N != fold]))
            estimates.append(self._estimate(model, x_NP[fold_N == fold]))
        return np.concatenate(estimates)[fold_N.argsort(kind="stable").argsort()]

    def transform(self, x_NP: Floats) -> Floats:
        """Return the extra columns of new rows: the mean over folds."""
        return np.mean([self._estimate(model, x_NP) for model in self.models], axis=0)

    def blend_probabilities(self, own_QK: Floats, inputs_QP: Floats) -> Floats:
        """`inputs_QP` ends in this guide's columns. Pooled classes cannot be told apart again."""
        if own_QK.shape[1] != self.n_classes:
            return own_QK
        logs_QK = inputs_QP[:, -own_QK.shape[1] :]
        if self.n_classes == 2:
            logs_QK = np.pad(inputs_QP[:, -1:], [(0, 0), (1, 0)])
        shares_QK = np.exp(logs_QK)
        return own_QK + SHARE * (shares_QK / shares_QK.sum(1, keepdims=True) - own_QK)

    def shift_of_mean(self, own_Q: Floats, inputs_QP: Floats) -> Floats:
        """Return how far the network's mean moves towards the boosting's."""
        return SHARE * (inputs_QP[:, -1] - own_Q)

    def _estimate(self, model: Any, x_NP: Floats) -> Floats:
        if self.n_classes is None:
            return model.predict(x_NP)[:, None]
        logs_NK = np.zeros((len(x_NP), self.n_classes))  # a fold may lack a class
        logs_NK[:, model.classes_] = model.predict_proba(x_NP)
        logs_NK = np.log(logs_NK.clip(MIN_PROBABILITY))
        return logs_NK[:, 1:] - logs_NK[:, :1] if self.n_classes == 2 else logs_NK
