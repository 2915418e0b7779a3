"""The column stage: tokens for each feature, each column and the table, and the metrics they set.

The tokens never see single cells. They read what each layer found out about their part of the
table, and answer with how much each feature should count in each of three metrics. Inputs are
shifted and scaled by hand to about unit size, which a short run has no time to learn.

Shape letters: B episodes, C context rows, P columns, F features of a cell, M metrics, W width,
V half of it, E pieces of evidence, S kernel settings.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mini_tabpfn.models.ridge.blocks import Mixer, mlp, normed, stack, zero_linear
from mini_tabpfn.models.ridge.cells import FEATURES, SCORES, STEPS
from mini_tabpfn.models.ridge.targets import OUTPUT_FACTS, Targets

METRICS = 3
SMOOTH, LOCAL, ADDITIVE = range(METRICS)
# Log weights to start from, for a z-score, a normal score, a missing flag and the steps.
NUMERIC_START = [
    [0.0, -2.0, 0.0],
    [-0.5, -2.0, -0.5],
    [0.0, 0.0, 0.0],
    *[[-3.0, 0.0, -0.5]] * STEPS,
]
NOMINAL_START = [[0.3, 1.0, 0.7]] * FEATURES
COLUMN_GAIN, FEATURE_GAIN = 2.2, 0.7  # how far an untrained network follows a push


@dataclass(frozen=True, eq=False)
class Columns:
    features_BPFV: Tensor
    columns_BPW: Tensor
    table_BW: Tensor
    variance_BPF: Tensor
    log_weights_BPFM: Tensor  # in each metric, the rows have a total variance of one
    settings_BS: Tensor | None = None  # what one ridge layer hands to the next


@dataclass(frozen=True, eq=False)
class Findings:
    """What a layer learned from the context. A push says which way a log weight should move."""

    feature_BPFE: Tensor
    column_BPE: Tensor
    table_BE: Tensor
    feature_push_BPFM: Tensor
    column_push_BPM: Tensor


def _normalised(log_weights_BPFM: Tensor, variance_BPF: Tensor) -> Tensor:
    log_shares_BPFM = log_weights_BPFM + (variance_BPF[..., None] + 1e-4).log()
    return (log_weights_BPFM - log_shares_BPFM.logsumexp((1, 2), keepdim=True)).clamp(min=-18)


class ColumnEmbedding(nn.Module):
    """The first tokens, from the shape of each column alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kinds_2FV = nn.Parameter(0.3 * torch.randn(2, FEATURES, width // 2))
        self.log_weights_2FM = nn.Parameter(torch.tensor([NUMERIC_START, NOMINAL_START]))
        self.feature = nn.Linear(3, width // 2)
        self.column = nn.Linear(5, width)
        self.table = nn.Linear(OUTPUT_FACTS + 2, width)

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
            3 * (cells_BCPF[..., 0] * cells_BCPF[..., 1]).mean(1) - 2,  # how Gaussian it is
            skew_BPF[..., 0].abs().asinh(),
            3 * variance_BPF[..., SCORES].sqrt(),  # how many gaps it has
            (variance_BPF > 0).to(cells_BCPF).mean(-1),  # how many values it has
        ]
        size_B = torch.full_like(is_nominal_BP[:, 0], n_columns / 10).log()
        table_facts = [targets.facts_B1KE.mean((1, 2)), stack([size_B, is_nominal_BP.mean(1)])]

        def by_kind(choices_2FX: Tensor) -> Tensor:
            return torch.where(nominal_BP[..., None, None], choices_2FX[1], choices_2FX[0])

        return Columns(
            features_BPFV=by_kind(self.kinds_2FV) + self.feature(stack(feature_facts)),
            columns_BPW=self.column(stack(column_facts)),
            table_BW=self.table(torch.cat(table_facts, -1)),
            variance_BPF=variance_BPF,
            log_weights_BPFM=_normalised(by_kind(self.log_weights_2FM), variance_BPF),
        )


class ColumnUpdate(nn.Module):
    """Findings flow up from features to columns to the table, and new weights flow back down."""

    def __init__(self, width: int, n_feature: int, n_column: int, n_table: int) -> None:
        super().__init__()
        half = width // 2
        self.read_feature = nn.Linear(n_feature + 2 * METRICS, half)
        self.read_column = nn.Linear(n_column + 2 * METRICS + half, width)
        self.read_table = nn.Linear(n_table + 2 * width, width)
        self.table_mixer = mlp(width, 2 * width, width)
        self.table_to_columns = nn.Linear(width, width, bias=False)
        self.column_mixer = Mixer(width)
        self.column_to_features = nn.Linear(width, half, bias=False)
        self.feature_mixer = mlp(half, width, half)
        self.column_step = zero_linear(width, 2 * METRICS)
        self.feature_step = zero_linear(half, 2 * METRICS)

    def forward(self, state: Columns, findings: Findings) -> Columns:
        n_columns = state.columns_BPW.shape[1]
        shares_BPFM = state.log_weights_BPFM.exp() * state.variance_BPF[..., None]
        shares_BPM = shares_BPFM.sum(2)
        feature_inputs = [
            findings.feature_BPFE,
            2 * findings.feature_push_BPFM,
            (shares_BPFM * n_columns + 1e-4).log() / 3 + 1,
        ]
        features_BPFV = state.features_BPFV + self.read_feature(torch.cat(feature_inputs, -1))
        column_inputs = [
            findings.column_BPE,
            2 * findings.column_push_BPM,
            (shares_BPM * n_columns + 1e-4).log() / 2,
            features_BPFV.mean(2),
        ]
        columns_BPW = state.columns_BPW + self.read_column(torch.cat(column_inputs, -1))
        inputs_BPW = normed(columns_BPW)
        important_BW = (inputs_BPW * shares_BPM.mean(-1, keepdim=True)).sum(1)
        table_inputs = [findings.table_BE, inputs_BPW.mean(1), important_BW]
        table_BW = state.table_BW + self.read_table(torch.cat(table_inputs, -1))

        table_BW = table_BW + self.table_mixer(normed(table_BW))
        columns_BPW = self.column_mixer(columns_BPW + self.table_to_columns(table_BW)[:, None])
        outputs_BPW = normed(columns_BPW)
        from_column_BP1V = self.column_to_features(outputs_BPW)[:, :, None]
        features_BPFV = features_BPFV + self.feature_mixer(normed(features_BPFV + from_column_BP1V))

        shift_BPM, gain_BPM = self.column_step(outputs_BPW).chunk(2, -1)
        shift_BPFM, gain_BPFM = self.feature_step(normed(features_BPFV)).chunk(2, -1)
        log_weights_BPFM = (
            state.log_weights_BPFM
            + (shift_BPM + COLUMN_GAIN * (1 + gain_BPM) * findings.column_push_BPM)[:, :, None]
            + (shift_BPFM + (FEATURE_GAIN + gain_BPFM) * findings.feature_push_BPFM)
        )
        return replace(
            state,
            features_BPFV=features_BPFV,
            columns_BPW=columns_BPW,
            table_BW=table_BW,
            log_weights_BPFM=_normalised(log_weights_BPFM, state.variance_BPF),
        )
