"""Small networks and functions that every stage uses.

The last linear map of each network starts at zero. An untrained model is therefore a plain
statistical procedure, and all that pretraining adds can be measured against it.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

# These three keep a log, a root or a quotient finite when a column or a target is constant.
# Features and targets have about unit variance, so all three are negligible otherwise.
VAR_EPS = 1e-4  # added to a variance or a mean square
SUM_EPS = 1e-3  # added to a sum of squares
TINY = 1e-6  # added where only an exact zero does harm


def zero_linear(n_in: int, n_out: int) -> nn.Linear:
    """Return a linear map whose weights and bias start at zero."""
    linear = nn.Linear(n_in, n_out)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    """Return a network with one hidden layer, whose output starts at zero."""
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), zero_linear(n_hidden, n_out))


def normed(tokens: Tensor) -> Tensor:
    """Apply layer normalisation without weights: (x - mean) / std over the last axis."""
    return layer_norm(tokens, tokens.shape[-1:])


def stacked(values: list[Tensor]) -> Tensor:
    """Broadcast tensors to one shape, and stack them along a new last axis."""
    return torch.stack(torch.broadcast_tensors(*values), -1)


def soft_clip(values: Tensor, limit: float) -> Tensor:
    """Return limit * tanh(x / limit), which bounds x like a clamp but keeps a gradient."""
    return limit * (values / limit).tanh()


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Return a context that suspends mixed precision on a tensor's device."""
    if torch.is_autocast_enabled(like.device.type):
        return torch.autocast(like.device.type, enabled=False)
    return nullcontext()


class SetMLP(nn.Module):
    """A residual MLP for a set of tokens (axis -2), in which each also sees the set's mean.

    Tokens communicate through that mean only, so their number and their order do not matter.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.token_in = nn.Linear(width, 2 * width)
        self.mean_in = nn.Linear(width, 2 * width, bias=False)
        self.out = zero_linear(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return tokens + out(silu(token_in(x) + mean_in(mean of x))), for x = normed(tokens)."""
        x = normed(tokens)
        return tokens + self.out(silu(self.token_in(x) + self.mean_in(x.mean(-2, keepdim=True))))
