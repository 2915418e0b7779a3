"""The estimators that predict with a pretrained network. A `Learner` does their work."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import root_mean_squared_error
from sklearn.utils import check_consistent_length

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators import preparation
from mini_tabpfn.estimators.archive import State
from mini_tabpfn.estimators.base import (
    CHUNK_ROWS,
    PARTS,
    TableClassifier,
    TableEstimator,
    TableRegressor,
)
from mini_tabpfn.estimators.distribution import LogScale, TargetDistribution
from mini_tabpfn.estimators.ensemble import Ensemble, LabelledRows
from mini_tabpfn.estimators.explanation import PredictionExplanation, heaviest_rows, shapley_values
from mini_tabpfn.estimators.importance import permutation_importance
from mini_tabpfn.estimators.inputs import (
    as_table,
    check_labels,
    check_targets,
    check_weights,
    resolve_seed,
)
from mini_tabpfn.estimators.learner import Choices, Learner
from mini_tabpfn.estimators.pretrained import (
    network_from_data,
    network_to_data,
    predicting,
    ready_network,
    users_network_to_data,
)
from mini_tabpfn.estimators.repeats import merge_repeats
from mini_tabpfn.estimators.scoring import log_loss
from mini_tabpfn.estimators.views import automatic_members
from mini_tabpfn.migrations.estimators import members_in_format_1
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import dense
from mini_tabpfn.training.device import choose_device

MAX_MEMBERS = 1000  # the average has long stopped changing by then
INFLUENTIAL_ROWS = 5
MAX_WEIGHT = 1e30  # and the widest ratio of two weights, so that no sum of them overflows
MAX_CHUNK_CELLS = 2**23  # of the new rows that are encoded at a time


@dataclass(eq=False, repr=False)
class _MiniTabPFN(TableEstimator):
    checkpoint: str | Path | InContextModel | None = None
    n_estimators: int | str = "auto"
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0
    categorical_features: Iterable[str | int] | None = None

    _family = "mini_tabpfn"

    _parts = PARTS | {"choices": Choices, "log_scale": LogScale}
    _choices = Choices()
    _context = None  # the indices and weights of the rows that the network reads; None for all
    _kept = None  # the places in `fit`'s X of the rows of `x_train_`; None if it has them all

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Read labelled rows as the network's context.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,)
            The labels, of any type, or the targets, which must be finite numbers.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts, from 0 up. A weight of 3 is the same as three copies of the
            row, and 0 as leaving it out.

        Returns
        -------
        self
            The fitted estimator.
        """
        members = self.n_estimators
        if members != "auto" and not (
            isinstance(members, int | np.integer) and 1 <= members <= MAX_MEMBERS
        ):
            raise UserError(f"n_estimators is {members!r}; give auto, or from 1 to {MAX_MEMBERS:,}")
        kept: Any = slice(None)
        if sample_weight is not None and y is not None:
            X, weights = as_table(X), check_weights(sample_weight)
            y = y if isinstance(y, pd.Series) else np.asarray(y)
            check_consistent_length(X, y, weights)
            kept = np.flatnonzero(weights)
            if not 1 / MAX_WEIGHT < weights.max() < MAX_WEIGHT:
                weights = weights / weights.max()
            weights = weights.clip(min=weights.max() / MAX_WEIGHT)
            X, y = getattr(X, "iloc", X)[kept], getattr(y, "iloc", y)[kept]
        self.x_train_ = self._fit_schema(X, y)
        self.y_train_, self.seed_ = self._fit_targets(y), resolve_seed(self.random_state)
        table = self._training_rows()
        if sample_weight is not None:
            table = table._replace(weight_N=weights[kept])
        self._kept = None if sample_weight is None else kept
        self._fit_class_weights(table)

        distinct = merge_repeats(table.x_NP, table.y_N, table.weight_N, is_classifier(self))
        rows = table.take(distinct.index_N)._replace(weight_N=distinct.weight_N)
        order = preparation.context_order(rows, self.seed_)
        rows = rows.take(order)
        self._context = distinct.index_N[order], rows.weight_N
        self.n_estimators_ = (
            automatic_members(*rows.x_NP.shape) if members == "auto" else int(members)
        )
        network = ready_network(self.checkpoint, choose_device(self.device), len(order))
        with predicting():
            self._choices = preparation.choose(network, rows, self.seed_)
            self._read_context(network, rows)
            copies = preparation.measure_copies(self._learner, table, distinct)
        self._choices = self._learner.choices = replace(self._choices, copy_probability=copies)
        return self

    def _fit_targets(self, y: Any) -> np.ndarray:
        return check_targets(y)

    def _fit_class_weights(self, table: LabelledRows) -> None:
        """Do nothing: only a classifier has any."""

    def _training_rows(self) -> LabelledRows:
        used, n_classes = self.schema_.used, len(self.classes_) if is_classifier(self) else None
        ones = np.ones(len(self.y_train_))
        x_NP = self.x_train_ if used.all() else self.x_train_[:, used]  # which would be a copy
        return LabelledRows(x_NP, self.y_train_, ones, self.schema_.nominal[used], n_classes)

    def _read_context(self, network: InContextModel, rows: LabelledRows) -> None:
        self._learner = Learner(network, rows, self._choices, self.n_estimators_, self.seed_)
        # A large context has many blocks, and each chunk of new rows visits them all.
        most = MAX_CHUNK_CELLS // (self.x_train_.shape[1] + (rows.n_classes or 0))
        self._chunk_rows = min(max(CHUNK_ROWS, len(rows.y_N)), most)

    @property
    def ensemble_(self) -> Ensemble:
        """The ensemble that predicts the label, or a zero-inflated target's amount."""
        return self._learner.ensemble

    def embed(self, X: Any) -> Floats:
        """Return each row's embedding: the vector that the network's output head reads.

        The embedding of a training row depends on its own label, so embed other rows to train a
        downstream model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        ndarray of shape (n_rows, width)
            The embeddings of the ensemble's first member.
        """
        return self._map_chunks(
            predicting()(lambda x: self.ensemble_.embeddings(x[:, self.schema_.used])), X
        )

    def explain(self, X: Any) -> PredictionExplanation:
        """Split each prediction among the columns, by Shapley values. This needs the shap package.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order. Each costs some thousands of
            predictions.

        Returns
        -------
        PredictionExplanation
            The values by original column, the base value, and the influential training rows.
        """
        table = self._check_table(X)
        x, used, names = self.schema_.encode(table), self.schema_.used, self.schema_.names

        def predict(x_used: Floats) -> Floats:
            full = np.full((len(x_used), len(used)), np.nan)
            full[:, used] = x_used
            return self._predict_encoded(full).reshape(len(full), -1)

        column_of, rows = self.schema_.column_of[used], None
        values, base = shapley_values(
            predict, x[:, used], self._learner.rows, column_of, len(names), self.seed_
        )
        if not is_classifier(self):
            values, base = values[..., 0], base[0]
        with suppress(UserError):  # not every network weighs its context rows
            rows = self._influential_rows(x, INFLUENTIAL_ROWS)
        cells, classes = pd.DataFrame(dense(table)), getattr(self, "classes_", None)
        return PredictionExplanation(
            values, base, self._predict_encoded(x), cells.set_axis(names, axis=1), classes, rows
        )

    def influential_rows(self, X: Any, n_rows: int = INFLUENTIAL_ROWS) -> pd.DataFrame:
        """List the training rows that weigh most in each answer.

        The weights are those of the last ridge layer, or a Transformer's attention.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_queries, n_columns)
            Rows with the training columns, in the training order.
        n_rows : int, default=5
            The most training rows to list for each.

        Returns
        -------
        DataFrame
            `row`, a position in `X`; `training_row`, a position in the `X` that `fit` was given;
            and its `weight`, which may be negative. The largest in size come first.
        """
        if not isinstance(n_rows, int | np.integer) or n_rows < 1:
            raise UserError(f"n_rows is {n_rows!r}; give a whole number from 1 up")
        return self._influential_rows(self._encode(X), n_rows)

    @predicting()
    def _influential_rows(self, x: Floats, n_rows: int) -> pd.DataFrame:
        positions = np.arange(len(self.y_train_)) if self._kept is None else self._kept
        if self._context is not None:
            positions = positions[self._context[0]]
        return heaviest_rows(self._learner, x[:, self.schema_.used], positions, n_rows)

    def permutation_importance(self, X: Any, y: Any, n_repeats: int = 3) -> pd.Series:
        """Measure how much the log loss, or the RMSE, rises when each column is shuffled.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows that `fit` has not seen.
        y : array-like of shape (n_rows,)
            Their labels or targets.
        n_repeats : int, default=3
            How often each column is shuffled.

        Returns
        -------
        pandas.Series
            The mean rise in loss, by column name.
        """
        x = self._encode(X)  # once, and not for each shuffle
        y = np.take(*check_labels(y)) if is_classifier(self) else check_targets(y)
        check_consistent_length(x, y)
        return permutation_importance(self, x, y, _loss, n_repeats, self.seed_ % 2**32)

    def __getstate__(self) -> State:
        """Store the network and the training rows. All that the ensemble derived is left out."""
        state = self.get_params(deep=False) | super().__getstate__()
        state["checkpoint"] = network_to_data(self.checkpoint)
        if state.pop("_learner", None):
            state["network"] = network_to_data(self.ensemble_.network)
            del state["_chunk_rows"]
        return state

    def _stored(self) -> tuple[str, State]:
        kind, state = super()._stored()
        networks = {key: users_network_to_data(state[key]) for key in ("checkpoint", "network")}
        return kind, state | networks

    def __setstate__(self, state: State) -> None:
        network = network_from_data(state.pop("network", None))
        super().__setstate__(state | {"checkpoint": network_from_data(state["checkpoint"])})
        if network is not None:
            device = "cpu"  # for a model that was fitted on a GPU which this machine lacks
            with suppress(UserError):
                device = str(choose_device(self.device))
            rows = self._training_rows()
            if self._context is not None:
                rows = rows.take(self._context[0])._replace(weight_N=self._context[1])
            if self.n_estimators_ == "auto":  # only format 1 left it open
                self.n_estimators_ = members_in_format_1(*rows.x_NP.shape)
            with predicting():
                self._read_context(
                    ready_network(network, torch.device(device), len(rows.y_N)), rows
                )


