"""The runs meant by `run=` of the `eval-*` commands, and `runs=` of `report`."""

import glob
import re
from pathlib import Path

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, list_runs


def select_runs(text: str, runs_dir: Path) -> list[Run]:
    """A path, a folder of runs, a pattern, `sweep`, a sweep's id, or a list of those."""
    words = [text] if Path(text).exists() else re.sub(r"^\[(.*)\]$", r"\1", text).split(",")
    return list({run.path: run for word in words for run in _matching(word, runs_dir)}.values())


def latest_sweep(runs_dir: Path) -> list[Run]:
    """The training runs of the latest sweep, if there is one."""
    runs = [run for run in list_runs(runs_dir) if run.command == "train" and run.sweep_id]
    return _sweep(runs, max((str(run.sweep_id) for run in runs), default=""))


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
