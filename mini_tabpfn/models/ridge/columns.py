"""The column stage: tokens for each feature, each column and the table, and the ARD weights.

The tokens never see single cells. They read statistics that a layer computed over the context,
such as the gradient of the marginal likelihood, and answer with new ARD weights: how much each
feature counts in the smooth, the local and the linear term of the kernel.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import VAR_EPS, SetMLP, mlp, normed, stacked, zero_linear
from mini_tabpfn.models.ridge.cells import BINS, FEATURES, SCORES, Cells
from mini_tabpfn.models.ridge.levels import NOT_RARE
from mini_tabpfn.models.ridge.targets import N_OUTPUT_AUX, Targets

N_ARD = 3  # sets of ARD weights, one for each term of the kernel
SMOOTH, LOCAL, LINEAR = range(N_ARD)
# Initial log ARD weights as (smooth, local, linear), for the z-score, the normal score, the missing
# flag and the bins. The smooth term starts on the scores, and the local term on the bins.
INIT_NUMERIC = [(0.0, -2.0, 0.0), (-0.5, -2.0, -0.5), (0.0, 0.0, 0.0)] + [(-3.0, 0.0, -0.5)] * BINS
INIT_NOMINAL = [(0.3, 1.0, 0.7)] * FEATURES  # higher, since one-hots have little variance
INIT_TOKEN_STD = 0.3  # tells the features apart without drowning their statistics
COLUMN_STEP, FEATURE_STEP = 2.2, 0.7  # an untrained network's step sizes on the log ARD weights
MIN_LOG_WEIGHT = -18  # switches a feature off, yet keeps its weight far from underflow


class ColumnState(NamedTuple):
    """What passes from layer to layer about the columns. Only the context shapes it."""

    feature_tokens_BPFV: Tensor
    column_tokens_BPW: Tensor
    table_token_BW: Tensor
    variance_BPF: Tensor
    log_ard_weights_BPFR: Tensor  # in each set, the sum of weight x variance is 1
    log_hyperparams_BS: Tensor | None = None  # None until a ridge layer has updated them

    @property
    def importance_BPFR(self) -> Tensor:
        """Each feature's share of the mean squared distance between rows."""
        return self.log_ard_weights_BPFR.exp() * self.variance_BPF[..., None]


class ColumnStats(NamedTuple):
    """What a layer measured on the context, for each feature, each column and the table.

    `log_weight_grad` is positive where a larger ARD weight would explain the labels better. In a
    ridge layer it is the gradient of the marginal likelihood, rescaled to lie between -1 and 1.
    """

    aux_features_BPFE: Tensor
    aux_features_BPE: Tensor
    aux_features_BE: Tensor
    log_weight_grad_BPFR: Tensor
    log_weight_grad_BPR: Tensor


def _normalised(log_weights_BPFR: Tensor, variance_BPF: Tensor) -> Tensor:
    """Divide each set of weights w by sum(w x variance), so that distances keep their scale."""
    log_variances_BPFR = log_weights_BPFR + (variance_BPF[..., None] + VAR_EPS).log()
    log_total_B11R = log_variances_BPFR.logsumexp((1, 2), keepdim=True)
    return (log_weights_BPFR - log_total_B11R).clamp(min=MIN_LOG_WEIGHT)


class ColumnEmbedding(nn.Module):
    """Makes the first tokens and ARD weights, from the distribution of each column."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Index 0 serves numeric columns, and index 1 nominal ones.
        self.tokens_2FV = nn.Parameter(INIT_TOKEN_STD * torch.randn(2, FEATURES, width // 2))
        self.log_ard_weights_2FR = nn.Parameter(torch.tensor([INIT_NUMERIC, INIT_NOMINAL]))
        self.feature_in = nn.Linear(3, width // 2)
        self.column_in = nn.Linear(5, width)
        self.table_in = nn.Linear(N_OUTPUT_AUX + 2, width)

    def forward(self, cells: Cells, nominal_BP: Tensor, targets: Targets) -> ColumnState:
        """Embed the moments of the context's features, and the size of the table."""
        cells_BCPF = cells.unmixed_BNPF
        n_context, n_columns = cells_BCPF.shape[1:3]

        def moment(power: int) -> Tensor:
            sums = [part.unmixed_BNPF.pow(power).sum(1) for part in cells.chunks()]
            return torch.stack(sums).sum(0) / n_context

        variance_BPF = moment(2)
        if (levels := cells.levels) is not None:
            shares_B1G = (levels.ids_BGN != NOT_RARE).to(cells_BCPF).mean(-1)[:, None]
            variance_BPF = variance_BPF + (shares_B1G @ levels.features_BGD).view_as(variance_BPF)
        skew_BPF = moment(3) / (variance_BPF + VAR_EPS) ** 1.5
        is_nominal_BP = nominal_BP.to(cells_BCPF)
        feature_aux = [
            (variance_BPF * n_context + 1).log() / 2 - 1,  # how many rows the feature sets apart
            (variance_BPF + 1e-3).log() / 2 + 1,
            skew_BPF.asinh() / 2,
        ]
        column_aux = [
            is_nominal_BP,
            3 * (cells_BCPF[..., 0] * cells_BCPF[..., 1]).mean(1) - 2,  # how Gaussian it is
            skew_BPF[..., 0].abs().asinh(),
            3 * variance_BPF[..., SCORES].sqrt(),  # how many missing cells it has
            (variance_BPF > 0).to(cells_BCPF).mean(-1),  # how many distinct values it has
        ]
        size_B = torch.full_like(is_nominal_BP[:, 0], n_columns / 10).log()
        columns_aux_B2 = stacked([size_B, is_nominal_BP.mean(1)])
        table_aux = [targets.aux_features_B1KE.mean((1, 2)), columns_aux_B2]

        def by_kind(choices: Tensor) -> Tensor:
            return torch.where(nominal_BP[..., None, None], choices[1], choices[0])

        return ColumnState(
            feature_tokens_BPFV=by_kind(self.tokens_2FV) + self.feature_in(stacked(feature_aux)),
            column_tokens_BPW=self.column_in(stacked(column_aux)),
            table_token_BW=self.table_in(torch.cat(table_aux, -1)),
            variance_BPF=variance_BPF,
            log_ard_weights_BPFR=_normalised(by_kind(self.log_ard_weights_2FR), variance_BPF),
        )


