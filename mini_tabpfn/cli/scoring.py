"""The first step of every command that scores training runs."""

from pathlib import Path

from mini_tabpfn.cli.configs.shared import RunsConfig
from mini_tabpfn.data.config import FilesConfig, SourceConfig, TablesConfig
from mini_tabpfn.evaluation.runs import EvaluatedRun, load_runs
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.run_folders.selection import select_training_runs
from mini_tabpfn.training.checkpoint import find_checkpoint


def load_chosen_runs(config: RunsConfig, folder: RunFolder) -> list[EvaluatedRun]:
    """Load the runs that `run=` names, and say which they are if the user cannot tell."""
    if config.run == "bundled":
        return load_runs({"bundled": find_checkpoint(None)}, folder)
    runs = select_training_runs(config.run, config.runs_dir)
    if config.run is None:
        say(f"Using the latest finished training run: {runs[0].path}")
    elif config.run != str(runs[0].path):
        say(f"Training runs to score: {len(runs)}")
    files = {str(run.path): find_checkpoint(run.path, f"{config.checkpoint}.pt") for run in runs}
    return load_runs(files, folder)


def on_other_prior(run: EvaluatedRun, prior: SourceConfig, folder: RunFolder) -> EvaluatedRun:
    """Have a run scored on a chosen prior, and warn if it may have learned from those tasks."""
    checkpoint = run.checkpoint
    if isinstance(prior, FilesConfig):
        same_kind = checkpoint.task_source == prior.source
        same_split = same_kind and checkpoint.source_config == prior
        saw_tables = isinstance(prior, TablesConfig) and checkpoint.real_tables
        if (same_kind or saw_tables) and not same_split:
            warning = (
                "It learned from files too. If they overlap with these, some tasks are not unseen."
            )
            add_warnings(folder, [f"{Path(run.run).name}: {warning}"])
    return run.scored_on(prior)


def add_warnings(folder: RunFolder, warnings: list[str]) -> None:
    """Add to the warnings that the command prints at its end, and that open its report."""
    folder.record(run_warnings=[*folder.manifest.get("run_warnings", []), *warnings])
