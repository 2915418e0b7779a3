"""Small parts that every stage uses. Outputs start at zero, so a new network is its own baseline."""

import os

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

X = dict(kv.split("=") for kv in os.environ.get("X", "").split())


def flag(name: str, default: float = 0) -> float:
    return float(X.get(name, default))


def zero_linear(n_in: int, n_out: int) -> nn.Linear:
    linear = nn.Linear(n_in, n_out)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


def normed(tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:])


def stack(values: list[Tensor]) -> Tensor:
    """Broadcast to one shape, and stack as a last axis."""
    return torch.stack(torch.broadcast_tensors(*values), -1)


class Mixer(nn.Module):
    """A pre-norm residual MLP in which a token also sees the mean of its group (axis -2)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, 2 * width)
        self.group = nn.Linear(width, 2 * width, bias=False)
        self.out = zero_linear(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = normed(tokens)
        return tokens + self.out(silu(self.own(inputs) + self.group(inputs.mean(-2, keepdim=True))))
