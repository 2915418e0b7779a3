"""The settings of pretraining. Free of torch, so that Hydra can load them at once."""

import math
import os
from dataclasses import dataclass, field

from mini_tabpfn.data.config import FilesConfig, SourceConfig
from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import ModelConfig, NetworkConfig
from mini_tabpfn.training import memory

# The environment variable that numbers the processes of a parallel sweep, to give each a GPU.
PROCESS_NUMBER = "MTP_PROCESS_NUMBER"


@dataclass
class TrainConfig:
    """The `train.*` keys, which docs/training.md describes. A bad value raises `UserError`."""

    steps: int = 800
    minutes: float | None = None
    """A time budget, which replaces `steps` with the number of steps that fit."""
    batch_size: int = 8
    """The most tasks in one step, over all threads and ranks."""
    shard_size: int = 4
    """Tasks that one thread takes at a time. It has no effect on which tasks a run sees."""
    shard_work: float | None = 3e6
    """The work budget of every four tasks, in context rows squared x (columns + 10). Tasks beyond
    it are skipped, since a large table costs far more than it teaches. The first of the four always
    stays, and so do all of a `task_pool`."""
    task_pool: int | None = None
    """Train on this many tasks only, with new rows at every visit."""

    objective: str = "balanced"
    """`nll` is the plain mean query loss; `balanced` makes easy tasks count as much as hard."""
    optimizer: str = "muon"
    learning_rate: float = 3e-3
    adam_share: float = 0.3
    """The share of that rate for the weights that AdamW takes in a Muon run."""
    momentum: float = 0.92
    """Muon's momentum. AdamW, which takes the vectors and thin matrices, has `betas`."""
    betas: list[float] = field(default_factory=lambda: [0.9, 0.98])
    weight_decay: float = 0.02
    clip: float = 1.0
    warmup_steps: int = 20
    decay_share: float = 0.6
    """The last part of the run, over which the learning rate falls to zero."""
    precision: str = "float32"

    validate_every: int = 300
    validation_tasks: int = 64
    monitor_tasks: int = 16
    """Tasks for the out-of-distribution and calibration curves; 0 leaves those out."""
    monitor_pool: int | None = None
    """Log the loss on new rows of this many first training tasks, with or without a pool."""
    real_data: str | None = None
    """`sklearn` or a folder of real tables to score at every validation. It is only logged."""

    def __post_init__(self) -> None:
        counts = ("steps", "batch_size", "shard_size", "validate_every", "validation_tasks")
        limits = ("shard_work", "task_pool", "monitor_pool", "minutes", "clip")
        for name in (*counts, *limits, "learning_rate", "adam_share"):
            value = getattr(self, name)
            self._require(name, value is None or 0 < value < math.inf, "a number above 0")
        for name in ("warmup_steps", "monitor_tasks", "weight_decay"):
            self._require(name, 0 <= getattr(self, name) < math.inf, "0 or more")
        for name in ("momentum", "decay_share"):
            self._require(name, 0 <= getattr(self, name) < 1, "a number from 0 to below 1")
        two_betas = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        self._require("betas", two_betas, "two numbers from 0 to below 1")
        self._require("objective", self.objective in ("balanced", "nll"), "balanced or nll")
        self._require("optimizer", self.optimizer in ("muon", "adamw"), "muon or adamw")
        self._require("precision", self.precision in ("float32", "bfloat16"), "float32 or bfloat16")

    def _require(self, name: str, holds: bool, choice: str) -> None:
        if not holds:
            raise UserError(f"train.{name} is {getattr(self, name)!r}; choose {choice}")


@dataclass(kw_only=True)
class Recipe:
    """All that decides the weights of a run. One that cannot fit in memory raises `UserError`."""

    model: NetworkConfig
    prior: SourceConfig
    seed: Seeds
    train: TrainConfig

    def __post_init__(self) -> None:
        for key in ("task_pool", "monitor_pool"):
            if getattr(self.train, key) and isinstance(self.prior, FilesConfig):
                raise UserError(
                    f"train.{key} needs new rows at every visit, and prior={self.prior.name} has "
                    "only those of its files; leave it out"
                )
        # The needs of a user's model, and of other tasks than the prior's, are not known.
        needs: dict[str, float] = {}
        if isinstance(self.model, ModelConfig):
            needs["model.width or model.layers"] = memory.weight_bytes(self.model)
        if isinstance(self.prior, PriorConfig):
            if isinstance(self.model, ModelConfig):
                needs["prior.context_rows"] = memory.activation_bytes(self.model, self.prior)
            for key in ("batch_size", "validation_tasks", "monitor_tasks"):
                needs[f"train.{key}"] = getattr(self.train, key) * memory.table_bytes(self.prior)
        memory.check_fits(needs)


@dataclass(kw_only=True)
class Machine:
    """Where a recipe runs. On a CPU, `threads` and `workers` do not change the weights at all."""

    device: str = "auto"
    threads: int | None = None
    workers: int | None = None
    """Processes that draw tasks ahead of the step: by default none on a CPU, a few on a GPU."""

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise UserError(f"threads is {self.threads}; choose 1 or more")
        if self.workers is not None and self.workers < 0:
            raise UserError(f"workers is {self.workers}; choose 0 or more")
        memory.check_fits({"workers": (self.workers or 0) * memory.WORKER_BYTES})


def available_cores() -> int:
    """Return the number of cores that this process may use.

    joblib and torchrun give a process its share through OMP_NUM_THREADS, and SLURM through the
    CPU affinity.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")
    return (int(share) if share.isdigit() else cores) or 1
