"""What the trainer and the evaluations know about where tasks come from.

`data.build` makes the built-in ones: the prior, stored tasks and real tables. Any class with the
three methods of `TaskSource` can take their place; it need not inherit from anything.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

from mini_tabpfn.data.episode import Batch, Episode, Split, collate


@dataclass(frozen=True)
class TaskSize:
    """The number of columns, context rows and query rows of a task's episodes."""

    n_features: int
    n_context: int
    n_query: int

    @staticmethod
    def of(episode: Episode) -> "TaskSize":
        """Measure an episode."""
        return TaskSize(len(episode.nominal), len(episode.y_context), len(episode.y_query))

    @property
    def n_cells(self) -> int:
        """The number of feature values in one episode."""
        return (self.n_context + self.n_query) * self.n_features


class TaskSource(Protocol):
    """An endless, numbered supply of supervised tasks.

    Every method is a pure function of its arguments and of the seeds that the source was built
    with. That is what lets threads share a source, and a resumed run see the same tasks.
    """

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """Return context and query rows of one task.

        Parameters
        ----------
        split : {"train", "validation", "heldout", "ood"}
            The stream of tasks. No task belongs to two splits.
        task_id : int
            The task's number within the split, from 0 up.
        episode_index : int
            Another index gives other rows of the same task.
        """

    def size(self, split: Split, task_id: int) -> TaskSize:
        """Return the size of a task's episodes, without the cost of drawing one."""

    def describe(self) -> dict[str, Any]:
        """Return plain values that identify the source in a manifest or a checkpoint.

        Returns
        -------
        dict
            `settings` is a dict of all that decides the tasks, apart from the seeds. `version` is
            an integer that rises whenever the same settings and seeds would give other tasks.
        """


def n_distinct(source: TaskSource, split: Split, wanted: int) -> int:
    """Return `wanted`, or the number of tasks in the split if that is less.

    A source that runs out, such as a file, also has the method `n_tasks(split)`.
    """
    return min(wanted, source.n_tasks(split)) if hasattr(source, "n_tasks") else wanted


def batches(
    source: TaskSource, split: Split, task_ids: Iterable[int], episode_index: int = 0
) -> list[Batch]:
    """Draw one episode of each task, and stack neighbours of equal shape into batches.

    The tasks keep their order, and no batch holds padding.
    """
    episodes = (source.episode(split, task_id, episode_index) for task_id in task_ids)
    groups = groupby(episodes, lambda e: (e.x_context.shape, e.x_query.shape, e.n_classes))
    return [collate(list(group)) for _, group in groups]
