"""Decide whether a command line asks for one job, a grid of jobs or a search, and start that."""

import os

from hydra.types import RunMode

from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.cli.jobs import Job, check_outputs, job_config, run_grid
from mini_tabpfn.cli.search import has_sweeper_plugin, search
from mini_tabpfn.errors import UserError


def launch(composer: Composer, overrides: list[str], multirun: bool, finish: bool) -> None:
    """Run what the command line asks for: one job, a sweep, or what a sweep left unfinished."""
    composed = composer.compose(overrides, RunMode.MULTIRUN if multirun or finish else RunMode.RUN)
    if not (multirun or finish or composed.hydra.mode == RunMode.MULTIRUN):
        job = Job(composer.command, job_config(composer, composed, overrides), overrides)
        check_outputs([job])
        job.run()
        return

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("torchrun starts one run; start a sweep with mtp and hydra/launcher=")
    start = search if has_sweeper_plugin(composed) else run_grid
    start(composer, composed, overrides, finish)
