"""Exact Gaussian process regression in two steps: solve the context, then predict queries.

Nothing here has weights, and it does not matter who chose the kernel. A is the covariance of the
context's labels: the kernel's Gram matrix plus each row's noise variance on the diagonal. The
formulas are those of Rasmussen and Williams (2006), sections 2.2 and 5.4.2.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mini_tabpfn.models.ridge.backward import MaternGram, Solve
from mini_tabpfn.models.ridge.kernel import TERMS, KernelInputs
from mini_tabpfn.models.ridge.products import matmul

# The least noise, as a share of a row's prior variance, keeps a float32 factorisation from failing.
NOISE_FLOOR = 1e-4
FLOOR_ROWS = 600  # past it the floor grows, as A's largest eigenvalue and its rounding error do
FLOOR_SQ_NORM = 30  # the floor doubles at this |point|^2: far-out rows have imprecise distances
# A solution this large magnifies float32 rounding in a query's kernel, so predictions use float64.
LARGE_ALPHA = 1000


class Posterior(NamedTuple):
    """All that `predict_queries` needs of a solved context."""

    context: KernelInputs
    alpha_BCK: Tensor
    linear_weights_BDK: Tensor  # linear_features' alpha: the linear term needs no context row
    cholesky_BCC: Tensor | None  # of A; None if no posterior variance is wanted

    @classmethod
    def of(cls, context: KernelInputs, alpha_BCK: Tensor, cholesky_BCC: Tensor | None) -> Self:
        """Prepare a solved context for queries."""
        projections_BDK = (alpha_BCK.mT @ context.cells.features_BND).mT  # the faster order
        weights_BDK = context.inv_lengthscales_BRD[:, TERMS:].mT * projections_BDK
        if not alpha_BCK.requires_grad and alpha_BCK.norm(dim=1).max() > LARGE_ALPHA:
            context = context.to(torch.float64)
        return cls(context, alpha_BCK, weights_BDK, cholesky_BCC)


class Solution(NamedTuple):
    """The solved system, with the matrices that the marginal likelihood needs."""

    context: KernelInputs
    y_BCK: Tensor
    noise_BC1: Tensor  # with the floor added
    alpha_BCK: Tensor  # this and the next three are explained in `kernel.solve`
    inverse_diag_BC1: Tensor
    inverse_BCC: Tensor
    cholesky_BCC: Tensor
    terms_BTCC: Tensor  # this and the next two are explained in `kernel.matern_gram`
    slopes_BTCC: Tensor
    sq_dists_BTCC: Tensor

    def leave_one_out(self, with_variance: bool) -> tuple[Tensor, Tensor]:
        """Predict each context row from all the others, as `predict_queries` would.

        Returns
        -------
        loo_pred_BCK : Tensor
            y_i - alpha_i / [A^-1]_ii.
        posterior_var_BC1 : Tensor
            1 / [A^-1]_ii - noise_i, without a gradient. It is zero unless `with_variance` is set.
        """
        posterior_var_BC1 = (1 / self.inverse_diag_BC1 - self.noise_BC1).detach().clamp(min=0)
        loo_pred_BCK = self.y_BCK - self.alpha_BCK / self.inverse_diag_BC1
        return loo_pred_BCK, posterior_var_BC1 * with_variance

    def posterior(self, with_variance: bool) -> Posterior:
        """Keep only what queries need. Without the variance, that is no C x C matrix."""
        cholesky_BCC = self.cholesky_BCC if with_variance else None
        return Posterior.of(self.context, self.alpha_BCK, cholesky_BCC)


def solve_context(context: KernelInputs, y_BCK: Tensor, noise_BC1: Tensor) -> Solution:
    """Solve A alpha = y for A = k(context, context) + diag(noise), in time cubic in the rows."""
    noise_BC1 = noise_BC1 + noise_floor(context)
    gram_BCC, *by_products = grams(context, context, with_levels=True)
    solved = Solve.apply(gram_BCC, context.linear_features_BND, noise_BC1, y_BCK)
    return Solution(context, y_BCK, noise_BC1, *solved, *by_products)


def predict_queries(posterior: Posterior, query: KernelInputs) -> tuple[Tensor, Tensor]:
    """Predict query rows. Below, k is the vector of kernel values between a query and the context.

    Returns
    -------
    mean_BQK : Tensor
        k' alpha.
    posterior_var_BQ1 : Tensor
        k(query, query) - k' A^-1 k, without a gradient. It is zero if no variance was asked for.
    """
    context, alpha_BCK, linear_weights_BDK, cholesky_BCC = posterior
    gram_BQC = grams(query.to(context.points_BTNX.dtype), context, with_levels=True)[0]
    mean_BQK = (gram_BQC @ alpha_BCK.to(gram_BQC)).to(alpha_BCK)
    mean_BQK = mean_BQK + query.linear_features_BND @ linear_weights_BDK
    if cholesky_BCC is None:
        return mean_BQK, torch.zeros_like(mean_BQK[..., :1])
    with torch.no_grad():
        k_BQC = matmul(query.linear_features_BND, context.linear_features_BND.mT).add_(gram_BQC)
        # k' A^-1 k = |L^-1 k|^2. Through A^-1, rounding would swamp the small difference below.
        explained_BQ = solve_triangular(cholesky_BCC, k_BQC.mT, upper=False).square_().sum(1)
        return mean_BQK, (query.prior_var() - explained_BQ[..., None]).clamp(min=0)


def noise_floor(context: KernelInputs) -> Tensor:
    """Return the noise variance that is added to each row's own, [B, C, 1], without a gradient."""
    sq_norms_BC1 = context.sq_norms_BTN.amax(1)[..., None]
    floor_BC1 = NOISE_FLOOR * context.prior_var().detach() * (1 + sq_norms_BC1 / FLOOR_SQ_NORM)
    return floor_BC1 * max(1, context.cells.n_rows / FLOOR_ROWS)


def grams(a: KernelInputs, b: KernelInputs, with_levels: bool = False) -> tuple[Tensor, ...]:
    """Return what `kernel.matern_gram` does. `with_levels` adds the rare levels' linear term."""
    inputs = a.points_BTNX, b.points_BTNX, a.log_amplitudes_BTN, b.log_amplitudes_BTN
    if a.cells.levels is None or b.cells.levels is None:
        return MaternGram.apply(*inputs, b.sq_norms_BTN, None)
    levels, others, weights_BRD = a.cells.levels, b.cells.levels, a.ard_weights_BRD
    levels_BRNC = levels.gram(others, weights_BRD)
    sq_dists_BTNC = levels.sq_dists(others, weights_BRD[:, :TERMS], levels_BRNC[:, :TERMS])
    gram_BNC, *by_products = MaternGram.apply(*inputs, b.sq_norms_BTN, sq_dists_BTNC)
    return gram_BNC + levels_BRNC[:, TERMS] if with_levels else gram_BNC, *by_products


def covariance(a: KernelInputs, b: KernelInputs) -> Tensor:
    """Return the whole kernel between two sets of rows, as [B, N, C]."""
    gram_BNC = grams(a, b, with_levels=True)[0]
    return matmul(a.linear_features_BND, b.linear_features_BND.mT).add_(gram_BNC)
