"""The keys of `mtp sample`."""

from dataclasses import dataclass

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError

MAX_TASKS = 50_000  # all episodes are held in memory


@dataclass(kw_only=True)
class Config(CommandConfig):
    """Choose the tasks to draw.

    n_tasks=  draws the task ids 0 to n_tasks - 1
    split=    train, validation, heldout or ood: four disjoint streams of tasks
    task_id=  replays this one task instead, and also writes it as CSV files
    """

    prior: PriorConfig
    seed: Seeds
    n_tasks: int = 200
    split: str = "train"
    task_id: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.n_tasks <= MAX_TASKS:
            raise UserError(f"n_tasks={self.n_tasks} is out of range: use 1 to {MAX_TASKS:,}.")
        if self.task_id is not None and self.task_id < 0:
            raise UserError(f"task_id={self.task_id} is negative: task ids start at 0.")