@dataclass(eq=False, repr=False)
class MiniTabPFNClassifier(_MiniTabPFN, TableClassifier):
    """Classify with a pretrained network that reads the training rows as its context.

    `fit` changes no weight. It encodes the context once, so `predict` pays only for new rows.

    Parameters
    ----------
    checkpoint : str, Path or InContextModel, optional
        A run folder, a checkpoint file or a network. By default the bundled model.
    n_estimators : int or "auto", default="auto"
        The members of the ensemble. "auto" takes more on small tables, where they are cheap.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA where there is one.
    random_state : int, RandomState or None, default=0
        Seeds the members. No global generator is used.
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.
    class_weight : dict or "balanced", optional
        A weight for each label, by which its probability is multiplied. "balanced" predicts as if
        all classes were equally common.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    schema_ : Schema
        How each column is read.
    n_estimators_, seed_ : int
        The number of members and the seed that the fit used.
    x_train_, y_train_ : ndarray
        The encoded training rows, and their indices into `classes_`.
    """

    class_weight: dict[Any, float] | str | None = None

    _class_weights = np.ones(1)

    def _fit_targets(self, y: Any) -> np.ndarray:
        return self._fit_classes(self.x_train_, y)

    def _fit_class_weights(self, table: LabelledRows) -> None:
        wanted, totals = self.class_weight, np.bincount(table.y_N, table.weight_N)
        if wanted is None or wanted == "balanced":
            self._class_weights = 1 / totals if wanted else np.ones(1)
        elif isinstance(wanted, dict):
            weights = [wanted.get(label, 1) for label in self.classes_]
            # As in scikit-learn, an unknown label is a mistake only if a known one is left out.
            if (unknown := set(wanted) - set(self.classes_)) and set(self.classes_) - set(wanted):
                raise UserError(f"class_weight names {unknown.pop()!r}, which is not a label in y")
            self._class_weights = check_weights(weights, "class_weight")
        else:
            raise UserError(
                f"class_weight is {wanted!r}; give balanced, or a weight for each label"
            )

    @predicting()
    def _predict_encoded(self, x: Floats) -> Floats:
        # By Bayes' rule, weighting a class's rows multiplies its probability.
        weighted = self._learner.probabilities(x[:, self.schema_.used]) * self._class_weights
        return weighted / weighted.sum(1, keepdims=True)


