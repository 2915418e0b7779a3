"""Context labels as K centred outputs, so that one network serves every kind of task.

Classes become one-hot outputs, which all layers treat alike: any number of classes works, in any
order. A numeric target becomes two outputs, its z-score and its rank as a normal score; the
second shows the structure that a long tail hides from the first.

Shape letters: B episodes, C context rows, K outputs.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.special import ndtri

OUTPUT_FACTS = 6


@dataclass(frozen=True, eq=False)
class Targets:
    values_BCK: Tensor
    n_classes: int | None
    centre_B1K: Tensor  # an output in its own units is `centre + unit * value`
    unit_B11: Tensor
    facts_B1KE: Tensor  # what a layer may know about each output

    @classmethod
    def fit(cls, y_BC: Tensor, n_classes: int | None, dtype: torch.dtype) -> Self:
        n_context = y_BC.shape[1]
        if n_classes is None:
            values_BCK, centre_B1K, unit_B11 = _numeric_outputs(y_BC.double())
            values_BCK = values_BCK.to(dtype)
            shape_B1K = (values_BCK**3).mean(1, keepdim=True).asinh() / 2
            role_K = torch.tensor([1.0, -1.0]).to(values_BCK)
        else:
            one_hot_BCK = one_hot(y_BC.long(), n_classes).to(dtype)
            centre_B1K = one_hot_BCK.mean(1, keepdim=True)
            unit_B11 = (1.001 - centre_B1K.square().sum(-1, keepdim=True)).sqrt()
            values_BCK = (one_hot_BCK - centre_B1K) / unit_B11
            shape_B1K = (centre_B1K * n_classes + 1 / n_context).log() / 2
            role_K = values_BCK.new_zeros(n_classes)
        is_class = n_classes is not None
        facts = [
            shape_B1K * is_class,
            shape_B1K * (not is_class),
            role_K.expand_as(shape_B1K),
            torch.full_like(shape_B1K, 2.0 * is_class - 1),
            torch.full_like(shape_B1K, math.log(values_BCK.shape[-1] / 2)),
            torch.full_like(shape_B1K, math.log(n_context / 150)),
        ]
        return cls(values_BCK, n_classes, centre_B1K, unit_B11, torch.stack(facts, -1))

    def shares(self, values_BNK: Tensor) -> Tensor:
        """Class outputs on the scale of probabilities."""
        return self.centre_B1K + self.unit_B11 * values_BNK

    def doubt(self, estimate_BNK: Tensor) -> Tensor:
        """The log of how much a row's label is likely to vary, given its estimate: [B, N, 1]."""
        if self.n_classes is None:  # a skewed target varies most on the side of its tail
            skew_B11 = self.facts_B1KE[:, :, :1, 1]
            return skew_B11 * estimate_BNK[..., 1:]
        purity_BN1 = self.shares(estimate_BNK).clamp(0, 1).square().sum(-1, keepdim=True)
        return ((1 - purity_BN1).clamp(min=0) + 0.03).log() + 1


def _numeric_outputs(y_BC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    sorted_BC = y_BC.sort().values
    # Measured from the least value in units of the range, a constant stays exactly constant and
    # no square overflows.
    range_B1 = sorted_BC[:, -1:] - sorted_BC[:, :1]
    share_BC = (y_BC - sorted_BC[:, :1]) / torch.where(range_B1 > 0, range_B1, 1.0)
    y_BC = y_BC.contiguous()
    twice_BC = torch.searchsorted(sorted_BC, y_BC) + torch.searchsorted(sorted_BC, y_BC, right=True)
    both_BCK = torch.stack([share_BC, ndtri(twice_BC.double() / (2 * y_BC.shape[1]))], -1)
    spread_B1K, mean_B1K = torch.std_mean(both_BCK, 1, correction=0, keepdim=True)
    centre_B11 = (sorted_BC[:, :1] + range_B1 * mean_B1K[..., 0])[..., None]
    unit_B11 = range_B1[..., None] * spread_B1K[..., :1]
    return (both_BCK - mean_B1K) / spread_B1K.clamp(min=1e-9), centre_B11, unit_B11
