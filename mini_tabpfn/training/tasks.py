"""The tasks of each step. They depend on their place in the run, never on who draws them."""

import itertools
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader, Dataset

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.data.source import TaskSource, batches
from mini_tabpfn.training.config import TrainConfig

Shard = list[Batch]
SOLVE_COLUMNS = 10  # the work that does not grow with the columns equals about this many


@dataclass
class TrainingTasks(Dataset[list[Shard]]):
    source: TaskSource
    config: TrainConfig
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, start: int) -> list[Shard]:
        """This rank's part of the step whose first task has this place in the run."""
        first, end = (
            start + rank * self.config.batch_size // self.ranks
            for rank in (self.rank, self.rank + 1)
        )
        shards = in_shards(range(first, end), self.config.shard_size)
        kept = ([place for place in shard if self._fits(place, start)] for shard in shards)
        return [self._draw(places) for places in kept if places]

    def _fits(self, place: int, start: int) -> bool:
        """Judged by the task's turn in the whole step, so that ranks do not change the answer."""
        turn = (place - start) % self.config.shard_size
        if turn == 0 or self.config.shard_work is None or self.config.task_pool:
            return True
        shape = self.source.size("train", place)
        work = shape.n_context**2 * (shape.n_features + SOLVE_COLUMNS)
        return (turn + 1) * work <= self.config.shard_work

    def _draw(self, places: list[int]) -> Shard:
        pool = self.config.task_pool or places[-1] + 1
        return [
            batch
            for visit, group in itertools.groupby(places, lambda place: place // pool)
            for batch in batches(self.source, "train", [place % pool for place in group], visit)
        ]

    def steps(self, start: int, workers: int) -> Iterator[list[Shard]]:
        """Every step from here on. Worker processes keep a few steps ahead of a GPU."""
        starts = itertools.count(start, self.config.batch_size)
        if not workers:
            return map(self.__getitem__, starts)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=starts,
            collate_fn=list,
            num_workers=workers,
            worker_init_fn=_leave_ctrl_c_to_the_trainer,
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        return iter(loader)


def in_shards(task_ids: range, size: int) -> list[range]:
    return [task_ids[start : start + size] for start in range(0, len(task_ids), size)]


def _leave_ctrl_c_to_the_trainer(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
