"""TabNet as scikit-learn estimators, on the same raw tables as the pretrained model.

Fitting starts by merging equal rows into one weighted row, in a fixed order. So a weight of 2 is
exactly a repeated row, and copies never land on both sides of early stopping. Training is in
float32. Prediction is in float64 on the CPU, so that rounding does not depend on the other rows.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.utils import Tags, check_consistent_length
from torch import Tensor

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.base import PARTS, TableClassifier, TableEstimator, TableRegressor
from mini_tabpfn.estimators.inputs import as_table, check_targets, check_weights, resolve_seed
from mini_tabpfn.estimators.scaling import TAILS, TargetScaler
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.columns import Column
from mini_tabpfn.tables.schema import Schema, Table, column_names, dense, positions
from mini_tabpfn.tabnet.config import TabNetConfig, check_number
from mini_tabpfn.tabnet.explanation import Explanation, read_masks
from mini_tabpfn.tabnet.fitting import History, TabNetTrainer
from mini_tabpfn.tabnet.inputs import TabNetInputs, distinct_rows
from mini_tabpfn.tabnet.network import Steps, TabNet
from mini_tabpfn.tabnet.stability import ImportanceStability
from mini_tabpfn.training.device import choose_device

NETWORK_ROWS = 256  # in one forward pass, which keeps a layer's activations in the CPU's cache
IMPORTANCE_ROWS = 1024  # the sample of training rows that `feature_importances_` averages over
OWN_PARTS = {"tabnet_inputs": TabNetInputs, "tabnet_network": TabNet, "tabnet_history": History}


@dataclass(kw_only=True, eq=False, repr=False)
class _TabNet(TableEstimator, TabNetConfig):
    """What the classifier and the regressor share.

    Parameters
    ----------
    categorical_features : list of str or int, optional
        The names or positions of columns whose numbers are category codes.
    feature_groups : list of lists, optional
        Each inner list names columns that share one mask value.
    max_categories : int, default=1024
        The most embedding rows for one column. Past that, the rarer levels share hashed rows.
    tails : {"log", "quantile", "none"}, default="log"
        How a numeric column with a long tail is transformed.
    batch_size : int or "auto", default="auto"
        The rows of one update. "auto" is 64 up to 2,000 rows, and rises to 512.
    max_updates : int or "auto", default="auto"
        The length of training. "auto" is 16 sqrt(n_rows), from 100 to 5,000.
    device : str, default="auto"
        Where to train. "auto" takes CUDA where there is one.
    random_state : int, RandomState or None, default=0
        Seeds the weights, the folds and the batches. No global generator is used.
    """

    categorical_features: Iterable[str | int] | None = None
    feature_groups: Sequence[Iterable[str | int]] | None = None
    max_categories: int = 1024
    tails: str = "log"
    batch_size: int | str = "auto"
    max_updates: int | str = "auto"
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0

    _family = "tabnet"
    _parts = PARTS | OWN_PARTS

    def explain(self, X: Any) -> Explanation:
        """Say which columns the network used for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        Explanation
            The masks of each row and step by original column, their weighted mean, and diagnostics.
        """
        return self._explain(self._encode(X))

    def importance_stability(
        self, X: Any, y: Any, n_seeds: int = 5, sample_weight: Any = None, X_unlabelled: Any = None
    ) -> ImportanceStability:
        """Fit copies of this estimator with several seeds, and compare their importances.

        The estimator itself is left as it is, and need not be fitted. For an estimate that costs no
        fit, see `explain(X).stability`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows.
        y : array-like
            Their labels or targets.
        n_seeds : int, default=5
            The number of fits. Their seeds count up from `random_state`.
        sample_weight : array-like of shape (n_rows,), optional
            As for `fit`.
        X_unlabelled : DataFrame or array-like, optional
            As for `fit`.

        Returns
        -------
        ImportanceStability
            The `feature_importances_` of each seed, their spread, and their rank correlation.
        """
        check_number("n_seeds", n_seeds, True, 2)
        model = clone(self)
        first = resolve_seed(model.random_state)
        importances = {}
        for seed in range(first, first + n_seeds):
            model.set_params(random_state=seed).fit(X, y, sample_weight, X_unlabelled)
            importances[seed] = model.feature_importances_
        frame = pd.DataFrame(importances, index=model.schema_.names).T
        return ImportanceStability(frame.rename_axis("seed"))

    def _fit(
        self, X: Any, x: Floats, y: np.ndarray, weights: Floats, n_outputs: int, X_unlabelled: Any
    ) -> Self:
        """Fit to encoded rows `x`, and to class indices [N] or standardised targets [N, K]."""
        config, device = self._validated(), choose_device(self.device)
        check_number("max_categories", self.max_categories, True, 2)
        if self.tails not in TAILS:
            raise UserError(f"tails is {self.tails!r}; choose from {', '.join(TAILS)}")
        if X_unlabelled is not None:
            x, unlabelled = self._refit_schema(as_table(X), x, self._check_table(X_unlabelled))
        x, y, weights = x[weights > 0], y[weights > 0], weights[weights > 0]
        first, row = distinct_rows(np.column_stack([x, y]))
        x, y, weights = x[first], y[first], np.bincount(row, weights).astype(float)
        bits = x.view(np.int64)  # so that NaN equals NaN
        duplicate_ids = np.r_[0, (bits[1:] != bits[:-1]).any(1).cumsum()]
        seen = x if X_unlabelled is None else np.vstack([x, unlabelled])
        self.inputs_ = TabNetInputs(
            seen, self.schema_, self.feature_groups, self.tails, self.max_categories
        )
        self.network_: TabNet | None = None
        self.history_, self.feature_importances_ = History(), np.zeros(self.n_features_in_)
        if (y == y[0]).all() or not self.inputs_.membership.any():
            return self  # nothing to learn: predictions are the class frequencies, or the mean

        rng = np.random.default_rng(resolve_seed(self.random_state))
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        network = TabNet(config, self.inputs_.layout(n_outputs), generator).to(device)
        batch_size, max_updates = self._budget(len(x))
        trainer = TabNetTrainer(network, batch_size, generator)
        if X_unlabelled is not None:
            trainer.pretrain(self.inputs_.rows(seen, torch.float32, device))
        network = trainer.fit(
            self.inputs_.rows(x, torch.float32, device),
            torch.tensor(y, dtype=torch.int64 if y.ndim == 1 else torch.float32),
            torch.tensor(weights / weights.max()),
            torch.tensor(duplicate_ids),
            max_updates,
        )
        self.network_, self.history_ = network.cpu().double(), trainer.history
        sample = rng.permutation(len(x))[:IMPORTANCE_ROWS]
        importances = self._explain(x[sample]).importances
        self.feature_importances_ = np.average(importances, 0, weights[sample])
        return self

    def _refit_schema(self, labelled: Table, x: Floats, unlabelled: Table) -> list[Floats]:
        """Add to the schema the levels and columns that only the unlabelled rows show.

        Return both tables encoded. What the target decided, such as a text's scores, stays.
        """
        old, names = self.schema_, column_names(labelled)
        frames = [pd.DataFrame(dense(t)).set_axis(names, axis=1) for t in (labelled, unlabelled)]
        both, columns = pd.concat(frames), list(old.columns)
        marked = positions(self.categorical_features, names)
        for j, column in enumerate(old.columns):
            if column.kind == "nominal":
                columns[j] = column.with_levels_of(frames[1].iloc[:, j])
            elif column.kind == "unused" and not column.identifier:
                columns[j] = Column.fit(column.name, both.iloc[:, j], j in marked)
        self.schema_ = new = Schema(tuple(columns))
        encoded, texts = (
            new.encode(both),
            [j for j, column in enumerate(old.columns) if column.text],
        )
        encoded[: len(x), np.isin(new.column_of, texts)] = x[:, np.isin(old.column_of, texts)]
        return np.split(encoded, [len(x)])

    def _budget(self, n_rows: int) -> tuple[int, int]:
        """Return the batch size and the number of updates, as epochs would starve a small table."""
        batch_size: Any = self.batch_size
        max_updates: Any = self.max_updates
        if batch_size == "auto":
            batch_size = 64 * 2 ** int(np.searchsorted([2000, 10_000, 100_000], n_rows))
        if max_updates == "auto":
            max_updates = int(np.clip(16 * n_rows**0.5, 100, 5000))
        check_number("batch_size", batch_size, True, 2)
        check_number("max_updates", max_updates, True, 1)
        return int(batch_size), int(max_updates)

    @torch.no_grad()
    def _passes(self, x: Floats) -> Iterable[tuple[Tensor, Steps]]:
        assert self.network_ is not None
        rows, members = self.inputs_.rows(x, torch.float64), self.network_.config.n_estimators
        for index_N in torch.arange(len(x)).split(NETWORK_ROWS):
            yield self.network_(*rows.take(index_N.expand(members, -1)))

    def _mean_output(self, x: Floats, link: Callable[[Tensor], Tensor], constant: Floats) -> Floats:
        """Return the members' mean output after `link`, or `constant` if there is no network."""
        if self.network_ is None:
            return np.tile(constant, (len(x), 1))
        return np.vstack([link(outputs_MKN).mean(0).T for outputs_MKN, _ in self._passes(x)])

    def _explain(self, x: Floats) -> Explanation:
        if self.network_ is None:
            return Explanation.empty(len(x), self.schema_.names)
        passes = (steps for _, steps in self._passes(x))
        of_column = self.schema_.column_of[:, None] == np.arange(self.n_features_in_)
        return read_masks(passes, self.inputs_.membership @ of_column, self.schema_.names)


