"""The estimators that predict with a pretrained network. An `Ensemble` does their work."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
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
from mini_tabpfn.estimators.archive import State
from mini_tabpfn.estimators.base import TableClassifier, TableEstimator, TableRegressor
from mini_tabpfn.estimators.ensemble import DOUBLE_ROWS, Ensemble
from mini_tabpfn.estimators.importance import permutation_importance
from mini_tabpfn.estimators.inputs import check_labels, check_targets, resolve_seed
from mini_tabpfn.estimators.scoring import log_loss
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import Mixture
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.training.checkpoint import find_checkpoint, load_network
from mini_tabpfn.training.device import choose_device


@dataclass(eq=False, repr=False)
class _MiniTabPFN(TableEstimator):
    checkpoint: str | Path | InContextModel | None = None
    n_estimators: int | str = "auto"
    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0
    categorical_features: Iterable[str | int] | None = None

    _family = "mini_tabpfn"

    def _fit_encoded(self, x: Floats, y: np.ndarray) -> Self:
        network = self.checkpoint
        if not isinstance(network, InContextModel):
            file = find_checkpoint(network).resolve()
            stamp = file.stat().st_mtime_ns, file.stat().st_size
            network = _cached_network(file, stamp, double=len(y) <= DOUBLE_ROWS)
        self.x_train_, self.y_train_, self.seed_ = x, y, resolve_seed(self.random_state)
        return self._fit_ensemble(network, self.n_estimators, self.device)

    def _fit_ensemble(self, network: InContextModel, n_members: int | str, device: str) -> Self:
        n_classes = len(self.classes_) if is_classifier(self) else None
        context = self.schema_, self.x_train_, self.y_train_, n_classes
        self.ensemble_ = Ensemble(network, *context, n_members, device, self.seed_)
        self.n_estimators_, self._chunk_rows = self.ensemble_.n_members, self.ensemble_.chunk_rows
        return self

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
        return self._map_chunks(lambda x: self.ensemble_.embeddings(x), X)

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
        state = super().__getstate__() | {"checkpoint": _network_to_data(self.checkpoint)}
        if state.pop("ensemble_", None):
            state["network"] = _network_to_data(self.ensemble_.network)
            del state["_chunk_rows"]
        return state

    def __setstate__(self, state: State) -> None:
        network = _network_from_data(state.pop("network", None))
        super().__setstate__(state | {"checkpoint": _network_from_data(state["checkpoint"])})
        if network is not None:
            device = "cpu"  # for a model that was fitted on a GPU which this machine lacks
            with suppress(UserError):
                device = str(choose_device(self.device))
            self._fit_ensemble(network, self.n_estimators_, device)


class MiniTabPFNClassifier(TableClassifier, _MiniTabPFN):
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

    def _predict_encoded(self, x: Floats) -> Floats:
        return self.ensemble_.probabilities(x)


class MiniTabPFNRegressor(TableRegressor, _MiniTabPFN):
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

    def _predict_encoded(self, x: Floats) -> Floats:
        return self.ensemble_.mixture(x).mean[0].numpy()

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
        return self._map_chunks(lambda x: self.ensemble_.mixture(x).quantiles(levels)[0].numpy(), X)

    def predict_distribution(self, X: Any) -> Mixture:
        """Predict the target's distribution, as a mixture of Gaussians for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Rows with the training columns, in the training order.

        Returns
        -------
        Mixture
            Its `log_prob`, `cdf` and `crps` take and return tensors of shape (1, n_rows).
        """
        x = self._encode(X)
        return self.ensemble_.mixture(x)


def _loss(estimator: _MiniTabPFN, x: Floats, y: np.ndarray) -> float:
    if is_classifier(estimator):
        return log_loss(y, estimator._predict_encoded(x), estimator.classes_)
    return root_mean_squared_error(y, estimator._predict_encoded(x))


@lru_cache(maxsize=4)
def _cached_network(file: Path, stamp: tuple[int, int], double: bool) -> InContextModel:
    """Load a network once, as that takes longer than a small fit. `stamp` notices a new file."""
    network = load_network(file)
    return network.double() if double else network


def _network_to_data(network: Any) -> Any:
    """Return a built-in network's settings and weights. Anything else comes back as it is."""
    config = getattr(network, "config", None)
    if not isinstance(config, ModelConfig) or type(build_network(config, 0)) is not type(network):
        return network
    weights = {name: weight.cpu().numpy() for name, weight in network.state_dict().items()}
    return {"config": asdict(config), "weights": weights}


def _network_from_data(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    network = build_network(ModelConfig(**data["config"]), 0).double()  # which holds float32 too
    network.load_state_dict({name: torch.tensor(array) for name, array in data["weights"].items()})
    return network.eval()
