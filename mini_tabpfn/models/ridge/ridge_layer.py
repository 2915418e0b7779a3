"""The ridge layer: kernel ridge regression on the context, with a kernel that the tokens choose.

Softmax attention needs many layers and much training to approximate least squares. This layer
solves least squares exactly, so pretraining only has to learn which problem to solve. This file
holds those learned choices, and `gaussian_process.py` does the solving. docs/model.md follows
`RidgeLayer.encode` step by step.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge import block_solver
from mini_tabpfn.models.ridge import gaussian_process as gp
from mini_tabpfn.models.ridge.blocks import mlp, normed, soft_clip, stacked, zero_linear
from mini_tabpfn.models.ridge.columns import ColumnState
from mini_tabpfn.models.ridge.hyperparameter_update import HyperparameterUpdate
from mini_tabpfn.models.ridge.influence import equivalent_kernel
from mini_tabpfn.models.ridge.kernel import TERMS, KernelInputs
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.likelihood import HYPERPARAMS, LikelihoodSums
from mini_tabpfn.models.ridge.rows import ErrorStats, RowState, RowUpdate
from mini_tabpfn.models.ridge.targets import Targets

AMPLITUDES = TERMS + 1  # the smooth term's, the local term's and the noise's
# Each of a row's tokens adds two coordinates to its point. They start as random, and so are small.
COORDINATES, COORDINATE_SCALE = 2, 0.3
# The first ridge layer starts at INIT + PER_LOG_ERROR * log(RMSE so far / std of the labels): the
# harder the table has been, the more noise it assumes. For the order, see `HYPERPARAMS`.
INIT_LOG_HYPERPARAMS = (0.0, 1.2, 0.0, -2.0, -1.5, -1.7)
PER_LOG_ERROR = (0.0, 0.0, 0.0, 1.0, 0.0, 3.0)
# How much a row's estimate and coordinates count in each Matern term, as logits: little at first,
# and less in the first ridge layer, where the estimates are still rough.
INIT_ROW_LOGITS, FIRST_ROW_PENALTY = (-2.0, -3.0), 2
# The local term and the noise start larger at rows whose label is uncertain (half as steeply in the
# first ridge layer). The smooth term starts the same at every row.
INIT_LABEL_VAR_SLOPES = (0.0, 0.7, 0.5)
MAX_LOG_SCALE = 3  # bounds the log length scales and amplitudes, which keeps the solve stable
MIN_LOG_VARIANCE = -10  # no term dies out so far that later steps cannot bring it back
NOISE_GAIN, MAX_LOG_NOISE = 2, 4  # a row's label can change its noise quickly, up to exp(4)-fold
# The first ridge layer all but replaces the estimate (95%); later ones refine it (73%).
FIRST_GATE_BIAS, GATE_BIAS = 3.0, 1.0


class KernelParams(NamedTuple):
    """The kernel that a layer chose for one table. Context and query rows share it."""

    inv_lengthscales_BRD: Tensor  # sqrt(ARD weight) times the term's overall scale
    point_scales_BT1X: Tensor  # the same for the Matern terms, then those of the rows' coordinates
    label_var_slopes_B1A: Tensor  # how steeply each log amplitude follows `log_label_var`
    log_amplitudes_B1A: Tensor  # the part that all rows share


class RidgeCache(NamedTuple):
    """What a ridge layer keeps of the context."""

    params: KernelParams
    posterior: gp.Posterior | block_solver.BlockPosterior
    mean_var_B11: Tensor  # the predictive variance of an average context row
    errors: ErrorStats
    mix_BZPP: Tensor | None


class TuningCache(NamedTuple):
    """What is kept of a pass that only improved the kernel."""

    mix_BZPP: Tensor | None


class RidgeLayer(Layer):
    """Predicts the labels by a Gaussian process, and improves the kernel for the next such layer.

    The last ridge layer of a network has no kernel to improve. It alone computes the posterior
    variance, which costs time quadratic in the context rows for every query.
    """

    needs_full_precision = True

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__(config, index)
        width, self.read_rows, kind = config.width, config.read_rows, config.layers[index]
        self.first, self.last = kind not in self.kinds_before, kind not in self.kinds_after
        self.kernel_head = zero_linear(width, HYPERPARAMS + TERMS + AMPLITUDES)
        self.coordinate_head = nn.Linear(width // 2, COORDINATES, bias=False)
        self.amplitude_head = zero_linear(width // 2, AMPLITUDES)
        adjusts_labels = self.read_rows and not self.first
        self.pseudo_label_mlp = mlp(width // 2 + 4, width // 2, 2) if adjusts_labels else None
        self.hyperparameter_update = None if self.last else HyperparameterUpdate(config)
        self.row_update = RowUpdate(width, 2, FIRST_GATE_BIAS if self.first else GATE_BIAS)

    def encode(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[RidgeCache, ColumnState, RowState]:
        """Choose a kernel, solve the context, and update the columns and the context rows."""
        # 1. The tokens set up a regression problem.
        params, log_hyperparams_BS = self._kernel_params(columns, rows, targets)
        context, noise_BC1 = self._kernel_inputs(params, rows, targets)
        y_BCK, label_noise_BC1 = self._pseudo_labels(rows, targets, noise_BC1)

        # 2. It is solved with no weights involved: exactly, or in blocks if the context is large.
        posterior, loo_pred_BCK, posterior_var_BC1, sums = block_solver.solve_context(
            context,
            y_BCK,
            label_noise_BC1,
            columns.variance_BPF.flatten(1),
            with_variance=self.last,
            with_likelihood=not self.last,
        )

        # 3. The gradient of the marginal likelihood improves the next layer's kernel.
        columns, mix_BZPP = self._improve_kernel(columns, rows, params, log_hyperparams_BS, sums)

        # 4. The posterior is kept for the queries. Leave-one-out predictions update the context.
        mean_var_B11 = targets.mean(posterior_var_BC1 + noise_BC1) + gp.NOISE_FLOOR
        table_token_BW = columns.table_token_BW
        errors = self.row_update.summarize_errors(rows, loo_pred_BCK, targets, table_token_BW)
        aux_features = _var_features(posterior_var_BC1, noise_BC1, mean_var_B11)
        rows = self.row_update(rows, loo_pred_BCK, aux_features, errors, targets)
        cache = RidgeCache(params, posterior, mean_var_B11, errors, mix_BZPP)
        return cache, columns, rows._replace(cells=rows.cells.mix(mix_BZPP))

    def tune(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[TuningCache, ColumnState, RowState]:
        """Take only steps 1 and 3 of `encode`, which need no more than a sample of the rows."""
        params, log_hyperparams_BS = self._kernel_params(columns, rows, targets)
        context, noise_BC1 = self._kernel_inputs(params, rows, targets)
        sums = block_solver.likelihood(context, *self._pseudo_labels(rows, targets, noise_BC1))
        columns, mix_BZPP = self._improve_kernel(columns, rows, params, log_hyperparams_BS, sums)
        return TuningCache(mix_BZPP), columns, rows._replace(cells=rows.cells.mix(mix_BZPP))

    def decode(self, cache: RidgeCache | TuningCache, rows: RowState, targets: Targets) -> RowState:
        """Predict query rows from the solved context, and update them."""
        if isinstance(cache, TuningCache):
            return rows._replace(cells=rows.cells.mix(cache.mix_BZPP))
        query, noise_BQ1 = self._kernel_inputs(cache.params, rows, targets)
        layer_pred_BQK, posterior_var_BQ1 = block_solver.predict_queries(cache.posterior, query)
        aux_features = _var_features(posterior_var_BQ1, noise_BQ1, cache.mean_var_B11)
        rows = self.row_update(rows, layer_pred_BQK, aux_features, cache.errors, targets)
        return rows._replace(cells=rows.cells.mix(cache.mix_BZPP))

    def context_weights(self, cache: RidgeCache, rows: RowState, targets: Targets) -> Tensor:
        """Return the weight of each context row in the last ridge layer's predictions."""
        query, _ = self._kernel_inputs(cache.params, rows, targets)
        return equivalent_kernel(cache.posterior, query)

    def _kernel_params(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[KernelParams, Tensor]:
        """Return this layer's kernel, and the log hyperparameters [B, S] that it was made from."""
        constant = columns.table_token_BW.new_tensor
        outputs = self.kernel_head(normed(columns.table_token_BW))
        shift_BS, row_logits_BT, slopes_BA = outputs.split([HYPERPARAMS, TERMS, AMPLITUDES], -1)
        start_BS = columns.log_hyperparams_BS
        if start_BS is None:
            rmse_B1 = targets.rms(targets.y_BCK - rows.estimate_BNK).norm(dim=-1)
            log_error_B1 = (rmse_B1 / targets.rms(targets.y_BCK).norm(dim=-1)).log()
            start_BS = constant(INIT_LOG_HYPERPARAMS) + log_error_B1 * constant(PER_LOG_ERROR)
        log_scales_BT, log_variances_B4 = (start_BS + shift_BS).split([TERMS, 4], -1)
        log_scales_BT = log_scales_BT.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        # Only the ratios of the variances affect a prediction, so they are made to add up to 1.
        log_variances_B4 = log_variances_B4.log_softmax(-1).clamp(min=MIN_LOG_VARIANCE)
        matern_BT, linear_B1, noise_B1 = (log_variances_B4 / 2).split([TERMS, 1, 1], -1)  # log stds

        # A row's estimate and coordinates get from 0 to 2 times the term's inverse length scale.
        log_scales_BR1 = torch.cat([log_scales_BT, linear_B1], -1)[..., None]
        row_logits_BT = row_logits_BT + constant(INIT_ROW_LOGITS) - FIRST_ROW_PENALTY * self.first
        row_scale_BT = 2 * self.read_rows * row_logits_BT.sigmoid() * log_scales_BT.exp()
        n_row_coordinates = (1 + COORDINATES) * rows.estimate_BNK.shape[-1]
        row_scales = row_scale_BT[..., None].expand(-1, -1, n_row_coordinates)
        log_weights_BRD = columns.log_ard_weights_BPFR.flatten(1, 2).mT
        inv_lengthscales_BRD = (log_weights_BRD / 2 + log_scales_BR1).exp()
        point_scales_BT1X = torch.cat([inv_lengthscales_BRD[:, :TERMS], row_scales], -1)[:, :, None]

        # Each variance is spread unevenly over the rows, but its mean over the context is kept.
        slopes_B1A = (slopes_BA + constant(INIT_LABEL_VAR_SLOPES) / (1 + self.first))[:, None]
        mean_B1A = targets.mean((2 * self._row_amplitudes(slopes_B1A, rows, targets)).exp())
        shared_B1A = torch.cat([matern_BT, noise_B1], -1)[:, None] - mean_B1A.log() / 2
        params = KernelParams(inv_lengthscales_BRD, point_scales_BT1X, slopes_B1A, shared_B1A)
        return params, torch.cat([log_scales_BT, log_variances_B4], -1)

    def _improve_kernel(
        self,
        columns: ColumnState,
        rows: RowState,
        params: KernelParams,
        log_hyperparams_BS: Tensor,
        sums: LikelihoodSums | None,
    ) -> tuple[ColumnState, Tensor | None]:
        """Return the next pass's columns and mixing matrices. The last layer changes nothing."""
        if self.hyperparameter_update is None:
            return columns, None
        columns = columns._replace(log_hyperparams_BS=log_hyperparams_BS)
        return self.hyperparameter_update(columns, sums, rows.cells, params.inv_lengthscales_BRD)

    def _row_amplitudes(self, slopes_B1A: Tensor, rows: RowState, targets: Targets) -> Tensor:
        """Return a row's own part of its log amplitudes: head(tokens) + slope * log_label_var."""
        own_BNA = self.amplitude_head(normed(rows.tokens_BNKV.mean(2)))
        own_BNA = own_BNA + slopes_B1A * targets.log_label_var(rows.estimate_BNK)
        return soft_clip(own_BNA, MAX_LOG_SCALE) * self.read_rows

    def _kernel_inputs(
        self, params: KernelParams, rows: RowState, targets: Targets
    ) -> tuple[KernelInputs, Tensor]:
        """Return the rows as the kernel sees them, and their noise variances. No label is read."""
        learned = COORDINATE_SCALE * self.coordinate_head(normed(rows.tokens_BNKV)).flatten(2)
        own_BNA = self._row_amplitudes(params.label_var_slopes_B1A, rows, targets)
        log_amplitudes_BNA = params.log_amplitudes_B1A + own_BNA
        inputs = KernelInputs(
            cells=rows.cells,
            coordinates_BNE=torch.cat([rows.estimate_BNK, learned], -1),
            log_amplitudes_BTN=log_amplitudes_BNA[..., :TERMS].mT.contiguous(),
            inv_lengthscales_BRD=params.inv_lengthscales_BRD,
            point_scales_BT1X=params.point_scales_BT1X,
        )
        return inputs, (2 * log_amplitudes_BNA[..., TERMS:]).exp()

    def _pseudo_labels(
        self, rows: RowState, targets: Targets, noise_BC1: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the labels and noise variances that the solve uses in place of the real ones.

        A network compares each context row's label with its estimate, and may move the label and
        scale its noise. An outlier can get more noise, for example, as in robust regression.
        Expectation propagation fits non-Gaussian likelihoods likewise, with a formula in its place.
        The noise is then divided by the row's weight.
        """
        y_BCK = targets.y_BCK
        if self.pseudo_label_mlp is None:
            return y_BCK, noise_BC1 / targets.weight_BC1
        residual_BCK = y_BCK - rows.estimate_BNK
        rmse_B1K = targets.rms(residual_BCK)
        std_residual_BCK = residual_BCK / rmse_B1K
        aux_features = [y_BCK, residual_BCK, std_residual_BCK, std_residual_BCK.abs()]
        inputs = [normed(rows.tokens_BNKV), soft_clip(stacked(aux_features), 3)]
        shift_BCK, log_factor_BCK = self.pseudo_label_mlp(torch.cat(inputs, -1)).unbind(-1)
        log_factor_BC1 = NOISE_GAIN * log_factor_BCK.mean(-1, keepdim=True)
        noise_BC1 = noise_BC1 * soft_clip(log_factor_BC1, MAX_LOG_NOISE).exp()
        return y_BCK + shift_BCK * rmse_B1K, noise_BC1 / targets.weight_BC1


def _var_features(posterior_var_BN1: Tensor, noise_BN1: Tensor, mean_B11: Tensor) -> list[Tensor]:
    """Return a row's predictive variance, and the part that more data would remove, as logs."""
    total_BN1 = posterior_var_BN1 + noise_BN1 + gp.NOISE_FLOOR
    return [(total_BN1 / mean_B11).log(), (posterior_var_BN1 / mean_B11).log1p()]
