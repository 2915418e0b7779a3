"""The network: cells and targets -> column tokens -> in-context layers -> head.

`encode` runs the labelled context through the layers once, and caches what each learned. `decode`
runs query rows through the same layers against those caches. Query rows therefore cannot affect
the context or each other, and no method has a place for their labels.
"""

from contextlib import nullcontext
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from torch import Tensor, nn

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.config import LAYER_KINDS, ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import Prediction
from mini_tabpfn.models.ridge.blocks import full_precision, rms
from mini_tabpfn.models.ridge.cells import CellEncoder
from mini_tabpfn.models.ridge.columns import ColumnEmbedding
from mini_tabpfn.models.ridge.head import Head
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.rows import RowState
from mini_tabpfn.models.ridge.targets import Targets


class NetworkCache(NamedTuple):
    """All that the network keeps of the labelled rows."""

    cell_encoder: CellEncoder
    targets: Targets
    layer_caches: list[Any]
    rmse_B1K: Tensor  # of the context rows' final estimates, each of which left its own label out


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

    def encode(self, context: Context) -> NetworkCache:
        """Run the context rows through every layer, and keep what the layers learned."""
        x_BCP, nominal_BP = context.x_BCP, context.nominal_BP
        dtype = next(self.parameters()).dtype
        cell_encoder, cells_BCPF = CellEncoder.fit(x_BCP, nominal_BP, dtype)
        targets = Targets.fit(context.y_BC, context.n_classes, dtype)
        with full_precision(x_BCP):  # it sets the ARD weights, which the ridge solves use
            columns = self.column_embedding(cells_BCPF, nominal_BP, targets)
        rows = RowState.initial(cells_BCPF, targets, self.config.width)
        caches = []
        for layer in self.layers:
            with full_precision(x_BCP) if layer.needs_full_precision else nullcontext():
                cache, columns, rows = layer.encode(columns, rows, targets)
            caches.append(cache)
        return NetworkCache(cell_encoder, targets, caches, rms(targets.y_BCK - rows.estimate_BNK))

    def decode(self, cache: NetworkCache, x_BQP: Tensor) -> Prediction:
        """Run query rows through every layer, and return a distribution for each."""
        return self.head(self._query_rows(cache, x_BQP), cache.targets, cache.rmse_B1K)

    def embed(self, cache: NetworkCache, x_BQP: Tensor) -> Tensor:
        """Return the row tokens that the head reads, as [B, Q, K x V]."""
        return self._query_rows(cache, x_BQP).tokens_BNKV.flatten(2)

    def _query_rows(self, cache: NetworkCache, x_BQP: Tensor) -> RowState:
        rows = RowState.initial(cache.cell_encoder(x_BQP), cache.targets, self.config.width)
        for layer, layer_cache in zip(self.layers, cache.layer_caches, strict=True):
            with full_precision(x_BQP) if layer.needs_full_precision else nullcontext():
                rows = layer.decode(layer_cache, rows, cache.targets)
        return rows
