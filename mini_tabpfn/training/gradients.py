"""The gradient of one step, from the threads of one process or from the ranks of torchrun.

The network is many small operations, which gain little from being split over cores. So each core
gets a thread of its own with whole tasks. Their gradients are added in a fixed order, so the
rounding does not depend on the number of threads.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, distributed, nn

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.training.losses import objective, task_losses
from mini_tabpfn.training.tasks import Shard


class Objective(nn.Module):
    """A model with its losses, as one module that DistributedDataParallel can wrap."""

    def __init__(
        self, network: InContextModel, device: torch.device, precision: str, name: str = "balanced"
    ) -> None:
        super().__init__()
        self.name = name
        self.network, self.device, self.mixed = network, device, precision == "bfloat16"

    def forward(self, batches: Sequence[Batch]) -> Tensor:
        """Return [objective, reported loss], each summed over the tasks of the batches."""
        # Tied to a weight, so that a rank with no usable task still joins the backward pass.
        zeros = (next(self.parameters()).sum() * 0).expand(2)
        return sum((self._compute(batch.to(self.device)) for batch in batches), zeros)

    def _compute(self, batch: Batch) -> Tensor:
        try:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
                prediction = self.network.predict(batch)
        except torch.linalg.LinAlgError:  # a failed Cholesky counts as a loss that is not finite
            return torch.full((2,), math.nan, device=self.device)
        losses = [objective(prediction, batch, self.name), task_losses(prediction, batch).detach()]
        return torch.stack([losses_B.sum().float() for losses_B in losses])


@dataclass(frozen=True)
class GradientAndLoss:
    """The objective's gradient and the reported loss, each summed over some tasks."""

    gradient: Tensor  # flat, in the order of `Optimizer.parameters`
    loss: float

    @classmethod
    def of(cls, gradients: Sequence[Tensor], total: Tensor, loss: Tensor) -> Self:
        """Flatten the gradients. The loss becomes NaN if the objective, `total`, is not finite.

        One check of the loss then covers both.
        """
        return cls(nn.utils.parameters_to_vector(gradients), (loss + 0 * total).item())


class Threads:
    """Computes a step's gradient in one process, with every shard as a job of the thread pool."""

    def __init__(self, objective: Objective, parameters: list[Tensor], pool: ThreadPoolExecutor):
        self.objective, self.parameters, self.pool = objective, parameters, pool

    def start(self, shards: list[Shard]) -> Callable[[], GradientAndLoss]:
        """Queue the work, and return the function that waits for it."""
        jobs = [self.pool.submit(self._compute, shard) for shard in shards]

        def wait() -> GradientAndLoss:
            parts = [job.result() for job in jobs]
            gradient = torch.stack([part.gradient for part in parts]).sum(0)
            return GradientAndLoss(gradient, sum(part.loss for part in parts))

        return wait

    def _compute(self, shard: Shard) -> GradientAndLoss:
        total, loss = self.objective(shard)
        gradients = torch.autograd.grad(total, self.parameters, materialize_grads=True)
        return GradientAndLoss.of(gradients, total, loss)


class Ranks:
    """Computes a step's gradient together with the other processes of torchrun."""

    def __init__(self, objective: Objective, parameters: list[Tensor]) -> None:
        # A step that holds no regression task leaves the weights for regression unused.
        self.objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        self.parameters = parameters

    def start(self, shards: list[Shard]) -> Callable[[], GradientAndLoss]:
        """Do the work at once, and return a function that gives the result, as `Threads` does.

        DistributedDataParallel averages over the ranks, so scaling by their number gives the sum.
        """
        self.objective.zero_grad()
        total, loss = self.objective([batch for shard in shards for batch in shard])
        (total * distributed.get_world_size()).backward()
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        return lambda: GradientAndLoss.of(gradients, total, loss)


def sum_over_ranks(values: list[float], device: torch.device) -> list[float]:
    """Add up each value over torchrun's processes. A lone process gets its own values back."""
    if not distributed.is_initialized():
        return values
    sums = torch.tensor(values, dtype=torch.float64, device=device)
    distributed.all_reduce(sums)
    return sums.tolist()


def rank_and_count() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, which is (0, 1) outside torchrun."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Connect torchrun's processes for the length of the block, if there are several."""
    if rank_and_count()[1] == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()
