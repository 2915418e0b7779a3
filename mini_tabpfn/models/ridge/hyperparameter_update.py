"""One step of a learned optimiser: one ridge layer's solution improves the next one's kernel."""

from torch import Tensor, nn

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.blocks import normed, zero_linear
from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.column_mixing import ColumnMixing
from mini_tabpfn.models.ridge.columns import ColumnState, ColumnUpdate
from mini_tabpfn.models.ridge.likelihood import (
    HYPERPARAMS,
    N_AUX,
    LikelihoodSums,
    marginal_likelihood_grads,
)

INIT_STEP_SIZE = 0.7  # short of a full Newton step, since the ARD weights move at the same time


class HyperparameterUpdate(nn.Module):
    """Follows the gradient of the marginal likelihood, with step sizes that the tokens choose."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.column_update = ColumnUpdate(config.width, **N_AUX)
        self.step_size_head = zero_linear(config.width, HYPERPARAMS)
        self.column_mixing = ColumnMixing(config.width) if config.mix_columns else None

    def forward(
        self, columns: ColumnState, sums: LikelihoodSums, cells: Cells, inv_lengths_BRD: Tensor
    ) -> tuple[ColumnState, Tensor | None]:
        """Update the ARD weights, and then: log_hyperparams += step size * Newton step.

        Returns the new columns, and the matrices that mix their scores (None if mixing is off).
        """
        stats, pairs, step_BS = marginal_likelihood_grads(sums, inv_lengths_BRD)
        columns = self.column_update(columns, stats)
        step_BS = (INIT_STEP_SIZE + self.step_size_head(normed(columns.table_token_BW))) * step_BS
        columns = columns._replace(log_hyperparams_BS=columns.log_hyperparams_BS + step_BS)
        if self.column_mixing is None:
            return columns, None
        return columns, self.column_mixing(pairs, cells.scores_BZNP, columns.column_tokens_BPW)
