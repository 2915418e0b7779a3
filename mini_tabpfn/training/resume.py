"""`mtp train resume=RUN`: a new run folder that goes on where another one stopped."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from mini_tabpfn.data.config import FilesConfig
from mini_tabpfn.data.scm.config import check_prior_version
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run, RunFolder
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.tables.writing import copy_file
from mini_tabpfn.training.checkpoint import SCM, Checkpoint, find_checkpoint, load_checkpoint
from mini_tabpfn.training.config import Recipe, TrainConfig
from mini_tabpfn.training.trainer import Trainer

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def resumed(config: AnyRecipe, run: Path, typed: Sequence[str]) -> tuple[AnyRecipe, Checkpoint]:
    """Return the recipe with which a run goes on, and its last checkpoint.

    Parameters
    ----------
    config : Recipe
        The settings of this command.
    run : Path
        The folder or the checkpoint file of the run to resume.
    typed : sequence of str
        The keys that the user gave this time, such as "train.steps". Those under `train` replace
        the run's own. One that would change the model, the prior or a seed is refused, but the
        files of a source may have moved.
    """
    file = find_checkpoint(run, "last.pt")
    checkpoint = load_checkpoint(file)
    if checkpoint.optimizer is None or checkpoint.progress is None:
        raise UserError(f"{file} has no optimiser state to resume from; give a training run")
    if checkpoint.task_source == SCM:
        check_prior_version(checkpoint.prior_version, file)

    # Through their classes, so that keys which the checkpoint lacks have their defaults.
    saved: dict[str, Any] = {
        "model": checkpoint.model,
        "prior": checkpoint.source_config,
        "seed": checkpoint.seeds,
    }
    moved = isinstance(saved["prior"], FilesConfig) and "prior.path" in typed
    if moved and isinstance(config.prior, FilesConfig):
        saved["prior"] = replace(saved["prior"], path=config.prior.path)  # its SHA-256 must hold
    given = vars(config) | {"train": asdict(config.train)}
    train = asdict(checkpoint.section("train", TrainConfig))
    fixed = ["optimizer", "validation_tasks"] + ([] if "train.steps" in typed else ["minutes"])
    for key in typed:
        section, name, *_ = *re.split("[./]", key), ""
        if section == "train" and name in train:
            forbidden = name in fixed and given["train"][name] != train[name]
            train[name] = given["train"][name]
        else:
            parts = ("model", "prior") if section == "experiment" else (section,)
            forbidden = any(part in saved and given[part] != saved[part] for part in parts)
        if forbidden:
            raise UserError(f"{key} cannot change when a run is resumed; leave it out")

    steps = train["steps"] if "train.steps" in typed else checkpoint.progress["steps"] or math.inf
    # A run that was killed after its last step has only its report left to write.
    if steps < checkpoint.step + (Run.read(run).status == "finished"):
        raise UserError(f"{run} has reached step {checkpoint.step}; give a larger train.steps=")
    return replace(config, **saved, train=TrainConfig(**train)), checkpoint


def inherit(run: Path, folder: RunFolder, trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Record where this run comes from, and carry over the best checkpoint so far."""
    last, progress = find_checkpoint(run, "last.pt"), trainer.progress
    parent = last.resolve().parents[1] if last.parent.name == "checkpoints" else None
    outdated = checkpoint.prior_note is not None
    earlier_prior = Run.read(parent).manifest.get("earlier_prior") if parent else None
    if outdated:
        earlier_prior = {"version": checkpoint.prior_version, "until_step": checkpoint.step}
    folder.record(
        parent_run=parent,
        earlier_prior=earlier_prior,
        checkpoint={"source": last, "sha256": sha256(last), "step": progress.step},
    )
    best = last.with_name("best.pt")
    if not best.exists():  # a checkpoint file on its own: the next validation picks the best
        best, progress.best_loss = last, math.inf
    elif outdated:  # its stored loss is of other tasks, so no new loss can be compared with it
        trainer.rescore_best(load_checkpoint(best))
    copy_file(best, folder.path / "checkpoints/best.pt")
