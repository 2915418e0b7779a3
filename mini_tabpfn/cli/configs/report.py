"""The keys of `mtp report`."""

from dataclasses import dataclass

from mini_tabpfn.cli.configs.shared import TasksConfig


@dataclass(kw_only=True)
class Config(TasksConfig):
    """Choose the runs, and how many tasks to compare them on.

    runs=     run folders, a folder of runs, a pattern, a sweep's id, or a list of those;
              by default the latest training sweep, or all runs if there is none
    n_tasks=  held-out tasks on which the runs are compared, shared out among their priors
    """

    runs: str | None = None
    n_tasks: int = 256
