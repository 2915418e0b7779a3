"""The steps that the commands which score training runs share."""

from collections.abc import Sequence

import pandas as pd

from mini_tabpfn.cli.configs.shared import RunsConfig
from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.runs import EvaluatedRun, load_runs
from mini_tabpfn.evaluation.synthetic.heldout import Evaluation
from mini_tabpfn.evaluation.synthetic.scores import TaskSet
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder, latest_training_run
from mini_tabpfn.run_folders.selection import select_runs
from mini_tabpfn.training.checkpoint import find_checkpoint


def load_chosen_runs(config: RunsConfig, folder: RunFolder) -> list[EvaluatedRun]:
    """Load the runs that `run=` names, and say which they are if the user cannot tell.

    A single run is taken whatever its status. Of several, only finished training runs are.
    """
    if config.run == "bundled":
        return load_runs({"bundled": find_checkpoint(None)}, folder)
    if config.run is None:
        runs = [latest_training_run(config.runs_dir)]
        say(f"Using the latest finished training run: {runs[0].path}")
    elif len(found := select_runs(config.run, config.runs_dir)) == 1:
        runs = found
    else:
        runs = [run for run in found if run.is_finished_training]
        if not runs:
            raise UserError(f"run={config.run} holds no finished training run; see `mtp report`")
        say(f"Using the {len(runs)} finished training runs among {len(found)} folders")
    files = {str(run.path): find_checkpoint(run.path, f"{config.checkpoint}.pt") for run in runs}
    return load_runs(files, folder)


def logged_evaluation(
    runs: Sequence[EvaluatedRun],
    baselines: Sequence[str],
    n_tasks: int,
    seeds: Seeds,
    folder: RunFolder,
) -> Evaluation:
    """Make an evaluation that writes each task set's scores to metrics.csv as they come."""

    def log(tasks: TaskSet, scores: pd.DataFrame) -> None:
        cells = sum(batch.x_context.numel() + batch.x_query.numel() for batch in tasks.batches)
        rows = scores.drop(columns="curve").astype(object)
        folder.log(*rows.where(rows.notna(), None).to_dict("records"))
        folder.record(
            prior_version=PRIOR_VERSION,
            tasks_seen=folder.manifest["tasks_seen"] + len(tasks.task_ids),
            cells_seen=folder.manifest["cells_seen"] + cells,
        )
        say(f"Scored {len(tasks.task_ids)} tasks: {tasks.name}")

    return Evaluation(runs, baselines, n_tasks, seeds, log)
