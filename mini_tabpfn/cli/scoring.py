"""The first step of every command that scores training runs."""

from mini_tabpfn.cli.configs.shared import RunsConfig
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
