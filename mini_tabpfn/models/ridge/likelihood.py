"""What a ridge solve says about its own kernel.

Read as a Gaussian process, the context has a marginal likelihood. Its derivative by any log
setting is half of (fit - cost): how much more of the labels that setting would explain, less the
freedom that it would add. The column tokens get both parts, and learn how far to follow them.
Pretraining differentiates through all of this, so an early layer learns to pose the problem that
tells the later ones most.

Shape letters: B episodes, T terms, C context rows, P columns, F features, D = P x F, K outputs,
M metrics (the terms', then the curves'), S settings (see `SETTINGS`), Z scores of a cell.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mini_tabpfn.models.ridge.blocks import soft_clip, stack
from mini_tabpfn.models.ridge.cells import SCORES
from mini_tabpfn.models.ridge.columns import METRICS, SMOOTH, Findings
from mini_tabpfn.models.ridge.kernel import QuadraticForms
from mini_tabpfn.models.ridge.mixing import PairFindings, scores_of

SETTINGS = 6  # each term's inverse length scale, then the variances: each term, curves, noise
EVIDENCE = {"n_feature": 2 * METRICS, "n_column": 3 * METRICS, "n_table": 3 * SETTINGS + 1}


@dataclass(frozen=True, eq=False)
class Solution:
    y_BCK: Tensor
    alpha_BCK: Tensor
    inverse_BCC: Tensor
    noise_BC1: Tensor
    terms_BTCC: Tensor
    slopes_BTCC: Tensor
    squares_BTCC: Tensor


def examine(
    solution: Solution, cells_BCPF: Tensor, roots_BMD: Tensor
) -> tuple[Findings, PairFindings, Tensor]:
    """Findings on columns and on their pairs, and a Newton step [B, S] on the log settings."""
    n_episodes, n_context, n_columns, _ = cells_BCPF.shape
    cells_BCD, inverse_BCC = cells_BCPF.flatten(2), solution.inverse_BCC
    # The kernel's overall size does not change its predictions, so it is set to its best value.
    size_B11 = (solution.alpha_BCK * solution.y_BCK).sum((1, 2), keepdim=True) / n_context + 1e-4
    alpha_BCK = solution.alpha_BCK / size_B11.sqrt()
    loads_BDK = cells_BCD.mT @ alpha_BCK

    def stretch(weights_BCC: Tensor) -> Tensor:
        """As a quadratic form in a feature: the weighted sum of each term's derivative by it."""
        form_BTCC = weights_BCC[:, None] / 3 * solution.slopes_BTCC
        form_BTCC.diagonal(dim1=2, dim2=3).sub_(form_BTCC.sum(-1))
        return form_BTCC

    def by_feature(values_BMD: Tensor) -> Tensor:
        return values_BMD.mT.reshape(n_episodes, n_columns, -1, METRICS)

    fit_BTCC, cost_BTCC = stretch(alpha_BCK @ alpha_BCK.mT), stretch(inverse_BCC)
    forms = QuadraticForms.apply
    fit_BMD = torch.cat([forms(fit_BTCC, cells_BCD), loads_BDK.square().sum(-1)[:, None]], 1)
    cost_BMD = torch.cat([forms(cost_BTCC, cells_BCD), forms(inverse_BCC[:, None], cells_BCD)], 1)
    weights_BMD = roots_BMD.square()
    fit_BPFM, cost_BPFM = by_feature(fit_BMD * weights_BMD), by_feature(cost_BMD * weights_BMD)
    fit_BPM, cost_BPM = fit_BPFM.sum(2), cost_BPFM.sum(2)
    # Without the weights: what a feature that is switched off would bring.
    promise_BPFM = by_feature(fit_BMD - cost_BMD) / (10 * n_columns)

    curves_BCK = cells_BCD @ (weights_BMD[:, -1, :, None] * loads_BDK)
    table_BE, newton_BS = _settings(solution, alpha_BCK, curves_BCK, cost_BPM[..., -1].sum(1))
    findings = Findings(
        feature_BPFE=torch.cat([3 * (fit_BPFM - cost_BPFM), promise_BPFM], -1).asinh() / 2,
        column_BPE=torch.cat([fit_BPM - cost_BPM, 3 * fit_BPM, 3 * cost_BPM], -1).asinh() / 2,
        table_BE=torch.cat([table_BE, size_B11[:, 0].log() / 2], -1),
        feature_push_BPFM=_balance(fit_BPFM, cost_BPFM, 1e-6),
        column_push_BPM=_balance(fit_BPM, cost_BPM, 1e-6),
    )

    gradient_BCC = fit_BTCC[:, SMOOTH] - cost_BTCC[:, SMOOTH]
    scores_BCPZ = cells_BCPF[..., :SCORES]
    products_BCPZ = (gradient_BCC @ scores_BCPZ.flatten(2)).view_as(scores_BCPZ)
    pairs = PairFindings(
        gradient_BZPP=scores_of(scores_BCPZ).mT @ scores_of(products_BCPZ),
        strength_BZP=(fit_BPFM.abs() + cost_BPFM.abs())[:, :, :SCORES, SMOOTH].mT,
        roots_BZP=by_feature(roots_BMD)[:, :, :SCORES, SMOOTH].mT,
    )
    return findings, pairs, newton_BS


