"""Run one job, or hand the jobs of a sweep to a Hydra launcher.

Every job of a sweep is checked before the first one starts, so a mistake in the last costs no
time. The launcher only decides where jobs run: each makes its own folder under `runs_dir`.
"""

import hashlib
import json
import os
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, env_override
from omegaconf import DictConfig

from mini_tabpfn.cli.compose import Composer, command_module
from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.cli.configs.train import Config as TrainCommandConfig
from mini_tabpfn.cli.hydra_internals import launcher_context
from mini_tabpfn.cli.parallel import run_until_stopped, stopping_together
from mini_tabpfn.cli.parent_model import with_parent_model
from mini_tabpfn.cli.stdout import protect_stdout
from mini_tabpfn.data.config import FilesConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, RunFolder, list_runs
from mini_tabpfn.run_folders.selection import latest_sweep
from mini_tabpfn.tables.notes import collecting_notes
from mini_tabpfn.training.config import PROCESS_NUMBER, available_cores
from mini_tabpfn.user_code import allowing, targets_in


@dataclass(frozen=True)
class Job:
    """One run of a command. `sweep_job` is its number within the sweep `sweep_id`."""

    command: str
    config: CommandConfig
    overrides: list[str]
    sweep_id: str | None = None
    sweep_job: int | None = None

    def run(self) -> None:
        """Run the command. Under torchrun, rank 0 alone has a folder."""
        if os.environ.get("RANK", "0") == "0":
            self.run_in_new_folder()
        elif self.command == "train":
            with allowing(self.config.imports):
                command_module("commands", "train").run_worker_rank(self.config, self.overrides)

    def run_in_new_folder(self) -> RunFolder:
        """Import the command, run it, and return the folder that it has filled."""
        module = command_module("commands", self.command)
        folder = RunFolder(self.config.runs_dir, self.command, asdict(self.config), self.overrides)
        launchers_handler = signal.getsignal(signal.SIGTERM)
        try:
            with folder:
                if callable(launchers_handler):  # submitit's keeps the job alive for a requeue
                    signal.signal(signal.SIGTERM, launchers_handler)
                self._run_in(folder, module)
        except SystemExit:  # how submitit leaves a job that it has requeued
            folder.record(status="interrupted", error=None)
            raise
        print(f"Run folder: {folder.path}")
        return folder

    def _run_in(self, folder: RunFolder, module: ModuleType) -> None:
        folder.record(sweep_id=self.sweep_id, sweep_job=self.sweep_job)
        with allowing(self.config.imports), collecting_notes() as notes:
            module.run(self.config, folder)
        # The reports are imported late like the command, since plotting is slow to load.
        if warnings := folder.manifest.get("run_warnings"):
            from mini_tabpfn.reporting.train import add_run_warnings

            add_run_warnings(folder.path, warnings)
        if notes:
            from mini_tabpfn.reporting.markdown import add_file_notes

            folder.record(file_notes=notes)
            add_file_notes(folder.path, notes)


def run_grid(composer: Composer, composed: DictConfig, overrides: list[str], finish: bool) -> None:
    """Run every combination of the swept values, or those that the same sweep left unfinished."""
    grid = composer.expand(composed, overrides)
    if not grid:
        raise UserError("the sweep has no jobs; give every swept key at least one value")
    signature = hashlib.sha256(json.dumps([composer.command, grid]).encode()).hexdigest()[:6]
    sweep_id = new_sweep_id(signature)
    jobs = [
        Job(
            composer.command,
            job_config(composer, composer.compose(words), words),
            words,
            sweep_id,
            number,
        )
        for number, words in enumerate(grid)
    ]
    if finish:
        runs_dir = jobs[0].config.runs_dir
        if not (earlier := latest_sweep(runs_dir, composer.command, signature)):
            raise UserError(f"{runs_dir} has no such sweep; start it without --finish")
        jobs = unfinished_jobs(jobs, earlier)
    check_outputs(jobs)
    if jobs:
        print(f"Sweep {jobs[0].sweep_id}: {len(jobs)} of {len(grid)} jobs to run")
        run_sweep(composer, composed, jobs)
    else:
        print("Every job of this sweep has finished.")


def job_config(composer: Composer, composed: DictConfig, overrides: list[str]) -> CommandConfig:
    """Check a job's config, and complete what a training run takes from its `init=`."""
    config = composer.check(composed, overrides)
    if isinstance(config, TrainCommandConfig):
        with allowing(config.imports):
            if any(targets_in(asdict(config))):
                _try_users_classes(config)
            return with_parent_model(config, composer, overrides)
    return config


