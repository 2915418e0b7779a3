"""`mtp train`: set up the trainer, and keep the run folder up to date as it goes."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.cli.progress import describe, live_bar
from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.evaluation.real import RealMonitor
from mini_tabpfn.evaluation.synthetic import monitor
from mini_tabpfn.reporting.train import write_training_report
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.checkpoint import Checkpoint
from mini_tabpfn.training.resume import inherit, resumed
from mini_tabpfn.training.trainer import Monitor, Progress, Trainer


def run(config: Config, folder: RunFolder) -> None:

    config, checkpoint = settle(config, folder.manifest["overrides"])
    saves, commit = folder.path / "checkpoints", folder.manifest["source_commit"]
    saves.mkdir()
    trainer = Trainer(config, config, checkpoint, saves, monitors(config), commit)
    if config.resume:
        inherit(config.resume, folder, trainer.progress)
    weights = sum(parameter.numel() for parameter in trainer.network.parameters())
    folder.record(
        seeds=config.seed,
        prior_version=PRIOR_VERSION,
        device=str(trainer.device),
        threads=trainer.threads,
        ranks=trainer.tasks.ranks,
        n_weights=weights,
    )
    print(
        f"Training {config.model.name} ({weights:,} weights) on prior {config.prior.name}: "
        f"device {trainer.device}, threads {trainer.threads}, ranks {trainer.tasks.ranks}",
        flush=True,
    )
    try:
        train(trainer, config, folder)
    except KeyboardInterrupt:
        if (saves / "last.pt").exists():
            raise KeyboardInterrupt(f"interrupted; go on with resume={folder.path}") from None
        raise
    finally:
        record_progress(trainer, config, folder)
        if folder.rows:
            write_training_report(folder.path)


def assist(config: Config, overrides: Sequence[str]) -> None:
    """The part of a rank above 0 under torchrun: it has no folder and prints nothing."""

    config, checkpoint = settle(config, overrides)
    Trainer(config, config, checkpoint).run(lambda progress: None, time.monotonic())


def settle(config: Config, overrides: Sequence[str]) -> tuple[Config, Checkpoint | None]:

    typed = [word.partition("=")[0].lstrip("+") for word in overrides]
    config, checkpoint = resumed(config, config.resume, typed) if config.resume else (config, None)
    if "train.steps" in typed:
        config = replace(config, train=replace(config.train, minutes=None))
    return config, checkpoint


def monitors(config: Config) -> list[Monitor]:
    chosen: list[Monitor] = []
    if config.train.monitor_tasks:
        chosen.append(monitor.Monitor(config.prior, config.seed, config.train.monitor_tasks))
    if config.train.real_data:
        chosen.append(RealMonitor(config.train.real_data))
    return chosen


def train(trainer: Trainer, config: Config, folder: RunFolder) -> None:

    with ExitStack() as stack:
        update_bar = stack.enter_context(live_bar(config.train.minutes))
        if config.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(str(folder.path / "tensorboard")))

        def on_step(progress: Progress) -> None:
            for row in progress.history[len(folder.rows) :]:
                known = {name: value for name, value in row.items() if not math.isnan(value)}
                folder.log(dict.fromkeys(row) | known)
                record_progress(trainer, config, folder)
                if row is progress.history[-1]:  # the others are a resumed run's past
                    print(describe(known, progress, config.train.minutes), flush=True)
                if config.tensorboard:
                    for name, value in known.items():
                        board.add_scalar(name, value, row["step"])
            update_bar(progress)

        trainer.run(on_step, folder.started)


def record_progress(trainer: Trainer, config: Config, folder: RunFolder) -> None:
    progress = trainer.progress
    counts = ("step", "steps", "tasks_seen", "cells_seen", "skipped_steps", "best_step")
    folder.record(
        config=replace(config, train=trainer.config_as_run()),
        **{name: getattr(progress, name) for name in counts},
        best_validation_loss=progress.best_loss if progress.best_loss < math.inf else None,
        training_seconds=round(progress.seconds, 3),
        drawing_seconds=round(trainer.drawing_seconds, 3),
        validation_seconds=round(trainer.validation_seconds, 3),
    )
