"""Find the runs that a user means by `run=`, `runs=` or `--finish`."""

import glob
import re
from pathlib import Path

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, latest_training_run, list_runs


def select_runs(text: str, runs_dir: Path) -> list[Run]:
    """Return the runs that `text` names, each once.

    Parameters
    ----------
    text : str
        A run's path, a folder of runs, a pattern, `sweep`, a sweep's id, or a list of those.
    runs_dir : Path
        Where sweeps are looked for.
    """
    words = [text] if Path(text).exists() else re.sub(r"^\[(.*)\]$", r"\1", text).split(",")
    return list({run.path: run for word in words for run in _matching(word, runs_dir)}.values())


def select_training_runs(text: str | None, runs_dir: Path) -> list[Run]:
    """Return the runs to score: by default the latest finished training run.

    A single run is taken whatever its status. Of several, only finished training runs are.
    """
    found = [latest_training_run(runs_dir)] if text is None else select_runs(text, runs_dir)
    if runs := [run for run in found if run.is_finished_training or len(found) == 1]:
        return runs
    raise UserError(f"run={text} holds no finished training run; see `mtp report`")


def latest_sweep_or_all(runs_dir: Path) -> list[Run]:
    """Return the latest training sweep, or all runs if there is no sweep."""
    everything = list_runs(runs_dir)
    if sweep := latest_sweep(runs_dir):
        # A folder without a readable manifest may belong to the sweep, unless it is older.
        day = min(run.path for run in sweep).name[: len("YYYYMMDD")]
        return sweep + [run for run in everything if not run.manifest and run.path.name >= day]
    return everything


def latest_sweep(runs_dir: Path, command: str = "train", signature: str = "") -> list[Run]:
    """Return the runs of a command's latest sweep, if there is one.

    A sweep's id ends in a hash of its grid. Give that as `signature` to find the same sweep again.
    """
    runs = [run for run in list_runs(runs_dir) if run.command == command]
    ids = [run.sweep_id for run in runs if run.sweep_id and run.sweep_id.endswith(signature)]
    return _sweep(runs, max(ids, default=""))


def _matching(word: str, runs_dir: Path) -> list[Run]:
    path = Path(word.strip()).expanduser()
    if path.exists():
        inside = list_runs(path)
        return inside if any(run.manifest for run in inside) else [Run.read(path)]
    if word == "sweep":
        if runs := latest_sweep(runs_dir):
            return runs
        raise UserError(f"{runs_dir} has no training sweep; run one with `mtp train -m`")
    paths = sorted(glob.glob(str(path)))  # noqa: PTH207, as Path.glob refuses absolute patterns
    if runs := _sweep(list_runs(runs_dir), word) or [Run.read(Path(path)) for path in paths]:
        return runs
    raise UserError(f"{word} does not exist; give a run folder, a sweep's id, or `sweep`")


def _sweep(runs: list[Run], sweep_id: str) -> list[Run]:
    """In the order of the sweep's grid, whichever job started first."""
    jobs = [run for run in runs if run.sweep_id == sweep_id]
    return sorted(jobs, key=lambda run: run.manifest.get("sweep_job") or 0)