def _with_shared_parameters(cls: Any) -> Any:
    """Fill `{shared}` in a docstring with the parameters that the base classes describe."""
    docs = (inspect.getdoc(base) or "" for base in (TabNetConfig, _TabNet))
    shared = "\n".join(doc.partition("----------\n")[2] for doc in docs)
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").format(shared=shared)
    return cls


@_with_shared_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(TableClassifier, _TabNet):
    """Classify with an ensemble of TabNets, trained on the given table.

    Parameters
    ----------
    {shared}
    class_weight : dict or "balanced", optional
        A weight for each class. "balanced" gives every class the same total weight.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    schema_ : Schema
        How each column is read.
    feature_importances_ : ndarray of shape (n_columns,)
        The mean of `explain(X).importances` over training rows. It sums to one.
    history_ : History
        The losses during training.
    """

    class_weight: dict[Any, float] | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabelled: Any = None) -> Self:
        """Train the ensemble.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,)
            The labels, of any type. None may be missing.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of 2 is the same as a repeated row.
        X_unlabelled : DataFrame or array-like, optional
            More rows with the same columns. The network is first pretrained on these and on `X`.

        Returns
        -------
        self
            The fitted classifier.
        """
        x = self._fit_schema(X, y)
        labels = self._fit_classes(x, y)
        weights = _row_weights(sample_weight, x)
        weights = weights * self._class_weights(np.bincount(labels, weights))[labels]
        self.class_prior_ = (
            np.bincount(labels, check_weights(weights, "class_weight")) / weights.sum()
        )
        return self._fit(X, x, labels, weights, len(self.classes_), X_unlabelled)

    def _predict_encoded(self, x: Floats) -> Floats:
        return self._mean_output(x, lambda logits_MKN: logits_MKN.softmax(1), self.class_prior_)

    def __getstate__(self) -> dict[str, Any]:
        """Store `class_weight` as pairs, since skops would read the key False back as True."""
        weights = self.class_weight
        pairs = list(weights.items()) if isinstance(weights, dict) else weights
        return super().__getstate__() | {"class_weight": pairs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state["class_weight"], list):
            self.class_weight = dict(state["class_weight"])

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        if self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, 1)
        given, known = self.class_weight or {}, set(self.classes_)
        # A spare key is a typo, unless every class has its own: a fold may lack a rare class.
        if isinstance(given, str) or not (set(given) <= known or known <= set(given)):
            raise UserError(f'class_weight is {given!r}; give "balanced" or a dict by class')
        return np.array([given.get(label, 1.0) for label in self.classes_])


