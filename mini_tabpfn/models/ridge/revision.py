"""One step of a learned optimiser: what a ridge solve found becomes the next solve's kernel.

Shape letters: B episodes, C context rows, P columns, F features, D = P x F, M metrics, S settings.
"""

from dataclasses import replace

from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import normed, zero_linear
from mini_tabpfn.models.ridge.columns import Columns, ColumnUpdate
from mini_tabpfn.models.ridge.likelihood import EVIDENCE, SETTINGS, Solution, examine
from mini_tabpfn.models.ridge.mixing import Mixing

NEWTON_GAIN = 0.7  # how far an untrained network follows the Newton step


class Revision(nn.Module):
    def __init__(self, width: int, mix_columns: bool) -> None:
        super().__init__()
        self.column_update = ColumnUpdate(width, **EVIDENCE)
        self.newton_gain = zero_linear(width, SETTINGS)
        self.mixing = Mixing(width) if mix_columns else None

    def forward(
        self, columns: Columns, solution: Solution, cells_BCPF: Tensor, roots_BMD: Tensor
    ) -> tuple[Columns, Tensor | None]:
        """The columns with new metrics and settings, and the matrices that mix their scores."""
        findings, pairs, newton_BS = examine(solution, cells_BCPF, roots_BMD)
        columns = self.column_update(columns, findings)
        gain_BS = NEWTON_GAIN + self.newton_gain(normed(columns.table_BW))
        columns = replace(columns, settings_BS=columns.settings_BS + gain_BS * newton_BS)
        return columns, self.mixing(pairs, cells_BCPF, columns.columns_BPW) if self.mixing else None
