"""`mtp sample`: draw tasks from a prior, keep them, and show what they look like."""

from dataclasses import asdict, dataclass
from typing import cast

from mini_tabpfn.cli.schema import CommandConfig
from mini_tabpfn.data.scm.config import PRIOR_VERSION, PriorConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import RunFolder

FORMAT_VERSION = 1  # of episodes.pt
MAX_TASKS, MAX_CELLS = 50_000, 250_000_000  # the episodes are held in memory: 1 GB of cells


@dataclass(kw_only=True)
class Config(CommandConfig):
    """Draw tasks from a prior, save their episodes, and report what was drawn.

    n_tasks   draws the task ids 0 to n_tasks - 1
    split     train, validation, heldout or ood: four disjoint streams of tasks
    task_id   replays this one task instead, and also writes it as CSV files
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


def run(config: Config, folder: RunFolder) -> None:
    import torch

    from mini_tabpfn.data.episode import Split
    from mini_tabpfn.data.scm.sampler import Prior
    from mini_tabpfn.reporting.sample import write_episode_tables, write_sample_report

    prior, split = Prior(config.prior, config.seed), cast(Split, config.split)
    task_ids = range(config.n_tasks) if config.task_id is None else [config.task_id]
    cells = sum(prior.shape(split, task_id).n_cells for task_id in task_ids)
    if cells > MAX_CELLS:
        raise UserError(f"these tasks hold {cells:,} cells, over {MAX_CELLS:,}: lower n_tasks.")

    tasks = [prior.draw(split, task_id) for task_id in task_ids]
    folder.log(*({**asdict(task.spec), "rejections": len(task.rejections)} for task in tasks))
    saved = {
        "format_version": FORMAT_VERSION,
        "episodes": [vars(task.episode) for task in tasks],
        "specs": [asdict(task.spec) for task in tasks],
    }
    (folder.path / "checkpoints").mkdir()
    torch.save(saved, folder.path / "checkpoints/episodes.pt")
    folder.record(prior_version=PRIOR_VERSION, tasks_seen=len(tasks), cells_seen=cells)
    if config.task_id is not None:
        write_episode_tables(folder.path, tasks[0].episode)
    write_sample_report(folder.path, config.prior, tasks)
