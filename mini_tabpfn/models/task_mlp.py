"""The per-task baseline: small MLPs fitted by gradient descent, those of all tasks in one batch.

A task's rows are cut into folds. Each fold gets one MLP, which trains on the other folds and stops
early on its own, and the task's prediction is their average. So every row is learned from, and
nothing but the context is used. Unlike a PFN, it carries nothing over from one task to the next.

Cells must be finite and scaled, and regression targets standardised. Pad columns with zeros.
Shape letters: B tasks, F folds, M MLPs, D weights of one, C context rows, R some of them,
Q query rows, P columns, K outputs.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot, relu

FOLDS = 4
MAX_STEPS = 5000
STEPS_PER_CHECK = 10
MAX_CHECKED_ROWS = 1024
MIN_GAIN = 1e-3

Shapes = list[tuple[int, int]]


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
    fold_rows_B = (rows_B // FOLDS).clamp(min=1)
    targets_BCK = y_BC[..., None] if n_classes is None else one_hot(y_BC, n_classes).float()
    sizes = [x_BCP.shape[-1], width, width, targets_BCK.shape[-1]]
    shapes = [(rows, after) for before, after in pairwise(sizes) for rows in (before, 1)]

    def losses(weights_MD: Tensor, mlps_M1: Tensor, places_MR: Tensor) -> Tensor:
        """[M, R], at places counted from the start of each MLP's own fold."""
        task_M1, fold_M1 = mlps_M1 // FOLDS, mlps_M1 % FOLDS
        rows_MR = order_BC[task_M1, (fold_M1 * fold_rows_B[task_M1] + places_MR) % rows_B[task_M1]]
        outputs_MRK = _forward(_layers(weights_MD, shapes), x_BCP[task_M1, rows_MR])
        if n_classes is None:
            return (outputs_MRK - targets_BCK[task_M1, rows_MR]).square()[..., 0]
        return -(outputs_MRK.log_softmax(-1) * targets_BCK[task_M1, rows_MR]).sum(-1)

    best_MD = _initial_weights(x_BCP, shapes, generator)
    best_loss_M, best_step_M = torch.full((len(best_MD),), math.inf), torch.zeros(len(best_MD))
    # The MLPs that are still learning: their weights, a running average of those, and Adam's state.
    active_M = torch.arange(len(best_MD))
    state_4MD = torch.stack([best_MD, best_MD, 0 * best_MD, 0 * best_MD])
    checked_R = torch.arange(min(int(fold_rows_B.max()), MAX_CHECKED_ROWS))
    batch_rows = min(max(most_rows // 16, 32), 512)
    patience = 100 + 4 * most_rows // batch_rows
    for last_step in range(STEPS_PER_CHECK, MAX_STEPS + 1, STEPS_PER_CHECK):
        mlps_M1 = active_M[:, None]
        rows_M1, held_M1 = rows_B[mlps_M1 // FOLDS], fold_rows_B[mlps_M1 // FOLDS]
        for step in range(last_step - STEPS_PER_CHECK + 1, last_step + 1):
            shares_MR = torch.rand(len(active_M), batch_rows, generator=generator)
            weights_MD = state_4MD[0].detach().requires_grad_()
            losses_MR = losses(
                weights_MD, mlps_M1, held_M1 + (shares_MR * (rows_M1 - held_M1)).long()
            )
            (gradient_MD,) = torch.autograd.grad(losses_MR.mean(1).sum(), weights_MD)
            _adamw(state_4MD, gradient_MD, step, learning_rate, weight_decay)
        held_MR = checked_R < held_M1
        loss_M = (losses(state_4MD[1], mlps_M1, checked_R) * held_MR).sum(1) / held_MR.sum(1)
        better_M = loss_M < best_loss_M[active_M] - MIN_GAIN
        improved = active_M[better_M]
        best_MD[improved], best_loss_M[improved] = state_4MD[1, better_M], loss_M[better_M]
        best_step_M[improved] = last_step
        going_M = last_step - best_step_M[active_M] < patience
        active_M, state_4MD = active_M[going_M], state_4MD[:, going_M]
        if not len(active_M):
            break
    layers = _layers(best_MD.view(tasks, FOLDS, -1), shapes)
    return TaskMLPs(layers, n_classes, best_loss_M.view(tasks, FOLDS).mean(1))


def _adamw(state_4MD: Tensor, gradient_MD: Tensor, step: int, rate: float, decay: float) -> None:
    """Written out, because a torch optimiser cannot let go of the MLPs that have stopped."""
    weights_MD, average_MD, mean_MD, square_MD = state_4MD
    mean_MD.lerp_(gradient_MD, 0.1 / (1 - 0.9**step))
    square_MD.lerp_(gradient_MD.square(), 0.001 / (1 - 0.999**step))
    weights_MD.mul_(1 - rate * decay).addcdiv_(mean_MD, (square_MD + 1e-16).sqrt_(), value=-rate)
    average_MD.lerp_(weights_MD, max(1 / step, 0.1))


def _initial_weights(x_BCP: Tensor, shapes: Shapes, generator: torch.Generator) -> Tensor:
    size = sum(map(math.prod, shapes))
    weights_BFD = 2 * torch.rand(len(x_BCP), FOLDS, size, generator=generator) - 1
    used_B111 = x_BCP.any(1).sum(-1).clamp(min=1)[:, None, None, None]  # padding does not count
    for number, layer in enumerate(_layers(weights_BFD, shapes)):
        layer /= (used_B111 if number < 2 else shapes[0][1]) ** 0.5
    return weights_BFD.flatten(0, 1)


def _layers(weights: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = weights.split([math.prod(shape) for shape in shapes], -1)
    return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _forward(layers: list[Tensor], x: Tensor) -> Tensor:
    first, first_bias, second, second_bias, last, last_bias = layers
    return relu(relu(x @ first + first_bias) @ second + second_bias) @ last + last_bias
