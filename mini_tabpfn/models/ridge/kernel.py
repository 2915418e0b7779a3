"""The kernel of a ridge layer, and its exact solve.

    k(a, b) = sum over two terms of height(a) height(b) matern(|point(a) - point(b)|)
              + curves(a) . curves(b)

Each Matern 5/2 term has a metric of its own. One is broad and smooth. The other is local and
tree-like, and is tall only where rows are hard to predict. The dot product adds a curve in each
column's features. The backward passes are written out: they use the symmetry of the matrices, which
autograd cannot see, to do half the products.

Shape letters: B episodes, T terms, N rows, C context rows, D coordinates of a row, K outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mini_tabpfn.models.ridge.blocks import full_precision

TERMS = 2
RESCUE = 0.01  # of the diagonal, added to a matrix that rounding has left without a factor


@dataclass(frozen=True, eq=False)
class Embedding:
    """Rows as the kernel sees them."""

    points_BTND: Tensor
    log_heights_BTN: Tensor
    curves_BND: Tensor

    @cached_property
    def squares_BTN(self) -> Tensor:
        """Of the points' lengths. Kept, or every query would read the whole context twice."""
        return self.points_BTND.detach().square().sum(-1)

    def to(self, dtype: torch.dtype) -> "Embedding":
        """With the Matern terms in another precision."""
        return Embedding(
            self.points_BTND.to(dtype), self.log_heights_BTN.to(dtype), self.curves_BND
        )

    def own_variance(self) -> Tensor:
        """k(a, a), as [B, N, 1]."""
        heights_BN = (2 * self.log_heights_BTN).exp().sum(1)
        return (heights_BN + self.curves_BND.square().sum(-1))[..., None]


def squared_distances(a_ND: Tensor, b_CD: Tensor, b_squares_C: Tensor) -> Tensor:
    with full_precision(a_ND):  # bfloat16 would lose the near rows
        products_NC = (-2 * a_ND) @ b_CD.mT
    return products_NC.add_(a_ND.square().sum(-1)[..., None]).add_(b_squares_C[..., None, :])


def _pull(weights_NC: Tensor, a_ND: Tensor, b_CD: Tensor) -> Tensor:
    """For each row i, the sum over rows j of weight_ij (b_j - a_i)."""
    return (weights_NC @ b_CD).addcmul_(weights_NC.sum(-1, keepdim=True), a_ND, value=-1)


class Matern(torch.autograd.Function):
    """The terms' sum, then each term, its slope -3 k'(d) / d, and d squared."""

    @staticmethod
    def forward(
        ctx: Any,
        a_BTND: Tensor,
        b_BTCD: Tensor,
        log_a_BTN: Tensor,
        log_b_BTC: Tensor,
        b_squares_BTC: Tensor,
    ) -> tuple[Tensor, ...]:
        squares_BTNC = squared_distances(a_BTND, b_BTCD, b_squares_BTC).clamp_(min=0)
        distances_BTNC = squares_BTNC.sqrt()
        decay_BTNC = (log_a_BTN[..., None] - distances_BTNC).add_(log_b_BTC[:, :, None]).exp_()
        slopes_BTNC = distances_BTNC.add_(1).mul_(decay_BTNC)
        terms_BTNC = torch.addcmul(slopes_BTNC, squares_BTNC, decay_BTNC, value=1 / 3)
        ctx.symmetric = a_BTND is b_BTCD
        ctx.save_for_backward(a_BTND, b_BTCD, terms_BTNC, slopes_BTNC, decay_BTNC)
        ctx.set_materialize_grads(False)
        return terms_BTNC[:, 0] + terms_BTNC[:, 1], terms_BTNC, slopes_BTNC, squares_BTNC

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        a_BTND, b_BTCD, terms_BTNC, slopes_BTNC, decay_BTNC = ctx.saved_tensors
        d_sum_BNC, d_terms_BTNC, d_slopes_BTNC, d_squares_BTNC = grads
        d_each_BTNC = terms_BTNC.new_zeros(()) if d_sum_BNC is None else d_sum_BNC[:, None]
        if d_terms_BTNC is not None:  # this and the next two, only in a kernel that is examined
            d_each_BTNC = d_each_BTNC + d_terms_BTNC
        d_logs_BTNC, weights_BTNC = d_each_BTNC * terms_BTNC, d_each_BTNC / 3 * slopes_BTNC
        if d_slopes_BTNC is not None:
            d_logs_BTNC.addcmul_(d_slopes_BTNC, slopes_BTNC)
            weights_BTNC.addcmul_(d_slopes_BTNC, decay_BTNC)
        if d_squares_BTNC is not None:
            weights_BTNC.sub_(d_squares_BTNC, alpha=2)
        d_logs = d_logs_BTNC.sum(-1), d_logs_BTNC.sum(-2)
        if ctx.symmetric:
            return _pull(weights_BTNC + weights_BTNC.mT, a_BTND, a_BTND), None, *d_logs, None
        d_b_BTCD = _pull(weights_BTNC.mT, b_BTCD, a_BTND)
        return _pull(weights_BTNC, a_BTND, b_BTCD), d_b_BTCD, *d_logs, None


