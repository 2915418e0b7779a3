"""The row stage: a token and a running estimate for every output of every row.

Each layer proposes a new estimate, and the row's tokens decide how much of it to take. A context
row is only ever offered predictions that leave its own label out. It therefore looks like a query
row, one update serves both, and the context's errors tell how far a proposal can be trusted.

Shape letters: B episodes, N rows, C context rows, K outputs, V a row token's width, E evidence.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import Mixer, normed, stack, zero_linear
from mini_tabpfn.models.ridge.targets import OUTPUT_FACTS, Targets


@dataclass(frozen=True, eq=False)
class Rows:
    cells_BNPF: Tensor
    tokens_BNKV: Tensor
    estimate_BNK: Tensor

    @classmethod
    def blank(cls, cells_BNPF: Tensor, targets: Targets, width: int) -> Self:
        shape = (*cells_BNPF.shape[:2], targets.values_BCK.shape[-1])
        return cls(cells_BNPF, cells_BNPF.new_zeros(*shape, width), cells_BNPF.new_zeros(shape))


@dataclass(frozen=True, eq=False)
class Trust:
    """How a proposal fared on the context."""

    summary_B1KV: Tensor
    spread_B1K: Tensor


def spread_of(errors_BCK: Tensor) -> Tensor:
    """The root mean square error of each output, [B, 1, K]."""
    return (errors_BCK.square().mean(1, keepdim=True) + 1e-4).sqrt()


class RowUpdate(nn.Module):
    """`take` is the logit of the share of a proposal that an untrained network accepts."""

    def __init__(self, width: int, n_evidence: int, take: float) -> None:
        super().__init__()
        self.read_table = nn.Linear(width, width // 2, bias=False)
        self.read_errors = nn.Linear(OUTPUT_FACTS + 7, width // 2, bias=False)
        self.read_row = nn.Linear(5 + n_evidence, width // 2)
        self.mixer = Mixer(width // 2)
        self.gate = zero_linear(width // 2, 1)
        self.take = take

    def judge(self, rows: Rows, proposal_BCK: Tensor, targets: Targets, table_BW: Tensor) -> Trust:
        y_BCK = targets.values_BCK
        errors_BCK, change_BCK = y_BCK - proposal_BCK, proposal_BCK - rows.estimate_BNK
        spread_B1K, before_B1K = spread_of(errors_BCK), spread_of(y_BCK - rows.estimate_BNK)
        overshoot_B1K = (errors_BCK * change_BCK).mean(1, keepdim=True)
        wrong_BC1 = (proposal_BCK.argmax(-1) != y_BCK.argmax(-1)).to(y_BCK)[..., None]
        miss_rate_B11 = wrong_BC1.mean(1, keepdim=True) + 1 / y_BCK.shape[1]
        facts = [
            spread_B1K.log() + 1,
            (spread_B1K / spread_of(y_BCK)).log() + 0.5,
            (5 * (spread_B1K / before_B1K).log()).asinh(),
            (overshoot_B1K / spread_of(change_BCK).square()).asinh(),
            (spread_of(change_BCK) / spread_B1K).log() / 2,
            4 * errors_BCK.abs().mean(1, keepdim=True) / spread_B1K - 2.5,
            (miss_rate_B11.log() / 2 + 1) * (targets.n_classes is not None),
        ]
        summary_B1KV = self.read_errors(torch.cat([targets.facts_B1KE, stack(facts)], -1))
        return Trust(summary_B1KV + self.read_table(normed(table_BW))[:, None, None], spread_B1K)

    def forward(
        self,
        rows: Rows,
        proposal_BNK: Tensor,
        evidence: list[Tensor],
        trust: Trust,
        targets: Targets,
    ) -> Rows:
        change_BNK = proposal_BNK - rows.estimate_BNK
        if targets.n_classes is None:
            views = [torch.zeros_like(proposal_BNK)] * 3
        else:
            shares_BNK = targets.shares(proposal_BNK)
            views = [
                2 * shares_BNK - 1,
                (shares_BNK * 30).asinh() / 2 - 1,
                2 * (shares_BNK - shares_BNK.amax(-1, keepdim=True)),
            ]
        inputs = [proposal_BNK.asinh(), (2 * change_BNK / trust.spread_B1K).asinh(), *views]
        news_BNKV = self.read_row(stack(inputs + evidence)) + trust.summary_B1KV
        tokens_BNKV = self.mixer(rows.tokens_BNKV + news_BNKV)
        take_BNK = (self.take + self.gate(tokens_BNKV)[..., 0]).sigmoid()
        return Rows(rows.cells_BNPF, tokens_BNKV, rows.estimate_BNK + take_BNK * change_BNK)
