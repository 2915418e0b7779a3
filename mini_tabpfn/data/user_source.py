"""A user's own prior, which need only draw episodes, as a whole `TaskSource`."""

from typing import Any

import numpy as np

from mini_tabpfn.data.episode import Episode, Split
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSize, n_distinct
from mini_tabpfn.errors import UserError
from mini_tabpfn.user_code import UserConfig, resolve


class UserSource:
    """Makes the class that a config names, as `cls(seeds, **settings)`, and adds what it lacks.

    Without `size`, an episode is drawn to measure it. Without `describe`, the version is 1. With
    `n_tasks`, a split starts again at its first task when it runs out.
    """

    def __init__(self, config: UserConfig, seeds: Seeds) -> None:
        cls = resolve(config.target)
        if not (isinstance(cls, type) and callable(getattr(cls, "episode", None))):
            raise UserError(
                f"{config.target} is not a source of tasks; name a class with the method "
                "episode(split, task_id, episode_index)"
            )
        self.config, self.source = config, config.instantiate(cls, seeds)

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """Return the user's episode."""
        episode = self.source.episode(split, task_id % self.n_tasks(split), episode_index)
        if not isinstance(episode, Episode):
            raise UserError(
                f"{self.config.target}.episode returned a {type(episode).__name__}; return an "
                "Episode, as from Episode.from_arrays"
            )
        return episode

    def size(self, split: Split, task_id: int) -> TaskSize:
        """Return the size of a task's episodes."""
        if hasattr(self.source, "size"):
            return self.source.size(split, task_id % self.n_tasks(split))
        return TaskSize.of(self.episode(split, task_id))

    def n_tasks(self, split: Split) -> int:
        """Return the number of tasks in a split, which has no end unless the class says so."""
        if (count := n_distinct(self.source, split, 2**63)) < 1:
            raise UserError(f"{self.config.target} has no {split} tasks; give that split some")
        return count

    def check_splits(self) -> None:
        """Refuse a class that ignores `split`, since a run would validate on its training tasks."""
        train, validation = (
            self.episode(split, 0).to_arrays() for split in ("train", "validation")
        )
        if all(
            np.array_equal(*both, equal_nan=True) for both in zip(train, validation, strict=True)
        ):
            raise UserError(
                f"{self.config.target} gives the same episode for training and for validation; "
                "hash the split into its seed, as in derive(seeds.task, split, task_id)"
            )

    def describe(self) -> dict[str, Any]:
        """Return the config that makes the source again, and the class's own version."""
        own = self.source.describe() if hasattr(self.source, "describe") else {}
        return {"settings": dict(self.config), "version": own.get("version", 1)}
