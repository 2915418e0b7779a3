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

FOLDS = 4  # each MLP trains on three quarters of the rows
# Early stopping. The held-back loss is checked now and then, on few enough rows to be cheap, and
# must fall by MIN_GAIN to count. An MLP stops after some steps plus some epochs without a gain.
MAX_STEPS, STEPS_PER_CHECK, MAX_CHECKED_ROWS, MIN_GAIN = 5000, 10, 1024, 1e-3
PATIENCE_STEPS, PATIENCE_EPOCHS = 100, 4
# Batches grow with the table, within limits that keep a step neither noisy nor slow.
BATCHES_PER_EPOCH, MIN_BATCH_ROWS, MAX_BATCH_ROWS = 16, 32, 512
ADAM_RATES, ADAM_EPS = (0.1, 0.001), 1e-16  # Adam's usual 1 - betas, and its epsilon squared
AVERAGING_RATE = 0.1  # the weights that are kept average about the last ten steps, to damp noise

Shapes = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class TaskMLPs:
    """The fitted MLPs of some tasks, one for each fold."""

    layers: list[Tensor]  # matrix [B, F, in, out] and bias [B, F, 1, out], layer after layer
    n_classes: int | None
    held_back_loss_B: Tensor  # log loss or squared error on the rows that each MLP never fitted

    def predict(self, x_BQP: Tensor) -> Tensor:
        """Return the folds' mean class probabilities [B, Q, K], or regression targets [B, Q]."""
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
    """Fit MLPs with two hidden layers to each task, by AdamW with early stopping.

    Parameters
    ----------
    x_BCP, y_BC : Tensor
        The labelled rows of each task.
    n_classes : int or None
        None asks for regression.
    rows_B : Tensor, optional
        How many leading rows of each task are real. By default, all are.
    seed : int
        Decides the folds, the initial weights and the batches.
    width : int
        The units in each hidden layer.
    learning_rate, weight_decay : float
        Those of AdamW.

    Returns
    -------
    TaskMLPs
        Each MLP as it was when its held-back loss was lowest.
    """
    generator = torch.Generator().manual_seed(seed)
    tasks, max_rows = y_BC.shape
    rows_B = torch.full((tasks,), max_rows) if rows_B is None else rows_B
    order_BC = torch.rand(tasks, max_rows, generator=generator)
    order_BC = order_BC.masked_fill(torch.arange(max_rows) >= rows_B[:, None], 2).argsort()
    fold_rows_B = (rows_B // FOLDS).clamp(min=1)
    targets_BCK = y_BC[..., None] if n_classes is None else one_hot(y_BC, n_classes).float()
    sizes = [x_BCP.shape[-1], width, width, targets_BCK.shape[-1]]
    shapes = [(rows, after) for before, after in pairwise(sizes) for rows in (before, 1)]

    def losses(weights_MD: Tensor, mlps_M1: Tensor, places_MR: Tensor) -> Tensor:
        """Return the losses [M, R] of rows, which count from the start of each MLP's own fold."""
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
    batch_rows = min(max(max_rows // BATCHES_PER_EPOCH, MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    patience = PATIENCE_STEPS + PATIENCE_EPOCHS * max_rows // batch_rows
    for last_step in range(STEPS_PER_CHECK, MAX_STEPS + 1, STEPS_PER_CHECK):
        mlps_M1 = active_M[:, None]
        rows_M1, held_M1 = rows_B[mlps_M1 // FOLDS], fold_rows_B[mlps_M1 // FOLDS]
        for step in range(last_step - STEPS_PER_CHECK + 1, last_step + 1):
            uniform_MR = torch.rand(len(active_M), batch_rows, generator=generator)
            weights_MD = state_4MD[0].detach().requires_grad_()
            places_MR = held_M1 + (uniform_MR * (rows_M1 - held_M1)).long()
            losses_MR = losses(weights_MD, mlps_M1, places_MR)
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
    """Take the step w = (1 - rate decay) w - rate mean(g) / sqrt(mean(g^2)), in place.

    It is written out because a torch optimiser cannot drop the MLPs that have stopped.
    """
    weights_MD, average_MD, mean_MD, square_MD = state_4MD
    mean_rate, square_rate = (r / (1 - (1 - r) ** step) for r in ADAM_RATES)  # corrected for bias
    mean_MD.lerp_(gradient_MD, mean_rate)
    square_MD.lerp_(gradient_MD.square(), square_rate)
    weights_MD.mul_(1 - rate * decay).addcdiv_(mean_MD, (square_MD + ADAM_EPS).sqrt_(), value=-rate)
    average_MD.lerp_(weights_MD, max(1 / step, AVERAGING_RATE))


def _initial_weights(x_BCP: Tensor, shapes: Shapes, generator: torch.Generator) -> Tensor:
    """Draw the weights [M, D] uniformly within +-1 / sqrt(inputs), as `nn.Linear` does."""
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
