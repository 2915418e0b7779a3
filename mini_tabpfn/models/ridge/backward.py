"""Hand-written backward passes for the functions of `kernel.py`. They change only the speed.

A reader can skip this file. Each class runs the plain function forwards, and has the gradient that
autograd gives for that function, which tests/models/test_kernel.py checks. They use the symmetry
of the matrices, which autograd cannot see, to do half the products.

`d_x` is the gradient of the loss by x. It is None for an output that the loss does not depend on.
"""

from typing import Any

import torch
from torch import Tensor

from mini_tabpfn.models.ridge.kernel import apply_inverse, matern_gram, quadratic_forms, solve
from mini_tabpfn.models.ridge.products import matmul


def _weighted_offsets(weights_NC: Tensor, a_NX: Tensor, b_CX: Tensor) -> Tensor:
    """Return, for each row i, the sum over rows j of weight_ij (b_j - a_i)."""
    return matmul(weights_NC, b_CX).addcmul_(weights_NC.sum(-1, keepdim=True), a_NX, value=-1)


class MaternGram(torch.autograd.Function):
    """`kernel.matern_gram`, without its last result."""

    @staticmethod
    def forward(ctx: Any, a_BTNX: Tensor, b_BTCX: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Return the Gram matrix, its terms, their slopes and the squared distances."""
        gram, terms, slopes, sq_dists, decay = matern_gram(a_BTNX, b_BTCX, *others)
        ctx.symmetric = a_BTNX is b_BTCX
        ctx.save_for_backward(a_BTNX, b_BTCX, terms, slopes, decay)
        ctx.set_materialize_grads(False)
        return gram, terms, slopes, sq_dists

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        """Return d_a_i = sum_j weight_ij (b_j - a_i), and d_b alike.

        Here weight = d_term slope / 3 + d_slope decay - 2 d_sq_dist, which is -2 times the whole
        gradient by the squared distance. It covers |b|^2 too, so that input gets no gradient.
        """
        a_BTNX, b_BTCX, terms_BTNC, slopes_BTNC, decay_BTNC = ctx.saved_tensors
        d_gram_BNC, d_terms_BTNC, d_slopes_BTNC, d_sq_dists_BTNC = grads
        d_each_BTNC = terms_BTNC.new_zeros(()) if d_gram_BNC is None else d_gram_BNC[:, None]
        if d_terms_BTNC is not None:  # only the marginal likelihood uses this and the next two
            d_each_BTNC = d_each_BTNC + d_terms_BTNC
        d_log_h_BTNC, weights_BTNC = d_each_BTNC * terms_BTNC, d_each_BTNC / 3 * slopes_BTNC
        if d_slopes_BTNC is not None:
            d_log_h_BTNC.addcmul_(d_slopes_BTNC, slopes_BTNC)
            weights_BTNC.addcmul_(d_slopes_BTNC, decay_BTNC)
        if d_sq_dists_BTNC is not None:
            weights_BTNC.sub_(d_sq_dists_BTNC, alpha=2)
        d_levels_BTNC = weights_BTNC / -2 if ctx.needs_input_grad[-1] else None
        d_others = d_log_h_BTNC.sum(-1), d_log_h_BTNC.sum(-2), None, d_levels_BTNC
        if ctx.symmetric:
            d_a_BTNX = _weighted_offsets(weights_BTNC + weights_BTNC.mT, a_BTNX, a_BTNX)
            return d_a_BTNX, None, *d_others
        d_b_BTCX = _weighted_offsets(weights_BTNC.mT, b_BTCX, a_BTNX)
        return _weighted_offsets(weights_BTNC, a_BTNX, b_BTCX), d_b_BTCX, *d_others


class Solve(torch.autograd.Function):
    """`kernel.solve`, with no gradient through the Cholesky factor."""

    @staticmethod
    def forward(ctx: Any, gram: Tensor, features: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Return alpha, the diagonal of A^-1, A^-1 and the Cholesky factor of A."""
        alpha, inverse_diag, inverse, cholesky = solve(gram, features, *others)
        ctx.save_for_backward(features, inverse, alpha, cholesky)
        ctx.mark_non_differentiable(cholesky)
        ctx.set_materialize_grads(False)
        return alpha, inverse_diag, inverse, cholesky

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        """Use d_y = A^-1 d_alpha, and d_A = -(d_y alpha' + A^-1 d_inverse A^-1), made symmetric."""
        features_BCD, inverse_BCC, alpha_BCK, cholesky_BCC = ctx.saved_tensors
        d_alpha_BCK, d_inverse_diag_BC1, d_inverse_BCC, _ = grads
        d_y_BCK = apply_inverse(cholesky_BCC, d_alpha_BCK)
        left, right = torch.cat([d_y_BCK, alpha_BCK], -1), torch.cat([alpha_BCK, d_y_BCK], -1)
        d_matrix_BCC = left @ (right.mT / -2)
        half_BCC = inverse_BCC * (0 if d_inverse_diag_BC1 is None else d_inverse_diag_BC1)
        if d_inverse_BCC is not None:
            half_BCC.baddbmm_(d_inverse_BCC + d_inverse_BCC.mT, inverse_BCC, alpha=0.5)
        d_matrix_BCC.baddbmm_(inverse_BCC, half_BCC, alpha=-1)
        d_noise_BC1 = d_matrix_BCC.diagonal(dim1=1, dim2=2)[..., None]
        return d_matrix_BCC, matmul(d_matrix_BCC, features_BCD).mul_(2), d_noise_BC1, d_y_BCK


class QuadraticForms(torch.autograd.Function):
    """`kernel.quadratic_forms`, without its last result."""

    @staticmethod
    def forward(ctx: Any, matrices_BTCC: Tensor, cells_BCD: Tensor) -> Tensor:
        """Return x' M x for each matrix M and each feature x."""
        forms_BTD, products_BTCD = quadratic_forms(matrices_BTCC, cells_BCD)
        ctx.save_for_backward(cells_BCD, products_BTCD)
        return forms_BTD

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None]:
        """Use d_M = the sum over features of d_form x x', and d_x = 2 d_form M x."""
        cells_BCD, products_BTCD = ctx.saved_tensors
        d_forms_BT1D = grads[0][:, :, None]
        d_matrices = matmul((d_forms_BT1D * cells_BCD[:, None]).flatten(1, 2), cells_BCD.mT)
        d_cells_BCD = (2 * d_forms_BT1D * products_BTCD).sum(1) if ctx.needs_input_grad[1] else None
        return d_matrices.view(*products_BTCD.shape[:3], -1), d_cells_BCD
