"""Load the training runs to evaluate, and label each by the settings in which they differ."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mini_tabpfn.data.build import build_source
from mini_tabpfn.data.config import SOURCES, SourceConfig
from mini_tabpfn.data.scm.config import PRIOR_VERSION, PriorConfig, earlier_prior_note
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import MODEL_KINDS
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.run_folders.folder import Run, RunFolder, jsonable
from mini_tabpfn.run_folders.settings import Settings, differing_settings, label_of, recipe_of
from mini_tabpfn.training.checkpoint import SCM, Checkpoint, load_checkpoint
from mini_tabpfn.training.origin import check_source_version, kind_of
from mini_tabpfn.training.outcome import training_warnings
from mini_tabpfn.user_code import targets_in

VARIANTS = "Variants have equal settings and seeds but other weights, and are scored apart."
ORDER_KEYS = ("sha256", "split_by", "target_column")  # they decide the order that splits are cut in


class Unavailable(UserError):
    """A run is whole, but the user's class or the files that it needs are not to be had."""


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
    other_prior : SourceConfig, optional
        The source of the tasks that it is scored on, if that is not its own.
    """

    run: str
    checkpoint: Checkpoint
    network: InContextModel
    settings: Settings
    prior_label: str
    untrained_label: str
    other_prior: SourceConfig | None = None

    @property
    def label(self) -> str:
        """Its name in reports. Runs that differ only in their seeds share one."""
        return label_of(self.settings) or "trained"

    @property
    def pool(self) -> int | None:
        """The size of the fixed pool of tasks that it trained on, if it is scored on one."""
        return None if self.other_prior else self.checkpoint.config["train"].get("task_pool")

    @property
    def pool_label(self) -> str:
        """The name in reports of that pool."""
        return f"pool of {self.label}"

    @property
    def prior_note(self) -> str | None:
        """A sentence for the user, if it learned from an earlier version of the prior."""
        note = None if self.other_prior else self.checkpoint.prior_note
        return note and f"{self.run} was {note}."

    @cached_property
    def untrained(self) -> InContextModel:
        """The model with the random weights of its seed, even if the run began from `init=`."""
        return self.checkpoint.untrained_network()

    def source(self, seeds: Seeds) -> TaskSource:
        """Return the source of the tasks to score it on, set up with the given seeds."""
        if self.other_prior:
            return build_source(self.other_prior, seeds)
        return _own_source(self.checkpoint, seeds, self.run)

    @property
    def prior(self) -> PriorConfig:
        """The built-in prior that it is scored on, from which shifts start."""
        if isinstance(prior := self.other_prior or self.checkpoint.prior, PriorConfig):
            return prior
        raise UserError(f"prior={prior.name} has no axes to shift; give one such as prior=default")

    def scored_on(self, prior: SourceConfig) -> Self:
        """Return the run, to be scored on the tasks of this source in place of its own."""
        return replace(self, other_prior=prior, prior_label=prior.name)


def _own_source(checkpoint: Checkpoint, seeds: Seeds, run: str) -> TaskSource:
    source = build_source(checkpoint.source_config, seeds)
    check_source_version(checkpoint, source, run)
    return source


def seen_tables_warning(
    run: str, checkpoint: Checkpoint, tables: Mapping[str, str | None]
) -> list[str]:
    """Return a warning if the run learned from any of these tables, given as SHA-256 by name."""
    seen = checkpoint.real_tables
    both = [name for name, digest in tables.items() if digest in seen or name in seen.values()]
    warning = (
        f"{Path(run).name}: It was trained or validated on tables with the name or the content of "
        f"{', '.join(both)}, so its scores on them may be too good."
    )
    return [warning] if both else []


def seen_tasks_warning(run: EvaluatedRun, name: str, source: TaskSource) -> list[str]:
    """Return a warning if the run may have learned from the held-out tasks of a source of files."""
    if (kind := kind_of(source)) not in SOURCES:
        return []
    checkpoint, scored = run.checkpoint, source.describe()["settings"]
    if checkpoint.task_source == kind:
        own, tables = checkpoint.config["prior"], scored.get("tables_seen", {})
        # One changed row deals all rows anew. A smaller held-out share lies within a larger one.
        same_order = all(own.get(key) == scored.get(key) for key in ORDER_KEYS)
        changed_since_init = any(
            table in tables.values() and digest not in tables
            for digest, table in checkpoint.real_tables.items()
        )
        safe = same_order and scored["heldout_share"] <= own["heldout_share"]
        safe = safe and not changed_since_init
    else:
        safe = not (kind == "tables" and checkpoint.real_tables)
    warning = (
        f"{Path(run.run).name}: It learned from other files, or another split, than those of "
        f"{name}. If they overlap, some tasks are not unseen."
    )
    return [] if safe else [warning]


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
    distinct = {(_settings_and_seeds(c), _digest(c)): (run, c) for run, c in loaded.items()}
    for number, file in enumerate(files.values(), 1):
        folder.copy_checkpoint(file, "model.pt" if len(files) == 1 else f"model-{number}.pt")
    if len(files) == 1:
        ((run, checkpoint),) = loaded.items()
        folder.record(parent_run=run, prior_version=checkpoint.prior_version)
    runs = _labelled(dict(distinct.values()))
    folder.warn(warning for run in runs for warning in _warnings(run))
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
    sections = {"model": jsonable(checkpoint.model), "prior": _prior_settings(checkpoint)}
    init = checkpoint.config.get("init")
    return recipe_of(checkpoint.config | sections) | {
        "init": init and f"{init['run']}@{init['sha256'][:8]}",
        "prior_version": checkpoint.prior_version
        if checkpoint.task_source == SCM
        else PRIOR_VERSION,
    }


def _prior_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """The settings of a run's source. Files count by their name and content, wherever they lie."""
    if checkpoint.task_source == SCM:
        return asdict(checkpoint.prior)
    settings = {"name": checkpoint.task_source} | checkpoint.config["prior"]
    if checkpoint.task_source in SOURCES:
        settings["path"] = f"{Path(settings['path']).name}@{settings.pop('sha256')[:8]}"
        settings.pop("tables_seen", None)
    return settings | {"source_version": checkpoint.prior_version}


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
        prior = label_of(priors[i]) or _prior_settings(checkpoint)["name"]
        start = f"untrained {label_of(models[i])}".strip()
        runs.append(EvaluatedRun(run, checkpoint, checkpoint.network(), settings[i], prior, start))
    return runs


