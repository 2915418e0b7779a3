"""In-context learning by softmax attention over the context rows.

A row attends to context rows that lie near it, or whose tokens match its own, and reads their
labels and residuals. Keys and values come from the context only, so query rows cannot affect each
other, and a context row never attends to itself.

Shape letters: B episodes, C context rows, N rows, D cell features, K outputs, H heads, A key width.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mini_tabpfn.models.blocks import normed, zero_linear
from mini_tabpfn.models.columns import DISTANCE, Columns
from mini_tabpfn.models.ridge_layer import distances
from mini_tabpfn.models.rows import Rows, RowUpdate, Trust, spread_of
from mini_tabpfn.models.targets import Targets

HEADS = 3
KEY_WIDTH = 3
VALUES = 3


@dataclass(frozen=True, eq=False)
class Keys:
    weights_B1D: Tensor
    points_BCD: Tensor
    sharpness_BH11: Tensor
    match_BH11: Tensor
    keys_BHCA: Tensor
    values_B1CV: Tensor
    spread_B1K: Tensor


@dataclass(frozen=True, eq=False)
class AttentionMemory:
    keys: Keys
    trust: Trust


class AttentionLayer(nn.Module):
    def __init__(self, width: int, last: bool) -> None:
        super().__init__()
        self.last = last
        self.temperatures = zero_linear(width, 2 * HEADS)
        self.key = nn.Linear(width // 2, HEADS * KEY_WIDTH, bias=False)
        self.row_update = RowUpdate(
            width, n_evidence=HEADS * (VALUES + 1), take=-2.0 if last else 0.0
        )

    def encode(
        self, columns: Columns, rows: Rows, targets: Targets
    ) -> tuple[AttentionMemory, Columns, Rows]:
        y_BCK = targets.values_BCK
        residual_BCK = y_BCK - rows.estimate_BNK
        spread_B1K = spread_of(residual_BCK)
        scaled_BCK = residual_BCK / spread_B1K
        sharp_BH, match_BH = self.temperatures(normed(columns.table_BW)).clamp(-3, 3).chunk(2, -1)
        sharp_BH = (sharp_BH + sharp_BH.new_tensor([0.5, -0.5, -2.5])).exp()
        match_BH = (match_BH + match_BH.new_tensor([-1.0, -0.5, 0.5])).exp()
        weights_B1D = (columns.log_weights_BPF2[..., DISTANCE].flatten(1)[:, None] / 2).exp()
        queries_BHCA = self._queries(rows, match_BH[..., None, None])
        keys = Keys(
            weights_B1D=weights_B1D,
            points_BCD=rows.cells_BNPF.flatten(2) * weights_B1D,
            sharpness_BH11=sharp_BH[..., None, None] * math.log(y_BCK.shape[1] + 1),
            match_BH11=match_BH[..., None, None],
            keys_BHCA=queries_BHCA,
            values_B1CV=torch.cat([scaled_BCK, y_BCK, scaled_BCK.abs()], -1)[:, None],
            spread_B1K=spread_B1K,
        )
        if self.last:  # nothing reads the context's rows after this
            trust = self.row_update.judge(rows, rows.estimate_BNK, targets, columns.table_BW)
            return AttentionMemory(keys, trust), columns, rows
        proposal_BCK, evidence = self._attend(keys, rows, targets, leave_out=True)
        trust = self.row_update.judge(rows, proposal_BCK, targets, columns.table_BW)
        rows = self.row_update(rows, proposal_BCK, evidence, trust, targets)
        return AttentionMemory(keys, trust), columns, rows

    def decode(self, memory: AttentionMemory, rows: Rows, targets: Targets) -> Rows:
        proposal_BNK, evidence = self._attend(memory.keys, rows, targets, leave_out=False)
        return self.row_update(rows, proposal_BNK, evidence, memory.trust, targets)

    def _queries(self, rows: Rows, match_BH11: Tensor) -> Tensor:
        learned_BNKHA = self.key(normed(rows.tokens_BNKV)).unflatten(-1, (HEADS, KEY_WIDTH))
        estimate_BNKH1 = rows.estimate_BNK[..., None, None].expand(-1, -1, -1, HEADS, 1)
        both_BNKHA = torch.cat([2 * estimate_BNKH1, learned_BNKHA], -1)
        return both_BNKHA.permute(0, 3, 1, 2, 4).flatten(3) * match_BH11

    def _attend(
        self, keys: Keys, rows: Rows, targets: Targets, leave_out: bool
    ) -> tuple[Tensor, list[Tensor]]:
        points_BND = rows.cells_BNPF.flatten(2) * keys.weights_B1D
        distance_BNC = distances(points_BND @ keys.points_BCD.mT, points_BND, keys.points_BCD)
        if leave_out:
            distance_BNC = distance_BNC + 1e3 * torch.eye(distance_BNC.shape[1]).to(distance_BNC)
        # The dot product less half the key's square ranks keys by their distance to the query.
        keys_BHCA = torch.cat(
            [keys.keys_BHCA, -keys.keys_BHCA.square().sum(-1, keepdim=True) / 2], -1
        )
        queries_BHNA = nn.functional.pad(self._queries(rows, keys.match_BH11), (0, 1), value=1.0)
        logits_BHNC = torch.addcmul(
            queries_BHNA @ keys_BHCA.mT, -keys.sharpness_BH11, distance_BNC[:, None]
        )
        attention_BHNC = logits_BHNC.softmax(-1)
        residual_BHNK, label_BHNK, size_BHNK = (attention_BHNC @ keys.values_B1CV).chunk(VALUES, -1)
        if targets.n_classes is None:
            label_BHNK = (
                (label_BHNK - rows.estimate_BNK[:, None]) / keys.spread_B1K[:, None]
            ).asinh()
        else:
            shares_BHNK = targets.shares(label_BHNK.flatten(1, 2)).view_as(label_BHNK)
            label_BHNK = (shares_BHNK.clamp(min=0) + 3e-3).log() / 2 + 1
        focus_BHN1 = attention_BHNC.detach().amax(-1, keepdim=True).log() / 2 + 1
        reads = [(2 * residual_BHNK).asinh(), label_BHNK, (size_BHNK + 0.05).log(), focus_BHN1]
        evidence = [head_BNK for read in reads for head_BNK in read.unbind(1)]
        return rows.estimate_BNK + residual_BHNK[:, :2].mean(1) * keys.spread_B1K, evidence
