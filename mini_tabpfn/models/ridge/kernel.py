"""The kernel of a ridge layer and its linear algebra, in plain PyTorch. Nothing here has weights.

    k(a, b) = sum over two terms of amplitude(a) amplitude(b) matern(|point(a) - point(b)|)
              + linear_features(a) . linear_features(b)

    matern(d) = (1 + d + d^2 / 3) exp(-d)

That is the Matern 5/2 kernel, with its factor sqrt(5) taken into the length scale. A row's point
is its features times their inverse length scales, and each term has length scales of its own. The
smooth term is broad. The local term is narrow and tree-like. The linear term is linear in the
features, which include thermometer bins, so it fits one curve for each column.

Autograd can differentiate every function here. The network calls them through `backward.py`, which
adds faster gradients. Methods that end in `_` work in place, to spare copies of large matrices.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mini_tabpfn.models.ridge.blocks import full_precision

TERMS = 2  # smooth and local
MIN_SQ_DIST = 1e-20  # rounding can make a square negative, and the root has no derivative at zero
RETRY_JITTER = 0.01  # the share by which a diagonal is raised if its Cholesky factorisation fails


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """All that the kernel needs to know about some rows."""

    points_BTNX: Tensor
    log_amplitudes_BTN: Tensor
    linear_features_BND: Tensor

    @cached_property
    def sq_norms_BTN(self) -> Tensor:
        """|point|^2, without a gradient. It is kept so that no query has to compute it again."""
        return self.points_BTNX.detach().square().sum(-1)

    def to(self, dtype: torch.dtype) -> "KernelInputs":
        """Return the same rows, with the inputs of the Matern terms in another precision."""
        matern_inputs = self.points_BTNX.to(dtype), self.log_amplitudes_BTN.to(dtype)
        return KernelInputs(*matern_inputs, self.linear_features_BND)

    def prior_var(self) -> Tensor:
        """Return k(a, a) = sum of amplitude^2 + |linear_features|^2, as [B, N, 1]."""
        matern_BN = (2 * self.log_amplitudes_BTN).exp().sum(1)
        return (matern_BN + self.linear_features_BND.square().sum(-1))[..., None]


def squared_distances(a_NX: Tensor, b_CX: Tensor, b_sq_norms_C: Tensor) -> Tensor:
    """Return |a - b|^2 = |a|^2 - 2 a.b + |b|^2 for every pair of rows, as [..., N, C]."""
    with full_precision(a_NX):  # bfloat16 would lose the distances between close rows
        products_NC = (-2 * a_NX) @ b_CX.mT
    return products_NC.add_(a_NX.square().sum(-1)[..., None]).add_(b_sq_norms_C[..., None, :])


def matern_gram(
    a_BTNX: Tensor, b_BTCX: Tensor, log_h_a_BTN: Tensor, log_h_b_BTC: Tensor, b_sq_norms_BTC: Tensor
) -> tuple[Tensor, ...]:
    """Evaluate the Matern terms between the points a and b, whose amplitudes are h_a and h_b.

    Returns
    -------
    gram_BNC : Tensor
        The sum of the two terms. The other results are by-products that derivatives need.
    terms_BTNC : Tensor
        h_a h_b (1 + d + d^2 / 3) exp(-d).
    slopes_BTNC : Tensor
        h_a h_b (1 + d) exp(-d). A term's derivative by d^2 is -slope / 6.
    sq_dists_BTNC : Tensor
        d^2.
    decay_BTNC : Tensor
        h_a h_b exp(-d). A slope's derivative by d^2 is -decay / 2.
    """
    sq_dists_BTNC = squared_distances(a_BTNX, b_BTCX, b_sq_norms_BTC).clamp_(min=MIN_SQ_DIST)
    dists_BTNC = sq_dists_BTNC.sqrt()
    decay_BTNC = (log_h_a_BTN[..., None] - dists_BTNC).add_(log_h_b_BTC[:, :, None]).exp_()
    # Only autograd needs the distances again; otherwise their memory is reused.
    one_plus_BTNC = dists_BTNC + 1 if dists_BTNC.requires_grad else dists_BTNC.add_(1)
    slopes_BTNC = one_plus_BTNC.mul_(decay_BTNC)
    terms_BTNC = torch.addcmul(slopes_BTNC, sq_dists_BTNC, decay_BTNC, value=1 / 3)
    return terms_BTNC[:, 0] + terms_BTNC[:, 1], terms_BTNC, slopes_BTNC, sq_dists_BTNC, decay_BTNC


def solve(
    matern_gram_BCC: Tensor, linear_features_BCD: Tensor, noise_BC1: Tensor, y_BCK: Tensor
) -> tuple[Tensor, ...]:
    """Solve A alpha = y, for A = matern_gram + linear_features linear_features' + diag(noise).

    Returns
    -------
    alpha_BCK : Tensor
        A^-1 y.
    inverse_diag_BC1, inverse_BCC : Tensor
        The diagonal of A^-1, and all of it.
    cholesky_BCC : Tensor
        The lower triangular L with A = L L'.
    """
    covariance_BCC = torch.baddbmm(matern_gram_BCC, linear_features_BCD, linear_features_BCD.mT)
    diagonal_BC = covariance_BCC.diagonal(dim1=1, dim2=2).add_(noise_BC1[..., 0])
    # LAPACK works by columns; transposing a symmetric matrix saves it two copies.
    cholesky_BCC, failed_B = torch.linalg.cholesky_ex(covariance_BCC.mT)
    if failed_B.any():  # thousands of equal rows can be too much for float32
        diagonal_BC[failed_B > 0] *= 1 + RETRY_JITTER
        cholesky_BCC = torch.linalg.cholesky(covariance_BCC.mT)
    inverse_BCC = torch.cholesky_inverse(cholesky_BCC).mT
    inverse_diag_BC1 = inverse_BCC.diagonal(dim1=1, dim2=2)[..., None].clone()
    return inverse_BCC @ y_BCK, inverse_diag_BC1, inverse_BCC, cholesky_BCC


def quadratic_forms(matrices_BTCC: Tensor, cells_BCD: Tensor) -> tuple[Tensor, Tensor]:
    """Return x' M x for each symmetric matrix M and each feature x, as [B, T, D], and each M x."""
    products_BTCD = (matrices_BTCC.flatten(1, 2) @ cells_BCD).unflatten(1, matrices_BTCC.shape[1:3])
    return (products_BTCD * cells_BCD[:, None]).sum(2), products_BTCD
