"""The column stage: a token for every feature of every column, and the weights that they choose.

The tokens never see single cells. They read what each layer found out about their feature, and
answer with how much it should count: in the distance between rows, and as an effect of its own.

Shape letters: B episodes, P columns, F features of a cell, W width, E pieces of evidence.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mini_tabpfn.models.blocks import Mixer, normed, stack, zero_linear
from mini_tabpfn.models.cells import FEATURES, STEPS
from mini_tabpfn.models.targets import OUTPUT_FACTS, Targets

DISTANCE, ADDITIVE = 0, 1  # the two weights of a feature


@dataclass(frozen=True, eq=False)
class Columns:
    features_BPFW: Tensor
    columns_BPW: Tensor
    table_BW: Tensor
    variance_BPF: Tensor
    log_weights_BPF2: Tensor
    carry: dict | None = None

    def normalised(self, log_weights_BPF2: Tensor) -> "Columns":
        """With new weights, scaled so that each kind gives the rows a total variance of one."""
        log_variance_BPF1 = (self.variance_BPF[..., None] + 1e-4).log()
        total_B112 = (log_weights_BPF2 + log_variance_BPF1).logsumexp((1, 2), keepdim=True)
        return replace(self, log_weights_BPF2=(log_weights_BPF2 - total_B112).clamp(min=-18))


class ColumnEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.kinds_2FW = nn.Parameter(0.3 * torch.randn(2, FEATURES, width))
        self.feature = nn.Linear(3, width)
        self.column = nn.Linear(5, width)
        self.table = nn.Linear(OUTPUT_FACTS + 2, width)
        numeric = [[0.0, 0.0], [-0.5, -0.5], [0.0, 0.0]] + [[-1.5, -0.5]] * STEPS
        self.log_weights_2F2 = nn.Parameter(torch.tensor([numeric, [[0.3, 0.7]] * FEATURES]))

    def forward(self, cells_BCPF: Tensor, nominal_BP: Tensor, targets: Targets) -> Columns:
        n_context, n_columns = cells_BCPF.shape[1:3]
        squares_BCPF = cells_BCPF.square()
        variance_BPF = squares_BCPF.mean(1)
        skew_BPF = (squares_BCPF * cells_BCPF).mean(1) / (variance_BPF + 1e-4) ** 1.5
        is_nominal_BP = nominal_BP.to(cells_BCPF)
        feature_facts = [
            (variance_BPF * n_context + 1).log() / 2 - 1,
            (variance_BPF + 1e-3).log() / 2 + 1,
            skew_BPF.asinh() / 2,
        ]
        column_facts = [
            is_nominal_BP,
            3 * (cells_BCPF[..., 0] * cells_BCPF[..., 1]).mean(1) - 2,
            skew_BPF[..., 0].abs().asinh(),
            variance_BPF[..., 2].sqrt() * 3,
            (variance_BPF > 0).to(cells_BCPF).mean(-1),
        ]
        size_B = torch.full_like(is_nominal_BP[:, 0], n_columns / 10).log()
        table_facts = [targets.facts_B1KE.mean((1, 2)), stack([size_B, is_nominal_BP.mean(1)])]

        def by_kind(table_2FX: Tensor) -> Tensor:
            return torch.where(nominal_BP[..., None, None], table_2FX[1], table_2FX[0])

        log_weights_BPF2 = by_kind(self.log_weights_2F2)
        return Columns(
            features_BPFW=by_kind(self.kinds_2FW) + self.feature(stack(feature_facts)),
            columns_BPW=self.column(stack(column_facts)),
            table_BW=self.table(torch.cat(table_facts, -1)),
            variance_BPF=variance_BPF,
            log_weights_BPF2=log_weights_BPF2,
        ).normalised(log_weights_BPF2)


@dataclass(frozen=True, eq=False)
class Findings:
    """What a layer learned from the context. A push says which way a log weight should move."""

    feature_BPFE: Tensor
    column_BPE: Tensor
    table_BE: Tensor
    feature_push_BPF2: Tensor
    column_push_BP2: Tensor


class ColumnUpdate(nn.Module):
    """Findings flow up from features to columns to the table, and new weights flow back down."""

    def __init__(self, width: int, n_feature: int, n_column: int, n_table: int) -> None:
        super().__init__()
        self.read_feature = nn.Linear(n_feature + 4, width)
        self.read_column = nn.Linear(n_column + 4 + width, width)
        self.read_table = nn.Linear(n_table + 2 * width, width)
        self.table_mixer = nn.Sequential(
            nn.Linear(width, 2 * width), nn.SiLU(), zero_linear(2 * width, width)
        )
        self.table_to_columns = nn.Linear(width, width, bias=False)
        self.column_mixer = Mixer(width)
        self.column_to_features = nn.Linear(width, width, bias=False)
        self.feature_mixer = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), zero_linear(width, width)
        )
        self.column_step = zero_linear(width, 4)
        self.feature_step = zero_linear(width, 4)

    def forward(self, state: Columns, findings: Findings) -> Columns:
        n_columns = state.columns_BPW.shape[1]
        shares_BPF2 = state.log_weights_BPF2.detach().exp() * state.variance_BPF[..., None]
        shares_BP2 = shares_BPF2.sum(2)
        feature_inputs = [
            findings.feature_BPFE,
            2 * findings.feature_push_BPF2,
            (shares_BPF2 * n_columns + 1e-4).log() / 3 + 1,
        ]
        features_BPFW = state.features_BPFW + self.read_feature(torch.cat(feature_inputs, -1))
        column_inputs = [
            findings.column_BPE,
            2 * findings.column_push_BP2,
            (shares_BP2 * n_columns + 1e-4).log() / 2,
            features_BPFW.mean(2),
        ]
        columns_BPW = state.columns_BPW + self.read_column(torch.cat(column_inputs, -1))
        inputs_BPW = normed(columns_BPW)
        important_BW = (inputs_BPW * shares_BP2[..., DISTANCE, None]).sum(1)
        table_inputs = [findings.table_BE, inputs_BPW.mean(1), important_BW]
        table_BW = state.table_BW + self.read_table(torch.cat(table_inputs, -1))

        table_BW = table_BW + self.table_mixer(normed(table_BW))
        columns_BPW = self.column_mixer(columns_BPW + self.table_to_columns(table_BW)[:, None])
        from_column_BP1W = self.column_to_features(normed(columns_BPW))[:, :, None]
        features_BPFW = features_BPFW + self.feature_mixer(normed(features_BPFW + from_column_BP1W))

        shift_BP2, gain_BP2 = self.column_step(normed(columns_BPW)).chunk(2, -1)
        shift_BPF2, gain_BPF2 = self.feature_step(normed(features_BPFW)).chunk(2, -1)
        log_weights_BPF2 = (
            state.log_weights_BPF2
            + (shift_BP2 + 2 * (1 + gain_BP2) * findings.column_push_BP2)[:, :, None]
            + (shift_BPF2 + (0.5 + gain_BPF2) * findings.feature_push_BPF2)
        )
        state = Columns(
            features_BPFW, columns_BPW, table_BW, state.variance_BPF, log_weights_BPF2, state.carry
        )
        return state.normalised(log_weights_BPF2)
