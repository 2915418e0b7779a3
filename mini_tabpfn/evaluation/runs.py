"""Load the training runs to evaluate, and label each by the settings in which they differ."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mini_tabpfn.data.scm.config import PRIOR_VERSION, check_prior_version, earlier_prior_note
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.run_folders.folder import Run, RunFolder
from mini_tabpfn.run_folders.settings import Settings, differing_settings, label_of, recipe_of
from mini_tabpfn.training.checkpoint import Checkpoint, load_checkpoint
from mini_tabpfn.training.origin import require_built_in
from mini_tabpfn.training.outcome import training_warnings

VARIANTS = "Variants have equal settings and seeds but other weights, and are scored apart."


@dataclass(frozen=True, eq=False)
class EvaluatedRun:
    """A training run, with the labels that tell it from the other runs in one evaluation.

    Attributes
    ----------
    run : str
        The run's folder, or `bundled`.
    checkpoint : Checkpoint
    network : InContextModel
        The checkpoint's trained model.
    settings : dict of str to str
        This run's values of the config keys, seeds aside, that are not the same in all runs.
    prior_label, untrained_label : str
        The names in reports of its prior, and of its model before training.
    """

    run: str
    checkpoint: Checkpoint
    network: InContextModel
    settings: Settings
    prior_label: str
    untrained_label: str

    @property
    def label(self) -> str:
        """Its name in reports. Runs that differ only in their seeds share one."""
        return label_of(self.settings) or "trained"

    @property
    def pool(self) -> int | None:
        """The size of the fixed pool of tasks that it trained on, if it had one."""
        return self.checkpoint.config["train"].get("task_pool")

    @property
    def pool_label(self) -> str:
        """The name in reports of that pool."""
        return f"pool of {self.label}"

    @property
    def prior_note(self) -> str | None:
        """A sentence for the user, if it learned from an earlier version of the prior."""
        note = earlier_prior_note(self.checkpoint.prior_version)
        return note and f"{self.run} was {note}."

    @cached_property
    def untrained(self) -> InContextModel:
        """The model with the random weights of its seed, even if the run began from `init=`."""
        return self.checkpoint.untrained_network()

    def source(self, seeds: Seeds) -> TaskSource:
        """Return the source of the run's training tasks, set up with the given seeds."""
        check_prior_version(self.checkpoint.prior_version, self.run)
        return Prior(self.checkpoint.prior, seeds)


def load_runs(files: dict[str, Path], folder: RunFolder) -> list[EvaluatedRun]:
    """Load checkpoints for an evaluation, and keep a copy of each in its folder.

    Parameters
    ----------
    files : dict of str to Path
        The checkpoint file of each run, by the run's name.
    folder : RunFolder
        The folder of the evaluation.

    Returns
    -------
    list of EvaluatedRun
        A run that was repeated to the same weights is listed once: it is the same model, and must
        not count as another seed. What the user should know about the runs goes into the
        manifest's `run_warnings`.
    """
    loaded = {run: load_checkpoint(file) for run, file in files.items()}
    for run, checkpoint in loaded.items():
        require_built_in(checkpoint, run)
    distinct = {(_settings_and_seeds(c), _digest(c)): (run, c) for run, c in loaded.items()}
    for number, file in enumerate(files.values(), 1):
        folder.copy_checkpoint(file, "model.pt" if len(files) == 1 else f"model-{number}.pt")
    if len(files) == 1:
        ((run, checkpoint),) = loaded.items()
        folder.record(parent_run=run, prior_version=checkpoint.prior_version)
    runs = _labelled(dict(distinct.values()))
    folder.record(run_warnings=[warning for run in runs for warning in _warnings(run)])
    return runs


def _warnings(run: EvaluatedRun) -> list[str]:
    warnings = training_warnings(Run.read(Path(run.run)))
    if run.checkpoint.step == 0 and not warnings:
        warnings.append("The checkpoint is from step 0, before any training.")
    if variant := run.settings.get("variant"):
        warnings.append(f"This is variant={variant}. {VARIANTS}")
    return [f"{Path(run.run).name}: {warning}" for warning in warnings]


