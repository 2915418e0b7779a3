"""The pretrained network on one real table: its members, their cached contexts, their average.

It takes rows that the schema has encoded.
Shape letters: N rows, Q query rows, P columns, K classes, M mixture components.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mini_tabpfn.data.episode import Context
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators import partition
from mini_tabpfn.estimators.base import CHUNK_ROWS, OLD_PICKLE
from mini_tabpfn.estimators.guide import Guide
from mini_tabpfn.estimators.partition import WHOLE_ROWS, Partition, thinned
from mini_tabpfn.estimators.scaling import TargetScaler
from mini_tabpfn.estimators.views import View, automatic_members
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture
from mini_tabpfn.models.ridge.cells import FEATURES
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema
from mini_tabpfn.training.device import choose_device

CACHE_BYTES = 2**30  # contexts past this are encoded again whenever they are needed
WHOLE_COLUMNS, LEAF_COLUMNS = 500, 100  # the most that one context is shown
DOUBLE_ROWS = 256  # float64 costs little on so few rows, and removes rounding between batches
CHUNK_CELLS = 2**24
DECODE_CELLS = 2**20
MIN_SCALE = 1e-6  # of a mixture component, as a share of the target's range

Place = tuple[int, int]  # a member, and a leaf of its partition


@dataclass(frozen=True)
class Member:
    """One view of the table, and the partition of its rows if it is large."""

    view: View
    partition: Partition | None

    def leaves(self, x_NP: Floats) -> dict[int, np.ndarray]:
        """Return the rows that fall in each of this member's contexts."""
        if self.partition is None:
            return {0: np.arange(len(x_NP))}
        return self.partition.leaves(x_NP)


