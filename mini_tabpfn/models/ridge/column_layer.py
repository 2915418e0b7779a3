"""In-context learning within columns, in time linear in rows.

Every feature reads the context's residuals, as an inducing point would, and every row reads the
answers back through its own cells. That is linear attention, and one round of boosting.

Shape letters: B episodes, C context rows, N rows, P columns, F features, D = P x F, K outputs.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import stack
from mini_tabpfn.models.ridge.columns import ADDITIVE, METRICS, Columns, ColumnUpdate, Findings
from mini_tabpfn.models.ridge.rows import Rows, RowUpdate, Trust
from mini_tabpfn.models.ridge.targets import Targets


@dataclass(frozen=True, eq=False)
class ColumnMemory:
    effects_BDK: Tensor
    trust: Trust


class ColumnLayer(nn.Module):
    def __init__(self, width: int, first: bool) -> None:
        super().__init__()
        self.column_update = ColumnUpdate(width, n_feature=2, n_column=4, n_table=2)
        self.row_update = RowUpdate(width, n_evidence=0, take=2.0)
        self.push = 1.0 if first else 0.2  # later layers see only what is left to explain

    def encode(
        self, columns: Columns, rows: Rows, targets: Targets
    ) -> tuple[ColumnMemory, Columns, Rows]:
        cells_BCD = rows.cells_BNPF.flatten(2)
        residual_BCK = targets.values_BCK - rows.estimate_BNK
        sums_BDK = cells_BCD.mT @ residual_BCK
        columns = self.column_update(columns, self._findings(columns, sums_BDK, residual_BCK))

        weights_BD1 = columns.log_weights_BPFM[..., ADDITIVE].flatten(1).exp()[..., None]
        effects_BDK = weights_BD1 * sums_BDK / cells_BCD.shape[1]
        own_BC1 = cells_BCD.square() @ weights_BD1 / cells_BCD.shape[1]
        step_BCK = cells_BCD @ effects_BDK - own_BC1 * residual_BCK
        # The best rate for the step, judged with each row's own residual left out of it.
        agreement_B11 = (step_BCK * residual_BCK).sum((1, 2), keepdim=True).clamp(min=0)
        rate_B11 = agreement_B11 / (step_BCK.square().sum((1, 2), keepdim=True) + 1e-3)
        proposal_BCK = rows.estimate_BNK + rate_B11 * step_BCK
        trust = self.row_update.judge(rows, proposal_BCK, targets, columns.table_BW)
        rows = self.row_update(rows, proposal_BCK, [], trust, targets)
        return ColumnMemory(rate_B11 * effects_BDK, trust), columns, rows

    def decode(self, memory: ColumnMemory, rows: Rows, targets: Targets) -> Rows:
        proposal_BNK = rows.estimate_BNK + rows.cells_BNPF.flatten(2) @ memory.effects_BDK
        return self.row_update(rows, proposal_BNK, [], memory.trust, targets)

    def _findings(self, columns: Columns, sums_BDK: Tensor, residual_BCK: Tensor) -> Findings:
        n_context = residual_BCK.shape[1]
        energy_B11 = residual_BCK.square().sum((1, 2), keepdim=True) + 1e-3
        variance_BPF = columns.variance_BPF
        # About 1 for a feature that has nothing to do with the residuals.
        score_BPF = sums_BDK.square().sum(-1).view_as(variance_BPF) / energy_B11
        score_BPF = score_BPF / (variance_BPF + 1e-6)
        best_BP = score_BPF.amax(-1)
        mean_BP = (score_BPF * variance_BPF).sum(-1) / (variance_BPF.sum(-1) + 1e-6)
        strength_BP = ((best_BP + mean_BP - 3).clamp(min=0) / (2 * n_context) + 1e-5).sqrt()
        push_BP = (strength_BP + 0.08).log() / 2
        push_BP = self.push * (push_BP - push_BP.mean(1, keepdim=True))
        relative_BPF = (score_BPF - mean_BP[..., None]) / (score_BPF + mean_BP[..., None] + 4)

        def views(score: Tensor) -> list[Tensor]:
            return [score.log1p() / 2, (score / n_context + 1e-5).sqrt() * 3]

        return Findings(
            feature_BPFE=stack(views(score_BPF)),
            column_BPE=stack(views(best_BP) + views(mean_BP)),
            table_BE=stack(views(best_BP.amax(1))),
            feature_push_BPFM=stack([relative_BPF] * METRICS),
            column_push_BPM=stack([push_BP] * METRICS),
        )
