"""Learned features: each numeric column's scores take in a share of the other columns' scores.

A weight for each feature can only stretch the axes. Many tables vary along a difference or a sum
of columns, so every pair of columns gets a small network of its own, which reads how the marginal
likelihood would change if the two were mixed. The next layers see the mixed cells.

Shape letters: B episodes, N rows, C context rows, P columns, F features of a cell, Z scores (the
z-score and the normal score), W width, H hidden units.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from mini_tabpfn.models.ridge.blocks import normed, soft_clip, stack, zero_linear
from mini_tabpfn.models.ridge.cells import SCORES
from mini_tabpfn.models.ridge.rows import Rows

START_GAIN = 0.5  # how far an untrained network follows the gradient
RIDGE = 0.1  # on the columns' covariance, which collinear columns make singular


@dataclass(frozen=True, eq=False)
class PairFindings:
    """From the smooth term's marginal likelihood."""

    gradient_BZPP: Tensor  # by the entries of the metric
    strength_BZP: Tensor  # a score's fit plus its cost
    roots_BZP: Tensor  # of the scores' weights in that metric


def scores_of(cells_BNPF: Tensor) -> Tensor:
    """[B, Z, N, P]."""
    return cells_BNPF[..., :SCORES].permute(0, 3, 1, 2).contiguous()


def mixed(rows: Rows, mix_BZPP: Tensor | None) -> Rows:
    if mix_BZPP is None:
        return rows
    scores_BNPZ = (scores_of(rows.cells_BNPF) @ mix_BZPP).permute(0, 2, 3, 1)
    return replace(rows, cells_BNPF=torch.cat([scores_BNPZ, rows.cells_BNPF[..., SCORES:]], -1))


class Mixing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.read_pair = nn.Linear(5, width // 4)
        self.read_columns = nn.Linear(width, 2 * (width // 4))
        self.gains = zero_linear(width // 4, 3)

    def forward(self, pairs: PairFindings, cells_BCPF: Tensor, columns_BPW: Tensor) -> Tensor:
        """[B, Z, from column, to column]. Every score keeps its variance."""
        scores_BZCP = scores_of(cells_BCPF)
        covariance_BZPP = scores_BZCP.mT @ scores_BZCP / scores_BZCP.shape[2]
        variance_BZ1P = covariance_BZPP.diagonal(dim1=2, dim2=3)[:, :, None]
        same_PP = torch.eye(cells_BCPF.shape[2]).to(cells_BCPF)
        # Column j of this is what is left of score j once the others have predicted it.
        unique_BZPP = torch.linalg.inv_ex(covariance_BZPP + RIDGE * same_PP).inverse
        unique_BZPP = unique_BZPP / unique_BZPP.diagonal(dim1=2, dim2=3)[:, :, None]

        gradient_BZPP, roots_BZP1 = pairs.gradient_BZPP, pairs.roots_BZP[..., None]
        strength_BZPP = pairs.strength_BZP[..., None] + pairs.strength_BZP[:, :, None] + 0.3
        # A step on the weighted scores, so its size goes by the weight of the one that is added.
        rate_BZPP = roots_BZP1.square() / strength_BZPP
        plain_BZPP = soft_clip(rate_BZPP * gradient_BZPP, 1)
        whitened_BZPP = soft_clip(rate_BZPP * (unique_BZPP.mT @ gradient_BZPP @ unique_BZPP), 1)
        weighted_BZPP = 3 * gradient_BZPP * roots_BZP1 * roots_BZP1.mT
        evidence = [
            (weighted_BZPP.square() / strength_BZPP).log1p(),
            2 * covariance_BZPP.square(),
            3 * unique_BZPP * unique_BZPP.mT,
            (covariance_BZPP * weighted_BZPP / strength_BZPP).asinh(),
            (3 * plain_BZPP * whitened_BZPP).asinh(),
        ]
        from_B1PH, to_B1PH = self.read_columns(normed(columns_BPW))[:, None].chunk(2, -1)
        ends_B1PPH = from_B1PH[:, :, :, None] + to_B1PH[:, :, None]
        gains = self.gains(silu(self.read_pair(stack(evidence)) + ends_B1PPH)).unbind(-1)
        step_BZPP = (
            (START_GAIN + gains[0]) * plain_BZPP
            + gains[1] * whitened_BZPP
            + gains[2] * 0.3 * unique_BZPP
        )
        # A nominal or constant column has no scores, and gets none.
        mix_BZPP = same_PP + step_BZPP * (1 - same_PP) * (variance_BZ1P > 1e-6)
        mixed_variance_BZ1P = (mix_BZPP * (covariance_BZPP @ mix_BZPP)).sum(2, keepdim=True)
        return mix_BZPP * ((variance_BZ1P + 1e-4) / (mixed_variance_BZ1P.abs() + 1e-4)).sqrt()
