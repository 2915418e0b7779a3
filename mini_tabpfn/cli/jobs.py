"""Run one job, or hand the jobs of a sweep to a Hydra launcher.

Every job of a sweep is checked before the first one starts, so a mistake in the last costs no
time. The launcher only decides where jobs run: each makes its own folder under `runs_dir`.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, env_override
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from mini_tabpfn.cli.compose import Composer, command_module
from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import RunFolder, list_runs
from mini_tabpfn.training.config import available_cores


@dataclass(frozen=True)
class Job:
    command: str
    config: CommandConfig
    overrides: list[str]
    sweep_id: str | None = None
    sweep_job: int | None = None

    def run(self) -> None:
        module = command_module("commands", self.command)
        if os.environ.get("RANK", "0") != "0":  # under torchrun, rank 0 alone has a folder
            if self.command == "train":
                module.assist(self.config, self.overrides)
            return
        with RunFolder(self.command, self.config, self.overrides) as folder:
            folder.record(sweep_id=self.sweep_id, sweep_job=self.sweep_job)
            module.run(self.config, folder)
        print(f"Run folder: {folder.path}")


def launch(composer: Composer, overrides: list[str], multirun: bool, finish: bool) -> None:
    composed = composer.compose(overrides, RunMode.MULTIRUN if multirun or finish else RunMode.RUN)
    if not (multirun or finish or composed.hydra.mode == RunMode.MULTIRUN):
        Job(composer.command, composer.check(composed, overrides), overrides).run()
        return

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("torchrun starts one run; start a sweep with mtp and hydra/launcher=")
    grid = composer.expand(composed, overrides)
    if not grid:
        raise UserError("the sweep has no jobs; give every swept key at least one value")
    signature = hashlib.sha256(json.dumps([composer.command, grid]).encode()).hexdigest()[:6]
    sweep_id = f"{datetime.now():%Y%m%d-%H%M%S-%f}-{signature}"
    jobs = [
        Job(composer.command, composer.check(composer.compose(job), job), job, sweep_id, number)
        for number, job in enumerate(grid)
    ]
    if finish:
        jobs = left_undone(jobs, signature)
    if jobs:
        print(f"Sweep {jobs[0].sweep_id}: {len(jobs)} of {len(grid)} jobs to run")
        run_sweep(composer, composed, jobs)
    else:
        print("Every job of this sweep has finished.")


def left_undone(jobs: Sequence[Job], signature: str) -> list[Job]:
    """The unfinished jobs of the latest sweep over this grid. Training goes on from its save."""
    runs_dir = jobs[0].config.runs_dir
    runs = [run for run in list_runs(runs_dir) if (run.sweep_id or "").endswith(signature)]
    if not runs:
        raise UserError(f"{runs_dir} has no sweep with these settings; start it without --finish")
    sweep_id = max(str(run.sweep_id) for run in runs)
    undone = []
    for job in jobs:
        tries = [
            run
            for run in runs
            if (run.sweep_id, run.manifest.get("sweep_job")) == (sweep_id, job.sweep_job)
        ]
        if not any(run.status == "finished" for run in tries):
            saves = [run.path for run in tries if (run.path / "checkpoints/last.pt").exists()]
            resume: dict[str, Path] = {"resume": saves[-1]} if saves else {}
            undone.append(replace(job, config=replace(job.config, **resume), sweep_id=sweep_id))
    return undone


def run_sweep(composer: Composer, composed: DictConfig, jobs: list[Job]) -> None:
    # submitit keeps its logs in a hidden folder there.
    composed.hydra.sweep.dir = str(jobs[0].config.runs_dir).replace("${", r"\${")
    at_once = len(jobs)
    share = {}
    if composed.hydra.launcher._target_.endswith("LocalLauncher"):
        # submitit's local mode starts all that it is given; joblib shares the cores by itself.
        at_once = min(at_once, available_cores())
        share["OMP_NUM_THREADS"] = str(available_cores() // at_once)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(composer.loader, Callbacks(composed)),
        task_function=partial(run_numbered_job, jobs),
        config=composed,
    )
    results: list[JobReturn] = []
    with env_override(share):
        for first in range(0, len(jobs), at_once):
            results += launcher.launch([[] for _ in jobs[first : first + at_once]], first)
    for result in results:
        _ = result.return_value  # raises what the job raised, after the others have run


def run_numbered_job(jobs: list[Job], _: DictConfig) -> None:
    job = jobs[HydraConfig.get().job.num]
    print(f"Job {job.sweep_job}: {' '.join(job.overrides)}")
    job.run()
