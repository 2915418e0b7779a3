"""In-context learning by an exact kernel ridge regression, with a kernel that the tokens choose.

Softmax attention needs many layers and much training to approximate least squares. This layer
solves it, and pretraining only has to learn which kernel suits a table.

Shape letters: B episodes, C context rows, N rows, P columns, F features, D = P x F, K outputs.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from mini_tabpfn.models.blocks import flag, normed, stack, zero_linear
from mini_tabpfn.models.columns import Columns, ColumnUpdate, Findings
from mini_tabpfn.models.rows import Rows, RowUpdate, Trust, spread_of
from mini_tabpfn.models.targets import Targets

NOISE_FLOOR = 3e-4


class Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel_BCC: Tensor, y_BCK: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        factor_BCC = torch.linalg.cholesky(kernel_BCC)
        inverse_BCC = torch.cholesky_inverse(factor_BCC).mT
        alpha_BCK = inverse_BCC @ y_BCK
        ctx.save_for_backward(inverse_BCC, alpha_BCK)
        ctx.mark_non_differentiable(inverse_BCC)
        ctx.set_materialize_grads(False)
        return alpha_BCK, inverse_BCC.diagonal(dim1=1, dim2=2)[..., None].clone(), inverse_BCC

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        inverse_BCC, alpha_BCK = ctx.saved_tensors
        d_y_BCK = inverse_BCC @ grads[0]
        d_kernel_BCC = d_y_BCK @ -alpha_BCK.mT
        if grads[1] is not None:
            d_kernel_BCC.baddbmm_(inverse_BCC, grads[1] * inverse_BCC, alpha=-1)
        return d_kernel_BCC, d_y_BCK


class Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_BCD: Tensor) -> Tensor:
        ctx.save_for_backward(x_BCD)
        return x_BCD @ x_BCD.mT

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return (grads[0] + grads[0].mT) @ ctx.saved_tensors[0]


def distances(dot_BNC: Tensor, a_BND: Tensor, b_BCD: Tensor) -> Tensor:
    squares_BNC = a_BND.square().sum(-1)[..., None] + b_BCD.square().sum(-1)[:, None]
    return torch.add(squares_BNC, dot_BNC, alpha=-2).clamp(min=1e-5).sqrt()


@dataclass(frozen=True, eq=False)
class Kernel:
    near_B1D: Tensor
    additive_B1D: Tensor
    guess_B11: Tensor
    project_BDR: Tensor | None
    smooth_B11: Tensor
    rough_B11: Tensor
    noise_B11: Tensor

    def profile(self, distance_BNC: Tensor) -> Tensor:
        s = self.smooth_B11
        inner = torch.addcmul(s, s / 3, distance_BNC)
        return torch.addcmul(s + self.rough_B11, inner, distance_BNC) * (-distance_BNC).exp()


@dataclass(frozen=True, eq=False)
class RidgeMemory:
    kernel: Kernel
    points_BCD: Tensor
    alpha_BCK: Tensor
    effects_BDK: Tensor
    trust: Trust
    inverse_BCC: Tensor | None
    additive_BCD: Tensor | None
    typical_B11: Tensor


class RidgeLayer(nn.Module):
    def __init__(self, width: int, first: bool, last: bool) -> None:
        super().__init__()
        self.first, self.last = first, last
        self.shape = zero_linear(width, 15)
        self.column_update = ColumnUpdate(width, n_feature=4, n_column=6, n_table=13)
        self.row_update = RowUpdate(width, n_evidence=int(last), take=3.0 if first else 1.0)
        self.guess = nn.Linear(width // 2, 2, bias=False)
        self.site = nn.Sequential(
            nn.Linear(width // 2 + 4, width // 2), nn.SiLU(), zero_linear(width // 2, 2)
        )
        self.spectrum = nn.Sequential(nn.Linear(width + 2, 32), nn.SiLU(), zero_linear(32, 1))

    def points(self, kernel: Kernel, rows: Rows) -> Tensor:
        cells_BND = rows.cells_BNPF.flatten(2)
        parts = [cells_BND * kernel.near_B1D]
        if not self.first:
            parts.append(rows.estimate_BNK * kernel.guess_B11)
            if flag("learned", 1):
                parts.append(
                    self.guess(normed(rows.tokens_BNKV)).flatten(2) * (0.3 * kernel.guess_B11)
                )
            if kernel.project_BDR is not None:
                parts.append(rows.cells_BNPF[..., :2].flatten(2) @ kernel.project_BDR)
        return torch.cat(parts, -1)

    def encode(
        self, columns: Columns, rows: Rows, targets: Targets
    ) -> tuple[RidgeMemory, Columns, Rows]:
        y_BCK, cells_BCD = targets.values_BCK, rows.cells_BNPF.flatten(2)
        n_context = y_BCK.shape[1]
        table_BW = normed(columns.table_BW)
        shift_B5, gain_B5, extra_B5 = self.shape(table_BW).chunk(3, -1)
        carry = columns.carry or {
            "shape": y_BCK.new_tensor([0.0, 0.0, -2.0, -1.0, -1.7]),
            "push": 0,
        }
        shape_B5 = (carry["shape"] + shift_B5 + 2 * (1 + gain_B5) * carry["push"]).clamp(-9, 4)
        scale, smooth, rough, additive, noise = shape_B5.exp()[..., None, None].unbind(1)
        floor = NOISE_FLOOR * (smooth + rough + additive)
        near_B1D, additive_B1D = (
            (columns.log_weights_BPF2.flatten(1, 2)[:, None] / 2).exp().unbind(-1)
        )
        fade, guess, project = extra_B5[:, :3, None, None].unbind(1)
        project_BDR = None
        if "directions" in carry:
            values_BR, directions_BDR = carry["directions"]
            level_BR = (values_BR + 1e-4).log()
            inputs = torch.cat(
                [
                    table_BW[:, None].expand(-1, level_BR.shape[1], -1),
                    stack([level_BR / 2 + 1, 3 * values_BR]),
                ],
                -1,
            )
            power_BR = (values_BR + 1e-9) ** 0.35 * self.spectrum(inputs)[..., 0].clamp(max=3).exp()
            project_BDR = directions_BDR * power_BR[:, None] * (2 * (project - 1).sigmoid() * scale)
        kernel = Kernel(
            near_B1D=near_B1D * scale * 1.3 * (fade + 1).sigmoid(),
            additive_B1D=additive_B1D * additive.sqrt(),
            guess_B11=(guess - 1.5).clamp(max=2).exp(),
            project_BDR=project_BDR,
            smooth_B11=smooth,
            rough_B11=rough,
            noise_B11=noise + floor,
        )
        noise_BC1 = noise.expand(-1, n_context, -1)
        if flag("site", 1) and not self.first:
            residual_BCK = y_BCK - rows.estimate_BNK
            scaled_BCK = residual_BCK / spread_of(residual_BCK)
            own = stack(
                [
                    y_BCK.asinh(),
                    residual_BCK.asinh(),
                    scaled_BCK.asinh(),
                    scaled_BCK.square().log1p(),
                ]
            )
            move_BCK, doubt_BCK = self.site(torch.cat([normed(rows.tokens_BNKV), own], -1)).unbind(
                -1
            )
            noise_BC1 = noise * (4 * (doubt_BCK.mean(-1, keepdim=True) / 2).tanh()).exp()
            if flag("site", 1) == 1:
                y_BCK = y_BCK + move_BCK * spread_of(residual_BCK)
        noise_BC1 = noise_BC1 + floor

        points_BCD, additive_BCD = self.points(kernel, rows), cells_BCD * kernel.additive_B1D
        distance_BCC = distances(Gram.apply(points_BCD), points_BCD, points_BCD)
        matrix_BCC = kernel.profile(distance_BCC) + Gram.apply(additive_BCD)
        matrix_BCC = matrix_BCC + torch.diag_embed(noise_BC1[..., 0])
        alpha_BCK, precision_BC1, inverse_BCC = Solve.apply(matrix_BCC, y_BCK)
        effects_BDK = kernel.additive_B1D.mT * (additive_BCD.mT @ alpha_BCK)
        if flag("detach"):
            alpha_, precision_BC1 = alpha_BCK.detach(), precision_BC1.detach()
            proposal_BCK = y_BCK.detach() - alpha_ / precision_BC1
        else:
            proposal_BCK = y_BCK - alpha_BCK / precision_BC1

        findings, carry = self._findings(
            columns,
            rows,
            kernel,
            distance_BCC,
            inverse_BCC,
            alpha_BCK,
            y_BCK,
            noise_BC1,
            shape_B5,
            proposal_BCK,
            effects_BDK,
        )
        columns = replace(self.column_update(columns, findings), carry={**carry, "shape": shape_B5})
        trust = self.row_update.judge(rows, proposal_BCK, targets, columns.table_BW)
        evidence = []
        with torch.no_grad():
            variance_BC1 = (1 / precision_BC1 - noise_BC1).clamp(min=0) + kernel.noise_B11
            typical_B11 = variance_BC1.mean(1, keepdim=True)
            if self.last:
                evidence = [(variance_BC1 / typical_B11).log()]
        memory = RidgeMemory(
            kernel,
            points_BCD,
            alpha_BCK,
            effects_BDK,
            trust,
            inverse_BCC if self.last else None,
            additive_BCD if self.last else None,
            typical_B11,
        )
        return memory, columns, self.row_update(rows, proposal_BCK, evidence, trust, targets)

    def decode(self, memory: RidgeMemory, rows: Rows, targets: Targets) -> Rows:
        kernel, cells_BND = memory.kernel, rows.cells_BNPF.flatten(2)
        points_BND = self.points(kernel, rows)
        near_BNC = kernel.profile(
            distances(points_BND @ memory.points_BCD.mT, points_BND, memory.points_BCD)
        )
        proposal_BNK = near_BNC @ memory.alpha_BCK + cells_BND @ memory.effects_BDK
        evidence = []
        if memory.inverse_BCC is not None and memory.additive_BCD is not None:
            with torch.no_grad():
                additive_BND = cells_BND * kernel.additive_B1D
                full_BNC = torch.baddbmm(near_BNC, additive_BND, memory.additive_BCD.mT)
                own = (
                    kernel.smooth_B11
                    + kernel.rough_B11
                    + additive_BND.square().sum(-1, keepdim=True)
                )
                explained = ((full_BNC @ memory.inverse_BCC) * full_BNC).sum(-1, keepdim=True)
                evidence = [
                    (((own - explained).clamp(min=0) + kernel.noise_B11) / memory.typical_B11).log()
                ]
        return self.row_update(rows, proposal_BNK, evidence, memory.trust, targets)

    @torch.no_grad()
    def _findings(
        self,
        columns,
        rows,
        kernel,
        distance_BCC,
        inverse_BCC,
        alpha_BCK,
        y_BCK,
        noise_BC1,
        shape_B5,
        proposal_BCK,
        effects_BDK,
    ):  # type: ignore
        cells_BCD, (b, p, f) = rows.cells_BNPF.flatten(2), columns.variance_BPF.shape
        n_context = cells_BCD.shape[1]
        amplitude_B11 = (alpha_BCK * y_BCK).sum((1, 2), keepdim=True) / n_context + 1e-4
        unit_BCK = alpha_BCK / amplitude_B11.sqrt()
        decay_BCC = (-distance_BCC).exp()
        slope_BCC = torch.addcmul(kernel.smooth_B11 / 3, kernel.smooth_B11 / 3, distance_BCC)
        slope_BCC = slope_BCC.addcdiv_(kernel.rough_B11, distance_BCC.clamp(min=0.05)).mul_(
            decay_BCC
        )
        slope_BCC.diagonal(dim1=1, dim2=2).zero_()
        outer_BCC = unit_BCK @ unit_BCK.mT

        def stretch(matrix_BCC: Tensor) -> Tensor:
            pull_BCC = matrix_BCC * slope_BCC
            pull_BCC.diagonal(dim1=1, dim2=2).sub_(pull_BCC.sum(-1))
            return ((pull_BCC @ cells_BCD) * cells_BCD).sum(1)

        weights_BD2 = stack([kernel.near_B1D[:, 0], kernel.additive_B1D[:, 0]]).square()
        fit_BD2 = stack([stretch(outer_BCC), (cells_BCD.mT @ unit_BCK).square().sum(-1)])
        cost_BD2 = stack([stretch(inverse_BCC), ((inverse_BCC @ cells_BCD) * cells_BCD).sum(1)])
        raw_BPF2 = (fit_BD2 - cost_BD2).view(b, p, f, 2)
        fit_BPF2, cost_BPF2 = (
            (fit_BD2 * weights_BD2).view(b, p, f, 2),
            (cost_BD2 * weights_BD2).view(b, p, f, 2),
        )
        fit_BP2, cost_BP2 = fit_BPF2.sum(2), cost_BPF2.sum(2)

        def push(fit: Tensor, cost: Tensor) -> Tensor:
            return (fit - cost) / (fit.abs() + cost.abs() + 1e-6)

        def shape_terms(matrix_BCC: Tensor, sums_B2: Tensor, total: Tensor | float) -> Tensor:
            rough_B = (matrix_BCC * decay_BCC).sum((1, 2)) * kernel.rough_B11[:, 0, 0]
            noise_B = (matrix_BCC.diagonal(dim1=1, dim2=2) * noise_BC1[..., 0]).sum(1)
            smooth_B = (total - rough_B - noise_B - sums_B2[:, 1]).clamp(min=0)
            return stack([sums_B2[:, 0], smooth_B, rough_B, sums_B2[:, 1], noise_B])

        fit_B5 = shape_terms(outer_BCC, fit_BP2.sum(1), n_context)
        cost_B5 = shape_terms(inverse_BCC, cost_BP2.sum(1), n_context)
        push_B5 = (fit_B5 - cost_B5) / (fit_B5.abs() + cost_B5.abs() + 0.1)
        error_B = spread_of(y_BCK - proposal_BCK).square().mean((1, 2))
        findings = Findings(
            feature_BPFE=torch.cat(
                [(3 * (fit_BPF2 - cost_BPF2)).asinh(), (raw_BPF2 / (10 * p)).asinh()], -1
            )
            / 2,
            column_BPE=torch.cat(
                [(fit_BP2 - cost_BP2).asinh(), (3 * fit_BP2).asinh(), (3 * cost_BP2).asinh()], -1
            )
            / 2,
            table_BE=torch.cat(
                [
                    (8 * push_B5).asinh(),
                    (cost_B5.abs() / n_context + 1e-3).log() / 2 + 1,
                    stack(
                        [error_B.log() / 2 + 1, amplitude_B11[:, 0, 0].log() / 2, shape_B5[:, 0]]
                    ),
                ],
                -1,
            ),
            feature_push_BPF2=push(fit_BPF2, cost_BPF2),
            column_push_BP2=push(fit_BP2, cost_BP2),
        )
        carry = {"push": push_B5 * push_B5.new_tensor([0.5, 1, 1, 1, 2])}
        if flag("agop", 1) and not self.last:
            near_B1P2 = weights_BD2[..., 0].view(b, 1, p, f)[..., :2]
            lever_BCP = (rows.cells_BNPF[..., :2] * near_B1P2).sum(-1)
            pulled = slope_BCC @ (lever_BCP[:, :, None] * alpha_BCK[..., None]).flatten(2)
            gradient_BCKP = (
                pulled.view(b, n_context, -1, p)
                - (slope_BCC @ alpha_BCK)[..., None] * lever_BCP[:, :, None]
            )
            gradient_BCKP += effects_BDK.view(b, p, f, -1)[:, :, :2].sum(2).mT[:, None]
            blend_BP2 = near_B1P2[:, 0] / near_B1P2[:, 0].sum(-1, keepdim=True)
            project_BDP = torch.diag_embed(blend_BP2.mT).transpose(1, 2).flatten(1, 2)
            if kernel.project_BDR is not None:
                extra_BCR = rows.cells_BNPF[..., :2].flatten(2) @ kernel.project_BDR
                lever_BCP = extra_BCR @ kernel.project_BDR.view(b, p, 2, -1).sum(2).mT
                pulled = slope_BCC @ (lever_BCP[:, :, None] * alpha_BCK[..., None]).flatten(2)
                gradient_BCKP += (
                    pulled.view(b, n_context, -1, p)
                    - (slope_BCC @ alpha_BCK)[..., None] * lever_BCP[:, :, None]
                )
            gradient_BMP = gradient_BCKP.flatten(1, 2) * (columns.variance_BPF[:, None, :, 0] > 0)
            outer_BPP = gradient_BMP.mT @ gradient_BMP
            values_BP, vectors_BPP = torch.linalg.eigh(outer_BPP.double())
            values_BP = (values_BP.clamp(min=0) / (values_BP.sum(-1, keepdim=True) + 1e-12)).to(
                outer_BPP
            )
            carry["directions"] = values_BP, project_BDP @ vectors_BPP.to(outer_BPP)
        return findings, carry
