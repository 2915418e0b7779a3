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

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mini_tabpfn.models.ridge.blocks import full_precision
from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.products import matmul

TERMS = 2  # smooth and local
MIN_SQ_DIST = 1e-20  # rounding can make a square negative, and the root has no derivative at zero
RETRY_JITTER = 0.01  # the share by which a diagonal is raised if its Cholesky factorisation fails


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """All that the kernel needs to know about some rows.

    The large tensors are computed on first use. A large table only ever uses those of its blocks.
    That first use must not be under `torch.no_grad`, or every later one would lack its gradient.
    """

    cells: Cells
    coordinates_BNE: Tensor  # which the rows add to their features in the Matern terms
    log_amplitudes_BTN: Tensor
    inv_lengthscales_BRD: Tensor
    point_scales_BT1X: Tensor  # its dtype is that of the Matern terms

    @cached_property
    def ard_weights_BRD(self) -> Tensor:
        """The squares of the inverse length scales."""
        return self.inv_lengthscales_BRD.square()

    @cached_property
    def points_BTNX(self) -> Tensor:
        """The rows' features and coordinates, scaled for each Matern term."""
        all_BNX = torch.cat([self.cells.features_BND, self.coordinates_BNE], -1)
        return all_BNX[:, None] * self.point_scales_BT1X

    @cached_property
    def linear_features_BND(self) -> Tensor:
        """The rows' features, scaled for the linear term."""
        return self.cells.features_BND * self.inv_lengthscales_BRD[:, TERMS:]

    @cached_property
    def sq_norms_BTN(self) -> Tensor:
        """|point|^2, without a gradient."""
        return torch.linalg.vector_norm(self.points_BTNX.detach(), dim=-1).square()

    def take(self, index_N: Tensor) -> "KernelInputs":
        """Return some of the rows."""
        return replace(
            self,
            cells=self.cells.take(index_N),
            coordinates_BNE=self.coordinates_BNE[:, index_N],
            log_amplitudes_BTN=self.log_amplitudes_BTN[..., index_N],
        )

    def to(self, dtype: torch.dtype) -> "KernelInputs":
        """Return the same rows, with the Matern terms in another precision."""
        if dtype == self.point_scales_BT1X.dtype:
            return self
        return replace(self, point_scales_BT1X=self.point_scales_BT1X.to(dtype))

    def prior_var(self) -> Tensor:
        """Return k(a, a) = sum of amplitude^2 + |linear_features|^2, as [B, N, 1]."""
        total_BN = (2 * self.log_amplitudes_BTN).exp().sum(1)
        if self.cells.levels is not None:
            total_BN = total_BN + self.cells.levels.sq_norms(self.ard_weights_BRD)[:, TERMS]
        return (total_BN + self.linear_features_BND.square().sum(-1))[..., None]


def squared_distances(a_NX: Tensor, b_CX: Tensor, b_sq_norms_C: Tensor) -> Tensor:
    """Return |a - b|^2 = |a|^2 - 2 a.b + |b|^2 for every pair of rows, as [..., N, C]."""
    with full_precision(a_NX):  # bfloat16 would lose the distances between close rows
        products_NC = matmul(-2 * a_NX, b_CX.mT)
    return products_NC.add_(a_NX.square().sum(-1)[..., None]).add_(b_sq_norms_C[..., None, :])


def matern_gram(
    a_BTNX: Tensor,
    b_BTCX: Tensor,
    log_h_a_BTN: Tensor,
    log_h_b_BTC: Tensor,
    b_sq_norms_BTC: Tensor,
    level_sq_dists_BTNC: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Evaluate the Matern terms between the points a and b, whose amplitudes are h_a and h_b.

    `level_sq_dists_BTNC` is what the rows' rare levels add to their squared distances.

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
    sq_dists_BTNC = squared_distances(a_BTNX, b_BTCX, b_sq_norms_BTC)
    if level_sq_dists_BTNC is not None:
        sq_dists_BTNC += level_sq_dists_BTNC
    sq_dists_BTNC.clamp_(min=MIN_SQ_DIST)
    dists_BTNC = sq_dists_BTNC.sqrt()
    decay_BTNC = (log_h_a_BTN[..., None] - dists_BTNC).add_(log_h_b_BTC[:, :, None]).exp_()
    # Only autograd needs the distances again; otherwise their memory is reused.
    one_plus_BTNC = dists_BTNC + 1 if dists_BTNC.requires_grad else dists_BTNC.add_(1)
    slopes_BTNC = one_plus_BTNC.mul_(decay_BTNC)
    terms_BTNC = torch.addcmul(slopes_BTNC, sq_dists_BTNC, decay_BTNC, value=1 / 3)
    return terms_BTNC[:, 0] + terms_BTNC[:, 1], terms_BTNC, slopes_BTNC, sq_dists_BTNC, decay_BTNC


def cholesky(matrix_BCC: Tensor) -> Tensor:
    """Return the lower triangular L with L L' = matrix, raising the diagonal if there is none."""
    # LAPACK works by columns; transposing a symmetric matrix saves it two copies.
    cholesky_BCC, failed_B = torch.linalg.cholesky_ex(matrix_BCC.mT)
    if failed_B.any():  # thousands of nearly equal rows can be too much for float32
        jitter_BC = RETRY_JITTER * (failed_B > 0)[:, None] * matrix_BCC.diagonal(dim1=1, dim2=2)
        return torch.linalg.cholesky(matrix_BCC + jitter_BC.diag_embed())
    return cholesky_BCC


def solve(
    gram_BCC: Tensor, linear_features_BCD: Tensor, noise_BC1: Tensor, y_BCK: Tensor
) -> tuple[Tensor, ...]:
    """Solve A alpha = y, for A = gram + linear_features linear_features' + diag(noise).

    Returns
    -------
    alpha_BCK : Tensor
        A^-1 y.
    inverse_diag_BC1, inverse_BCC : Tensor
        The diagonal of A^-1, and all of it.
    cholesky_BCC : Tensor
        The lower triangular L with A = L L'.
    """
    covariance_BCC = matmul(linear_features_BCD, linear_features_BCD.mT).add_(gram_BCC)
    covariance_BCC.diagonal(dim1=1, dim2=2).add_(noise_BC1[..., 0])
    cholesky_BCC = cholesky(covariance_BCC)
    inverse_BCC = torch.cholesky_inverse(cholesky_BCC).mT
    inverse_diag_BC1 = inverse_BCC.diagonal(dim1=1, dim2=2)[..., None].clone()
    return apply_inverse(cholesky_BCC, y_BCK), inverse_diag_BC1, inverse_BCC, cholesky_BCC


def apply_inverse(cholesky_BCC: Tensor, y_BCK: Tensor) -> Tensor:
    """Return A^-1 y = L^-T L^-1 y.

    A product with the explicit inverse would not do: its rounding errors do not cancel when the
    kernel multiplies the result again, and in float32 they spoil a target with little noise.
    """
    half_BCK = solve_triangular(cholesky_BCC, y_BCK, upper=False)
    return solve_triangular(cholesky_BCC.mT, half_BCK, upper=True)


def quadratic_forms(matrices_BTCC: Tensor, cells_BCD: Tensor) -> tuple[Tensor, Tensor]:
    """Return x' M x for each symmetric matrix M and each feature x, as [B, T, D], and each M x."""
    products_BTCD = matmul(matrices_BTCC.flatten(1, 2), cells_BCD).unflatten(
        1, matrices_BTCC.shape[1:3]
    )
    return (products_BTCD * cells_BCD[:, None]).sum(2), products_BTCD
