"""The network: cells and targets -> column tokens -> in-context layers -> head.

`encode` runs the labelled context through the layers once, and caches what each learned. `decode`
runs query rows through the same layers against those caches. Query rows therefore cannot affect
the context or each other, and no method has a place for their labels.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn
from torch.nn.functional import pad

from mini_tabpfn.data.episode import Context
from mini_tabpfn.data.seeds import derive
from mini_tabpfn.models.config import LAYER_KINDS, ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.precision import exact_float32
from mini_tabpfn.models.predictions import Answer, Prediction, concatenate, where
from mini_tabpfn.models.ridge import derived_columns
from mini_tabpfn.models.ridge.blocks import full_precision
from mini_tabpfn.models.ridge.cells import CellEncoder
from mini_tabpfn.models.ridge.columns import ColumnEmbedding, ColumnState
from mini_tabpfn.models.ridge.derived_columns import DerivedColumns, Formulas
from mini_tabpfn.models.ridge.head import Head
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.partition import EXACT_ROWS
from mini_tabpfn.models.ridge.ridge_layer import RidgeLayer
from mini_tabpfn.models.ridge.rows import RowState
from mini_tabpfn.models.ridge.targets import Targets

# A table with this many rows for each column takes a second pass, and each doubling one more. On
# fewer rows the passes fit the kernel to noise.
REPEAT_ROWS_PER_COLUMN = 40
MAX_ERROR_RATIO = 0.985  # derived columns stay if they lower the draft's error at least this far
PROGRESS_ROWS = 5000  # from here on, reading a context takes seconds


class NetworkCache(NamedTuple):
    """All that the network keeps of the labelled rows."""

    derived: DerivedColumns | None
    cell_encoder: CellEncoder
    targets: Targets
    layer_caches: list[tuple[int, Any]]  # each layer's index and cache, in the order that they ran
    rmse_B1K: Tensor  # of the context rows' estimates, each of which left its own label out
    plain: Callable[[], "NetworkCache"] | None = None  # makes the cache without derived columns


class ContextState(NamedTuple):
    """The labelled rows on their way through the layers."""

    cache: NetworkCache
    columns: ColumnState
    rows: RowState


class RidgeNetwork(InContextModel):
    """A stack of the layers that `config.layers` names, between a column embedding and a head."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        # The order of creation decides a seed's weights and the layout of the optimiser's state.
        self.column_embedding = ColumnEmbedding(config.width)
        classes = [resolve_name(LAYER_KINDS[kind]) for kind in config.layers]
        layers = nn.ModuleList(make(config, index) for index, make in enumerate(classes))
        self.layers = cast(list[Layer], layers)
        self.head = Head(config.width)

    def encode(self, context: Context) -> list[NetworkCache]:
        """Return one cache for the batch, or one for each episode if each needs its own layout."""
        n_context = context.y_BC.shape[1]
        may_search = self.config.derive_columns and "ridge" in self.config.layers
        # The search has no weights, and what it adds are ordinary columns, so training skips it.
        searches = may_search and not self.training and n_context >= derived_columns.MIN_ROWS
        parts = context.episodes() if searches or n_context > EXACT_ROWS else [context]
        return [self._encode(part, searches) for part in parts]

    @exact_float32()
    def _encode(self, context: Context, searches: bool) -> NetworkCache:
        """Run the context rows through every layer, and keep what the layers learned."""
        schedule = self._schedule(context)
        if not searches:
            return self._run(self._start(context), schedule).cache
        # The layers up to the first ridge layer make a draft, whose errors suggest new columns.
        n_draft = self.config.layers.index("ridge") + 1
        sample = context.sample(derived_columns.MAX_ROWS)
        state = self._best_draft(sample, context, schedule[:n_draft])
        if sample is not context:
            state, n_draft = self._start(context, state.cache.derived), 0
        cache = self._run(state, schedule[n_draft:]).cache
        plain = functools.cache(lambda: self._encode(context, searches=False))
        return cache._replace(plain=plain) if cache.derived else cache

    def _best_draft(self, sample: Context, context: Context, indices: list[int]) -> ContextState:
        """Run these layers on a sample of the context, with derived columns if they help."""
        first = self._run(self._start(sample), indices)
        if not (formulas := _search(sample, first)):
            return first
        derived = DerivedColumns.fit(formulas, context.x_BCP[0])
        second = self._run(self._start(sample, derived), indices)
        ratio = second.cache.rmse_B1K.norm() / first.cache.rmse_B1K.norm()
        return second if ratio < MAX_ERROR_RATIO else first

    def _start(self, context: Context, derived: DerivedColumns | None = None) -> ContextState:
        """Encode the cells and the targets, and make the first tokens."""
        x_BCP = derived.append_to(context.x_BCP) if derived else context.x_BCP
        nominal_BP = pad(context.nominal_BP, (0, x_BCP.shape[2] - context.x_BCP.shape[2]))
        dtype = next(self.parameters()).dtype
        cell_encoder, cells = CellEncoder.fit(x_BCP, nominal_BP, dtype)
        targets = Targets.fit(context, dtype)
        with full_precision(x_BCP):  # it sets the ARD weights, which the ridge solves use
            columns = self.column_embedding(cells, nominal_BP, targets)
        cache = NetworkCache(derived, cell_encoder, targets, [], targets.rms(targets.y_BCK))
        return ContextState(cache, columns, RowState.initial(cells, targets, self.config.width))

    def _run(self, state: ContextState, indices: list[int]) -> ContextState:
        """Take the context rows through these layers."""
        cache, columns, rows = state
        targets, caches = cache.targets, list(cache.layer_caches)
        for step in _with_progress(range(len(indices)), rows.cells.n_rows):
            layer = self.layers[index := indices[step]]
            # Only the last pass of a repeated layer has to solve the whole context.
            read = cast(RidgeLayer, layer).tune if index in indices[step + 1 :] else layer.encode
            with full_precision(targets.y_BCK) if layer.needs_full_precision else nullcontext():
                layer_cache, columns, rows = read(columns, rows, targets)
            caches.append((index, layer_cache))
        rmse_B1K = targets.rms(targets.y_BCK - rows.estimate_BNK)
        return ContextState(cache._replace(layer_caches=caches, rmse_B1K=rmse_B1K), columns, rows)

    def decode(self, cache: list[NetworkCache], x_BQP: Tensor) -> Prediction:
        """Run query rows through every layer, and return a distribution for each."""

        def predict(own: NetworkCache, x: Tensor) -> Prediction:
            return self.head(self._query_rows(own, x), own.targets, own.rmse_B1K)

        return concatenate(_answers(predict, cache, x_BQP))

    def embed(self, cache: list[NetworkCache], x_BQP: Tensor) -> Tensor:
        """Return the row tokens that the head reads, as [B, Q, K x V]."""
        parts = _answers(lambda own, x: self._query_rows(own, x).tokens_BNKV, cache, x_BQP)
        return torch.cat(parts).flatten(2)

    @exact_float32()
    def context_weights(self, cache: list[NetworkCache], x_BQP: Tensor) -> Tensor:
        """Return the weights that the last ridge layer gives the context rows, as [B, Q, C]."""

        def weights(own: NetworkCache, x: Tensor) -> Tensor:
            for step, (index, layer_cache) in enumerate(own.layer_caches):
                if isinstance(layer := self.layers[index], RidgeLayer) and layer.last:
                    rows = self._query_rows(own._replace(layer_caches=own.layer_caches[:step]), x)
                    return layer.context_weights(layer_cache, rows, own.targets)
            return InContextModel.context_weights(self, cache, x)

        return torch.cat(_answers(weights, cache, x_BQP))

    def _schedule(self, context: Context) -> list[int]:
        """Return the indices of the layers to run, which depend on the size of the table.

        Each pass of the last ridge layer but one is one more step on the kernel's hyperparameters,
        and more rows can support more steps before these overfit. With very many rows the ridge
        layers leave mostly noise, which attention would add to the estimates. A numeric target
        keeps it all the same, since the head needs the neighbours' errors to set its width.

        Training draws both choices at random, so that the network learns to take any. A draw is a
        hash of the task's size, which a resumed run repeats.
        """
        kinds, most, limit = (
            self.config.layers,
            self.config.max_repeats,
            self.config.max_attention_rows,
        )
        n_context, n_columns = context.x_BCP.shape[1:]
        if self.training:
            repeats = 1 + derive("repeats", n_context, n_columns) % most
            attends = limit is None or derive("attention", n_context, n_columns) % 4 > 0
        else:
            doublings = math.log2(n_context / (REPEAT_ROWS_PER_COLUMN * n_columns))
            repeats = min(most, max(1, 2 + math.floor(doublings)))
            attends = limit is None or n_context <= limit or context.n_classes is None
        counts = [int(attends or kind != "attention") for kind in kinds]
        if repeats > 1:
            counts[[i for i, kind in enumerate(kinds) if kind == "ridge"][-2]] = repeats
        return [index for index, count in enumerate(counts) for _ in range(count)]

    @exact_float32()
    def _query_rows(self, cache: NetworkCache, x_BQP: Tensor) -> RowState:
        if cache.derived:
            x_BQP = cache.derived.append_to(x_BQP)
        rows = RowState.initial(cache.cell_encoder(x_BQP), cache.targets, self.config.width)
        for index, layer_cache in cache.layer_caches:
            layer = self.layers[index]
            with full_precision(x_BQP) if layer.needs_full_precision else nullcontext():
                rows = layer.decode(layer_cache, rows, cache.targets)
        return rows


