"""The tasks of each training step.

A run's tasks are numbered 0, 1, 2, ..., and each step takes the next `batch_size` of them. A task
depends only on that index, never on the thread, worker or rank that draws it. So does whether the
work budget skips it.
"""

import itertools
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.data.source import TaskSource, batches
from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.signals import REQUEUE_SIGNALS, STOP_SIGNALS

Shard = list[Batch]  # the tasks that one thread takes at a time
SOLVE_COLUMNS = 10  # the part of a task's work that is fixed costs about as much as 10 columns
BUDGET_GROUP = 4  # `train.shard_work` is the budget of this many consecutive tasks


@dataclass
class TrainingTasks(Dataset[list[Shard]]):
    """One rank's share of the training tasks, looked up by the index of a step's first task."""

    source: TaskSource
    config: TrainConfig
    rank: int = 0
    ranks: int = 1
    budget_group: int = BUDGET_GROUP

    def __getitem__(self, start: int) -> list[Shard]:
        """Draw this rank's shards of the step that starts at this index."""
        first = start + self.rank * self.config.batch_size // self.ranks
        end = start + (self.rank + 1) * self.config.batch_size // self.ranks
        shards = in_shards(range(first, end), self.config.shard_size)
        kept = ([index for index in shard if self._fits(index)] for shard in shards)
        return [self._draw(indices) for indices in kept if indices]

    def starts(self, start: int) -> Iterator[int]:
        """Yield the first index of every step from this one on.

        A batch that the budget leaves empty is no step. That takes a batch smaller than a group.
        """
        size = self.config.batch_size
        for first in itertools.count(start, size):
            if any(map(self._fits, range(first, first + size))):
                yield first

    def _fits(self, index: int) -> bool:
        """Say whether the work budget keeps a task.

        The k-th task of a group stays if k tasks of its size would fit, and the first always stays.
        Groups are counted over the whole run, so batches, shards and ranks have no say.
        """
        slot = index % self.budget_group
        if slot == 0 or self.config.shard_work is None or self.config.task_pool:
            return True
        size = self.source.size("train", index)
        work = size.n_context**2 * (size.n_features + SOLVE_COLUMNS)
        return (slot + 1) * work <= self.config.shard_work

    def _draw(self, indices: list[int]) -> Shard:
        """Draw tasks. With a pool of n, index i means episode i // n of task i % n."""
        pool = self.config.task_pool or indices[-1] + 1
        return [
            batch
            for visit, group in itertools.groupby(indices, lambda index: index // pool)
            for batch in batches(self.source, "train", [index % pool for index in group], visit)
        ]

    @contextmanager
    def steps(self, start: int, workers: int) -> Iterator[Iterator[list[Shard]]]:
        """Give every step from this index on. Worker processes keep a few steps ahead of a GPU."""
        if not workers:
            yield map(self.__getitem__, self.starts(start))
            return
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=self.starts(start),
            collate_fn=list,
            num_workers=workers,
            # The platform's default. In a job of joblib, the process's default is joblib's own.
            multiprocessing_context=multiprocessing.get_all_start_methods()[0],
            worker_init_fn=_leave_signals_to_the_trainer,
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        stream: Any = iter(loader)
        try:
            yield stream
        finally:
            stream._shutdown_workers()  # they ignore the SIGTERM that Python would end them with


def in_shards(task_ids: range, size: int) -> list[range]:
    """Cut a range into consecutive parts of this size. The last may be shorter."""
    return [task_ids[start : start + size] for start in range(0, len(task_ids), size)]


def _leave_signals_to_the_trainer(worker: int) -> None:
    """A terminal or a scheduler signals every process, and the trainer needs time to save."""
    for number in STOP_SIGNALS + REQUEUE_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
