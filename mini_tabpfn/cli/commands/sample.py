"""`mtp sample`: draw tasks from a prior, keep them, and show what they look like."""

from dataclasses import asdict
from typing import cast

from mini_tabpfn.cli.configs.sample import Config
from mini_tabpfn.data.episode import Split
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.stored import save_episodes
from mini_tabpfn.errors import UserError
from mini_tabpfn.reporting.sample import write_episode_tables, write_sample_report
from mini_tabpfn.run_folders.folder import RunFolder

MAX_CELLS = 250_000_000  # the episodes are held in memory, and this is 1 GB of cells


def run(config: Config, folder: RunFolder) -> None:
    """Draw the tasks, save them to checkpoints/episodes.pt, and write the report."""
    prior, split = Prior(config.prior, config.seed), cast(Split, config.split)
    task_ids = range(config.n_tasks) if config.task_id is None else [config.task_id]
    cells = sum(prior.size(split, task_id).n_cells for task_id in task_ids)
    if cells > MAX_CELLS:
        raise UserError(f"these tasks hold {cells:,} cells, over {MAX_CELLS:,}: lower n_tasks.")

    tasks = [prior.draw(split, task_id) for task_id in task_ids]
    folder.log(*({**asdict(task.spec), "rejections": len(task.rejections)} for task in tasks))
    file = folder.path / "checkpoints/episodes.pt"
    file.parent.mkdir()
    save_episodes(file, [task.episode for task in tasks], [task.spec for task in tasks])
    version = prior.describe()["version"]
    folder.record(prior_version=version, tasks_seen=len(tasks), cells_seen=cells)
    if config.task_id is not None:
        write_episode_tables(folder.path, tasks[0].episode)
    write_sample_report(folder.path, config.prior, tasks)
