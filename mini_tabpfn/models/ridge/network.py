"""The network: cell -> column -> row -> in-context layers -> head.

`encode` reads the labelled context once and keeps what each layer learned. `decode` runs query
rows through the same layers against that memory. Query rows therefore cannot affect the context
or each other, and no method has a place for their labels.

Shape letters: B episodes, C context rows, Q query rows, P columns, K outputs.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import Prediction
from mini_tabpfn.models.ridge.attention_layer import AttentionLayer
from mini_tabpfn.models.ridge.blocks import full_precision
from mini_tabpfn.models.ridge.cells import CellEncoder
from mini_tabpfn.models.ridge.column_layer import ColumnLayer
from mini_tabpfn.models.ridge.columns import ColumnEmbedding
from mini_tabpfn.models.ridge.head import Head
from mini_tabpfn.models.ridge.ridge_layer import RidgeLayer
from mini_tabpfn.models.ridge.rows import Rows, spread_of
from mini_tabpfn.models.ridge.targets import Targets

Layer = ColumnLayer | RidgeLayer | AttentionLayer


@dataclass(frozen=True, eq=False)
class RidgeCache:
    """All that the network keeps of the labelled rows."""

    cells: CellEncoder
    targets: Targets
    memories: list[Any]  # one for each layer, of that layer's own type
    spread_B1K: Tensor  # of the context rows' last estimate, which left each row's label out


class RidgeNetwork(InContextModel):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_columns = ColumnEmbedding(config.width)
        self.stack = [_layer(config, index) for index in range(len(config.layers))]
        self.layers = nn.ModuleList(self.stack)  # the same layers, where torch looks for weights
        self.head = Head(config.width)

    def encode(self, context: Context) -> RidgeCache:
        x_BCP, nominal = context.x_BCP, context.nominal_BP
        dtype = self.head.classes.weight.dtype
        cells, cells_BCPF = CellEncoder.fit(x_BCP, nominal, dtype)
        targets = Targets.fit(context.y_BC, context.n_classes, dtype)
        with _precision(self.embed_columns, x_BCP):
            columns = self.embed_columns(cells_BCPF, nominal, targets)
        rows = Rows.blank(cells_BCPF, targets, self.config.width // 2)
        memories = []
        for layer in self.stack:
            with _precision(layer, x_BCP):
                memory, columns, rows = layer.encode(columns, rows, targets)
            memories.append(memory)
        return RidgeCache(
            cells, targets, memories, spread_of(targets.values_BCK - rows.estimate_BNK)
        )

    def decode(self, cache: RidgeCache, x_BQP: Tensor) -> Prediction:
        return self.head(self._query_rows(cache, x_BQP), cache.targets, cache.spread_B1K)

    def embed(self, cache: RidgeCache, x_BQP: Tensor) -> Tensor:
        """The row tokens that the head reads, [B, Q, K x width / 2]."""
        return self._query_rows(cache, x_BQP).tokens_BNKV.flatten(2)

    def _query_rows(self, cache: RidgeCache, x_BQP: Tensor) -> Rows:
        rows = Rows.blank(cache.cells(x_BQP), cache.targets, self.config.width // 2)
        for layer, memory in zip(self.stack, cache.memories, strict=True):
            with _precision(layer, x_BQP):
                rows = layer.decode(memory, rows, cache.targets)
        return rows


def _precision(stage: nn.Module, x: Tensor) -> AbstractContextManager[Any]:
    """Under mixed precision, the ridge solves and the weights that they use stay in float32."""
    exact = isinstance(stage, RidgeLayer | ColumnEmbedding)
    return full_precision(x) if exact else nullcontext()


def _layer(config: ModelConfig, index: int) -> Layer:
    kind, before, after = config.layers[index], config.layers[:index], config.layers[index + 1 :]
    if kind == "column":
        return ColumnLayer(config.width, first=not before)
    if kind == "ridge":
        return RidgeLayer(config, first=kind not in before, last=kind not in after)
    return AttentionLayer(config.width, last=not after)
