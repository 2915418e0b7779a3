"""The pretrained network on one table: its members, their cached contexts, and their average.

Shape letters: B (always 1), N rows, Q query rows, P columns, K classes, M mixture components.
"""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from mini_tabpfn.data.episode import Context
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.base import OLD_PICKLE
from mini_tabpfn.estimators.distribution import MIN_STD
from mini_tabpfn.estimators.scaling import TargetScaler
from mini_tabpfn.estimators.views import MAX_COLUMNS, View, strongest_columns
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture
from mini_tabpfn.models.threads import parallel_map
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

CACHE_BYTES = 2**30  # past this, members read the context again whenever they are asked
HISTOGRAM_BINS = 20  # of the target, which is all that a table without columns can say
# Queries go to the network in chunks. Small ones fit the processor's cache, but a large context has
# many blocks, and a chunk should bring each of them a fair number of rows.
MIN_CHUNK_ROWS, CHUNK_GROWTH_ROWS, MAX_CHUNK_CELLS = 256, 100, 2**21
SIDE_BY_SIDE_CELLS = 2**22  # of the kernel matrices of the members that are read at one time


class LabelledRows(NamedTuple):
    """Encoded rows with class indices, or with `n_classes=None` with numbers."""

    x_NP: Floats
    y_N: np.ndarray
    weight_N: Floats
    nominal_P: Flags
    n_classes: int | None

    def take(self, index: np.ndarray) -> "LabelledRows":
        """Return some of the rows."""
        return LabelledRows(self.x_NP[index], self.y_N[index], self.weight_N[index], *self[3:])


