"""The per-task baseline: small MLPs fitted by gradient descent, those of all tasks in one batch.

A task's rows are cut into folds. Each fold gets one MLP, which trains on the other folds and stops
early on its own, and the task's prediction is their average. So every row is learned from, and
nothing but the context is used. Unlike a PFN, it carries nothing over from one task to the next.

Cells must be finite and scaled, and regression targets standardised. Pad columns with zeros.
Shape letters: B tasks, F folds, C context rows, R some of them, Q query rows, P columns, K outputs.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, relu

FOLDS = 4
MAX_STEPS = 5000
STEPS_PER_CHECK = 10
MAX_CHECKED_ROWS = 1024


@dataclass(frozen=True, eq=False)
class TaskMLPs:
    layers: list[Tensor]  # matrix [B, F, in, out] and bias [B, F, 1, out], layer after layer
    n_classes: int | None
    held_back_loss_B: Tensor  # log loss or squared error on the rows that each MLP never fitted

    def predict(self, x_BQP: Tensor) -> Tensor:
        """Class probabilities [B, Q, K], or regression targets [B, Q]."""
        outputs_BFQK = _forward(self.layers, x_BQP[:, None])
        if self.n_classes is None:
            return outputs_BFQK.mean(1)[..., 0]
        return outputs_BFQK.softmax(-1).mean(1)


@torch.enable_grad()
def fit_task_mlps(
    x_BCP: Tensor,
    y_BC: Tensor,
    n_classes: int | None,
    rows_B: Tensor | None = None,
    *,
    seed: int = 0,
    width: int = 32,
    learning_rate: float = 1e-2,
    weight_decay: float = 0.3,
) -> TaskMLPs:
    """Fit on the first `rows_B` rows of each task: all of them by default."""
    generator = torch.Generator().manual_seed(seed)
    tasks, most_rows = y_BC.shape
    rows_B = torch.full((tasks,), most_rows) if rows_B is None else rows_B
    order_BC = torch.rand(tasks, most_rows, generator=generator)
    order_BC = order_BC.masked_fill(torch.arange(most_rows) >= rows_B[:, None], 2).argsort()
    targets_BCK = y_BC[..., None] if n_classes is None else one_hot(y_BC, n_classes).float()
    task_B11, rows_B11 = torch.arange(tasks)[:, None, None], rows_B[:, None, None]
    fold_rows_B11 = (rows_B11 // FOLDS).clamp(min=1)
    starts_BF1 = fold_rows_B11 * torch.arange(FOLDS)[:, None]

    def losses(layers: list[Tensor], places_BFR: Tensor) -> Tensor:
        """[B, F, R], at places counted from the start of each MLP's own fold."""
        chosen_BFR = order_BC[task_B11, (starts_BF1 + places_BFR) % rows_B11]
        outputs_BFRK = _forward(layers, x_BCP[task_B11, chosen_BFR])
        if n_classes is None:
            return (outputs_BFRK - targets_BCK[task_B11, chosen_BFR]).square()[..., 0]
        return -(outputs_BFRK.log_softmax(-1) * targets_BCK[task_B11, chosen_BFR]).sum(-1)

    layers = _initial_layers(x_BCP, width, targets_BCK.shape[-1], generator)
    optimiser = torch.optim.AdamW(layers, learning_rate, weight_decay=weight_decay, fused=True)
    averaged, best = ([layer.detach().clone() for layer in layers] for _ in range(2))
    best_loss_BF, best_step_BF = torch.full((tasks, FOLDS), math.inf), torch.zeros(tasks, FOLDS)
    checked_R = torch.arange(min(int(fold_rows_B11.max()), MAX_CHECKED_ROWS))
    in_fold_B1R = checked_R < fold_rows_B11
    batch_rows = min(max(most_rows // 16, 32), 512)
    patience = 100 + 4 * most_rows // batch_rows
    for step in range(1, MAX_STEPS + 1):
        shares_BFR = torch.rand(tasks, FOLDS, batch_rows, generator=generator)
        places_BFR = fold_rows_B11 + (shares_BFR * (rows_B11 - fold_rows_B11)).long()
        optimiser.zero_grad()
        losses(layers, places_BFR).mean(-1).sum().backward()
        optimiser.step()
        for average, layer in zip(averaged, layers, strict=True):
            average.lerp_(layer.detach(), max(1 / step, 0.1))
        if step % STEPS_PER_CHECK:
            continue
        loss_BF = (losses(averaged, checked_R) * in_fold_B1R).sum(-1) / in_fold_B1R.sum(-1)
        waiting_BF = step - best_step_BF <= patience
        if not waiting_BF.any():
            break
        better_BF = waiting_BF & (loss_BF < best_loss_BF - 1e-3)
        best_loss_BF[better_BF], best_step_BF[better_BF] = loss_BF[better_BF], step
        for kept, average in zip(best, averaged, strict=True):
            kept[better_BF] = average[better_BF]
    return TaskMLPs(best, n_classes, best_loss_BF.mean(1))


def _initial_layers(
    x_BCP: Tensor, width: int, outputs: int, generator: torch.Generator
) -> list[Tensor]:
    tasks, _, columns = x_BCP.shape
    used_B111 = x_BCP.any(1).sum(-1).clamp(min=1)[:, None, None, None]  # padding does not count
    shapes = [(columns, width, used_B111), (width, width, width), (width, outputs, width)]
    layers = []
    for inputs, size, fan_in in shapes:
        for rows in (inputs, 1):
            uniform = 2 * torch.rand(tasks, FOLDS, rows, size, generator=generator) - 1
            layers.append((uniform / fan_in**0.5).requires_grad_())
    return layers


def _forward(layers: list[Tensor], x_BFRP: Tensor) -> Tensor:
    first, first_bias, second, second_bias, last, last_bias = layers
    return relu(relu(x_BFRP @ first + first_bias) @ second + second_bias) @ last + last_bias
