"""Exact comparison of the levels that a nominal cell's 13 one-hot features have no room for.

Think of each such rare level as one more one-hot feature. A column may have thousands of them, so
they are never built: the dot product of two rows' one-hots is simply whether their ids are equal.
The rare levels of a column share one ARD weight, the mean of the weights of its 13 common levels.
In return, whatever is measured on them, such as a gradient, is shared out among those 13.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

NOT_RARE, UNSEEN = 0, 1  # the id of a common level or a missing cell, and of a new level
COLUMNS_AT_ONCE = 4  # each takes a matrix of all pairs of rows


class RareLevels(NamedTuple):
    """The rare levels of some rows, in the G columns that have any."""

    ids_BGN: Tensor  # the levels that the context holds are numbered from 2
    features_BGD: Tensor  # 1/13 at the features of each column's common levels, and 0 elsewhere
    n_ids: int

    def take(self, index_N: Tensor) -> "RareLevels":
        """Return the levels of some of the rows."""
        return self._replace(ids_BGN=self.ids_BGN[..., index_N])

    def weights(self, ard_weights_BRD: Tensor) -> Tensor:
        """Return the weight of each column's rare levels, as [B, R, G]."""
        return ard_weights_BRD @ self.features_BGD.mT

    def sq_norms(self, ard_weights_BRD: Tensor) -> Tensor:
        """Return each row's weighted dot product with itself, as [B, R, N]."""
        return self.weights(ard_weights_BRD) @ (self.ids_BGN != NOT_RARE).to(ard_weights_BRD)

    def gram(self, context: "RareLevels", ard_weights_BRD: Tensor) -> Tensor:
        """Return the sum over columns of weight * [the two ids are equal], as [B, R, N, C]."""
        weights = self.weights(ard_weights_BRD).split(COLUMNS_AT_ONCE, -1)
        products = map(torch.matmul, weights, self._matches(context))
        return sum(products, start=next(products)).unflatten(-1, (self.ids_BGN.shape[-1], -1))

    def sq_dists(self, context: "RareLevels", ard_weights_BRD: Tensor, gram_BRNC: Tensor) -> Tensor:
        """Return |a - b|^2 = |a|^2 - 2 a.b + |b|^2 from the result of `gram`."""
        own_BRN, other_BRC = self.sq_norms(ard_weights_BRD), context.sq_norms(ard_weights_BRD)
        return (own_BRN[..., None] + other_BRC[:, :, None]).sub_(gram_BRNC, alpha=2)

    def quadratic_forms(self, matrices_BRCC: Tensor) -> Tensor:
        """Return the sum of x' M x over a column's one-hots x, shared out as [B, R, D]."""
        forms = [matrices_BRCC.flatten(2) @ matches.mT for matches in self._matches(self)]
        return torch.cat(forms, -1) @ self.features_BGD

    def sums(self, values_BCK: Tensor) -> Tensor:
        """Return the sum of the values over the rows of each level, as [B, G, ids, K]."""
        n_episodes, n_columns, _ = self.ids_BGN.shape
        values_BGCK = values_BCK[:, None] * (self.ids_BGN != NOT_RARE)[..., None]
        sums = values_BCK.new_zeros(n_episodes, n_columns, self.n_ids, values_BCK.shape[-1])
        return sums.scatter_add(2, self.ids_BGN[..., None].expand_as(values_BGCK), values_BGCK)

    def look_up(self, coefficients_BGLK: Tensor) -> Tensor:
        """Return the sum over columns of the coefficient of the row's level, as [B, N, K]."""
        return coefficients_BGLK.take_along_dim(self.ids_BGN[..., None], 2).sum(1)

    def _matches(self, context: "RareLevels") -> Iterator[Tensor]:
        """Yield 1 for each pair of rows with equal ids, a few columns at a time: [B, G, N x C]."""
        own_BGN = self.ids_BGN.to(self.features_BGD)
        other_BGC = context.ids_BGN.to(own_BGN).masked_fill(context.ids_BGN == NOT_RARE, -1)
        parts = own_BGN.split(COLUMNS_AT_ONCE, 1), other_BGC.split(COLUMNS_AT_ONCE, 1)
        for own, other in zip(*parts, strict=True):
            matches = own.new_empty(*own.shape, other.shape[-1])
            yield torch.eq(own[..., None], other[:, :, None], out=matches).flatten(2)
