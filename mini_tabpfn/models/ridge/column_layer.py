"""The column layer: one round of boosting on single features, in time linear in the rows.

Each feature's coefficient is its covariance with the residuals, times its ARD weight. A row's
prediction is the sum of its features times their coefficients. That is also linear attention, with
the features as queries and keys and the residuals as values. The same covariances tell the column
tokens which features matter, which gives the first ridge layer its ARD weights.
"""

from typing import Any

from torch import Tensor

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.blocks import SUM_EPS, TINY, stacked
from mini_tabpfn.models.ridge.columns import LINEAR, N_ARD, ColumnState, ColumnStats, ColumnUpdate
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.rows import RowState, RowUpdate
from mini_tabpfn.models.ridge.targets import Targets

GATE_BIAS = 2.0  # the step already has its best length, so an untrained network takes 88% of it
LATER_GRAD_SCALE = 0.2  # later layers see only residuals, which say less about what matters
CHANCE_CHI2 = 3  # about what a column's best plus mean statistic comes to by chance
CHI2_DAMPING = 4  # differences between statistics of the size of chance move no feature far
R2_EPS = 1e-5  # the root of a squared correlation needs a finite derivative at zero
MIN_CORRELATION = 0.08  # a column that is useless alone may matter in an interaction


class ColumnLayer(Layer):
    """Fits the residuals with a linear function of the features, and updates the ARD weights."""

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__(config, index)
        self.column_update = ColumnUpdate(config.width, n_feature=2, n_column=4, n_table=2)
        self.row_update = RowUpdate(config.width, n_aux=0, gate_bias=GATE_BIAS)

    def encode(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[Any, ColumnState, RowState]:
        """Fit coefficient = rate * weight * mean(feature * residual), and cache the result."""
        cells_BCD = rows.cells_BNPF.flatten(2)
        residual_BCK = targets.y_BCK - rows.estimate_BNK
        sums_BDK = cells_BCD.mT @ residual_BCK
        columns = self.column_update(columns, self._stats(columns, sums_BDK, residual_BCK))

        weights_BD1 = columns.log_ard_weights_BPFR[..., LINEAR].flatten(1).exp()[..., None]
        coefficients_BDK = weights_BD1 * sums_BDK / cells_BCD.shape[1]
        # Taking off a row's own share of the sums leaves its label out.
        leverage_BC1 = cells_BCD.square() @ weights_BD1 / cells_BCD.shape[1]
        step_BCK = cells_BCD @ coefficients_BDK - leverage_BC1 * residual_BCK
        # The least-squares rate is (step . residual) / (step . step).
        product_B11 = (step_BCK * residual_BCK).sum((1, 2), keepdim=True).clamp(min=0)
        rate_B11 = product_B11 / (step_BCK.square().sum((1, 2), keepdim=True) + SUM_EPS)
        pred_BCK = rows.estimate_BNK + rate_B11 * step_BCK
        errors = self.row_update.summarize_errors(rows, pred_BCK, targets, columns.table_token_BW)
        rows = self.row_update(rows, pred_BCK, [], errors, targets)
        return (rate_B11 * coefficients_BDK, errors), columns, rows

    def decode(self, cache: Any, rows: RowState, targets: Targets) -> RowState:
        """Update query rows with the prediction estimate + features . coefficients."""
        coefficients_BDK, errors = cache
        layer_pred_BQK = rows.estimate_BNK + rows.cells_BNPF.flatten(2) @ coefficients_BDK
        return self.row_update(rows, layer_pred_BQK, [], errors, targets)

    def _stats(self, columns: ColumnState, sums_BDK: Tensor, residual_BCK: Tensor) -> ColumnStats:
        """Test each feature against the residuals, by chi2 = rows * correlation^2.

        The statistic is about 1 for an unrelated feature. There is no likelihood to differentiate,
        so `log_weight_grad` compares each column with the others, and each feature with its column.
        """
        n_context, variance_BPF = residual_BCK.shape[1], columns.variance_BPF
        sum_sq_B11 = residual_BCK.square().sum((1, 2), keepdim=True) + SUM_EPS
        chi2_BPF = sums_BDK.square().sum(-1).view_as(variance_BPF) / sum_sq_B11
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
