"""The keys of `mtp sample`."""

from dataclasses import dataclass

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.data.config import SourceConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError

MAX_TASKS = 50_000  # all episodes are held in memory
SPLITS = ("train", "validation", "heldout", "ood")


@dataclass(kw_only=True)
class Config(CommandConfig):
    """Choose the tasks to draw.

    n_tasks=  draws the task ids 0 to n_tasks - 1
    split=    train, validation, heldout or ood: four disjoint streams of tasks
    task_id=  replays this one task instead, and also writes it as CSV files
    format=   pt, or hdf5 for a dump in nanoTabPFN's layout; prior=stored trains on either
    """

    prior: SourceConfig
    seed: Seeds
    n_tasks: int = 200
    split: str = "train"
    task_id: int | None = None
    format: str = "pt"

    def __post_init__(self) -> None:
        if not 1 <= self.n_tasks <= MAX_TASKS:
            raise UserError(f"n_tasks={self.n_tasks} is out of range: use 1 to {MAX_TASKS:,}.")
        if self.split not in SPLITS:
            raise UserError(f"split={self.split} is unknown: choose from {', '.join(SPLITS)}.")
        if self.format not in ("pt", "hdf5"):
            raise UserError(f"format={self.format} is unknown: choose pt or hdf5.")
        if self.task_id is not None and self.task_id < 0:
            raise UserError(f"task_id={self.task_id} is negative: task ids start at 0.")
