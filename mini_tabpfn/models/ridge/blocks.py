"""Small parts that every stage uses.

Their outputs start at zero, so an untrained network is a plain statistical procedure, and all that
pretraining adds can be measured against it.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu


def zero_linear(n_in: int, n_out: int) -> nn.Linear:
    linear = nn.Linear(n_in, n_out)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), zero_linear(n_hidden, n_out))


def normed(tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:])


def stack(values: list[Tensor]) -> Tensor:
    """Broadcast to one shape, and stack as a last axis."""
    return torch.stack(torch.broadcast_tensors(*values), -1)


def soft_clip(values: Tensor, limit: float) -> Tensor:
    """Unchanged near zero and never past the limit. Unlike a clamp, it keeps a gradient."""
    return limit * (values / limit).tanh()


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Suspends mixed precision, where it is on."""
    device = like.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )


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
