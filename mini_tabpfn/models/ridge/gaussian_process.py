"""Exact Gaussian process regression in two steps: solve the context, then predict queries.

Nothing here has weights, and it does not matter who chose the kernel. A is the covariance of the
context's labels: the kernel's Gram matrix plus each row's noise variance on the diagonal. The
formulas are those of Rasmussen and Williams (2006), sections 2.2 and 5.4.2.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mini_tabpfn.models.ridge.backward import MaternGram, Solve
from mini_tabpfn.models.ridge.kernel import KernelInputs

# The least noise, as a share of a row's prior variance, keeps a float32 factorisation from failing.
NOISE_FLOOR = 1e-4
FLOOR_ROWS = 600  # past it the floor grows, as A's largest eigenvalue and its rounding error do
FLOOR_SQ_NORM = 30  # the floor doubles at this |point|^2: far-out rows have imprecise distances
# A solution this large magnifies float32 rounding in a query's kernel, so predictions use float64.
LARGE_ALPHA = 1500


class Posterior(NamedTuple):
    """All that `predict_queries` needs of a solved context."""

    context: KernelInputs
    alpha_BCK: Tensor
    linear_weights_BDK: Tensor  # linear_features' alpha: the linear term needs no context row
    cholesky_BCC: Tensor | None  # of A; None if no posterior variance is wanted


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
        context, alpha_BCK = self.context, self.alpha_BCK
        if not alpha_BCK.requires_grad and alpha_BCK.norm(dim=1).max() > LARGE_ALPHA:
            context = context.to(torch.float64)
        cholesky_BCC = self.cholesky_BCC if with_variance else None
        weights_BDK = context.linear_features_BND.mT @ alpha_BCK
        return Posterior(context, alpha_BCK, weights_BDK, cholesky_BCC)


def solve_context(context: KernelInputs, y_BCK: Tensor, noise_BC1: Tensor) -> Solution:
    """Solve A alpha = y for A = k(context, context) + diag(noise), in time cubic in the rows."""
    with torch.no_grad():
        sq_norms_BC1 = context.sq_norms_BTN.amax(1)[..., None]
        floor_BC1 = NOISE_FLOOR * context.prior_var() * (1 + sq_norms_BC1 / FLOOR_SQ_NORM)
        floor_BC1 *= max(1, y_BCK.shape[1] / FLOOR_ROWS)
    noise_BC1 = noise_BC1 + floor_BC1
    matern_gram_BCC, *by_products = _matern_gram(context, context)
    solved = Solve.apply(matern_gram_BCC, context.linear_features_BND, noise_BC1, y_BCK)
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
    matern_gram_BQC = _matern_gram(query.to(context.points_BTNX.dtype), context)[0]
    mean_BQK = (matern_gram_BQC @ alpha_BCK.to(matern_gram_BQC)).to(alpha_BCK)
    mean_BQK = mean_BQK + query.linear_features_BND @ linear_weights_BDK
    if cholesky_BCC is None:
        return mean_BQK, torch.zeros_like(mean_BQK[..., :1])
    with torch.no_grad():
        k_BQC = (query.linear_features_BND @ context.linear_features_BND.mT).add_(matern_gram_BQC)
        # k' A^-1 k = |L^-1 k|^2. Through A^-1, rounding would swamp the small difference below.
        explained_BQ = solve_triangular(cholesky_BCC, k_BQC.mT, upper=False).square_().sum(1)
        return mean_BQK, (query.prior_var() - explained_BQ[..., None]).clamp(min=0)


def _matern_gram(a: KernelInputs, b: KernelInputs) -> tuple[Tensor, ...]:
    log_amplitudes = a.log_amplitudes_BTN, b.log_amplitudes_BTN
    return MaternGram.apply(a.points_BTNX, b.points_BTNX, *log_amplitudes, b.sq_norms_BTN)
