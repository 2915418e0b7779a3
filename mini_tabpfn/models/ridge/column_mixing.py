"""Learned features: a multiple of each numeric column's scores is added to the other columns'.

ARD weights can only stretch the axes, but many labels depend on a sum or a difference of columns.
If y = f(x1 - x2), for example, the kernel does better on x1 - 0.5 x2 than on x1. So one small
network runs on every pair of columns. It reads how the marginal likelihood would change if the two
were mixed, and chooses the multiple. All later layers see the mixed cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from mini_tabpfn.models.ridge.blocks import TINY, VAR_EPS, normed, soft_clip, stacked, zero_linear

INIT_STEP_SIZE = 0.5  # an untrained network adds at most half of one column to another
COVARIANCE_JITTER = 0.1  # added to the diagonal, since collinear columns have no inverse covariance
DAMPING = 0.3  # keeps the step small between two columns that hardly affect the likelihood
DECORRELATION_GAIN = 0.3  # the one direction that ignores the labels is followed more slowly


class PairStats(NamedTuple):
    """What the marginal likelihood says about the scores in the kernel's smooth term."""

    grad_BZPP: Tensor  # by the entries of G, if the squared distance were (a - b)' G (a - b)
    magnitude_BZP: Tensor  # |data fit| + |complexity|, the scale of a score's gradient
    inv_lengthscales_BZP: Tensor


class ColumnMixing(nn.Module):
    """Chooses the matrices that `Cells.mix` applies."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair_in = nn.Linear(5, width // 4)
        self.columns_in = nn.Linear(width, 2 * (width // 4))
        self.step_sizes = zero_linear(width // 4, 3)

    def forward(self, pairs: PairStats, scores_BZCP: Tensor, column_tokens_BPW: Tensor) -> Tensor:
        """Return identity + step, as [B, Z, from column, to column], scaled to keep each variance.

        The step adds up three directions with learned step sizes: the gradient, the gradient for
        decorrelated columns, and the direction that decorrelates them.
        """
        covariance_BZPP = scores_BZCP.mT @ scores_BZCP / scores_BZCP.shape[2]
        variance_BZ1P = covariance_BZPP.diagonal(dim1=2, dim2=3)[:, :, None]
        identity_PP = torch.eye(scores_BZCP.shape[-1]).to(scores_BZCP)
        # Column j of `partial` turns the scores into score j's residual, regressed on the others.
        precision_BZPP = torch.linalg.inv_ex(covariance_BZPP + COVARIANCE_JITTER * identity_PP)[0]
        partial_BZPP = precision_BZPP / precision_BZPP.diagonal(dim1=2, dim2=3)[:, :, None]

        grad_BZPP, inv_lengthscales_BZP1 = pairs.grad_BZPP, pairs.inv_lengthscales_BZP[..., None]
        magnitude_BZPP = pairs.magnitude_BZP[..., None] + pairs.magnitude_BZP[:, :, None] + DAMPING
        # This is a step on the weighted scores, so it goes by the weight of the added score.
        rate_BZPP = inv_lengthscales_BZP1.square() / magnitude_BZPP
        plain_BZPP = soft_clip(rate_BZPP * grad_BZPP, 1)
        decorrelated_BZPP = soft_clip(rate_BZPP * (partial_BZPP.mT @ grad_BZPP @ partial_BZPP), 1)
        weighted_BZPP = 3 * grad_BZPP * inv_lengthscales_BZP1 * inv_lengthscales_BZP1.mT
        aux_features = [  # none of them changes if a column changes its sign
            (weighted_BZPP.square() / magnitude_BZPP).log1p(),
            2 * covariance_BZPP.square(),
            3 * partial_BZPP * partial_BZPP.mT,  # the squared partial correlation
            (covariance_BZPP * weighted_BZPP / magnitude_BZPP).asinh(),
            (3 * plain_BZPP * decorrelated_BZPP).asinh(),  # whether the two gradients agree
        ]
        from_B1PI, to_B1PI = self.columns_in(normed(column_tokens_BPW))[:, None].chunk(2, -1)
        both_B1PPI = from_B1PI[:, :, :, None] + to_B1PI[:, :, None]
        hidden_BZPPI = silu(self.pair_in(stacked(aux_features)) + both_B1PPI)
        sizes = self.step_sizes(hidden_BZPPI).unbind(-1)
        step_BZPP = (INIT_STEP_SIZE + sizes[0]) * plain_BZPP + sizes[1] * decorrelated_BZPP
        step_BZPP = step_BZPP + sizes[2] * DECORRELATION_GAIN * partial_BZPP
        # A nominal or constant column has no scores, and gets none.
        mix_BZPP = identity_PP + step_BZPP * (1 - identity_PP) * (variance_BZ1P > TINY)
        mixed_var_BZ1P = (mix_BZPP * (covariance_BZPP @ mix_BZPP)).sum(2, keepdim=True).abs()
        return mix_BZPP * ((variance_BZ1P + VAR_EPS) / (mixed_var_BZ1P + VAR_EPS)).sqrt()
