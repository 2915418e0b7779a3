"""Muon for the matrices and AdamW for the rest, on one flat vector.

The network has many small tensors, so an optimiser that loops over them spends its time in
Python. Here the gradient is one vector, ordered so that matrices of equal shape are neighbours and
can be orthogonalised as a batch. That is done in float32: most CPUs are slow at bfloat16.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mini_tabpfn.training.config import TrainConfig

THINNEST_MATRIX = 32
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic
NEWTON_SCHULZ_STEPS = 5
ADAMW_RMS = 0.2  # of a typical AdamW update; matching it lets both share one learning rate


class Optimizer:
    def __init__(self, parameters: Iterable[nn.Parameter], config: TrainConfig) -> None:
        self.config = config
        matrices: dict[torch.Size, list[Tensor]] = {}
        others: list[Tensor] = []
        for parameter in parameters:
            wide = parameter.ndim == 2 and min(parameter.shape) >= THINNEST_MATRIX
            if wide and config.optimizer == "muon":
                matrices.setdefault(parameter.shape, []).append(parameter)
            else:
                others.append(parameter)
        # A gradient is these tensors' gradients, flattened and joined in this order.
        self.parameters = [matrix for group in matrices.values() for matrix in group] + others
        sizes = [parameter.numel() for parameter in self.parameters]
        self.update = self.parameters[0].new_zeros(sum(sizes))
        self.updates = [
            part.view_as(parameter)
            for part, parameter in zip(self.update.split(sizes), self.parameters, strict=True)
        ]
        self.stacks: list[Tensor] = []  # views of `update`, one [matrices, rows, columns] a shape
        self.n_muon = 0
        for shape, group in matrices.items():
            start, self.n_muon = self.n_muon, self.n_muon + len(group) * shape.numel()
            self.stacks.append(self.update[start : self.n_muon].view(-1, *shape))

        self.count = 0
        self.mean = torch.zeros_like(self.update)
        self.mean_square = torch.zeros_like(self.update[self.n_muon :])

    @torch.no_grad()
    def step(self, gradient: Tensor, learning_rate: float) -> None:
        self.count += 1
        self._muon(gradient[: self.n_muon])
        self._adam(gradient[self.n_muon :])
        if self.config.weight_decay:
            torch._foreach_mul_(self.parameters, 1 - learning_rate * self.config.weight_decay)
        torch._foreach_sub_(self.parameters, self.updates, alpha=learning_rate)

    def _muon(self, gradient: Tensor) -> None:
        momentum = self.config.momentum
        mean = self.mean[: self.n_muon].lerp_(gradient, 1 - momentum)
        torch.lerp(gradient, mean, momentum, out=self.update[: self.n_muon])  # Nesterov
        for stack in self.stacks:
            torch.mul(orthogonalize(stack), ADAMW_RMS * max(stack.shape[1:]) ** 0.5, out=stack)

    def _adam(self, gradient: Tensor) -> None:
        first, second = self.config.betas
        mean = self.mean[self.n_muon :].lerp_(gradient, 1 - first)
        self.mean_square.lerp_(gradient.square(), 1 - second)
        spread = (self.mean_square / (1 - second**self.count)).sqrt_().add_(1e-8)
        share = self.config.adam_share if self.config.optimizer == "muon" else 1
        torch.div(mean * (share / (1 - first**self.count)), spread, out=self.update[self.n_muon :])

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean.cpu(), "mean_square": self.mean_square.cpu()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.mean.copy_(state["mean"])
        self.mean_square.copy_(state["mean_square"])


def orthogonalize(x_NRC: Tensor) -> Tensor:
    """Bring the singular values of each matrix close to 1."""
    if x_NRC.shape[1] > x_NRC.shape[2]:
        return orthogonalize(x_NRC.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    x_NRC = x_NRC / x_NRC.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram_NRR = x_NRC @ x_NRC.mT
        factor_NRR = torch.baddbmm(gram_NRR, gram_NRR, gram_NRR, beta=cubic, alpha=quintic)
        x_NRC = torch.baddbmm(x_NRC, factor_NRR, x_NRC, beta=linear)
    return x_NRC
