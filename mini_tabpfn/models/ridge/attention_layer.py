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
from torch.nn.functional import pad

from mini_tabpfn.models.ridge.blocks import normed, zero_linear
from mini_tabpfn.models.ridge.columns import LOCAL, SMOOTH, Columns
from mini_tabpfn.models.ridge.kernel import squared_distances
from mini_tabpfn.models.ridge.rows import Rows, RowUpdate, Trust, spread_of
from mini_tabpfn.models.ridge.targets import Targets

HEADS, KEY_WIDTH = 3, 3
# The first head starts out as a nearest neighbour. The last looks for rows with like estimates.
START_SHARPNESS, START_MATCH = (0.5, -0.5, -2.5), (-1.0, -0.5, 0.5)


@dataclass(frozen=True, eq=False)
class Keys:
    roots_B1D: Tensor
    points_BCD: Tensor
    squares_BC: Tensor  # of the points' lengths
    sharpness_BH11: Tensor  # how much distance counts; it grows with log(context rows)
    match_BH11: Tensor  # how much the tokens count
    keys_BHCA: Tensor
    values_B1CE: Tensor  # for each output: the residual, the label and the residual's size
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
        self.row_update = RowUpdate(width, n_evidence=4 * HEADS, take=-1.0 if last else 0.0)

    def encode(
        self, columns: Columns, rows: Rows, targets: Targets
    ) -> tuple[AttentionMemory, Columns, Rows]:
        keys = self._keys(columns, rows, targets)
        if self.last:  # nothing reads the context's rows after this, so they need not attend
            trust = self.row_update.judge(rows, rows.estimate_BNK, targets, columns.table_BW)
            return AttentionMemory(keys, trust), columns, rows
        proposal_BCK, evidence = self._attend(keys, rows, targets, leave_out=True)
        trust = self.row_update.judge(rows, proposal_BCK, targets, columns.table_BW)
        rows = self.row_update(rows, proposal_BCK, evidence, trust, targets)
        return AttentionMemory(keys, trust), columns, rows

    def decode(self, memory: AttentionMemory, rows: Rows, targets: Targets) -> Rows:
        proposal_BNK, evidence = self._attend(memory.keys, rows, targets, leave_out=False)
        return self.row_update(rows, proposal_BNK, evidence, memory.trust, targets)

    def _keys(self, columns: Columns, rows: Rows, targets: Targets) -> Keys:
        y_BCK = targets.values_BCK
        residual_BCK = y_BCK - rows.estimate_BNK
        spread_B1K = spread_of(residual_BCK)
        surprise_BCK = residual_BCK / spread_B1K
        start_E = y_BCK.new_tensor(START_SHARPNESS + START_MATCH)
        temperatures_BE = (self.temperatures(normed(columns.table_BW)).clamp(-3, 3) + start_E).exp()
        sharpness_BH11, match_BH11 = temperatures_BE[..., None, None].chunk(2, 1)
        weights_BPF = columns.log_weights_BPFM[..., [SMOOTH, LOCAL]].exp().mean(-1)
        roots_B1D = weights_BPF.flatten(1)[:, None].sqrt()
        keys_BHCA = self._queries(rows, match_BH11)
        points_BCD = rows.cells_BNPF.flatten(2) * roots_B1D
        return Keys(
            roots_B1D=roots_B1D,
            points_BCD=points_BCD,
            squares_BC=points_BCD.square().sum(-1),
            sharpness_BH11=sharpness_BH11 * math.log(y_BCK.shape[1] + 1),
            match_BH11=match_BH11,
            # With half its square taken off, a key's dot product ranks it by distance to a query.
            keys_BHCA=torch.cat([keys_BHCA, keys_BHCA.square().sum(-1, keepdim=True) / -2], -1),
            values_B1CE=torch.cat([surprise_BCK, y_BCK, surprise_BCK.abs()], -1)[:, None],
            spread_B1K=spread_B1K,
        )

    def _queries(self, rows: Rows, match_BH11: Tensor) -> Tensor:
        learned_BNKHA = self.key(normed(rows.tokens_BNKV)).unflatten(-1, (HEADS, KEY_WIDTH))
        estimate_BNKH1 = rows.estimate_BNK[..., None, None].expand(-1, -1, -1, HEADS, 1)
        both_BNKHA = torch.cat([2 * estimate_BNKH1, learned_BNKHA], -1)
        return both_BNKHA.permute(0, 3, 1, 2, 4).flatten(3) * match_BH11

    def _attend(
        self, keys: Keys, rows: Rows, targets: Targets, leave_out: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """A new estimate, and what each head read."""
        points_BND = rows.cells_BNPF.flatten(2) * keys.roots_B1D
        squares_BNC = squared_distances(points_BND, keys.points_BCD, keys.squares_BC)
        distance_B1NC = (squares_BNC.clamp(min=0) + 1e-4).sqrt()[:, None]
        queries_BHNA = pad(self._queries(rows, keys.match_BH11), (0, 1), value=1.0)
        logits_BHNC = (queries_BHNA @ keys.keys_BHCA.mT).addcmul(
            distance_B1NC, -keys.sharpness_BH11
        )
        if leave_out:
            with torch.no_grad():  # these get no attention, and so no gradient
                logits_BHNC.diagonal(dim1=2, dim2=3).fill_(-1e30)
        attention_BHNC = logits_BHNC.softmax(-1)
        surprise_BHNK, label_BHNK, size_BHNK = (attention_BHNC @ keys.values_B1CE).chunk(3, -1)

        if targets.n_classes is None:
            gap_BHNK = (label_BHNK - rows.estimate_BNK[:, None]) / keys.spread_B1K[:, None]
            vote_BHNK = gap_BHNK.asinh()
        else:
            shares_BHNK = targets.shares(label_BHNK.flatten(1, 2)).view_as(label_BHNK)
            vote_BHNK = (shares_BHNK.clamp(min=0) + 3e-3).log() / 2 + 1
        focus_BHN1 = attention_BHNC.max(-1, keepdim=True).values.log() / 2 + 1
        reads = [(2 * surprise_BHNK).asinh(), vote_BHNK, (size_BHNK + 0.05).log(), focus_BHN1]
        evidence = [head_BNK for read in reads for head_BNK in read.unbind(1)]
        return rows.estimate_BNK + surprise_BHNK[:, :2].mean(1) * keys.spread_B1K, evidence
