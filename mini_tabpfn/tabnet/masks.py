"""Sparsemax and 1.5-entmax without a sort.

Both are m = relu(z / p - t) ** p, with p = 1 or 2, and the threshold t at which m sums to one. The
p-norm of relu(z / p - t) is convex and nearly linear in t. So Newton's method, started from below,
finds t in a few passes, for every row and member at once.

With s = m ** (1 - 1 / p) where m > 0, and s = 0 elsewhere, the Jacobian is diag(s) - s s' / sum(s).
"""

from typing import Any

import torch
from torch import Tensor

POWER_OF = {"sparsemax": 1, "entmax": 2}
TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-13}  # of the sum, before it is normalised


def sparse_mask(logits_MGN: Tensor, kind: str) -> Tensor:
    """Return weights that sum to one along dimension 1, and are exactly zero for low logits."""
    return _SparseMask.apply(logits_MGN, POWER_OF[kind])


class _SparseMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits_MGN: Tensor, power: int) -> Tensor:
        n_groups = logits_MGN.shape[1]
        z_MGN = (logits_MGN - logits_MGN.amax(1, keepdim=True)).div_(power)
        # Two lower bounds on the threshold: no weight exceeds one, and the mean weight is 1 / G.
        start_M1N = (z_MGN.mean(1, keepdim=True) - n_groups ** (-1 / power)).clamp_(min=-1)
        excess_MGN = z_MGN.sub_(start_M1N).relu_()
        tolerance, one = TOLERANCE[z_MGN.dtype], z_MGN.new_ones(())
        for _ in range(n_groups + 8):  # a bound for NaN; real logits need about five passes
            slope_MGN = excess_MGN.sign() if power == 1 else excess_MGN
            mask_MGN = excess_MGN if power == 1 else excess_MGN * excess_MGN
            total_M1N = mask_MGN.sum(1, keepdim=True)
            slopes_M1N = slope_MGN.sum(1, keepdim=True)
            if total_M1N.max().item() < 1 + tolerance:
                break
            surplus_M1N = total_M1N - (one if power == 1 else total_M1N.sqrt())
            excess_MGN = excess_MGN.sub(surplus_M1N.div_(slopes_M1N)).relu_()
        ctx.save_for_backward(slope_MGN, slopes_M1N)
        return mask_MGN.div_(total_M1N)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        slope_MGN, slopes_M1N = ctx.saved_tensors
        scaled_MGN = gradients[0] * slope_MGN
        mean_M1N = scaled_MGN.sum(1, keepdim=True) / slopes_M1N
        return scaled_MGN.addcmul_(slope_MGN, mean_M1N, value=-1), None