@_with_shared_parameters
class TabNetRegressor(TableRegressor, _TabNet):
    """Predict one number or several with an ensemble of TabNets, trained on the given table.

    Parameters
    ----------
    {shared}

    Attributes
    ----------
    schema_ : Schema
        How each column is read.
    feature_importances_ : ndarray of shape (n_columns,)
        The mean of `explain(X).importances` over training rows. It sums to one.
    history_ : History
        The losses during training.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabelled: Any = None) -> Self:
        """Train the ensemble.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The training rows. They may hold text, dates and missing values.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The targets, which must be finite numbers.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of 2 is the same as a repeated row.
        X_unlabelled : DataFrame or array-like, optional
            More rows with the same columns. The network is first pretrained on these and on `X`.

        Returns
        -------
        self
            The fitted regressor.
        """
        x = self._fit_schema(X, y)
        targets = check_targets(y, multi_output=True)
        weights = _row_weights(sample_weight, x)
        self.target_scaler_ = TargetScaler.fit(targets[weights > 0], weights[weights > 0])
        z = self.target_scaler_.transform(targets).reshape(len(x), -1).astype(np.float32)
        return self._fit(X, x, z, weights, z.shape[1], X_unlabelled)

    def _predict_encoded(self, x: Floats) -> Floats:
        scaler = self.target_scaler_
        z = self._mean_output(x, lambda outputs_MKN: outputs_MKN, np.zeros(scaler.scale.size))
        return scaler.inverse_transform(z.reshape(-1, *scaler.scale.shape))


def _row_weights(sample_weight: Any, x: Floats) -> Floats:
    weights = np.ones(len(x)) if sample_weight is None else check_weights(sample_weight)
    check_consistent_length(x, weights)
    return weights
