"""`mtp sample`: draw tasks from a prior, keep them, and show what they look like."""

from dataclasses import asdict
from typing import cast

from mini_tabpfn.cli.configs.sample import Config
from mini_tabpfn.data.build import build_source
from mini_tabpfn.data.episode import Split
from mini_tabpfn.data.hdf5 import import_h5py, write_dump
from mini_tabpfn.data.scm.sampler import draw_task
from mini_tabpfn.data.source import n_distinct
from mini_tabpfn.data.stored import FILES, save_episodes
from mini_tabpfn.errors import UserError
from mini_tabpfn.reporting.sample import write_episode_tables, write_sample_report
from mini_tabpfn.run_folders.folder import RunFolder

MAX_CELLS = 250_000_000  # the episodes are held in memory, and this is 1 GB of cells


def run(config: Config, folder: RunFolder) -> None:
    """Draw the tasks, save them in the folder's checkpoints, and write the report."""
    if config.format == "hdf5":
        import_h5py()  # so that its absence is known before any work is done
    source, split = build_source(config.prior, config.seed), cast(Split, config.split)
    count = n_distinct(source, split, config.n_tasks)
    task_ids = range(count) if config.task_id is None else [config.task_id]
    cells = sum(source.size(split, task_id).n_cells for task_id in task_ids)
    if cells > MAX_CELLS:
        raise UserError(f"these tasks hold {cells:,} cells, over {MAX_CELLS:,}: lower n_tasks.")

    tasks = [draw_task(source, split, task_id) for task_id in task_ids]
    folder.log(*({**asdict(task.spec), "rejections": len(task.rejections)} for task in tasks))
    file, episodes = folder.path / FILES[config.format], [task.episode for task in tasks]
    file.parent.mkdir()
    if config.format == "hdf5":
        write_dump(file, episodes)
    else:
        save_episodes(file, episodes, [task.spec for task in tasks])
    version = source.describe()["version"]
    folder.record(prior_version=version, tasks_seen=len(tasks), cells_seen=cells)
    if config.task_id is not None:
        write_episode_tables(folder.path, tasks[0].episode)
    write_sample_report(folder.path, config.prior, tasks)