def _settings(
    solution: Solution, alpha_BCK: Tensor, curves_BCK: Tensor, curves_cost_B: Tensor
) -> tuple[Tensor, Tensor]:
    """Evidence on the settings, and a damped step by the average information matrix of REML."""
    inverse_BCC, noise_BC1, n_context = solution.inverse_BCC, solution.noise_BC1, alpha_BCK.shape[1]
    moves: list[Tensor] = []  # each setting's derivative of the matrix, times alpha
    costs: list[Tensor] = []
    stretched_BTCC = solution.squares_BTCC * solution.slopes_BTCC
    for change_BTCC, factor in ((stretched_BTCC, -1 / 3), (solution.terms_BTCC, 1)):
        moves += (factor * (change_BTCC.flatten(1, 2) @ alpha_BCK)).split(n_context, 1)
        costs += (factor * (change_BTCC * inverse_BCC[:, None]).sum((2, 3))).unbind(1)
    moves_BCKS = stack([*moves, curves_BCK, noise_BC1 * alpha_BCK])
    noise_cost_B = (inverse_BCC.diagonal(dim1=1, dim2=2) * noise_BC1[..., 0]).sum(1)
    cost_BS = stack([*costs, curves_cost_B, noise_cost_B])
    fit_BS = (moves_BCKS * alpha_BCK[..., None]).sum((1, 2))

    solved_BCKS = (inverse_BCC @ moves_BCKS.flatten(2)).view_as(moves_BCKS)
    information_BSS = moves_BCKS.flatten(1, 2).mT @ solved_BCKS.flatten(1, 2)
    information_BSS = information_BSS - fit_BS[..., None] * fit_BS[:, None] / n_context
    gradient_BS = fit_BS - cost_BS
    # The damping grows with the gradient, so that a step from far away stays about one in size.
    information_BSS = information_BSS + torch.diag_embed(3 + 0.3 * gradient_BS.abs())
    newton_BS = soft_clip(torch.linalg.solve_ex(information_BSS, gradient_BS).result, 2)
    evidence = [
        (8 * _balance(fit_BS, cost_BS, 0.1)).asinh(),
        2 * newton_BS,
        (cost_BS.abs() / n_context + 1e-3).log() / 2 + 1,
    ]
    return torch.cat(evidence, -1), newton_BS


def _balance(fit: Tensor, cost: Tensor, floor: float) -> Tensor:
    """From -1 to 1, and free of scale: near the optimum, half the log of the EM update."""
    return (fit - cost) / (fit.abs() + cost.abs() + floor)