def survey_runs(runs: list[Run]) -> tuple[list[dict[str, object]], dict[Path, pd.DataFrame]]:
    """Describe each run, and find the training runs that can be compared.

    Returns
    -------
    listing : list of dict
        One row for each run. The status of a finished training run becomes `newer` if its
        prior has a newer version, `damaged` if one of its files cannot be read, and `unavailable`
        if it needs a user's class or files that are not to be had.
    histories : dict of Path to DataFrame
        The metrics by step of every other finished training run, by its folder.
    """
    listing, histories = [], {}
    for run in runs:
        status, note = run.status, run.manifest.get("error")
        is_scm = run.manifest.get("task_source", SCM) == SCM
        version = (is_scm and run.manifest.get("prior_version")) or PRIOR_VERSION
        if run.is_finished_training and version > PRIOR_VERSION:
            status, note = "newer", "trained on a newer version of the prior"
        elif run.is_finished_training:
            try:
                histories[run.path] = _read_history(run)
                note = earlier_prior_note(version)
            except Unavailable as error:
                status, note = "unavailable", str(error)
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
    try:
        _ = checkpoint.network(), _own_source(checkpoint, checkpoint.seeds, run.path.name)
    except UserError as error:
        own_code = checkpoint.model_kind not in MODEL_KINDS or any(targets_in(checkpoint.config))
        if own_code or checkpoint.task_source != SCM:
            raise Unavailable(error) from error
        raise
    try:
        history = pd.read_csv(run.path / "metrics.csv", index_col="step", dtype=float)
        history["validation_loss"].idxmin()
    except (OSError, ValueError, KeyError) as error:
        raise UserError("metrics.csv cannot be read") from error
    return history.dropna(axis="columns", how="all")
