"""TabNet's layers. Each holds the weights of all members, and rows lie along the last dimension.

With that layout a linear layer is one batched product, a ghost batch is a contiguous stretch of
memory, and a mask's sums run across all rows at once.
"""

import math
from functools import partial
from itertools import chain

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import glu

from mini_tabpfn.tabnet.config import TabNetConfig
from mini_tabpfn.tabnet.masks import POWER_OF, sparse_mask


class Linear(nn.Module):
    """One linear layer per member. It has no bias, since a norm follows nearly everywhere."""

    def __init__(self, members: int, inputs: int, outputs: int, generator: Generator) -> None:
        super().__init__()
        weight = torch.randn(members, outputs, inputs, generator=generator) / math.sqrt(inputs)
        self.weight = nn.Parameter(weight)

    def forward(self, x_MWN: Tensor) -> Tensor:
        """Return W x."""
        return torch.bmm(self.weight, x_MWN)


class GhostNorm(nn.Module):
    """Ghost batch norm: batch norm over each run of `ghost_rows` rows, or over all for None.

    It keeps no running averages. A pass in training mode without gradients measures the
    statistics of the rows it is given, and evaluation mode uses those.
    """

    mean_MW1: Tensor
    variance_MW1: Tensor

    def __init__(
        self, members: int, width: int, ghost_rows: int | None, gain: float = 1.0, eps: float = 1e-5
    ) -> None:
        super().__init__()
        self.ghost_rows, self.eps = ghost_rows, eps
        self.gain = nn.Parameter(torch.full((members * width,), gain))
        self.bias = nn.Parameter(torch.zeros(members * width))
        self.register_buffer("mean_MW1", torch.zeros(members, width, 1))
        self.register_buffer("variance_MW1", torch.ones(members, width, 1))

    def forward(self, x_MWN: Tensor) -> Tensor:
        """Return gain * (x - mean) / sqrt(variance + eps) + bias."""
        gain: Tensor = self.gain
        bias: Tensor = self.bias
        if self.training and torch.is_grad_enabled():
            n_rows = x_MWN.shape[-1]
            ghosts = max(1, n_rows // (self.ghost_rows or n_rows))
            if ghosts > 1:
                gain, bias = gain.repeat_interleave(ghosts), bias.repeat_interleave(ghosts)
            # Group norm with one group per ghost batch. This form takes sizes, and needs no views.
            sizes = 1, len(gain), n_rows // ghosts, len(gain)
            return torch.native_group_norm(x_MWN, gain, bias, *sizes, self.eps)[0]
        if self.training:
            self.mean_MW1 = x_MWN.mean(-1, keepdim=True)
            self.variance_MW1 = (x_MWN - self.mean_MW1).square_().mean(-1, keepdim=True)
        scale_MW1 = gain.view_as(self.mean_MW1) * (self.variance_MW1 + self.eps).rsqrt()
        return (x_MWN * scale_MW1).add_(bias.view_as(scale_MW1) - self.mean_MW1 * scale_MW1)


class FeatureTransformers(nn.Module):
    """One stack of GLU blocks per step. The first blocks share their linear layers, not norms."""

    def __init__(
        self, config: TabNetConfig, steps: int, inputs: int, width: int, generator: Generator
    ) -> None:
        super().__init__()
        members = config.n_estimators
        sizes = [inputs] + [width] * (config.n_shared + config.n_independent - 1)

        def linears(sizes: list[int]) -> list[Linear]:
            return [Linear(members, size, 2 * width, generator) for size in sizes]

        shared = linears(sizes[: config.n_shared])
        stacks = [shared + linears(sizes[config.n_shared :]) for _ in range(steps)]
        new_norm = partial(GhostNorm, members, 2 * width, config.virtual_batch_size)
        self.stacks = [[(linear, new_norm()) for linear in stack] for stack in stacks]
        # The same layers, where torch looks for weights.
        self.layers = nn.ModuleList(layer for pair in chain(*self.stacks) for layer in pair)

    def forward(self, x_MWN: Tensor, step: int) -> Tensor:
        """Run one step's blocks: h = GLU(norm(W x)), then h += GLU(norm(W h)) for each other."""
        (linear, norm), *others = self.stacks[step]
        hidden_MWN = glu(norm(linear(x_MWN)), 1)
        # The paper scales each residual sum by √½. A norm follows and undoes any scale, so it is
        # the same to weight later blocks up and to scale once, which saves passes over memory.
        for depth, (linear, norm) in enumerate(others):
            hidden_MWN = hidden_MWN.add(glu(norm(linear(hidden_MWN)), 1), alpha=2 ** (depth / 2))
        return hidden_MWN * 0.5 ** (len(others) / 2)


class AttentiveTransformer(nn.Module):
    """Choose one step's mask. It starts uniform, so that no column is dropped before training."""

    def __init__(self, config: TabNetConfig, n_groups: int, generator: Generator) -> None:
        super().__init__()
        self.kind = config.mask
        _, attention_width = config._widths
        self.linear = Linear(config.n_estimators, attention_width, n_groups, generator)
        self.norm = GhostNorm(config.n_estimators, n_groups, config.virtual_batch_size, gain=0.0)
        # With this scale, a logit changes a uniform mask by a factor that does not depend on G.
        self.scale = 6 / n_groups ** (1 / POWER_OF[config.mask])

    def forward(self, attention_MWN: Tensor, prior_MGN: Tensor) -> Tensor:
        """Return mask = entmax(scale * prior * norm(W a)), or the same with sparsemax."""
        logits_MGN = self.norm(self.linear(attention_MWN)) * prior_MGN
        return sparse_mask(logits_MGN * self.scale, self.kind)