class MiniTabPFNRegressor(_MiniTabPFN, TableRegressor):
    """Predict a number's whole distribution with a pretrained network.

    `fit` changes no weight. It encodes the context once, so `predict` pays only for new rows.

    Parameters
    ----------
    checkpoint : str, Path or InContextModel, optional
        A run folder, a checkpoint file or a network. By default the bundled model.
    n_estimators : int or "auto", default="auto"
        The members of the ensemble. "auto" takes more on small tables, where they are cheap.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA where there is one.
    random_state : int, RandomState or None, default=0
        Seeds the members. No global generator is used.
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.

    Attributes
    ----------
    schema_ : Schema
        How each column is read.
    n_estimators_, seed_ : int
        The number of members and the seed that the fit used.
    x_train_, y_train_ : ndarray
        The encoded training rows, and their targets.
    """

    def _distribution(self, x: Floats) -> TargetDistribution:
        return self._learner.distribution(x[:, self.schema_.used])

    @predicting()
    def _predict_encoded(self, x: Floats) -> Floats:
        return self._distribution(x).mean[0].numpy()

    @predicting()
    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Floats:
        """Predict quantiles of the target.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.
        quantiles : array-like of shape (n_quantiles,)
            Probabilities strictly between 0 and 1. For a 90% interval, give [0.05, 0.95].

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            The quantiles, in the target's units.
        """
        levels = torch.tensor(np.atleast_1d(np.array(quantiles, dtype=np.float64)))
        if levels.ndim != 1 or not ((levels > 0) & (levels < 1)).all():
            raise UserError(f"quantiles are {quantiles!r}; give a list of numbers between 0 and 1")
        return self._map_chunks(lambda x: self._distribution(x).quantiles(levels)[0].numpy(), X)

    @predicting()
    def predict_distribution(self, X: Any) -> TargetDistribution:
        """Predict the target's distribution for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        TargetDistribution
            Its `log_prob`, `cdf` and `crps` take and return tensors of shape (1, n_rows).
        """
        x = self._encode(X)
        return self._distribution(x)


def _loss(estimator: _MiniTabPFN, x: Floats, y: np.ndarray) -> float:
    if is_classifier(estimator):
        return log_loss(y, estimator._predict_encoded(x), estimator.classes_)
    return root_mean_squared_error(y, estimator._predict_encoded(x))
