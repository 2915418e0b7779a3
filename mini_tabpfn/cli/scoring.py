"""What the commands that score runs share: their keys, and loading the runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mini_tabpfn.cli.schema import CommandConfig
from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import RunFolder, latest_training_run
from mini_tabpfn.run_folders.selection import select_runs

if TYPE_CHECKING:
    import pandas as pd

    from mini_tabpfn.evaluation.synthetic.heldout import EvaluatedRun, Evaluation

MAX_TASKS = 10_000


@dataclass(kw_only=True)
class TasksConfig(CommandConfig):
    n_tasks: int
    seed: Seeds

    def __post_init__(self) -> None:
        if not 1 <= self.n_tasks <= MAX_TASKS:
            raise UserError(f"n_tasks is {self.n_tasks}; choose from 1 to {MAX_TASKS:,}")


@dataclass(kw_only=True)
class RunsConfig(CommandConfig):
    run: str | None = None
    checkpoint: str = "best"
    baselines: list[str]

    def __post_init__(self) -> None:
        from mini_tabpfn.estimators.catalogue import BASELINES, check_models

        check_models(self.baselines, BASELINES)
        if self.checkpoint not in ("best", "last"):
            raise UserError(f"checkpoint is {self.checkpoint!r}; choose best or last")


@dataclass(kw_only=True)
class ScoringConfig(RunsConfig, TasksConfig):
    def __post_init__(self) -> None:
        RunsConfig.__post_init__(self)
        TasksConfig.__post_init__(self)


def chosen_checkpoints(config: RunsConfig) -> dict[str, Path]:
    """One run is taken whatever its status. Of several, only finished training runs are."""
    from mini_tabpfn.reporting.text import say
    from mini_tabpfn.training.checkpoint import find_checkpoint

    if config.run == "bundled":
        return {"bundled": find_checkpoint(None)}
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
    return {str(run.path): find_checkpoint(run.path, f"{config.checkpoint}.pt") for run in runs}


def load_entrants(files: dict[str, Path], folder: RunFolder) -> list[EvaluatedRun]:
    from mini_tabpfn.evaluation.synthetic.heldout import enter
    from mini_tabpfn.training.checkpoint import load_checkpoint

    loaded = {run: load_checkpoint(file) for run, file in files.items()}
    # A repeat with the same seeds is the same network, and must not pass for another seed.
    distinct = {str((c.config, c.prior_version, c.step)): (run, c) for run, c in loaded.items()}
    for number, file in enumerate(files.values(), 1):
        folder.copy_checkpoint(file, "model.pt" if len(files) == 1 else f"model-{number}.pt")
    if len(files) == 1:
        ((run, checkpoint),) = loaded.items()
        folder.record(parent_run=run, prior_version=checkpoint.prior_version)
    return enter(dict(distinct.values()))


def contest_of(
    entrants: Sequence[EvaluatedRun],
    baselines: Sequence[str],
    n_tasks: int,
    seeds: Seeds,
    folder: RunFolder,
) -> Evaluation:
    """A contest that writes each task set's scores to metrics.csv as they come."""
    from mini_tabpfn.evaluation.synthetic.heldout import Evaluation
    from mini_tabpfn.evaluation.synthetic.scores import TaskSet
    from mini_tabpfn.reporting.text import say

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

    return Evaluation(entrants, baselines, n_tasks, seeds, log)