class Ensemble:
    """`y_N` holds class indices, or with `n_classes=None` numbers. No weight is changed."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Name the upgrade step: only an old pickle makes an ensemble without arguments."""
        if not args and not kwargs:
            raise UserError(OLD_PICKLE)
        return super().__new__(cls)

    def __init__(
        self,
        network: InContextModel,
        schema: Schema,
        x_NP: Floats,
        y_N: np.ndarray,
        n_classes: int | None,
        n_members: int | str = "auto",
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        if n_members == "auto":
            n_members = automatic_members(len(y_N), int(schema.used.sum()))
        if not isinstance(n_members, int | np.integer) or n_members < 1:
            raise UserError(f"n_estimators is {n_members!r}; give auto, or a number from 1 up")
        self.schema, self.n_classes, self.n_members = schema, n_classes, int(n_members)
        self.scaler = TargetScaler(float(np.median(y_N)), float(np.ptp(y_N)))
        self.y_N = y_N if n_classes else self.scaler.transform(y_N)
        self.columns = np.flatnonzero(schema.used)
        self.guide: Guide | None = None
        self.members: list[Member] = []  # none where there is nothing to learn
        if len(self.columns) and np.ptp(self.y_N):
            self._fit_members(x_NP, self.n_members, np.random.default_rng(seed))
        self.rows = {
            (number, leaf): thinned(rows, self.y_N)
            for number, member in enumerate(self.members)
            for leaf, rows in member.leaves(self.x_NP).items()
        }
        self.device, weight = choose_device(device), next(network.parameters())
        self.dtype = dtype = torch.float64 if len(y_N) <= DOUBLE_ROWS else torch.float32
        ready = (weight.device, weight.dtype) == (self.device, dtype)
        self.network = network if ready else copy.deepcopy(network).to(self.device, dtype)
        self.contexts: dict[Place, Any] = {}
        self.cached_bytes = 0
        for place in self.rows:
            if self.cached_bytes < CACHE_BYTES and not self._is_pure(place):
                self._context(place)
        self.chunk_rows = CHUNK_CELLS // (x_NP.shape[1] + (n_classes or 0))
        if self.cached_bytes < CACHE_BYTES:  # otherwise each chunk pays for contexts again
            self.chunk_rows = min(self.chunk_rows, CHUNK_ROWS)

    def _fit_members(self, x_NP: Floats, count: int, rng: np.random.Generator) -> None:
        """Narrow a wide table, give a large one its guide, and choose each member's view of it."""
        large, nominal = len(x_NP) > WHOLE_ROWS, self.schema.nominal
        y_NK = partition.outputs_of(self.y_N, self.n_classes, rng)
        if len(self.columns) > (most := LEAF_COLUMNS if large else WHOLE_COLUMNS):
            self.columns = partition.strongest_columns(x_NP, nominal, y_NK, self.columns, most)
        self.x_NP, nominal = x_NP[:, self.columns], nominal[self.columns]
        if large:
            self.guide, classify = Guide(), self.n_classes is not None
            guide_NK = self.guide.fit_transform(self.x_NP, self.y_N, nominal, classify, rng)
            self.x_NP = np.hstack([self.x_NP, guide_NK])
            nominal = np.pad(nominal, (0, guide_NK.shape[1]))
        for number in range(count):
            view = View.fit(self.x_NP, nominal, number, rng)
            leaves = Partition(self.x_NP, nominal, y_NK, rng) if large else None
            self.members.append(Member(view, leaves))

    def _inputs(self, x_QP: Floats) -> Floats:
        x_QP = x_QP[:, self.columns]
        return np.hstack([x_QP, self.guide.transform(x_QP)]) if self.guide else x_QP

    def probabilities(self, x_QP: Floats) -> Floats:
        """[Q, K], for encoded rows."""
        shares_K = np.bincount(self.y_N) / len(self.y_N)
        if not self.members:
            return np.tile(shares_K, (len(x_QP), 1))
        x_QP, total_QK = self._inputs(x_QP), np.zeros((len(x_QP), len(shares_K)))
        for place, queries, prediction in self._predictions(x_QP):
            classes = np.unique(self.y_N[self.rows[place]])
            # A leaf gives the classes that it lacks what one more row of the table would.
            spare = 0 if len(classes) == len(shares_K) else 1 / (len(self.rows[place]) + 1)
            own_QK = np.ones((1, 1))
            if isinstance(prediction, ClassPrediction):
                own_QK = prediction.logits_BQK[0].double().softmax(-1).cpu().numpy()
            total_QK[np.ix_(queries, classes)] += (1 - spare) * own_QK
            total_QK[queries] += spare * shares_K
        mean_QK = total_QK / len(self.members)
        return self.guide.blend_probabilities(mean_QK, x_QP) if self.guide else mean_QK

    def mixture(self, x_QP: Floats) -> Mixture:
        """All members' components as one distribution for each encoded row."""
        parts: dict[int, Tensor] = {}
        x_QP = self._inputs(x_QP)
        for (number, _), queries, prediction in self._predictions(x_QP):
            assert isinstance(prediction, Mixture)
            centre, unit = prediction.loc_B1.double(), prediction.scale_B1.double()
            means_BQM = centre + unit * prediction.means_BQM.double()
            part = [prediction.log_weights_BQM, means_BQM, unit * prediction.stds_BQM.double()]
            if number not in parts:
                parts[number] = torch.empty(3, len(x_QP), means_BQM.shape[-1], dtype=torch.float64)
            parts[number][:, queries] = torch.cat(part).cpu()
        if not parts:  # no column to learn from: the target's own histogram
            slices = np.array_split(np.sort(self.y_N), min(len(self.y_N), 20))
            moments = [(np.log(len(values)), values.mean(), values.std()) for values in slices]
            parts[0] = torch.tensor(moments).T[:, None].expand(-1, len(x_QP), -1)
        logits_BQM, means_BQM, stds_BQM = torch.cat(list(parts.values()), -1).split(1)
        if self.guide:
            own_Q = (logits_BQM.softmax(-1) * means_BQM).sum(-1)[0].numpy()
            means_BQM = means_BQM + torch.tensor(self.guide.shift_of_mean(own_Q, x_QP))[:, None]
        loc_B1, scale_B1 = torch.tensor(np.reshape([self.scaler.loc, self.scaler.scale], (2, 1, 1)))
        stds_BQM = stds_BQM.clamp(min=MIN_SCALE)
        return Mixture(logits_BQM.log_softmax(-1), means_BQM, stds_BQM, loc_B1, scale_B1)

    @torch.inference_mode()
    def embeddings(self, x_QP: Floats) -> Floats:
        """The first member's row tokens. One context serves all rows, so that they compare."""
        if not self.members:
            return np.zeros((len(x_QP), 1))
        view, rows = self.members[0].view, thinned(np.arange(len(self.y_N)), self.y_N)
        context = self._encode(view, rows) if len(self.y_N) > WHOLE_ROWS else self._context((0, 0))
        chunks = self._chunks(np.arange(len(x_QP)), view, len(rows))
        x_QP = view(self._inputs(x_QP))
        tokens = [self.network.embed(context, self._batch(x_QP[c])) for c in chunks]
        return torch.cat(tokens, 1)[0].cpu().numpy()

    @torch.inference_mode()
    def _predictions(
        self, x_QP: Floats
    ) -> Iterator[tuple[Place, np.ndarray, ClassPrediction | Mixture | None]]:
        """What each context says about the rows that fall in it. One with one class says None."""
        for number, member in enumerate(self.members):
            for leaf, queries in member.leaves(x_QP).items():
                if self._is_pure(place := (number, leaf)):
                    yield place, queries, None
                    continue
                context = self._context(place)
                for chunk in self._chunks(queries, member.view, len(self.rows[place])):
                    x_BQP = self._batch(member.view(x_QP[chunk]))
                    yield place, chunk, self.network.decode(context, x_BQP)

    def _chunks(self, queries: np.ndarray, view: View, n_context: int) -> list[np.ndarray]:
        n_outputs = min(self.n_classes or 2, n_context)
        row_cells = n_context + FEATURES * len(view.columns) + 32 * n_outputs
        return np.array_split(queries, 1 + len(queries) * row_cells // DECODE_CELLS)

    def _is_pure(self, place: Place) -> bool:
        return self.n_classes is not None and np.ptp(self.y_N[self.rows[place]]) == 0

    def _context(self, place: Place) -> Any:
        if place in self.contexts:
            return self.contexts[place]
        context = self._encode(self.members[place[0]].view, self.rows[place])
        if self.cached_bytes < CACHE_BYTES:
            self.contexts[place] = context
            self.cached_bytes += bytes_of(context)
        return context

    @torch.inference_mode()
    def _encode(self, view: View, rows: np.ndarray) -> Any:
        y_C, n_classes = self.y_N[rows], None
        if self.n_classes is not None:
            classes, y_C = np.unique(y_C, return_inverse=True)
            n_classes = len(classes)
        x_BCP, nominal_BP = self._batch(view(self.x_NP[rows])), self._batch(view.nominal)
        return self.network.encode(Context(x_BCP, self._batch(y_C), nominal_BP, n_classes))

    def _batch(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)[None]


def bytes_of(value: object) -> int:
    """Return the size of the tensors in a cache."""
    if isinstance(value, Tensor):
        return value.nbytes
    if is_dataclass(value):
        value = list(vars(value).values())
    return sum(map(bytes_of, value)) if isinstance(value, list | tuple) else 0
