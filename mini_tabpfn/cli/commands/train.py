"""`mtp train`: build the model, the source of tasks and the trainer, and run it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.data.build import build_source
from mini_tabpfn.data.config import SOURCES
from mini_tabpfn.data.source import TaskSource, batches, n_distinct
from mini_tabpfn.data.user_source import UserSource
from mini_tabpfn.evaluation.real import RealMonitor
from mini_tabpfn.evaluation.synthetic.monitor import PoolMonitor, SyntheticMonitor
from mini_tabpfn.models.build import build_network, check_predictions
from mini_tabpfn.reporting.progress import train_with_progress
from mini_tabpfn.reporting.text import say
from mini_tabpfn.reporting.train import write_training_report
from mini_tabpfn.run_folders.folder import Run, RunFolder
from mini_tabpfn.training.checkpoint import Checkpoint, real_tables_of
from mini_tabpfn.training.origin import check_source_version
from mini_tabpfn.training.outcome import describe_tasks, training_warnings
from mini_tabpfn.training.parent import Parent
from mini_tabpfn.training.resume import inherit, resumed
from mini_tabpfn.training.trainer import Monitor, Trainer
from mini_tabpfn.user_code import UserConfig

TRIAL_TASKS = 16  # on which a user's model is tried first: enough to meet each kind of target


def run(config: Config, folder: RunFolder) -> None:
    """Train, and write the report however training ends."""
    config, resume = resolve_config(config, folder.manifest["overrides"])
    source = build_source(config.prior, config.seed)
    source.size("train", 0)  # a source without training tasks says so before anything is saved
    if isinstance(source, UserSource):
        source.check_splits()
    monitors: list[Monitor] = []
    if config.train.monitor_tasks:
        monitors.append(SyntheticMonitor(source, config.train.monitor_tasks))
    if size := config.train.monitor_pool:
        monitors.append(PoolMonitor(source, size, config.train.validation_tasks))
    if config.train.real_data:
        monitors.append(RealMonitor(config.train.real_data))
    saves, commit = folder.path / "checkpoints", folder.manifest["source_commit"]
    saves.mkdir()
    trainer = make_trainer(
        config, resume, source, folder=saves, monitors=monitors, source_commit=commit
    )
    record_origin(trainer, folder)
    if config.resume and resume:
        inherit(config.resume, folder, trainer, resume)
        if note := resume.prior_note:
            say(f"{config.resume} was {note}.")
    elif trainer.init:
        facts = {key: trainer.init[key] for key in ("sha256", "step")}
        folder.record(parent_run=config.init, checkpoint={"source": config.init, **facts})
        say(f"Starting from the weights of {config.init}, step {facts['step']:,}")

    weights = sum(parameter.numel() for parameter in trainer.network.parameters())
    device, threads, ranks = str(trainer.device), trainer.threads, trainer.tasks.ranks
    folder.record(device=device, threads=threads, ranks=ranks, n_weights=weights, config=config)
    folder.record(seeds=config.seed, prior_version=trainer.source.describe()["version"])
    what = f"{config.model.name} ({weights:,} weights) on prior {config.prior.name}"
    print(f"Training {what}: device {device}, threads {threads}, ranks {ranks}", flush=True)
    try:
        train_with_progress(trainer, folder, config.tensorboard)
    except KeyboardInterrupt:
        if (saves / "last.pt").exists():
            raise KeyboardInterrupt(f"interrupted; go on with resume={folder.path}") from None
        raise
    except FloatingPointError as error:
        folder.record(error=f"FloatingPointError: {error}")  # now, so that the report can say it
        raise
    finally:
        folder.record(tasks_skipped=trainer.progress.tasks_skipped)
        if folder.rows:
            for line in [
                describe_tasks(folder.manifest),
                *training_warnings(Run.read(folder.path)),
            ]:
                say(line)
            write_training_report(folder.path)


def record_origin(trainer: Trainer, folder: RunFolder) -> None:
    """Record what the run is made of, and say what the user could not know about its tasks."""
    settings, wanted = trainer.source.describe()["settings"], trainer.config.validation_tasks
    tables = real_tables_of(trainer.task_source, settings, trainer.init)
    folder.record(init=trainer.init, real_tables=sorted(tables.values()))
    folder.record(model_kind=trainer.model_kind, task_source=trainer.task_source)
    if trainer.task_source in SOURCES:
        folder.record(data_sha256={settings["path"]: settings["sha256"]})
    if (count := n_distinct(trainer.source, "validation", wanted)) < wanted:
        say(f"Validating on {count:,} tasks, which is all that prior.validation_share gives.")


def run_worker_rank(config: Config, overrides: Sequence[str]) -> None:
    """Train as a rank above 0 under torchrun, which has no folder and prints nothing."""
    config, resume = resolve_config(config, overrides)
    trainer = make_trainer(config, resume, build_source(config.prior, config.seed))
    trainer.run(lambda progress: None, time.monotonic())


def resolve_config(config: Config, overrides: Sequence[str]) -> tuple[Config, Checkpoint | None]:
    """Return the settings to train with, and the checkpoint to resume from, if any.

    A resumed run keeps its own settings. A typed `train.steps=` switches off any time budget.
    """
    typed = [word.partition("=")[0].lstrip("+") for word in overrides]
    config, checkpoint = resumed(config, config.resume, typed) if config.resume else (config, None)
    if "train.steps" in typed:
        config = replace(config, train=replace(config.train, minutes=None))
    return config, checkpoint


def make_trainer(
    config: Config, resume: Checkpoint | None, source: TaskSource, **options: Any
) -> Trainer:
    """Build the model that the config names, and a trainer with these `options`."""
    if resume:
        check_source_version(resume, source, config.resume)
        model = resume.network()
    elif config.init:
        parent = Parent.load(config.init)
        model, options["init"] = parent.network(config.model), parent.describe()
    else:
        model = build_network(config.model, config.seed.of("model"))
    if isinstance(config.model, UserConfig):
        check_predictions(model.eval(), batches(source, "validation", range(TRIAL_TASKS)))
    return Trainer(config, config, resume, model=model, source=source, **options)