class ColumnUpdate(nn.Module):
    """Updates the tokens from a layer's `ColumnStats`, and takes a step on the ARD weights.

    `n_feature`, `n_column` and `n_table` are the numbers of auxiliary features at each level.
    """

    def __init__(self, width: int, n_feature: int, n_column: int, n_table: int) -> None:
        super().__init__()
        half = width // 2
        self.feature_in = nn.Linear(n_feature + 2 * N_ARD, half)
        self.column_in = nn.Linear(n_column + 2 * N_ARD + half, width)
        self.table_in = nn.Linear(n_table + 2 * width, width)
        self.table_mlp = mlp(width, 2 * width, width)
        self.table_to_columns = nn.Linear(width, width, bias=False)
        self.column_mlp = SetMLP(width)
        self.column_to_features = nn.Linear(width, half, bias=False)
        self.feature_mlp = mlp(half, width, half)
        self.column_step = zero_linear(width, 2 * N_ARD)
        self.feature_step = zero_linear(half, 2 * N_ARD)

    def forward(self, state: ColumnState, stats: ColumnStats) -> ColumnState:
        """Take the step: log weight += shift + step size * log_weight_grad.

        It is taken for each column as a whole and for each of its features. The tokens choose the
        shifts, which start at zero, and the step sizes.
        """
        n_columns = state.variance_BPF.shape[1]
        importance_BPFR = state.importance_BPFR
        importance_BPR = importance_BPFR.sum(2)

        # Upwards: from the features to their column, and from the columns to the table.
        feature_aux = [
            stats.aux_features_BPFE,
            2 * stats.log_weight_grad_BPFR,
            (importance_BPFR * n_columns + 1e-4).log() / 3 + 1,
        ]
        features_BPFV = state.feature_tokens_BPFV + self.feature_in(torch.cat(feature_aux, -1))
        column_aux = [
            stats.aux_features_BPE,
            2 * stats.log_weight_grad_BPR,
            (importance_BPR * n_columns + 1e-4).log() / 2,
            features_BPFV.mean(2),
        ]
        columns_BPW = state.column_tokens_BPW + self.column_in(torch.cat(column_aux, -1))
        normed_BPW = normed(columns_BPW)
        important_BW = (normed_BPW * importance_BPR.mean(-1, keepdim=True)).sum(1)
        table_aux = [stats.aux_features_BE, normed_BPW.mean(1), important_BW]
        table_BW = state.table_token_BW + self.table_in(torch.cat(table_aux, -1))

        # Downwards: from the table to the columns, and from each column to its features.
        table_BW = table_BW + self.table_mlp(normed(table_BW))
        columns_BPW = self.column_mlp(columns_BPW + self.table_to_columns(table_BW)[:, None])
        normed_BPW = normed(columns_BPW)
        from_column_BP1V = self.column_to_features(normed_BPW)[:, :, None]
        features_BPFV = features_BPFV + self.feature_mlp(normed(features_BPFV + from_column_BP1V))

        shift_BPR, gain_BPR = self.column_step(normed_BPW).chunk(2, -1)
        shift_BPFR, gain_BPFR = self.feature_step(normed(features_BPFV)).chunk(2, -1)
        step_BPR = shift_BPR + COLUMN_STEP * (1 + gain_BPR) * stats.log_weight_grad_BPR
        step_BPFR = shift_BPFR + (FEATURE_STEP + gain_BPFR) * stats.log_weight_grad_BPFR
        log_weights_BPFR = state.log_ard_weights_BPFR + step_BPR[:, :, None] + step_BPFR
        log_weights_BPFR = _normalised(log_weights_BPFR, state.variance_BPF)
        tokens = features_BPFV, columns_BPW, table_BW
        return ColumnState(*tokens, state.variance_BPF, log_weights_BPFR, state.log_hyperparams_BS)
