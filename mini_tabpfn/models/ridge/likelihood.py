"""The gradient of the marginal likelihood: how a solved context says its kernel should change.

With A the covariance of the labels and alpha = A^-1 y, the log marginal likelihood L has

    2 dL/dt = alpha' (dA/dt) alpha - trace(A^-1 dA/dt) = data_fit - complexity

for any parameter t of the kernel (Rasmussen and Williams 2006, equation 5.9). The first part is
how much better a larger t would explain the labels, and the second is the price of the freedom
that it adds. Every gradient in this file is that difference, without the half.

Nothing here has weights. The results are inputs of the networks in `hyperparameter_update.py`, so
they are part of the forward pass, and pretraining differentiates through them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mini_tabpfn.models.ridge.backward import QuadraticForms
from mini_tabpfn.models.ridge.blocks import TINY, VAR_EPS, soft_clip, stacked
from mini_tabpfn.models.ridge.cells import FEATURES, SCORES
from mini_tabpfn.models.ridge.column_mixing import PairStats
from mini_tabpfn.models.ridge.columns import LINEAR, N_ARD, SMOOTH, ColumnStats
from mini_tabpfn.models.ridge.gaussian_process import Solution

# In order: the log inverse length scales of the smooth and the local term, and the log variances of
# the smooth term, the local term, the linear term and the noise.
HYPERPARAMS = 6
N_AUX = {"n_feature": 2 * N_ARD, "n_column": 3 * N_ARD, "n_table": 3 * HYPERPARAMS + 1}
# The damping grows with the gradient, so that a Newton step from far away stays about 1 in size.
DAMPING, DAMPING_PER_GRAD = 3, 0.3
MAX_NEWTON_STEP = 2  # in log units; the quadratic approximation does not hold further out


class LikelihoodSums(NamedTuple):
    """The gradients of one solved context. Those of independent blocks of rows add up."""

    data_fit_BRD: Tensor  # this and the next by each ARD weight, not by its log
    complexity_BRD: Tensor
    pair_grad_BZPP: Tensor
    data_fit_BS: Tensor
    complexity_BS: Tensor
    information_BSS: Tensor
    scale_sum_B1: Tensor  # the best overall scale of A, times the rows
    n_rows: int


def likelihood_sums(solution: Solution) -> LikelihoodSums:
    """Differentiate the marginal likelihood by the ARD weights and by the hyperparameters."""
    cells, inverse_BCC = solution.context.cells, solution.inverse_BCC
    cells_BCD, linear_weights_B1D = cells.features_BND, solution.context.ard_weights_BRD[:, LINEAR:]
    # Multiplying A by a number changes no prediction, so that number is set to its best value,
    # y' A^-1 y / C. Dividing alpha by its root has that effect on every data fit.
    scale_B11 = (solution.alpha_BCK * solution.y_BCK).sum((1, 2), keepdim=True) / cells.n_rows
    scale_B11 = scale_B11 + VAR_EPS
    alpha_BCK = solution.alpha_BCK / scale_B11.sqrt()
    projections_BDK, outer_BCC = cells_BCD.mT @ alpha_BCK, alpha_BCK @ alpha_BCK.mT

    # By the weight of a feature x, data fit and complexity are both quadratic forms x' M x. For the
    # linear term dA/dw = x x', so M is alpha alpha' or A^-1. For the Matern terms, see below.
    fit_BTCC = _matern_form(outer_BCC, solution.slopes_BTCC)
    complexity_BTCC = _matern_form(inverse_BCC, solution.slopes_BTCC)
    forms = QuadraticForms.apply
    fits = [forms(fit_BTCC, cells_BCD), projections_BDK.square().sum(-1)[:, None]]
    complexities = [forms(complexity_BTCC, cells_BCD), forms(inverse_BCC[:, None], cells_BCD)]
    data_fit_BRD, complexity_BRD = torch.cat(fits, 1), torch.cat(complexities, 1)
    linear_pred_BCK = cells_BCD @ (linear_weights_B1D.mT * projections_BDK)
    if (levels := cells.levels) is not None:
        matrices = [fit_BTCC, outer_BCC[:, None], complexity_BTCC, inverse_BCC[:, None]]
        fit_BRD, more_BRD = levels.quadratic_forms(torch.cat(matrices, 1)).chunk(2, 1)
        data_fit_BRD, complexity_BRD = data_fit_BRD + fit_BRD, complexity_BRD + more_BRD
        coefficients_BGLK = levels.weights(linear_weights_B1D).mT[..., None] * levels.sums(
            alpha_BCK
        )
        linear_pred_BCK = linear_pred_BCK + levels.look_up(coefficients_BGLK)
    linear_complexity_B = (complexity_BRD[:, LINEAR:] * linear_weights_B1D).sum((1, 2))

    # Between two different scores, x_i' M x_j is the gradient by an off-diagonal ARD weight.
    form_BCC, scores_BZCP = fit_BTCC[:, SMOOTH] - complexity_BTCC[:, SMOOTH], cells.scores_BZNP
    products = form_BCC @ scores_BZCP.transpose(1, 2).flatten(2)
    products_BZCP = products.unflatten(2, (SCORES, -1)).transpose(1, 2)
    return LikelihoodSums(
        data_fit_BRD,
        complexity_BRD,
        scores_BZCP.mT @ products_BZCP,
        *_hyperparameter_sums(solution, alpha_BCK, linear_pred_BCK, linear_complexity_B),
        scale_B11[:, 0] * cells.n_rows,
        cells.n_rows,
    )


def marginal_likelihood_grads(
    sums: LikelihoodSums, inv_lengthscales_BRD: Tensor
) -> tuple[ColumnStats, PairStats, Tensor]:
    """Put the gradients into the forms that the networks read.

    Returns
    -------
    column_stats : ColumnStats
        The data fit, the complexity and their difference, for each log ARD weight.
    pair_stats : PairStats
        The gradient for mixing each pair of columns.
    newton_step_BS : Tensor
        A damped Newton step on the log hyperparameters.
    """
    data_fit_BRD, complexity_BRD = sums.data_fit_BRD, sums.complexity_BRD
    n_episodes, n_columns = len(data_fit_BRD), data_fit_BRD.shape[-1] // FEATURES

    def by_feature(values_BRD: Tensor) -> Tensor:
        return values_BRD.mT.reshape(n_episodes, n_columns, -1, N_ARD)

    # The derivative by log w is w times the derivative by w.
    weights_BRD = inv_lengthscales_BRD.square()
    data_fit_BPFR = by_feature(data_fit_BRD * weights_BRD)
    complexity_BPFR = by_feature(complexity_BRD * weights_BRD)
    data_fit_BPR, complexity_BPR = data_fit_BPFR.sum(2), complexity_BPFR.sum(2)

    newton_step_BS, table_aux = _newton_step(sums)
    # The gradient by w itself shows what a feature that is switched off would bring.
    weight_grad_BPFR = by_feature(data_fit_BRD - complexity_BRD) / (10 * n_columns)
    feature_aux = [3 * (data_fit_BPFR - complexity_BPFR), weight_grad_BPFR]
    column_aux = [data_fit_BPR - complexity_BPR, 3 * data_fit_BPR, 3 * complexity_BPR]
    column_stats = ColumnStats(
        aux_features_BPFE=torch.cat(feature_aux, -1).asinh() / 2,
        aux_features_BPE=torch.cat(column_aux, -1).asinh() / 2,
        aux_features_BE=torch.cat([*table_aux, (sums.scale_sum_B1 / sums.n_rows).log() / 2], -1),
        log_weight_grad_BPFR=_relative_grad(data_fit_BPFR, complexity_BPFR),
        log_weight_grad_BPR=_relative_grad(data_fit_BPR, complexity_BPR),
    )

    pair_stats = PairStats(
        grad_BZPP=sums.pair_grad_BZPP,
        magnitude_BZP=(data_fit_BPFR.abs() + complexity_BPFR.abs())[:, :, :SCORES, SMOOTH].mT,
        inv_lengthscales_BZP=by_feature(inv_lengthscales_BRD)[:, :, :SCORES, SMOOTH].mT,
    )
    return column_stats, pair_stats, newton_step_BS


def _matern_form(g_BCC: Tensor, slopes_BTCC: Tensor) -> Tensor:
    """Return the M for which trace(G dA/dw) = x' M x, where w is the weight of any feature x.

    In a Matern term dA_ij/dw = -slope_ij (x_i - x_j)^2 / 6. Multiplying out the square gives
    M = G * slopes / 3 elementwise, with each row's sum taken off the diagonal.
    """
    form_BTCC = g_BCC[:, None] / 3 * slopes_BTCC
    form_BTCC.diagonal(dim1=2, dim2=3).sub_(form_BTCC.sum(-1))
    return form_BTCC


def _hyperparameter_sums(
    solution: Solution, alpha_BCK: Tensor, linear_pred_BCK: Tensor, linear_complexity_B: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the data fit, the complexity and the information of the log hyperparameters.

    With v_s = (dA/dt_s) alpha, the average-information matrix of REML (Gilmour, Thompson and
    Cullis 1995) stands in for the curvature, and needs no product of two C x C matrices:

        information_st = v_s' A^-1 v_t - data_fit_s data_fit_t / C

    The term that is taken off allows for the overall scale of A, which is always at its best value.
    """
    inverse_BCC, noise_BC1, n_context = solution.inverse_BCC, solution.noise_BC1, alpha_BCK.shape[1]
    vs: list[Tensor] = []
    complexities: list[Tensor] = []
    # dA/dt is -d^2 slope / 3 for a log inverse length scale, and the term for a log variance.
    by_lengthscale_BTCC = solution.sq_dists_BTCC * solution.slopes_BTCC
    for derivative_BTCC, factor in ((by_lengthscale_BTCC, -1 / 3), (solution.terms_BTCC, 1)):
        vs += (factor * (derivative_BTCC.flatten(1, 2) @ alpha_BCK)).split(n_context, 1)
        complexities += (factor * (derivative_BTCC * inverse_BCC[:, None]).sum((2, 3))).unbind(1)
    v_BCKS = stacked([*vs, linear_pred_BCK, noise_BC1 * alpha_BCK])
    noise_complexity_B = (inverse_BCC.diagonal(dim1=1, dim2=2) * noise_BC1[..., 0]).sum(1)
    complexity_BS = stacked([*complexities, linear_complexity_B, noise_complexity_B])
    data_fit_BS = (v_BCKS * alpha_BCK[..., None]).sum((1, 2))

    solved_BCKS = (inverse_BCC @ v_BCKS.flatten(2)).view_as(v_BCKS)
    information_BSS = v_BCKS.flatten(1, 2).mT @ solved_BCKS.flatten(1, 2)
    information_BSS = information_BSS - data_fit_BS[..., None] * data_fit_BS[:, None] / n_context
    return data_fit_BS, complexity_BS, information_BSS


