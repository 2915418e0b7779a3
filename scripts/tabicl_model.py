"""TabICL's architecture with random initial weights, as a model that `mtp` can train.

    pip install tabicl
    PYTHONPATH=scripts mtp train -cd scripts/configs model=tabicl prior=linear_chain

It is tabicl 2.2's own network (Qu et al., 2025, arXiv:2502.05564). That either classifies or
regresses, so two of them here share all weights but the label embeddings and the heads. It takes
the Transformer's scaling and mixture, so that their losses differ only by the architecture.
"""

from typing import Any, Self

import torch
from tabicl._model.tabicl import TabICL
from torch import Tensor

from mini_tabpfn.data.episode import Context
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Prediction
from mini_tabpfn.models.transformer.network import N_OUTPUTS, Scaler, mixture

MAX_CLASSES = 10


class TabICLModel(InContextModel):
    """Takes the arguments of tabicl's `TabICL`. It ignores row weights and nominal flags."""

    def __init__(self, **sizes: Any) -> None:
        super().__init__()
        self.classifier = first = TabICL(max_classes=MAX_CLASSES, **sizes)
        self.regressor = second = TabICL(max_classes=0, num_quantiles=N_OUTPUTS, **sizes)
        second.col_embedder.in_linear = first.col_embedder.in_linear
        second.col_embedder.tf_col = first.col_embedder.tf_col
        second.row_interactor = first.row_interactor
        second.icl_predictor.tf_icl = first.icl_predictor.tf_icl

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode. It has no dropout, and its other mode only adds offloading."""
        return super().train(True)

    def encode(self, context: Context) -> Context:
        """Keep the rows, since tabicl trains on context and queries in one pass."""
        if (context.n_classes or 0) > MAX_CLASSES:
            raise UserError(f"tabicl trains on {MAX_CLASSES} classes at most; choose another prior")
        return context

    def decode(self, cache: Context, x_BQP: Tensor) -> Prediction:
        """Run the network on the context and the queries."""
        like, weight_BC = next(self.parameters()), torch.ones_like(cache.y_BC).double()
        z_BNP = Scaler.fit(cache.x_BCP, weight_BC)(torch.cat([cache.x_BCP, x_BQP], 1)).to(like)
        if cache.n_classes is not None:
            return ClassPrediction(self.classifier(z_BNP, cache.y_BC)[..., : cache.n_classes])
        y_BC1 = cache.y_BC[..., None]
        y_scaler = Scaler.fit(y_BC1, weight_BC)
        return mixture(self.regressor(z_BNP, y_scaler(y_BC1)[..., 0].to(like)), y_scaler)