def _answers(
    answer: Callable[[NetworkCache, Tensor], Answer], caches: list[NetworkCache], x_BQP: Tensor
) -> list[Answer]:
    """Answer each cache's queries, and without its derived columns where those would mislead."""
    answers = []
    for cache, x in zip(caches, x_BQP.chunk(len(caches)), strict=True):
        answers.append(answer(cache, x))
        if cache.derived and cache.plain and (misled_Q := cache.derived.mislead(x[0])).any():
            answers[-1] = where(misled_Q, answer(cache.plain(), x), answers[-1])
    return answers


def _search(context: Context, draft: ContextState) -> Formulas | None:
    """Look for columns that explain the draft's errors on one episode."""
    cache, columns, rows = draft
    residual_BCK = (cache.targets.y_BCK - rows.estimate_BNK) * cache.targets.weight_BC1
    scores_CP = rows.cells.unmixed_BNPF[0, :, :, 1]
    importance_P = columns.importance_BPFR[0].sum((1, 2))
    with full_precision(residual_BCK):
        return derived_columns.search(
            context.x_BCP[0], context.nominal_BP[0], scores_CP, importance_P, residual_BCK[0]
        )


def _with_progress(steps: range, n_context: int) -> Iterable[int]:
    """Draw a bar on a terminal while an estimator waits for a large context."""
    is_waiting = torch.is_inference_mode_enabled() and n_context >= PROGRESS_ROWS
    if not (is_waiting and threading.current_thread() is threading.main_thread()):
        return steps
    console = Console(stderr=True)
    what = f"Reading {n_context:,} rows"
    return track(steps, what, console=console, transient=True, disable=not console.is_terminal)