def matern(a: Embedding, b: Embedding) -> tuple[Tensor, ...]:
    heights = a.log_heights_BTN, b.log_heights_BTN
    return Matern.apply(a.points_BTND, b.points_BTND, *heights, b.squares_BTN)


class Solve(torch.autograd.Function):
    """For A = near + curves curves' + noise: A^-1 y, the diagonal of A^-1, and A^-1.

    Also, for reading only: the Cholesky factor of A.
    """

    @staticmethod
    def forward(
        ctx: Any, near_BCC: Tensor, curves_BCD: Tensor, noise_BC1: Tensor, y_BCK: Tensor
    ) -> tuple[Tensor, ...]:
        matrix_BCC = torch.baddbmm(near_BCC, curves_BCD, curves_BCD.mT)
        diagonal_BC = matrix_BCC.diagonal(dim1=1, dim2=2).add_(noise_BC1[..., 0])
        # LAPACK works by columns; transposing a symmetric matrix saves it two copies.
        factor_BCC, failed_B = torch.linalg.cholesky_ex(matrix_BCC.mT)
        if failed_B.any():  # thousands of equal rows can be too much for float32
            diagonal_BC[failed_B > 0] *= 1 + RESCUE
            factor_BCC = torch.linalg.cholesky(matrix_BCC.mT)
        inverse_BCC = torch.cholesky_inverse(factor_BCC).mT
        alpha_BCK = inverse_BCC @ y_BCK
        ctx.save_for_backward(curves_BCD, inverse_BCC, alpha_BCK)
        ctx.mark_non_differentiable(factor_BCC)
        ctx.set_materialize_grads(False)
        precision_BC1 = inverse_BCC.diagonal(dim1=1, dim2=2)[..., None].clone()
        return alpha_BCK, precision_BC1, inverse_BCC, factor_BCC

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        curves_BCD, inverse_BCC, alpha_BCK = ctx.saved_tensors
        d_alpha_BCK, d_precision_BC1, d_inverse_BCC, _ = grads
        d_y_BCK = inverse_BCC @ d_alpha_BCK
        left, right = torch.cat([d_y_BCK, alpha_BCK], -1), torch.cat([alpha_BCK, d_y_BCK], -1)
        d_matrix_BCC = left @ (right.mT / -2)
        half_BCC = inverse_BCC * (0 if d_precision_BC1 is None else d_precision_BC1)
        if d_inverse_BCC is not None:
            half_BCC.baddbmm_(d_inverse_BCC + d_inverse_BCC.mT, inverse_BCC, alpha=0.5)
        d_matrix_BCC.baddbmm_(inverse_BCC, half_BCC, alpha=-1)
        d_noise_BC1 = d_matrix_BCC.diagonal(dim1=1, dim2=2)[..., None]
        return d_matrix_BCC, (d_matrix_BCC @ curves_BCD).mul_(2), d_noise_BC1, d_y_BCK


class QuadraticForms(torch.autograd.Function):
    """x' A x for each symmetric matrix A and each column x of the cells: [B, T, D]."""

    @staticmethod
    def forward(ctx: Any, matrices_BTCC: Tensor, cells_BCD: Tensor) -> Tensor:
        products_BTCD = (matrices_BTCC.flatten(1, 2) @ cells_BCD).unflatten(
            1, matrices_BTCC.shape[1:3]
        )
        ctx.save_for_backward(cells_BCD, products_BTCD)
        return (products_BTCD * cells_BCD[:, None]).sum(2)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None]:
        cells_BCD, products_BTCD = ctx.saved_tensors
        d_forms_BT1D = grads[0][:, :, None]
        d_matrices_BTCC = ((d_forms_BT1D * cells_BCD[:, None]).flatten(1, 2) @ cells_BCD.mT).view(
            *products_BTCD.shape[:3], -1
        )
        d_cells_BCD = (2 * d_forms_BT1D * products_BTCD).sum(1) if ctx.needs_input_grad[1] else None
        return d_matrices_BTCC, d_cells_BCD
