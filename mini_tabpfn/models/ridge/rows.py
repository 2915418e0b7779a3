"""The row stage: a token and a running estimate for every output of every row.

Each layer makes a prediction, and a gate on the row's tokens decides how far the estimate moves
towards it. A context row only ever gets predictions that leave its own label out. It therefore
looks like a query row, one update serves both, and the errors on the context tell the gate how
good the layer's predictions are.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import SetMLP, normed, stacked, zero_linear
from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.targets import N_OUTPUT_AUX, Targets


class RowState(NamedTuple):
    """What passes from layer to layer about the context rows, or about the query rows."""

    cells: Cells
    tokens_BNKV: Tensor
    estimate_BNK: Tensor  # of the standardised outputs, `Targets.y_BCK`

    @classmethod
    def initial(cls, cells: Cells, targets: Targets, width: int) -> "RowState":
        """Start with zero tokens and a zero estimate, which is the mean of the labels."""
        estimate_BNK = targets.y_BCK.new_zeros(
            len(targets.y_BCK), cells.n_rows, targets.y_BCK.shape[-1]
        )
        return cls(cells, estimate_BNK.new_zeros(*estimate_BNK.shape, width // 2), estimate_BNK)


class ErrorStats(NamedTuple):
    """How good a layer's leave-one-out predictions were on the context."""

    token_B1KV: Tensor  # added to the token of every row, context or query
    rmse_B1K: Tensor


class RowUpdate(nn.Module):
    """Blends a layer's prediction into the rows' tokens and estimates.

    Parameters
    ----------
    width : int
        `model.width`.
    n_aux : int
        How many auxiliary features of its own the layer passes to `forward`.
    gate_bias : float
        An untrained network moves the estimate sigmoid(gate_bias) of the way to the prediction.
    """

    def __init__(self, width: int, n_aux: int, gate_bias: float) -> None:
        super().__init__()
        self.table_in = nn.Linear(width, width // 2, bias=False)
        self.errors_in = nn.Linear(N_OUTPUT_AUX + 7, width // 2, bias=False)
        self.row_in = nn.Linear(5 + n_aux, width // 2)
        self.mlp = SetMLP(width // 2)
        self.gate = zero_linear(width // 2, 1)
        self.gate_bias = gate_bias

    def summarize_errors(
        self, rows: RowState, loo_pred_BCK: Tensor, targets: Targets, table_token_BW: Tensor
    ) -> ErrorStats:
        """Compare the context's leave-one-out predictions with its labels and its estimates."""
        y_BCK = targets.y_BCK
        errors_BCK, change_BCK = y_BCK - loo_pred_BCK, loo_pred_BCK - rows.estimate_BNK
        rmse_B1K, rmse_before_B1K = targets.rms(errors_BCK), targets.rms(y_BCK - rows.estimate_BNK)
        undershoot_B1K = targets.mean(errors_BCK * change_BCK)
        wrong_BC1 = (loo_pred_BCK.argmax(-1) != y_BCK.argmax(-1)).to(y_BCK)[..., None]
        error_rate_B11 = targets.mean(wrong_BC1) + 1 / y_BCK.shape[1]
        aux_features = [
            rmse_B1K.log() + 1,
            (rmse_B1K / targets.rms(y_BCK)).log() + 0.5,  # against predicting the mean
            (5 * (rmse_B1K / rmse_before_B1K).log()).asinh(),  # against the estimate so far
            (undershoot_B1K / targets.rms(change_BCK).square()).asinh(),  # the best gate, less 1
            (targets.rms(change_BCK) / rmse_B1K).log() / 2,  # how large the change is
            4 * targets.mean(errors_BCK.abs()) / rmse_B1K - 2.5,  # low for heavy tails
            (error_rate_B11.log() / 2 + 1) * (targets.n_classes is not None),
        ]
        aux_B1KE = torch.cat([targets.aux_features_B1KE, stacked(aux_features)], -1)
        token_B1KV = self.errors_in(aux_B1KE) + self.table_in(normed(table_token_BW))[:, None, None]
        return ErrorStats(token_B1KV, rmse_B1K)

    def forward(
        self,
        rows: RowState,
        layer_pred_BNK: Tensor,
        layer_aux_features: list[Tensor],
        errors: ErrorStats,
        targets: Targets,
    ) -> RowState:
        """Update the tokens, and then: estimate += gate(tokens) * (layer_pred - estimate).

        `layer_aux_features` holds `n_aux` tensors, each [B, N, K] or [B, N, 1].
        """
        change_BNK = layer_pred_BNK - rows.estimate_BNK
        aux_features = [layer_pred_BNK.asinh(), (2 * change_BNK / errors.rmse_B1K).asinh()]
        if targets.n_classes is None:
            aux_features += [torch.zeros_like(layer_pred_BNK)] * 3
        else:
            probs_BNK = targets.probs(layer_pred_BNK)
            aux_features += [
                2 * probs_BNK - 1,
                (probs_BNK * 30).asinh() / 2 - 1,  # like a log, but defined below zero
                2 * (probs_BNK - probs_BNK.amax(-1, keepdim=True)),  # the margin to the best class
            ]
        update_BNKV = self.row_in(stacked(aux_features + layer_aux_features)) + errors.token_B1KV
        tokens_BNKV = self.mlp(rows.tokens_BNKV + update_BNKV)
        gate_BNK = (self.gate_bias + self.gate(tokens_BNKV)[..., 0]).sigmoid()
        return RowState(rows.cells, tokens_BNKV, rows.estimate_BNK + gate_BNK * change_BNK)
