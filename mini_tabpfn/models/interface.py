"""What the trainer, the evaluations and the estimators know about a model.

A model reads the labelled context once (`encode`) and answers any number of query rows from what
it kept (`decode`). Neither method has a place for the labels of query rows, so they cannot leak.

Shape letters: B episodes, C context rows, Q query rows, P columns.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from mini_tabpfn.data.episode import Batch, Context
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.predictions import Prediction, concatenate


class InContextModel(nn.Module, ABC):
    """A network that learns a task from labelled rows, without changing a weight.

    A subclass implements `encode` and `decode`. Neither is given a padded context row, unless the
    subclass sets `masks_padding`. Such a row then holds zeros, and its `Context.weight_BC` is 0.
    """

    masks_padding = False

    @abstractmethod
    def encode(self, context: Context) -> Any:
        """Read the labelled rows, and return a cache of all that `decode` needs from them."""

    @abstractmethod
    def decode(self, cache: Any, x_BQP: Tensor) -> Prediction:
        """Predict query rows from the cache. No row may affect the answer to another."""

    def embed(self, cache: Any, x_BQP: Tensor) -> Tensor:
        """Return a vector for each query row, as [B, Q, width]. A model need not offer this."""
        raise UserError(f"{type(self).__name__} gives no row embeddings; use another model")

    def context_weights(self, cache: Any, x_BQP: Tensor) -> Tensor:
        """Return each context row's weight in each answer, as [B, Q, C]. This too is optional."""
        raise UserError(
            "this network gives no weights of rows; use a transformer, or one with a ridge layer"
        )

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
        """Encode the context and decode the queries in one pass.

        Parameters
        ----------
        x_context, y_context : Tensor
            The labelled rows, as [B, C, P] and [B, C].
        x_query : Tensor
            The rows to predict, as [B, Q, P].
        context_mask, query_mask : Tensor, optional
            True at real rows and False at padding, as [B, C] and [B, Q].
        n_classes : int or None
            None asks for regression.
        nominal : Tensor
            True for the columns that hold level codes, as [B, P].

        Returns
        -------
        Prediction
            A distribution for each query row.
        """
        if query_mask is not None:
            x_query = torch.where(query_mask[..., None], x_query, 0)
        if context_mask is None or context_mask.all():
            cache = self.encode(Context(x_context, y_context, nominal, n_classes))
            return self.decode(cache, x_query)
        if self.masks_padding:
            x_context = torch.where(context_mask[..., None], x_context, 0)
            y_context = torch.where(context_mask, y_context, 0)
            context = Context(x_context, y_context, nominal, n_classes, context_mask.double())
            return self.decode(self.encode(context), x_query)
        # Padding is cut away, episode by episode, so that no statistic of a model needs a mask.
        parts = [
            self(
                x[None, real], y[None, real], query[None], n_classes=n_classes, nominal=kinds[None]
            )
            for x, y, query, real, kinds in zip(
                x_context, y_context, x_query, context_mask, nominal, strict=True
            )
        ]
        return concatenate(parts)

    def predict(self, batch: Batch) -> Prediction:
        """Run `forward` on a batch, whose query labels stay behind."""
        rows = batch.x_context, batch.y_context, batch.x_query
        masks = batch.context_mask, batch.query_mask
        return self(*rows, *masks, n_classes=batch.n_classes, nominal=batch.nominal)
