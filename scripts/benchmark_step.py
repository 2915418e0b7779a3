"""The training step's FLOP/s, as a share of a large matrix product's on the same cores.

    python scripts/benchmark_step.py [key=value ...]     settings go to `mtp train`

Only matrix products and factorisations count as work; the time is that of whole steps.
"""

import math
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.run_folders.folder import latest_training_run
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.losses import objective
from mini_tabpfn.training.tasks import TrainingTasks

SETTINGS = ["train.steps=60", "train.validation_tasks=1", "train.monitor_tasks=0"]
SIDE = 2048  # a square product of this size runs at the processor's peak speed


def cubic(share: float) -> Any:
    """Return a FLOP counter for an operation that takes share * n^3 on an n x n matrix."""
    return lambda shape, *_, **__: int(share * math.prod(shape) * shape[-1])


UNCOUNTED_BY_TORCH = {
    torch.ops.aten.baddbmm_: lambda _, a, b, **__: 2 * math.prod(a) * b[-1],
    torch.ops.aten.linalg_cholesky_ex: cubic(1 / 3),
    torch.ops.aten.cholesky_inverse: cubic(2 / 3),
}


def main() -> None:
    """Train for a few steps, count their FLOPs again, and print the rate."""
    matrix = torch.ones(SIDE, SIDE)
    peak = 2 * SIDE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    with tempfile.TemporaryDirectory() as scratch:
        words = ["train", *SETTINGS, *sys.argv[1:], f"runs_dir={scratch}"]
        if status := subprocess.call([sys.executable, "-m", "mini_tabpfn", *words]):
            raise SystemExit(status)
        checkpoint = load_checkpoint(
            latest_training_run(Path(scratch)).path / "checkpoints/last.pt"
        )
    assert checkpoint.progress is not None
    seconds = checkpoint.progress["seconds"] - checkpoint.progress["start_up_seconds"]
    config = checkpoint.section("train", TrainConfig)
    tasks = TrainingTasks(Prior(checkpoint.prior, checkpoint.seeds), config)
    starts = range(config.batch_size, checkpoint.progress["next_task"], config.batch_size)
    batches = [batch for start in starts for shard in tasks[start] for batch in shard]

    network = checkpoint.network()
    with FlopCounterMode(display=False, custom_mapping=UNCOUNTED_BY_TORCH) as counter:
        for batch in batches:
            objective(network.predict(batch), batch).sum().backward()
    achieved = counter.get_total_flops() / seconds
    print(
        f"{len(starts) / seconds:.1f} steps a second, {achieved / 1e9:.0f} GFLOP/s: "
        f"{achieved / peak:.0%} of the {peak / 1e9:.0f} GFLOP/s of a {SIDE} x {SIDE} product"
    )


if __name__ == "__main__":
    main()
