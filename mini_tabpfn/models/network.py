"""The network: cell -> column -> row -> in-context layers -> head.

`encode` reads the labelled context once and keeps what each layer learned. `decode` runs query
rows through the same layers against that memory. Query rows therefore cannot affect the context
or each other, and no method has a place for their labels.

Shape letters: B episodes, C context rows, Q query rows, P columns, K outputs.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.models.attention_layer import AttentionLayer
from mini_tabpfn.models.blocks import full_precision
from mini_tabpfn.models.cells import CellEncoder
from mini_tabpfn.models.column_layer import ColumnLayer
from mini_tabpfn.models.columns import ColumnEmbedding
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.head import Head
from mini_tabpfn.models.predictions import Prediction
from mini_tabpfn.models.ridge_layer import RidgeLayer
from mini_tabpfn.models.rows import Rows, spread_of
from mini_tabpfn.models.targets import Targets

Layer = ColumnLayer | RidgeLayer | AttentionLayer


@dataclass(frozen=True, eq=False)
class Context:
    """All that the network keeps of the labelled rows."""

    cells: CellEncoder
    targets: Targets
    memories: list[Any]  # one for each layer, of that layer's own type
    spread_B1K: Tensor  # of the context rows' last estimate, which left each row's label out


class Network(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_columns = ColumnEmbedding(config.width)
        self.stack = [_layer(config, index) for index in range(len(config.layers))]
        self.layers = nn.ModuleList(self.stack)  # the same layers, where torch looks for weights
        self.head = Head(config.width)

    def forward(
        self,
        x_context: Tensor,
        y_context: Tensor,
        x_query: Tensor,
        context_mask: Tensor | None = None,
        query_mask: Tensor | None = None,
        *,
        n_classes: int | None,
        nominal: Tensor,
    ) -> Prediction:
        """Masks are True at real rows. `n_classes=None` asks for regression."""
        if query_mask is not None:
            x_query = torch.where(query_mask[..., None], x_query, 0)
        if context_mask is None or context_mask.all():
            context = self.encode(x_context, y_context, n_classes=n_classes, nominal=nominal)
            return self.decode(context, x_query)
        # Padding is cut away, episode by episode, so that no statistic below needs a mask.
        parts = [
            self(
                x[None, real], y[None, real], query[None], n_classes=n_classes, nominal=kinds[None]
            )
            for x, y, query, real, kinds in zip(
                x_context, y_context, x_query, context_mask, nominal, strict=True
            )
        ]
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return type(parts[0])(*(torch.cat(tensors) for tensors in fields))

    def predict(self, batch: Batch) -> Prediction:
        return self(
            batch.x_context,
            batch.y_context,
            batch.x_query,
            batch.context_mask,
            batch.query_mask,
            n_classes=batch.n_classes,
            nominal=batch.nominal,
        )

    def encode(
        self, x_BCP: Tensor, y_BC: Tensor, *, n_classes: int | None, nominal: Tensor
    ) -> Context:
        dtype = self.head.classes.weight.dtype
        cells, cells_BCPF = CellEncoder.fit(x_BCP, nominal, dtype)
        targets = Targets.fit(y_BC, n_classes, dtype)
        with _precision(self.embed_columns, x_BCP):
            columns = self.embed_columns(cells_BCPF, nominal, targets)
        rows = Rows.blank(cells_BCPF, targets, self.config.width // 2)
        memories = []
        for layer in self.stack:
            with _precision(layer, x_BCP):
                memory, columns, rows = layer.encode(columns, rows, targets)
            memories.append(memory)
        return Context(cells, targets, memories, spread_of(targets.values_BCK - rows.estimate_BNK))

    def decode(self, context: Context, x_BQP: Tensor) -> Prediction:
        return self.head(self._query_rows(context, x_BQP), context.targets, context.spread_B1K)

    def embed(self, context: Context, x_BQP: Tensor) -> Tensor:
        """The row tokens that the head reads, [B, Q, K x width / 2]."""
        return self._query_rows(context, x_BQP).tokens_BNKV.flatten(2)

    def _query_rows(self, context: Context, x_BQP: Tensor) -> Rows:
        rows = Rows.blank(context.cells(x_BQP), context.targets, self.config.width // 2)
        for layer, memory in zip(self.stack, context.memories, strict=True):
            with _precision(layer, x_BQP):
                rows = layer.decode(memory, rows, context.targets)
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


def build_network(config: ModelConfig, seed: int) -> Network:
    """A new network on the CPU. The global generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(config)
