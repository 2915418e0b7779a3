"""Muon for the weight matrices and AdamW for the rest, on one flat vector.

Muon replaces a matrix's momentum by a nearly orthogonal matrix with the same singular vectors, so
that the update is about equally large in every direction. It comes from Keller Jordan et al., 2024,
"Muon: An optimizer for hidden layers in neural networks",
https://kellerjordan.github.io/posts/muon.

torch's optimisers loop over the network's many small tensors in Python. Here the gradient is one
vector, ordered so that matrices of equal shape are neighbours and can be orthogonalised as a batch.
That is done in float32, since most CPUs are slow at bfloat16.

Shape letters: N matrices, R rows, C columns.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mini_tabpfn.training.config import TrainConfig

MIN_MUON_SIDE = 32  # thinner matrices are mostly input and output layers, which suit AdamW
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # (a, b, c) of Jordan et al., as is the step count
NEWTON_SCHULZ_STEPS = 5
ADAMW_RMS = 0.2  # of a typical AdamW update; matching it lets both share one learning rate
ADAMW_EPSILON, MIN_NORM = 1e-8, 1e-7  # keep the update of a zero gradient finite


class Optimizer:
    """Muon (Keller Jordan et al., 2024) and AdamW, with one learning rate and weight decay.

    A step sets w = (1 - rate decay) w - rate u. For a gradient g, a matrix takes Muon's u:

        m = momentum m + (1 - momentum) g
        u = ADAMW_RMS sqrt(max(R, C)) orthogonalize(momentum m + (1 - momentum) g)

    For all other weights it is AdamW's at step t, times `adam_share` in a Muon run:

        m = beta1 m + (1 - beta1) g,  v = beta2 v + (1 - beta2) g^2
        u = m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + ADAMW_EPSILON)
    """

    def __init__(self, parameters: Iterable[nn.Parameter], config: TrainConfig) -> None:
        self.config = config
        matrices: dict[torch.Size, list[Tensor]] = {}
        others: list[Tensor] = []
        for parameter in parameters:
            wide = parameter.ndim == 2 and min(parameter.shape) >= MIN_MUON_SIDE
            if wide and config.optimizer == "muon":
                matrices.setdefault(parameter.shape, []).append(parameter)
            else:
                others.append(parameter)
        # A gradient is these tensors' gradients, flattened and joined in this order.
        self.parameters = [matrix for group in matrices.values() for matrix in group] + others
        sizes = [parameter.numel() for parameter in self.parameters]
        self.update = self.parameters[0].new_zeros(sum(sizes))
        self.updates = list(map(Tensor.view_as, self.update.split(sizes), self.parameters))
        self.stacks: list[Tensor] = []  # views of `update`, [matrices, rows, columns] each
        self.n_muon = 0
        for shape, group in matrices.items():
            start, self.n_muon = self.n_muon, self.n_muon + len(group) * shape.numel()
            self.stacks.append(self.update[start : self.n_muon].view(-1, *shape))

        self.count = 0
        self.mean = torch.zeros_like(self.update)
        self.mean_square = torch.zeros_like(self.update[self.n_muon :])

    @torch.no_grad()
    def step(self, gradient: Tensor, learning_rate: float) -> None:
        """Update the weights from one flat gradient, in the order of `self.parameters`."""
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
        beta1, beta2 = self.config.betas
        mean = self.mean[self.n_muon :].lerp_(gradient, 1 - beta1)
        self.mean_square.lerp_(gradient.square(), 1 - beta2)
        rms = (self.mean_square / (1 - beta2**self.count)).sqrt_().add_(ADAMW_EPSILON)
        share = self.config.adam_share if self.config.optimizer == "muon" else 1
        torch.div(mean * (share / (1 - beta1**self.count)), rms, out=self.update[self.n_muon :])

    def state_dict(self) -> dict[str, Any]:
        """Return the step count and the running means m and v, on the CPU."""
        return {"count": self.count, "mean": self.mean.cpu(), "mean_square": self.mean_square.cpu()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.count = state["count"]
        self.mean.copy_(state["mean"])
        self.mean_square.copy_(state["mean_square"])


def orthogonalize(x_NRC: Tensor) -> Tensor:
    """Bring each matrix's singular values close to 1, by Muon's Newton-Schulz iteration.

    Start from X / |X|, whose singular values are at most 1 under the Frobenius norm, and repeat

        A = X X^T,  X = a X + (b A + c A^2) X.

    This keeps the singular vectors and maps each singular value s to a s + b s^3 + c s^5. A tall
    matrix is transposed first, to keep A small.
    """
    if x_NRC.shape[1] > x_NRC.shape[2]:
        return orthogonalize(x_NRC.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    x_NRC = x_NRC / x_NRC.norm(dim=(1, 2), keepdim=True).clamp(min=MIN_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram_NRR = x_NRC @ x_NRC.mT
        factor_NRR = torch.baddbmm(gram_NRR, gram_NRR, gram_NRR, beta=cubic, alpha=quintic)
        x_NRC = torch.baddbmm(x_NRC, factor_NRR, x_NRC, beta=linear)
    return x_NRC
