"""The attention layer: each row corrects its estimate by the residuals of similar context rows.

Each head weights the context rows j for a row i by

    softmax over j of (-sharpness |point_i - point_j| - |key_i - key_j|^2 / 2)

A point is a row's features under the ARD weights. A key is made from its estimate and its tokens,
and serves as its query too. Only context rows are attended to, so query rows cannot affect each
other, and a context row never attends to itself. `attend` does the attention and has no weights.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.blocks import VAR_EPS, normed, zero_linear
from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.columns import LOCAL, SMOOTH, ColumnState
from mini_tabpfn.models.ridge.kernel import squared_distances
from mini_tabpfn.models.ridge.layer import Layer
from mini_tabpfn.models.ridge.partition import EXACT_ROWS, Partition, join
from mini_tabpfn.models.ridge.rows import RowState, RowUpdate
from mini_tabpfn.models.ridge.targets import Targets
from mini_tabpfn.models.threads import parallel_map

HEADS, KEY_WIDTH = 3, 3
# The first head starts as a nearest-neighbour rule, and the last looks for rows with like keys.
INIT_LOG_SHARPNESS, INIT_LOG_KEY_SCALE = (0.5, -0.5, -2.5), (-1.0, -0.5, 0.5)
MAX_LOG_SHIFT = 3  # bounds how far the table token moves those, so that no logit blows up
LOCAL_HEADS = 2  # the prediction averages the heads that start local; the other only informs tokens
ESTIMATE_SCALE = 2  # in a key, the estimate counts more than the coordinates, which start as random
GATE_BIAS, LAST_GATE_BIAS = 0.0, -1.0  # neighbours' residuals are noisy: take 50%, and at last 27%
MASKED = -1e30  # a logit that gets no attention; -inf would give NaN for a context of one row


@dataclass(frozen=True, eq=False)
class AttentionContext:
    """All that `attend` needs of the context rows."""

    cells: Cells
    ard_weights_B1D: Tensor
    sharpness_BH11: Tensor
    keys_BHCJ: Tensor  # ends in log(row weight) - |key|^2 / 2, which completes the logit
    values_B1CE: Tensor  # for each output: the standardised residual, the label, and |the first|

    @cached_property
    def points(self) -> tuple[Tensor, Tensor]:
        """The weighted features [B, C, D], and their squared norms [B, C]."""
        points_BCD = self.cells.features_BND * self.ard_weights_B1D.sqrt()
        return points_BCD, points_BCD.square().sum(-1)

    def take(self, index_C: Tensor) -> "AttentionContext":
        """Return some of the rows."""
        keys_BHCJ, values_B1CE = self.keys_BHCJ[:, :, index_C], self.values_B1CE[:, :, index_C]
        cells = self.cells.take(index_C)
        return replace(self, cells=cells, keys_BHCJ=keys_BHCJ, values_B1CE=values_B1CE)


def attend(
    context: AttentionContext, cells: Cells, keys_BHNJ: Tensor, leave_out: bool
) -> tuple[Tensor, Tensor]:
    """Return each head's weighted mean of the values [B, H, N, E], and its largest weight.

    With `leave_out`, the rows are the context rows themselves, and none attends to itself.
    """
    ard_weights_B1D, others = context.ard_weights_B1D, context.cells.levels
    points_BND = context.points[0] if leave_out else cells.features_BND * ard_weights_B1D.sqrt()
    sq_dists_B1NC = squared_distances(points_BND, *context.points)[:, None]
    if cells.levels is not None and others is not None:
        gram_B1NC = cells.levels.gram(others, ard_weights_B1D)
        sq_dists_B1NC = sq_dists_B1NC + cells.levels.sq_dists(others, ard_weights_B1D, gram_B1NC)
    dists_B1NC = (sq_dists_B1NC.clamp(min=0) + VAR_EPS).sqrt()
    logits_BHNC = pad(keys_BHNJ, (0, 1), value=1.0) @ context.keys_BHCJ.mT
    logits_BHNC = logits_BHNC.addcmul_(dists_B1NC, -context.sharpness_BH11)
    if leave_out:
        with torch.no_grad():  # these get no attention, and so no gradient
            logits_BHNC.diagonal(dim1=2, dim2=3).fill_(MASKED)
    weights_BHNC = logits_BHNC.softmax(-1)
    return weights_BHNC @ context.values_B1CE, weights_BHNC.max(-1, keepdim=True).values


def attend_in_blocks(
    context: AttentionContext,
    partition: Partition,
    cells: Cells,
    keys_BHNJ: Tensor,
    leave_out: bool,
) -> list[Tensor]:
    """Do what `attend` does, with each row attending only to the block that it falls in."""

    def in_block(number: int, index_N: Tensor) -> tuple[Tensor, Tensor]:
        block = context.take(partition.blocks[number])
        return attend(block, cells.take(index_N), keys_BHNJ[:, :, index_N], leave_out)

    if not leave_out:
        return partition.map_queries(in_block, cells)
    jobs = list(enumerate(partition.blocks))
    return join(parallel_map(lambda job: in_block(*job), jobs), partition.blocks)


class AttentionParams(NamedTuple):
    """The scales that a layer chose for one table, and the context rows under them."""

    key_scale_BH11: Tensor
    rmse_B1K: Tensor  # the unit of the residuals among the values
    context: AttentionContext
    partition: Partition | None  # None if the context is one block


class AttentionLayer(Layer):
    """Predicts estimate + the attention-weighted mean of the context's residuals."""

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__(config, index)
        self.scale_head = zero_linear(config.width, 2 * HEADS)
        self.key_head = nn.Linear(config.width // 2, HEADS * KEY_WIDTH, bias=False)
        gate_bias = GATE_BIAS if self.kinds_after else LAST_GATE_BIAS
        self.row_update = RowUpdate(config.width, n_aux=4 * HEADS, gate_bias=gate_bias)

    def encode(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[Any, ColumnState, RowState]:
        """Cache the context's keys and values, and let each context row attend to the others."""
        params, table_BW = self._params(columns, rows, targets), columns.table_token_BW
        if not self.kinds_after:  # no layer reads the context rows again, so they need not attend
            errors = self.row_update.summarize_errors(rows, rows.estimate_BNK, targets, table_BW)
            return (params, errors), columns, rows
        loo_pred_BCK, aux_features = self._predict(params, rows, targets, leave_out=True)
        errors = self.row_update.summarize_errors(rows, loo_pred_BCK, targets, table_BW)
        rows = self.row_update(rows, loo_pred_BCK, aux_features, errors, targets)
        return (params, errors), columns, rows

    def decode(self, cache: Any, rows: RowState, targets: Targets) -> RowState:
        """Let query rows attend to the context, and update them."""
        params, errors = cache
        layer_pred_BQK, aux_features = self._predict(params, rows, targets, leave_out=False)
        return self.row_update(rows, layer_pred_BQK, aux_features, errors, targets)

    def _params(self, columns: ColumnState, rows: RowState, targets: Targets) -> AttentionParams:
        """Choose the scales, and compute the context's points, keys and values."""
        y_BCK = targets.y_BCK
        residual_BCK = y_BCK - rows.estimate_BNK
        rmse_B1K = targets.rms(residual_BCK)
        std_residual_BCK = residual_BCK / rmse_B1K
        shifts = self.scale_head(normed(columns.table_token_BW))
        init = y_BCK.new_tensor(INIT_LOG_SHARPNESS + INIT_LOG_KEY_SCALE)
        scales = (shifts.clamp(-MAX_LOG_SHIFT, MAX_LOG_SHIFT) + init).exp()
        sharpness_BH11, key_scale_BH11 = scales[..., None, None].chunk(2, 1)
        ard_weights_BPF = columns.log_ard_weights_BPFR[..., [SMOOTH, LOCAL]].exp().mean(-1)
        ard_weights_B1D, n_context = ard_weights_BPF.flatten(1)[:, None], rows.cells.n_rows
        keys_BHCJ = self._keys(rows, key_scale_BH11)
        bias_BHC1 = targets.weight_BC1[:, None].log() - keys_BHCJ.square().sum(-1, keepdim=True) / 2
        context = AttentionContext(
            cells=rows.cells,
            ard_weights_B1D=ard_weights_B1D,
            # A softmax over more rows is flatter, which the log of their number makes up for.
            sharpness_BH11=sharpness_BH11 * math.log(n_context + 1),
            keys_BHCJ=torch.cat([keys_BHCJ, bias_BHC1], -1),
            values_B1CE=torch.cat([std_residual_BCK, y_BCK, std_residual_BCK.abs()], -1)[:, None],
        )
        partition = None
        if n_context > EXACT_ROWS:
            partition = Partition.fit(rows.cells, ard_weights_B1D)
        return AttentionParams(key_scale_BH11, rmse_B1K, context, partition)

    def _keys(self, rows: RowState, key_scale_BH11: Tensor) -> Tensor:
        """Return [B, H, N, J]: for each output, the row's estimate and learned coordinates."""
        learned_BNKH3 = self.key_head(normed(rows.tokens_BNKV)).unflatten(-1, (HEADS, KEY_WIDTH))
        estimate_BNKH1 = rows.estimate_BNK[..., None, None].expand(-1, -1, -1, HEADS, 1)
        both_BNKH4 = torch.cat([ESTIMATE_SCALE * estimate_BNKH1, learned_BNKH3], -1)
        return both_BNKH4.permute(0, 3, 1, 2, 4).flatten(3) * key_scale_BH11

    def _predict(
        self, params: AttentionParams, rows: RowState, targets: Targets, leave_out: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the layer's prediction, and what each head read as auxiliary features."""
        keys_BHNJ = self._keys(rows, params.key_scale_BH11)
        queries = rows.cells, keys_BHNJ, leave_out
        if params.partition is None:
            means_BHNE, max_weight_BHN1 = attend(params.context, *queries)
        else:
            means_BHNE, max_weight_BHN1 = attend_in_blocks(
                params.context, params.partition, *queries
            )
        residual_BHNK, label_BHNK, abs_residual_BHNK = means_BHNE.chunk(3, -1)
        if targets.n_classes is None:
            offset_BHNK = label_BHNK - rows.estimate_BNK[:, None]
            vote_BHNK = (offset_BHNK / params.rmse_B1K[:, None]).asinh()
        else:
            probs_BHNK = targets.probs(label_BHNK.flatten(1, 2)).view_as(label_BHNK)
            vote_BHNK = (probs_BHNK.clamp(min=0) + 3e-3).log() / 2 + 1
        aux_features = [
            (2 * residual_BHNK).asinh(),
            vote_BHNK,  # what the neighbours' labels say
            (abs_residual_BHNK + 0.05).log(),  # how noisy the neighbourhood is
            max_weight_BHN1.log() / 2 + 1,  # how much rests on one neighbour
        ]
        pred_BNK = rows.estimate_BNK + residual_BHNK[:, :LOCAL_HEADS].mean(1) * params.rmse_B1K
        return pred_BNK, [head_BNK for feature in aux_features for head_BNK in feature.unbind(1)]
