"""TabNet as scikit-learn estimators, on the same raw tables as the pretrained model.

Fitting starts by merging equal rows into one weighted row, in a fixed order. So a weight of 2 is
exactly a repeated row, and copies never land on both sides of early stopping. Training is in
float32; prediction is in float64 on the CPU, so that a row's result owes nothing to its neighbours.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.inputs import (
    TableEstimator,
    as_table,
    check_labels,
    check_targets,
    random_generator,
)
from mini_tabpfn.estimators.scaling import TAILS, centre_and_unit
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema, Table, column_names, positions
from mini_tabpfn.tabnet.config import TabNetConfig, check_number
from mini_tabpfn.tabnet.explanation import Explanation, read_masks
from mini_tabpfn.tabnet.fitting import History, Trainer
from mini_tabpfn.tabnet.inputs import TabNetInputs, distinct_rows
from mini_tabpfn.tabnet.network import Steps, TabNet
from mini_tabpfn.training.device import choose_device

ENCODED_ROWS = 8192  # at a time
NETWORK_ROWS = 256  # at a time, which keeps a layer's activations in the cache
IMPORTANCE_ROWS = 1024


@dataclass(kw_only=True, eq=False, repr=False)
class _TabNet(TableEstimator, TabNetConfig):
    categorical_features: Iterable[str | int] | None = None
    feature_groups: Sequence[Iterable[str | int]] | None = None  # columns that share a mask value
    max_categories: int = 1024  # embedding rows per column; further levels are hashed
    tails: str = "log"
    batch_size: int | str = "auto"
    max_updates: int | str = "auto"
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0

    def explain(self, X: Any) -> Explanation:
        """The masks of each row and step, by original column."""
        return self._explain(self._encode(X))

    def _fit(
        self, X: Any, x: Floats, y: np.ndarray, weights: Floats, n_outputs: int, X_unlabelled: Any
    ) -> Self:
        """`y` holds labels [N], or standardised targets [N, K]."""
        config, device = self.checked(), choose_device(self.device)
        check_number("max_categories", self.max_categories, True, 2)
        if self.tails not in TAILS:
            raise UserError(f"tails is {self.tails!r}; choose from {', '.join(TAILS)}")
        if X_unlabelled is not None:
            x, unlabelled = self._refit_schema(as_table(X), self._checked(X_unlabelled))
        x, y, weights = x[weights > 0], y[weights > 0], weights[weights > 0]
        first, row = distinct_rows(np.column_stack([x, y]))
        x, y, weights = x[first], y[first], np.bincount(row, weights).astype(float)
        bits = x.view(np.int64)  # under which a gap equals a gap
        twins = np.r_[0, (bits[1:] != bits[:-1]).any(1).cumsum()]
        seen = x if X_unlabelled is None else np.vstack([x, unlabelled])
        self.inputs_ = TabNetInputs(
            seen, self.schema_, self.feature_groups, self.tails, self.max_categories
        )
        self.network_: TabNet | None = None
        self.history_, self.feature_importances_ = History(), np.zeros(x.shape[1])
        if (y == y[0]).all() or not self.inputs_.membership.any():
            return self  # nothing to learn: predictions are the class shares, or the mean

        random = random_generator(self.random_state)
        generator = torch.Generator().manual_seed(int(random.integers(2**62)))
        network = TabNet(config, self.inputs_.layout(n_outputs), generator).to(device)
        batch_size, max_updates = self._budget(len(x))
        trainer = Trainer(network, batch_size, generator)
        if X_unlabelled is not None:
            trainer.pretrain(self.inputs_.rows(seen, torch.float32, device))
        network = trainer.fit(
            self.inputs_.rows(x, torch.float32, device),
            torch.tensor(y, dtype=torch.int64 if y.ndim == 1 else torch.float32),
            torch.tensor(weights / weights.max()),
            torch.tensor(twins),
            max_updates,
        )
        self.network_, self.history_ = network.cpu().double(), trainer.history
        sample = random.permutation(len(x))[:IMPORTANCE_ROWS]
        importances = self._explain(x[sample]).importances
        self.feature_importances_ = np.average(importances, 0, weights[sample])
        return self

    def _refit_schema(self, labelled: Table, unlabelled: Table) -> list[Floats]:
        """A schema of both tables, so that levels without a label are known too."""
        names = column_names(labelled)
        frames = [pd.DataFrame(table).set_axis(names, axis=1) for table in (labelled, unlabelled)]
        marked = positions(self.categorical_features, names)
        nominal = marked | set(np.flatnonzero(self.schema_.nominal).tolist())
        both = pd.concat(frames)
        self.schema_ = Schema.fit(both, nominal)
        return np.split(self.schema_.encode(both), [len(labelled)])

    def _budget(self, n_rows: int) -> tuple[int, int]:
        """Rows per update, and updates. Counting epochs would starve a small table of updates."""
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

    def _outputs(self, X: Any, link: Callable[[Tensor], Tensor], constant: Floats) -> Floats:
        """[rows, outputs]: the members' mean after `link`, or `constant` without a network."""
        table = self._checked(X)
        outputs = np.tile(constant, (len(table), 1))
        if self.network_ is not None:
            by_place = table.iloc if isinstance(table, pd.DataFrame) else table
            for start in range(0, len(table), ENCODED_ROWS):
                chunk = slice(start, start + ENCODED_ROWS)
                passes = self._passes(self.schema_.encode(by_place[chunk]))
                outputs[chunk] = np.vstack([link(each_MKN).mean(0).T for each_MKN, _ in passes])
        return outputs

    def _explain(self, x: Floats) -> Explanation:
        if self.network_ is None:
            masks, none = np.zeros((len(x), 0, x.shape[1])), np.zeros(0)
            return Explanation(self.schema_.names, masks, masks.sum(1), none, 0.0, 0)
        passes = (steps for _, steps in self._passes(x))
        return read_masks(passes, self.inputs_.membership, self.schema_.names)


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(ClassifierMixin, _TabNet):
    """An ensemble of TabNets for labels. docs/tabnet.md lists the settings."""

    class_weight: dict[Any, float] | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabelled: Any = None) -> Self:
        """With `X_unlabelled`, first pretrain on those rows and X, and then fine-tune."""
        x = self._fit_schema(X, y)
        self.classes_, labels = check_labels(y)
        weights = _check_weights(sample_weight, len(x))
        weights = weights * self._class_weights(np.bincount(labels, weights))[labels]
        self.class_shares_ = np.bincount(labels, _check_weights(weights, len(x))) / weights.sum()
        return self._fit(X, x, labels, weights, len(self.classes_), X_unlabelled)

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._outputs(X, lambda logits_MKN: logits_MKN.softmax(1), self.class_shares_)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        if self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, 1)
        given, known = self.class_weight or {}, set(self.classes_)
        # A spare key is a typo, unless every class has its own: a fold may lack a rare class.
        if isinstance(given, str) or not (set(given) <= known or known <= set(given)):
            raise UserError(f'class_weight is {given!r}; give "balanced" or a dict by class')
        return np.array([given.get(label, 1.0) for label in self.classes_])


class TabNetRegressor(RegressorMixin, _TabNet):
    """An ensemble of TabNets for one target or several. docs/tabnet.md lists the settings."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabelled: Any = None) -> Self:
        """With `X_unlabelled`, first pretrain on those rows and X, and then fine-tune."""
        x = self._fit_schema(X, y)
        targets = check_targets(y, multi_output=True)
        weights = _check_weights(sample_weight, len(x))
        self.centre_, self.unit_ = centre_and_unit(targets[weights > 0], weights[weights > 0])
        standard = (targets - self.centre_) / np.where(self.unit_ > 0, self.unit_, 1)
        standard = standard.reshape(len(x), -1).astype(np.float32)
        return self._fit(X, x, standard, weights, standard.shape[1], X_unlabelled)

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        standard = self._outputs(X, lambda outputs_MKN: outputs_MKN, np.zeros(self.unit_.size))
        return standard.reshape(-1, *self.unit_.shape) * self.unit_ + self.centre_


def _check_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,) or (weights < 0).any() or not weights.any():
        raise UserError("give one weight per row, none negative and not all zero")
    return weights
