"""Context labels as K centred outputs, so that one network serves every kind of task.

Classes become one-hot outputs, which all layers treat alike: any number of classes works, in any
order. A numeric target becomes two outputs, its z-score and its rank as a normal score. The
second shows the structure that a long tail hides from the first.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.special import ndtri

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.ridge.blocks import VAR_EPS

N_OUTPUT_AUX = 6  # auxiliary features of each output
GINI_EPS = 0.001  # keeps the scale above zero when the context holds only one class
MIN_LABEL_VAR = 0.03  # no estimate, however confident, makes a label's variance zero
MIN_STD = 1e-9  # a constant target is divided by this, and stays zero


class Targets(NamedTuple):
    """The context's labels as standardised outputs."""

    y_BCK: Tensor
    n_classes: int | None
    loc_B1K: Tensor  # a one-hot label, or the numeric target, is `loc + scale * y`
    scale_B11: Tensor
    aux_features_B1KE: Tensor  # what a layer may know about each output
    weight_BC1: Tensor  # how much each row counts; their mean is 1

    @classmethod
    def fit(cls, context: Context, dtype: torch.dtype) -> Self:
        """Standardise the labels.

        For classes with frequencies p, y = (one-hot - p) / sqrt(1 - sum(p^2)), so that the
        variances of the outputs add up to 1. Each of a number's two outputs has variance 1.
        """
        y_BC, n_classes, n_context = context.y_BC, context.n_classes, context.y_BC.shape[1]
        weight_BC = torch.ones_like(y_BC) if context.weight_BC is None else context.weight_BC
        weight_BC1 = (weight_BC / weight_BC.double().mean(1, keepdim=True))[..., None]
        if n_classes is None:
            y_BCK, loc_B1K, scale_B11 = _numeric_outputs(y_BC.double(), weight_BC1)
            y_BCK = y_BCK.to(dtype)
            imbalance_B1K = (y_BCK**3 * weight_BC1.to(dtype)).mean(1, keepdim=True).asinh() / 2
            role_K = torch.tensor([1.0, -1.0]).to(y_BCK)
        else:
            one_hot_BCK = one_hot(y_BC.long(), n_classes).to(dtype)
            loc_B1K = (one_hot_BCK * weight_BC1.to(dtype)).mean(1, keepdim=True)
            scale_B11 = (1 + GINI_EPS - loc_B1K.square().sum(-1, keepdim=True)).sqrt()
            y_BCK = (one_hot_BCK - loc_B1K) / scale_B11
            imbalance_B1K = (loc_B1K * n_classes + 1 / n_context).log() / 2
            role_K = y_BCK.new_zeros(n_classes)
        is_class = n_classes is not None
        aux_features = [
            imbalance_B1K * is_class,  # how common the class is
            imbalance_B1K * (not is_class),  # the skewness of a numeric output
            role_K.expand_as(imbalance_B1K),  # z-score, normal score or class
            torch.full_like(imbalance_B1K, 2.0 * is_class - 1),
            torch.full_like(imbalance_B1K, math.log(y_BCK.shape[-1] / 2)),
            torch.full_like(imbalance_B1K, math.log(n_context / 150)),
        ]
        return cls(
            y_BCK,
            n_classes,
            loc_B1K,
            scale_B11,
            torch.stack(aux_features, -1),
            weight_BC1.to(dtype),
        )

    def mean(self, values_BCK: Tensor) -> Tensor:
        """Return the weighted mean over the context rows, as [B, 1, K]."""
        return (values_BCK * self.weight_BC1).mean(1, keepdim=True)

    def rms(self, values_BCK: Tensor) -> Tensor:
        """Return the weighted root mean square over the context rows, as [B, 1, K]."""
        return (self.mean(values_BCK.square()) + VAR_EPS).sqrt()

    def probs(self, outputs_BNK: Tensor) -> Tensor:
        """Put class outputs on the scale of probabilities. They may fall outside 0 to 1."""
        return self.loc_B1K + self.scale_B11 * outputs_BNK

    def log_label_var(self, estimate_BNK: Tensor) -> Tensor:
        """Guess the log variance of a row's label from its estimate, up to a constant: [B, N, 1].

        For classes it is the log of the Gini impurity, 1 - sum(p^2). A skewed number varies most
        on the side of its tail, so there it is the skewness times the estimated normal score.
        """
        if self.n_classes is None:
            skew_B11 = self.aux_features_B1KE[:, :, :1, 1]
            return skew_B11 * estimate_BNK[..., 1:]
        purity_BN1 = self.probs(estimate_BNK).clamp(0, 1).square().sum(-1, keepdim=True)
        return ((1 - purity_BN1).clamp(min=0) + MIN_LABEL_VAR).log() + 1  # + 1 centres it near 0


def _numeric_outputs(y_BC: Tensor, weight_BC1: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the z-scores and normal scores, and the target's mean and standard deviation."""
    sorted_BC, y_BC = y_BC.sort().values, y_BC.contiguous()
    # Measured from the minimum in units of the range, a constant stays exactly constant and no
    # square overflows.
    range_B1 = sorted_BC[:, -1:] - sorted_BC[:, :1]
    relative_BC = (y_BC - sorted_BC[:, :1]) / torch.where(range_B1 > 0, range_B1, 1.0)
    below_BC = torch.searchsorted(sorted_BC, y_BC)
    rank_BC = (below_BC + torch.searchsorted(sorted_BC, y_BC, right=True)).double() / 2
    both_BCK = torch.stack([relative_BC, ndtri(rank_BC / y_BC.shape[1])], -1)
    mean_B1K = (both_BCK * weight_BC1).mean(1, keepdim=True)
    std_B1K = ((both_BCK - mean_B1K).square() * weight_BC1).mean(1, keepdim=True).sqrt()
    loc_B11 = (sorted_BC[:, :1] + range_B1 * mean_B1K[..., 0])[..., None]
    scale_B11 = range_B1[..., None] * std_B1K[..., :1]
    return (both_BCK - mean_B1K) / std_B1K.clamp(min=MIN_STD), loc_B11, scale_B11