def _digest(checkpoint: Checkpoint) -> str:
    """A hash of the weights alone. The file's own also covers its clock."""
    weights = (weight.numpy().tobytes() for weight in checkpoint.weights.values())
    return hashlib.sha256(b"".join(weights)).hexdigest()


def _settings_and_seeds(checkpoint: Checkpoint) -> str:
    return json.dumps([_recipe(checkpoint), checkpoint.config["seed"]], sort_keys=True)


def _recipe(checkpoint: Checkpoint) -> dict[str, Any]:
    """All that tells runs apart, seeds aside. Keys that a checkpoint lacks have their defaults."""
    sections = {"model": asdict(checkpoint.model), "prior": asdict(checkpoint.prior)}
    init = checkpoint.config.get("init")
    return recipe_of(checkpoint.config | sections) | {
        "init": init and f"{init['run']}@{init['sha256'][:8]}",
        "prior_version": checkpoint.prior_version,
    }


def _labelled(checkpoints: dict[str, Checkpoint]) -> list[EvaluatedRun]:
    # Other code, another device or a changed resume gives other weights. That is not another seed.
    keys = [_settings_and_seeds(checkpoint) for checkpoint in checkpoints.values()]
    recipes = [
        _recipe(checkpoint) | {"variant": keys[: i + 1].count(keys[i])}
        for i, checkpoint in enumerate(checkpoints.values())
    ]
    settings = differing_settings(recipes)
    priors = differing_settings([{"prior": recipe["prior"]} for recipe in recipes])
    models = differing_settings([{"model": recipe["model"]} for recipe in recipes])
    runs = []
    for i, (run, checkpoint) in enumerate(checkpoints.items()):
        prior = label_of(priors[i]) or checkpoint.prior.name
        start = f"untrained {label_of(models[i])}".strip()
        runs.append(EvaluatedRun(run, checkpoint, checkpoint.network(), settings[i], prior, start))
    return runs


def survey_runs(runs: list[Run]) -> tuple[list[dict[str, object]], dict[Path, pd.DataFrame]]:
    """Describe each run, and find the training runs that can be compared.

    Returns
    -------
    listing : list of dict
        One row for each run. The status of a finished training run becomes `newer` if its
        prior has a newer version, and `damaged` if one of its files cannot be read.
    histories : dict of Path to DataFrame
        The metrics by step of every other finished training run, by its folder.
    """
    listing, histories = [], {}
    for run in runs:
        status, note = run.status, run.manifest.get("error")
        version = run.manifest.get("prior_version") or PRIOR_VERSION
        if run.is_finished_training and version > PRIOR_VERSION:
            status, note = "newer", "trained on a newer version of the prior"
        elif run.is_finished_training:
            try:
                histories[run.path] = _read_history(run)
                note = earlier_prior_note(version)
            except UserError as error:
                status, note = "damaged", str(error).partition(";")[0]
        note = " ".join(training_warnings(run) + ([note] if note else [])) or None
        typed = [word for word in run.manifest.get("overrides", []) if "runs_dir=" not in word]
        row = {"run": run.path.name, "command": run.command, "status": status}
        seconds = run.manifest.get("wall_clock_seconds")
        listing.append({**row, "seconds": seconds, "note": note, "settings": " ".join(typed)})
    return listing, histories


def _read_history(run: Run) -> pd.DataFrame:
    """A training run's metrics by step, once its checkpoint has proved to be whole as well."""
    checkpoint = load_checkpoint(run.path)
    require_built_in(checkpoint, run.path.name)
    _ = checkpoint.network(), checkpoint.prior
    try:
        history = pd.read_csv(run.path / "metrics.csv", index_col="step", dtype=float)
        history["validation_loss"].idxmin()
    except (OSError, ValueError, KeyError) as error:
        raise UserError("metrics.csv cannot be read") from error
    return history.dropna(axis="columns", how="all")
