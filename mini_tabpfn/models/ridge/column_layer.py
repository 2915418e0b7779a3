"""The column layer: one round of boosting on single features, in time linear in the rows.

Each feature's coefficient is its covariance with the residuals, times its ARD weight. A row's
prediction is the sum of its features times their coefficients. That is also linear attention, with
the features as queries and keys and the residuals as values. The same covariances tell the column
tokens which features matter, which gives the first ridge layer its ARD weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.blocks import SUM_EPS, TINY, stacked
from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.columns import LINEAR, N_ARD, ColumnState, ColumnStats, ColumnUpdate
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.rows import ErrorStats, RowState, RowUpdate
from mini_tabpfn.models.ridge.targets import Targets

GATE_BIAS = 2.0  # the step already has its best length, so an untrained network takes 88% of it
LATER_GRAD_SCALE = 0.2  # later layers see only residuals, which say less about what matters
CHANCE_CHI2 = 3  # about what a column's best plus mean statistic comes to by chance
CHI2_DAMPING = 4  # differences between statistics of the size of chance move no feature far
R2_EPS = 1e-5  # the root of a squared correlation needs a finite derivative at zero
MIN_CORRELATION = 0.08  # a column that is useless alone may matter in an interaction


class ColumnCache(NamedTuple):
    """What a column layer keeps of the context."""

    coefficients_BDK: Tensor
    level_coefficients_BGLK: Tensor | None
    rate_B11: Tensor
    errors: ErrorStats


class ColumnLayer(Layer):
    """Fits the residuals with a linear function of the features, and updates the ARD weights."""

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__(config, index)
        self.column_update = ColumnUpdate(config.width, n_feature=2, n_column=4, n_table=2)
        self.row_update = RowUpdate(config.width, n_aux=0, gate_bias=GATE_BIAS)

    def encode(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[ColumnCache, ColumnState, RowState]:
        """Fit coefficient = rate * weight * mean(feature * residual), and cache the result."""
        cells_BCD, levels, n_context = rows.cells.features_BND, rows.cells.levels, rows.cells.n_rows
        residual_BCK = (targets.y_BCK - rows.estimate_BNK) * targets.weight_BC1
        sums_BDK = cells_BCD.mT @ residual_BCK
        sq_sums_B1D = sums_BDK.square().sum(-1)[:, None]
        if levels is not None:
            level_sums_BGLK = levels.sums(residual_BCK)
            sq_sums_B1G = level_sums_BGLK.square().sum((2, 3))[:, None]
            sq_sums_B1D = sq_sums_B1D + sq_sums_B1G @ levels.features_BGD
        columns = self.column_update(columns, self._stats(columns, sq_sums_B1D, residual_BCK))

        weights_B1D = (
            columns.log_ard_weights_BPFR[..., LINEAR].flatten(1).exp()[:, None] / n_context
        )
        coefficients_BDK, level_coefficients_BGLK = weights_B1D.mT * sums_BDK, None
        leverages = [part.features_BND.square() @ weights_B1D.mT for part in rows.cells.chunks()]
        leverage_BC1 = torch.cat(leverages, 1)
        if levels is not None:
            level_coefficients_BGLK = levels.weights(weights_B1D).mT[..., None] * level_sums_BGLK
            leverage_BC1 = leverage_BC1 + levels.sq_norms(weights_B1D).mT
        # Taking off a row's own share of the sums leaves its label out.
        step_BCK = _step(rows.cells, coefficients_BDK, level_coefficients_BGLK)
        step_BCK = step_BCK - leverage_BC1 * residual_BCK
        # The least-squares rate is (step . residual) / (step . step).
        product_B11 = (step_BCK * residual_BCK).sum((1, 2), keepdim=True).clamp(min=0)
        sq_norm_B11 = (step_BCK.square() * targets.weight_BC1).sum((1, 2), keepdim=True)
        rate_B11 = product_B11 / (sq_norm_B11 + SUM_EPS)
        pred_BCK = rows.estimate_BNK + rate_B11 * step_BCK
        errors = self.row_update.summarize_errors(rows, pred_BCK, targets, columns.table_token_BW)
        cache = ColumnCache(coefficients_BDK, level_coefficients_BGLK, rate_B11, errors)
        return cache, columns, self.row_update(rows, pred_BCK, [], errors, targets)

    def decode(self, cache: ColumnCache, rows: RowState, targets: Targets) -> RowState:
        """Update query rows with the prediction estimate + rate * features . coefficients."""
        step_BQK = _step(rows.cells, cache.coefficients_BDK, cache.level_coefficients_BGLK)
        layer_pred_BQK = rows.estimate_BNK + cache.rate_B11 * step_BQK
        return self.row_update(rows, layer_pred_BQK, [], cache.errors, targets)

    def _stats(
        self, columns: ColumnState, sq_sums_B1D: Tensor, residual_BCK: Tensor
    ) -> ColumnStats:
        """Test each feature against the residuals, by chi2 = rows * correlation^2.

        The statistic is about 1 for an unrelated feature. There is no likelihood to differentiate,
        so `log_weight_grad` compares each column with the others, and each feature with its column.
        """
        n_context, variance_BPF = residual_BCK.shape[1], columns.variance_BPF
        sum_sq_B11 = residual_BCK.square().sum((1, 2), keepdim=True) + SUM_EPS
        chi2_BPF = sq_sums_B1D.view_as(variance_BPF) / sum_sq_B11
        chi2_BPF = chi2_BPF / (variance_BPF + TINY)
        best_BP = chi2_BPF.amax(-1)
        mean_BP = (chi2_BPF * variance_BPF).sum(-1) / (variance_BPF.sum(-1) + TINY)
        r2_BP = (best_BP + mean_BP - CHANCE_CHI2).clamp(min=0) / (2 * n_context)
        grad_BP = ((r2_BP + R2_EPS).sqrt() + MIN_CORRELATION).log() / 2
        grad_scale = LATER_GRAD_SCALE if self.kinds_before else 1.0
        grad_BP = grad_scale * (grad_BP - grad_BP.mean(1, keepdim=True))
        grad_BPF = (chi2_BPF - mean_BP[..., None]) / (chi2_BPF + mean_BP[..., None] + CHI2_DAMPING)

        def aux_features(chi2: Tensor) -> list[Tensor]:
            """Return the statistic as a significance and as a correlation."""
            return [chi2.log1p() / 2, (chi2 / n_context + R2_EPS).sqrt() * 3]

        return ColumnStats(
            aux_features_BPFE=stacked(aux_features(chi2_BPF)),
            aux_features_BPE=stacked(aux_features(best_BP) + aux_features(mean_BP)),
            aux_features_BE=stacked(aux_features(best_BP.amax(1))),
            log_weight_grad_BPFR=stacked([grad_BPF] * N_ARD),
            log_weight_grad_BPR=stacked([grad_BP] * N_ARD),
        )


def _step(cells: Cells, coefficients_BDK: Tensor, level_coefficients_BGLK: Tensor | None) -> Tensor:
    step_BNK = cells.features_BND @ coefficients_BDK
    if cells.levels is None or level_coefficients_BGLK is None:
        return step_BNK
    return step_BNK + cells.levels.look_up(level_coefficients_BGLK)