def _newton_step(sums: LikelihoodSums) -> tuple[Tensor, list[Tensor]]:
    """Return (information + damping)^-1 (data_fit - complexity), and auxiliary features on it."""
    data_fit_BS, complexity_BS, n_context = sums.data_fit_BS, sums.complexity_BS, sums.n_rows
    grad_BS = data_fit_BS - complexity_BS
    damped_BSS = sums.information_BSS + torch.diag_embed(DAMPING + DAMPING_PER_GRAD * grad_BS.abs())
    step_BS = soft_clip(torch.linalg.solve_ex(damped_BSS, grad_BS).result, MAX_NEWTON_STEP)
    aux_features = [
        (8 * _relative_grad(data_fit_BS, complexity_BS, eps=0.1)).asinh(),
        2 * step_BS,
        (complexity_BS.abs() / n_context + 1e-3).log() / 2 + 1,
    ]
    return step_BS, aux_features


def _relative_grad(data_fit: Tensor, complexity: Tensor, eps: float = TINY) -> Tensor:
    """Return (data_fit - complexity) / (|data_fit| + |complexity|), which lies between -1 and 1.

    Unlike the gradient, it does not grow with the rows or vanish with the weight. Near the optimum
    it is half the log of data_fit / complexity, the factor of the usual fixed-point update.
    """
    return (data_fit - complexity) / (data_fit.abs() + complexity.abs() + eps)