class Ensemble:
    """Several views of one table, each read by the same network. No weight is changed."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Name the upgrade step: only an old pickle makes an ensemble without arguments."""
        if not args and not kwargs:
            raise UserError(OLD_PICKLE)
        return super().__new__(cls)

    def __init__(self, network: InContextModel, rows: LabelledRows, n_members: int, seed: int):
        self.network, self.device = network, next(network.parameters()).device
        self.scaler = TargetScaler(float(np.median(rows.y_N)), float(np.ptp(rows.y_N)))
        y_N, weight_N = rows.y_N, rows.weight_N
        if rows.n_classes is None:
            y_N = self.scaler.transform(y_N)
        else:
            # The network sees each class at a mean weight of 1. Bayes' rule restores the rest.
            size_K = np.bincount(y_N, minlength=rows.n_classes)
            self.class_weight_K = np.bincount(y_N, weight_N, rows.n_classes) / size_K.clip(min=1)
            weight_N = weight_N / self.class_weight_K[y_N]
        self.rows = rows._replace(y_N=y_N, weight_N=_truncated(weight_N))

        self.columns = np.arange(len(rows.nominal_P))
        self.views: list[View] = []  # none where there is nothing to learn
        if len(self.columns) and np.ptp(y_N):
            rng = np.random.default_rng(seed)
            if len(self.columns) > MAX_COLUMNS:
                self.columns = strongest_columns(rows.x_NP, y_N, rows.nominal_P, rows.n_classes)
            x_NP, nominal_P = rows.x_NP[:, self.columns], rows.nominal_P[self.columns]
            self.views = [View.fit(x_NP, nominal_P, member, rng) for member in range(n_members)]
            del x_NP  # a copy of the table, which reading the context has no room for

        self.caches: list[Any] = []
        while len(self.caches) < len(self.views) and _bytes_of(self.caches) < CACHE_BYTES:
            # Members of a small table are read side by side. A large one spreads its blocks.
            at_once = 1 + SIDE_BY_SIDE_CELLS // (len(y_N) * max(len(y_N), len(self.columns)))
            self.caches += parallel_map(self._encode, self.views[len(self.caches) :][:at_once])

    def probabilities(self, x_QP: Floats) -> Floats:
        """Return the mean of the members' class probabilities, as [Q, K]."""

        def softmax(cache: Any, x_BQP: Tensor) -> Tensor:
            own = cast(ClassPrediction, self.network.decode(cache, x_BQP))
            return own.logits_BQK.double().softmax(-1)

        sizes_K = np.bincount(self.rows.y_N, minlength=len(self.class_weight_K))
        total_QK = np.zeros((len(x_QP), len(sizes_K))) + (0 if self.views else sizes_K)
        for member_BQK in self._each_member(softmax, x_QP):
            total_QK += member_BQK[0].numpy()
        total_QK = total_QK * self.class_weight_K
        return total_QK / total_QK.sum(1, keepdims=True)

    def mixture(self, x_QP: Floats) -> Mixture:
        """Return all members' components as one distribution for each row."""

        def components(cache: Any, x_BQP: Tensor) -> Tensor:
            own = cast(Mixture, self.network.decode(cache, x_BQP))
            means_BQM, stds_BQM = own.means_BQM.double(), own.stds_BQM.double()
            moments = own.loc_B1 + own.scale_B1 * means_BQM, own.scale_B1 * stds_BQM
            return torch.cat([own.log_weights_BQM.double(), *moments])

        members = list(self._each_member(components, x_QP)) or [self._histogram(len(x_QP))]
        logits_BQM, means_BQM, stds_BQM = torch.cat(members, -1).split(1)
        loc_B1, scale_B1 = torch.tensor(np.reshape([self.scaler.loc, self.scaler.scale], (2, 1, 1)))
        stds_BQM = stds_BQM.clamp(min=MIN_STD)
        return Mixture(logits_BQM.log_softmax(-1), means_BQM, stds_BQM, loc_B1, scale_B1)

    def embeddings(self, x_QP: Floats) -> Floats:
        """Return the first member's row tokens."""
        members = self._each_member(self.network.embed, x_QP, first_only=True)
        return next(members)[0].numpy() if self.views else np.zeros((len(x_QP), 1))

    def context_weights(self, x_QP: Floats) -> Floats:
        """Return the members' mean weight of each context row in each answer, as [Q, N]."""
        total_QN = np.zeros((len(x_QP), len(self.rows.y_N)))
        for member_BQN in self._each_member(self.network.context_weights, x_QP):
            total_QN += member_BQN[0].numpy() / len(self.views)
        return total_QN

    def _each_member(
        self, function: Callable[[Any, Tensor], Tensor], x_QP: Floats, first_only: bool = False
    ) -> Iterator[Tensor]:
        """Yield function(cache, rows) for each member, with the query rows along axis 1."""
        n_context, x_QP = len(self.rows.y_N), x_QP[:, self.columns]
        row_cells = len(self.columns) + 4 * (self.rows.n_classes or 2)
        most = MAX_CHUNK_CELLS // row_cells
        size = max(1, min(most, MIN_CHUNK_ROWS + int((n_context / CHUNK_GROWTH_ROWS) ** 2)))
        chunks = np.array_split(x_QP, -(-len(x_QP) // size))

        def of_member(member: int) -> Tensor:
            view = self.views[member]
            cache = self.caches[member] if member < len(self.caches) else self._encode(view)
            parts = parallel_map(lambda x: function(cache, self._batch(view(x))).cpu(), chunks)
            return torch.cat(list(parts), 1)

        return parallel_map(of_member, range(len(self.views))[: 1 if first_only else None])

    def _histogram(self, n_queries: int) -> Tensor:
        """Return the log weight, mean and std of each slice of the sorted target, as [3, Q, M]."""
        y_N, weight_N = self.rows.y_N, self.rows.weight_N
        moments = []
        for part in np.array_split(y_N.argsort(), min(len(y_N), HISTOGRAM_BINS)):
            own = TargetScaler.fit(y_N[part], weight_N[part])
            moments.append((np.log(weight_N[part].sum()), own.loc, own.scale))
        return torch.tensor(moments).T[:, None].expand(-1, n_queries, -1)

    def _encode(self, view: View) -> Any:
        x_NP, y_N, weight_N, _, n_classes = self.rows
        x_BCP = self._batch(view(x_NP[:, self.columns]))
        y_BC, nominal_BP, weight_BC = map(self._batch, (y_N, view.nominal, weight_N))
        return self.network.encode(Context(x_BCP, y_BC, nominal_BP, n_classes, weight_BC))

    def _batch(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)[None]


def _truncated(weight_N: Floats) -> Floats:
    """Keep a few heavy rows from deciding everything: cap them at about sqrt(rows) / 4 means.

    This is truncated importance sampling. Weights that differ between large groups stay whole.
    """
    for _ in range(5):  # each cut lowers the mean, and so the cap
        weight_N = weight_N.clip(max=(2 + len(weight_N) ** 0.5 / 4) * weight_N.mean())
    return (weight_N / weight_N.mean()).clip(min=1e-6)


def _bytes_of(cache: object) -> int:
    """Return the size of the tensors in a cache. One that several layers share counts once."""

    def sizes(value: object) -> dict[int, int]:
        if isinstance(value, Tensor):
            return {value.data_ptr(): value.nbytes}
        parts = vars(value).values() if is_dataclass(value) else value
        if not isinstance(parts, list | tuple | type({}.values())):
            return {}
        return {place: size for part in parts for place, size in sizes(part).items()}

    return sum(sizes(cache).values())
