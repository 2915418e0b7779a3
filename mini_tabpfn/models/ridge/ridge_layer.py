"""In-context learning by an exact kernel ridge regression, with a kernel that the tokens choose.

Softmax attention needs many layers and much training to approximate least squares. This layer
solves it, so pretraining only has to learn which problem to pose. Column tokens choose the metrics.
Row tokens add coordinates of their own, set each row's height and noise, and may move its target:
that is how least squares comes to act like a robust or a logistic likelihood.

Shape letters: B episodes, T terms, C context rows, N rows, D cell features, K outputs,
M metrics, S settings, H heights (the terms', then the noise's), P columns, Z scores of a cell,
E coordinates of any kind.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.blocks import mlp, normed, soft_clip, stack, zero_linear
from mini_tabpfn.models.ridge.columns import Columns
from mini_tabpfn.models.ridge.kernel import TERMS, Embedding, Solve, matern
from mini_tabpfn.models.ridge.likelihood import SETTINGS, Solution
from mini_tabpfn.models.ridge.mixing import mixed
from mini_tabpfn.models.ridge.revision import Revision
from mini_tabpfn.models.ridge.rows import Rows, RowUpdate, Trust, spread_of
from mini_tabpfn.models.ridge.targets import Targets

HEIGHTS = TERMS + 1
COORDINATES = 2  # that a row's token adds for each output, beside its estimate
NOISE_FLOOR = 1e-4  # of a row's own variance; it keeps a float32 factorisation from failing
FLOOR_ROWS = 600  # past it the floor grows, as the matrix's largest eigenvalue and its rounding do
# A solution this large magnifies float32 rounding in a query's kernel, so predictions use float64.
LARGE_ALPHA = 1500
# Where an untrained network starts. The harder the table so far, the more noise it assumes.
START_SETTINGS = (0.0, 1.2, 0.0, -2.0, -1.5, -1.7)
START_PER_LOG_ERROR = (0.0, 0.0, 0.0, 1.0, 0.0, 3.0)
START_GUESS, START_DOUBT = (-2.0, -3.0), (0.0, 0.7, 0.5)


@dataclass(frozen=True, eq=False)
class Choice:
    """The kernel that was chosen for one table."""

    roots_BMD: Tensor  # square roots of the features' weights
    stretch_BT1E: Tensor  # each term's, followed by those of the coordinates that rows add
    doubt_B1H: Tensor  # how steeply each log height follows a row's doubt
    log_heights_B1H: Tensor


@dataclass(frozen=True, eq=False)
class RidgeMemory:
    choice: Choice
    context: Embedding
    alpha_BCK: Tensor
    effects_BDK: Tensor  # the curves' share of the solution, which needs no context row
    factor_BCC: Tensor | None  # only the last ridge layer pays for a predictive variance
    variance_B11: Tensor  # of a typical context row
    mix_BZPP: Tensor | None
    trust: Trust


class RidgeLayer(nn.Module):
    def __init__(self, config: ModelConfig, first: bool, last: bool) -> None:
        super().__init__()
        width, read_rows = config.width, config.read_rows
        self.first, self.last, self.read_rows = first, last, read_rows
        self.choose = zero_linear(width, SETTINGS + TERMS + HEIGHTS)
        self.coordinates = nn.Linear(width // 2, COORDINATES, bias=False)
        self.heights = zero_linear(width // 2, HEIGHTS)
        self.site = mlp(width // 2 + 4, width // 2, 2) if read_rows and not first else None
        self.revision = None if last else Revision(width, config.mix_columns)
        self.row_update = RowUpdate(width, n_evidence=2, take=3.0 if first else 1.0)

    def encode(
        self, columns: Columns, rows: Rows, targets: Targets
    ) -> tuple[RidgeMemory, Columns, Rows]:
        choice, settings_BS = self._choose(columns, rows, targets)
        context, noise_BC1 = self._embed(choice, rows, targets)
        y_BCK, diagonal_BC1 = self._sites(rows, targets, noise_BC1)
        with torch.no_grad():  # far-out rows have the largest rounding error in their distances
            far_BC1 = context.squares_BTN.amax(1)[..., None]
            floor_BC1 = NOISE_FLOOR * context.own_variance() * (1 + far_BC1 / 30)
            floor_BC1 *= max(1, y_BCK.shape[1] / FLOOR_ROWS)
        diagonal_BC1 = diagonal_BC1 + floor_BC1
        near_BCC, *terms = matern(context, context)
        alpha_BCK, precision_BC1, inverse_BCC, factor_BCC = Solve.apply(
            near_BCC, context.curves_BND, diagonal_BC1, y_BCK
        )
        proposal_BCK = y_BCK - alpha_BCK / precision_BC1  # each row's fit with that row left out
        unsure_BC1 = (1 / precision_BC1 - diagonal_BC1).detach().clamp(min=0) * self.last

        mix_BZPP = None
        if self.revision is not None:
            solution = Solution(y_BCK, alpha_BCK, inverse_BCC, diagonal_BC1, *terms)
            columns = replace(columns, settings_BS=settings_BS)
            columns, mix_BZPP = self.revision(columns, solution, rows.cells_BNPF, choice.roots_BMD)

        precise = not alpha_BCK.requires_grad and alpha_BCK.norm(dim=1).max() > LARGE_ALPHA
        memory = RidgeMemory(
            choice=choice,
            context=context.to(torch.float64) if precise else context,
            alpha_BCK=alpha_BCK,
            effects_BDK=context.curves_BND.mT @ alpha_BCK,
            factor_BCC=factor_BCC if self.last else None,
            variance_B11=(unsure_BC1 + noise_BC1).mean(1, keepdim=True) + NOISE_FLOOR,
            mix_BZPP=mix_BZPP,
            trust=self.row_update.judge(rows, proposal_BCK, targets, columns.table_BW),
        )
        evidence = _evidence(memory, unsure_BC1, noise_BC1)
        rows = self.row_update(rows, proposal_BCK, evidence, memory.trust, targets)
        return memory, columns, mixed(rows, mix_BZPP)

    def decode(self, memory: RidgeMemory, rows: Rows, targets: Targets) -> Rows:
        query, noise_BN1 = self._embed(memory.choice, rows, targets)
        alpha_BCK = memory.alpha_BCK
        near_BNC = matern(query.to(memory.context.points_BTND.dtype), memory.context)[0]
        proposal_BNK = (near_BNC @ alpha_BCK.to(near_BNC)).to(alpha_BCK)
        proposal_BNK = proposal_BNK + query.curves_BND @ memory.effects_BDK
        unsure_BN1 = torch.zeros_like(noise_BN1)
        if memory.factor_BCC is not None:
            with torch.no_grad():
                kernel_BNC = (query.curves_BND @ memory.context.curves_BND.mT).add_(near_BNC)
                # Through the inverse, rounding would swamp this small difference of large numbers.
                white_BCN = solve_triangular(memory.factor_BCC, kernel_BNC.mT, upper=False)
                known_BN1 = white_BCN.square_().sum(1)[..., None]
                unsure_BN1 = (query.own_variance() - known_BN1).clamp(min=0)
        evidence = _evidence(memory, unsure_BN1, noise_BN1)
        rows = self.row_update(rows, proposal_BNK, evidence, memory.trust, targets)
        return mixed(rows, memory.mix_BZPP)

    def _choose(self, columns: Columns, rows: Rows, targets: Targets) -> tuple[Choice, Tensor]:
        constant = columns.table_BW.new_tensor
        chosen = self.choose(normed(columns.table_BW))
        shift_BS, guess_BT, doubt_BH = chosen.split([SETTINGS, TERMS, HEIGHTS], -1)
        settings_BS = columns.settings_BS
        if settings_BS is None:
            error_B1 = spread_of(targets.values_BCK - rows.estimate_BNK).norm(dim=-1)
            log_error_B1 = (error_B1 / spread_of(targets.values_BCK).norm(dim=-1)).log()
            settings_BS = constant(START_SETTINGS) + log_error_B1 * constant(START_PER_LOG_ERROR)
        log_scales_BT, log_variances_B4 = (settings_BS + shift_BS).split([TERMS, 4], -1)
        log_scales_BT = log_scales_BT.clamp(-3, 3)
        log_variances_B4 = log_variances_B4.log_softmax(-1).clamp(min=-10)
        terms_BT, curves_B1, noise_B1 = (log_variances_B4 / 2).split([TERMS, 1, 1], -1)

        log_sizes_BM1 = torch.cat([log_scales_BT, curves_B1], -1)[..., None]
        guess_BT = guess_BT + constant(START_GUESS) - 2 * self.first
        guess_BT1 = (2 * self.read_rows * guess_BT.sigmoid() * log_scales_BT.exp())[..., None]
        guess_BTE = guess_BT1.expand(-1, -1, (1 + COORDINATES) * rows.estimate_BNK.shape[-1])
        roots_BMD = (columns.log_weights_BPFM.flatten(1, 2).mT / 2 + log_sizes_BM1).exp()
        level = Choice(
            roots_BMD=roots_BMD,
            stretch_BT1E=torch.cat([roots_BMD[:, :TERMS], guess_BTE], -1)[:, :, None],
            doubt_B1H=(doubt_BH + constant(START_DOUBT) / (1 + self.first))[:, None],
            log_heights_B1H=constant(0.0),
        )
        # Rows share out each variance, and do not change its mean.
        mean_B1H = (2 * self._log_heights(level, rows, targets)).exp().mean(1, keepdim=True)
        log_heights_B1H = torch.cat([terms_BT, noise_B1], -1)[:, None] - mean_B1H.log() / 2
        settings_BS = torch.cat([log_scales_BT, log_variances_B4], -1)
        return replace(level, log_heights_B1H=log_heights_B1H), settings_BS

    def _log_heights(self, choice: Choice, rows: Rows, targets: Targets) -> Tensor:
        own_BNH = self.heights(normed(rows.tokens_BNKV.mean(2)))
        own_BNH = own_BNH + choice.doubt_B1H * targets.doubt(rows.estimate_BNK)
        return choice.log_heights_B1H + soft_clip(own_BNH, 3) * self.read_rows

    def _embed(self, choice: Choice, rows: Rows, targets: Targets) -> tuple[Embedding, Tensor]:
        """Rows as the kernel sees them, and their noise. No label is used."""
        cells_BND = rows.cells_BNPF.flatten(2)
        learned_BNE = 0.3 * self.coordinates(normed(rows.tokens_BNKV)).flatten(2)
        all_BNE = torch.cat([cells_BND, rows.estimate_BNK, learned_BNE], -1)
        log_heights_BNH = self._log_heights(choice, rows, targets)
        embedding = Embedding(
            points_BTND=all_BNE[:, None] * choice.stretch_BT1E,
            log_heights_BTN=log_heights_BNH[..., :TERMS].mT.contiguous(),
            curves_BND=cells_BND * choice.roots_BMD[:, TERMS:],
        )
        return embedding, (2 * log_heights_BNH[..., TERMS:]).exp()

    def _sites(self, rows: Rows, targets: Targets, noise_BC1: Tensor) -> tuple[Tensor, Tensor]:
        """Each context row's target and noise in the light of its own label.

        Expectation propagation does the same by formula, from the same left-out predictions.
        """
        y_BCK = targets.values_BCK
        if self.site is None:
            return y_BCK, noise_BC1
        residual_BCK = y_BCK - rows.estimate_BNK
        spread_B1K = spread_of(residual_BCK)
        surprise_BCK = residual_BCK / spread_B1K
        own_BCKE = soft_clip(stack([y_BCK, residual_BCK, surprise_BCK, surprise_BCK.abs()]), 3)
        site_BCK2 = self.site(torch.cat([normed(rows.tokens_BNKV), own_BCKE], -1))
        move_BCK, distrust_BCK = site_BCK2.unbind(-1)
        factor_BC1 = soft_clip(2 * distrust_BCK.mean(-1, keepdim=True), 4).exp()
        return y_BCK + move_BCK * spread_B1K, noise_BC1 * factor_BC1


def _evidence(memory: RidgeMemory, unsure_BN1: Tensor, noise_BN1: Tensor) -> list[Tensor]:
    """A row's predictive variance, and the part of it that more rows would remove."""
    total_BN1 = unsure_BN1 + noise_BN1 + NOISE_FLOOR
    return [(total_BN1 / memory.variance_B11).log(), (unsure_BN1 / memory.variance_B11).log1p()]