def _try_users_classes(config: TrainCommandConfig) -> None:
    """Make a user's model and prior once, so that a mistake stops a sweep before its first job."""
    from mini_tabpfn.data.build import build_source  # these load torch
    from mini_tabpfn.models.build import build_network

    build_network(config.model, seed=0)
    if not isinstance(config.prior, FilesConfig):
        build_source(config.prior, config.seed)


def new_sweep_id(signature: str) -> str:
    """Return the time, followed by what tells this sweep's settings from others."""
    return f"{datetime.now():%Y%m%d-%H%M%S-%f}-{signature}"


def set_sweep_dir(composed: DictConfig, folder: Path) -> None:
    """Say where launchers and sweepers may write files of their own."""
    composed.hydra.sweep.dir = str(folder).replace("${", r"\${")


def check_outputs(jobs: Sequence[Job]) -> None:
    """Refuse jobs that would replace a user's file, or each other's."""
    outputs = Counter(path for job in jobs for path in job.config.claim_outputs())
    for path, count in outputs.items():
        if count > 1:
            raise UserError(
                f"{count} jobs of the sweep would write {path}; without out=, each writes into "
                "its own run folder"
            )


def unfinished_jobs(jobs: Sequence[Job], earlier: Sequence[Run]) -> list[Job]:
    """Return the jobs that an earlier sweep did not finish, set to resume from their last save."""
    unfinished = []
    for job in jobs:
        tries = [run for run in earlier if run.manifest.get("sweep_job") == job.sweep_job]
        if not any(run.status == "finished" for run in tries):
            saves = [run.path for run in tries if (run.path / "checkpoints/last.pt").exists()]
            resume: dict[str, Any] = {"resume": saves[-1]} if saves else {}
            config = replace(job.config, **resume)
            unfinished.append(replace(job, config=config, sweep_id=earlier[0].sweep_id))
    return unfinished


def run_sweep(composer: Composer, composed: DictConfig, jobs: list[Job]) -> None:
    """Hand the jobs to the launcher that `hydra/launcher=` names."""
    set_sweep_dir(composed, jobs[0].config.runs_dir)  # submitit keeps logs in a hidden folder there
    at_once, environment, settings = len(jobs), {}, composed.hydra.launcher
    on_joblib = False
    if settings._target_.endswith("LocalLauncher"):
        # submitit's local mode starts all that it is given; joblib shares the cores by itself.
        at_once = min(at_once, available_cores())
        environment["OMP_NUM_THREADS"] = str(available_cores() // at_once)
    elif settings._target_.endswith("JoblibLauncher"):
        from joblib import effective_n_jobs  # slow to load

        # A process that never had a job would die of a signal, and joblib would kill the rest.
        settings.n_jobs = min(effective_n_jobs(settings.n_jobs), len(jobs))
        on_joblib = settings.n_jobs > 1  # or else it runs the jobs in this process
    results: list[JobReturn] = []
    with env_override(environment), stopping_together() if on_joblib else nullcontext() as stop:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=launcher_context(composer.loader, composed),
            task_function=partial(run_numbered_job, jobs, stop),
            config=composed,
        )
        for first in range(0, len(jobs), at_once):
            results += launcher.launch([[] for _ in jobs[first : first + at_once]], first)
    for result in results:
        _ = result.return_value  # raises what the job raised, after the others have run


def run_numbered_job(jobs: list[Job], stop_file: Path | None, _: DictConfig) -> None:
    """Run the job whose number the launcher has set. Only joblib's processes have a `stop_file`."""
    protect_stdout()  # a launcher may have started this process
    number = HydraConfig.get().job.num
    if stop_file:
        # The first jobs go to one process each, which then keeps that job's GPU.
        os.environ.setdefault(PROCESS_NUMBER, str(number))
        run_until_stopped(partial(start_or_resume, jobs[number]), stop_file)
    else:
        start_or_resume(jobs[number])


def start_or_resume(job: Job) -> None:
    """Run a job of a sweep. One that its launcher has requeued goes on from its last save."""
    print(f"Job {job.sweep_job}: {' '.join(job.overrides)}")
    earlier = [run for run in list_runs(job.config.runs_dir) if run.sweep_id == job.sweep_id]
    for rest in unfinished_jobs([job], earlier) if earlier else [job]:
        rest.run()
