"""The kernel of a ridge layer, and its exact solve.

    k(a, b) = sum over two terms of height(a) height(b) matern(|point(a) - point(b)|)
              + curves(a) . curves(b)

Each Matern 5/2 term has a metric of its own. One is broad and smooth. The other is local and
tree-like, and is tall only where rows are hard to predict. The dot product adds one curve for
each column. The backward passes are written out, since autograd's take several times as long.

Shape letters: B episodes, T terms, N rows, C context rows, D coordinates of a row, K outputs.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

TERMS = 2


@dataclass(frozen=True, eq=False)
class Embedding:
    """Rows as the kernel sees them."""

    points_BTND: Tensor
    log_heights_BTN: Tensor
    curves_BND: Tensor

    def own_variance(self) -> Tensor:
        """k(a, a), as [B, N, 1]."""
        heights_BN = (2 * self.log_heights_BTN).exp().sum(1)
        return (heights_BN + self.curves_BND.square().sum(-1))[..., None]


def squared_distances(a_ND: Tensor, b_CD: Tensor) -> Tensor:
    lengths_NC = a_ND.square().sum(-1)[..., None] + b_CD.square().sum(-1)[..., None, :]
    return torch.add(lengths_NC, a_ND @ b_CD.mT, alpha=-2)


def _pull(weights_NC: Tensor, a_ND: Tensor, b_CD: Tensor) -> Tensor:
    """For each row i, the sum over rows j of weight_ij (b_j - a_i)."""
    return (weights_NC @ b_CD).addcmul_(weights_NC.sum(-1, keepdim=True), a_ND, value=-1)


class Matern(torch.autograd.Function):
    """The terms' sum. Also, for reading only: each term, its slope -3 k'(d) / d, and d squared."""

    @staticmethod
    def forward(
        ctx: Any, a_BTND: Tensor, b_BTCD: Tensor, log_a_BTN: Tensor, log_b_BTC: Tensor
    ) -> tuple[Tensor, ...]:
        squares_BTNC = squared_distances(a_BTND, b_BTCD).clamp_(min=0)
        distances_BTNC = squares_BTNC.sqrt()
        decay_BTNC = (log_a_BTN[..., None] - distances_BTNC).add_(log_b_BTC[:, :, None]).exp_()
        slopes_BTNC = distances_BTNC.add_(1).mul_(decay_BTNC)
        terms_BTNC = torch.addcmul(slopes_BTNC, squares_BTNC, decay_BTNC, value=1 / 3)
        ctx.symmetric = a_BTND is b_BTCD
        ctx.save_for_backward(a_BTND, b_BTCD, terms_BTNC, slopes_BTNC)
        ctx.mark_non_differentiable(terms_BTNC, slopes_BTNC, squares_BTNC)
        ctx.set_materialize_grads(False)
        return terms_BTNC[:, 0] + terms_BTNC[:, 1], terms_BTNC, slopes_BTNC, squares_BTNC

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        a_BTND, b_BTCD, terms_BTNC, slopes_BTNC = ctx.saved_tensors
        d_terms_BTNC = grads[0][:, None] * terms_BTNC
        weights_BTNC = grads[0][:, None] / 3 * slopes_BTNC
        d_a_BTND, d_log_a_BTN = _pull(weights_BTNC, a_BTND, b_BTCD), d_terms_BTNC.sum(-1)
        if ctx.symmetric:  # and so is the gradient, which comes from `Solve`
            return d_a_BTND, d_a_BTND, d_log_a_BTN, d_log_a_BTN
        return d_a_BTND, _pull(weights_BTNC.mT, b_BTCD, a_BTND), d_log_a_BTN, d_terms_BTNC.sum(-2)


def matern(a: Embedding, b: Embedding, precise: bool = False) -> tuple[Tensor, ...]:
    inputs = a.points_BTND, b.points_BTND, a.log_heights_BTN, b.log_heights_BTN
    return Matern.apply(*(part.double() if precise else part for part in inputs))


class Solve(torch.autograd.Function):
    """For A = near + curves curves' + noise: A^-1 y and the diagonal of A^-1.

    Also, for reading only: A^-1 and the Cholesky factor of A.
    """

    @staticmethod
    def forward(
        ctx: Any, near_BCC: Tensor, curves_BCD: Tensor, noise_BC1: Tensor, y_BCK: Tensor
    ) -> tuple[Tensor, ...]:
        matrix_BCC = torch.baddbmm(near_BCC, curves_BCD, curves_BCD.mT)
        matrix_BCC.diagonal(dim1=1, dim2=2).add_(noise_BC1[..., 0])
        # LAPACK works by columns; transposing a symmetric matrix saves it two copies.
        factor_BCC = torch.linalg.cholesky(matrix_BCC.mT)
        inverse_BCC = torch.cholesky_inverse(factor_BCC).mT
        alpha_BCK = inverse_BCC @ y_BCK
        ctx.save_for_backward(curves_BCD, inverse_BCC, alpha_BCK)
        ctx.mark_non_differentiable(inverse_BCC, factor_BCC)
        ctx.set_materialize_grads(False)
        precision_BC1 = inverse_BCC.diagonal(dim1=1, dim2=2)[..., None].clone()
        return alpha_BCK, precision_BC1, inverse_BCC, factor_BCC

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        curves_BCD, inverse_BCC, alpha_BCK = ctx.saved_tensors
        d_y_BCK = inverse_BCC @ grads[0]
        left, right = torch.cat([d_y_BCK, alpha_BCK], -1), torch.cat([alpha_BCK, d_y_BCK], -1)
        d_matrix_BCC = left @ (right.mT / -2)
        if grads[1] is not None:
            d_matrix_BCC.baddbmm_(inverse_BCC, grads[1] * inverse_BCC, alpha=-1)
        d_noise_BC1 = d_matrix_BCC.diagonal(dim1=1, dim2=2)[..., None]
        return d_matrix_BCC, (d_matrix_BCC @ curves_BCD).mul_(2), d_noise_BC1, d_y_BCK
