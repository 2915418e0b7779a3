"""`mtp train`: build the model, the source of tasks and the trainer, and run it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.data.scm.config import earlier_prior_note
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.evaluation.real import RealMonitor
from mini_tabpfn.evaluation.synthetic.monitor import SyntheticMonitor
from mini_tabpfn.models.build import build_network
from mini_tabpfn.reporting.progress import train_with_progress
from mini_tabpfn.reporting.text import say
from mini_tabpfn.reporting.train import write_training_report
from mini_tabpfn.run_folders.folder import Run, RunFolder
from mini_tabpfn.training.checkpoint import Checkpoint
from mini_tabpfn.training.outcome import describe_tasks, training_warnings
from mini_tabpfn.training.parent import Parent
from mini_tabpfn.training.resume import inherit, resumed
from mini_tabpfn.training.trainer import Monitor, Trainer


def run(config: Config, folder: RunFolder) -> None:
    """Train, and write the report however training ends."""
    config, resume = resolve_config(config, folder.manifest["overrides"])
    monitors: list[Monitor] = []
    if config.train.monitor_tasks:
        source = Prior(config.prior, config.seed)
        monitors.append(SyntheticMonitor(source, config.train.monitor_tasks))
    if config.train.real_data:
        monitors.append(RealMonitor(config.train.real_data))
    saves, commit = folder.path / "checkpoints", folder.manifest["source_commit"]
    saves.mkdir()
    trainer = make_trainer(config, resume, folder=saves, monitors=monitors, source_commit=commit)
    folder.record(init=trainer.init)
    if config.resume and resume:
        inherit(config.resume, folder, trainer, resume)
        if note := earlier_prior_note(resume.prior_version):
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


def run_worker_rank(config: Config, overrides: Sequence[str]) -> None:
    """Train as a rank above 0 under torchrun, which has no folder and prints nothing."""
    make_trainer(*resolve_config(config, overrides)).run(lambda progress: None, time.monotonic())


def resolve_config(config: Config, overrides: Sequence[str]) -> tuple[Config, Checkpoint | None]:
    """Return the settings to train with, and the checkpoint to resume from, if any.

    A resumed run keeps its own settings. A typed `train.steps=` switches off any time budget.
    """
    typed = [word.partition("=")[0].lstrip("+") for word in overrides]
    config, checkpoint = resumed(config, config.resume, typed) if config.resume else (config, None)
    if "train.steps" in typed:
        config = replace(config, train=replace(config.train, minutes=None))
    return config, checkpoint


def make_trainer(config: Config, resume: Checkpoint | None, **options: Any) -> Trainer:
    """Build the model and the prior that the config names, and a trainer with these `options`."""
    if resume:
        model = resume.network()
    elif config.init:
        parent = Parent.load(config.init)
        model, options["init"] = parent.network(config.model), parent.describe()
    else:
        model = build_network(config.model, config.seed.of("model"))
    source = Prior(config.prior, config.seed)
    return Trainer(config, config, resume, model=model, source=source, **options)
