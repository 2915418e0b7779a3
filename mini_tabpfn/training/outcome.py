"""What a reader must know about how a training run went, from its manifest and metrics."""

import csv
import math
from pathlib import Path
from typing import Any

from mini_tabpfn.run_folders.folder import Run

DIVERGED_RISE = 0.25  # in nats above the lowest held-out loss; a smaller rise may be noise


def best_loss(manifest: dict[str, Any]) -> float:
    """Return a run's lowest validation loss, or infinity if none was finite."""
    loss = manifest.get("best_validation_loss")
    return math.inf if loss is None else loss


def tasks_skipped(manifest: dict[str, Any]) -> int:
    """Return how many tasks the work budget left out. Without a record, the steps tell it."""
    offered = manifest["step"] * manifest["config"]["train"]["batch_size"]
    return manifest.get("tasks_skipped", offered - manifest["tasks_seen"])


def describe_tasks(manifest: dict[str, Any]) -> str:
    """Say how many tasks a run saw, and how many it skipped and why."""
    seen, skipped = manifest["tasks_seen"], tasks_skipped(manifest)
    budget = manifest["config"]["train"]["shard_work"]
    why = f" as too large for the budget train.shard_work={budget:g}" if skipped and budget else ""
    return f"The run saw {seen:,} tasks and skipped {skipped:,}{why}."


def training_warnings(run: Run) -> list[str]:
    """Return a sentence if the run diverged, and one if none of its steps beat step 0."""
    manifest, warnings = run.manifest, []
    if run.command != "train" or not manifest.get("step"):
        return []
    if sign := _sign_of_divergence(run):
        warnings.append(f"Training diverged: {sign}. Lower train.learning_rate.")
    validated = _last_validation(run.path).get("step")
    if manifest.get("best_step") == 0 and validated:
        start = "the weights of init=" if manifest.get("init") else "the untrained network"
        warnings.append(
            f"The best step is 0: no later one had a lower loss, so best.pt is {start}."
        )
    return warnings


def _sign_of_divergence(run: Run) -> str | None:
    if str(run.manifest.get("error")).startswith("FloatingPointError"):
        return f"its steps had no finite loss and gradient up to step {run.manifest['step']:,}"
    if not (row := _last_validation(run.path)):
        return None
    loss, lowest = row["validation_loss"], run.manifest.get("best_validation_loss")
    if not math.isfinite(loss):
        return "its last held-out loss is not finite"
    # A run that only overfits a pool of tasks keeps a low training loss.
    if lowest is not None and min(loss, row["train_loss"]) > lowest + DIVERGED_RISE:
        return f"its held-out loss rose from {lowest:.3g} to {loss:.3g}, with the training loss"
    return None


def _last_validation(folder: Path) -> dict[str, float]:
    """The last row of metrics.csv, or nothing: a checkpoint is of use without that file too."""
    names = ("step", "train_loss", "validation_loss")
    try:
        *_, row = csv.DictReader((folder / "metrics.csv").read_text("utf-8").splitlines())
        return {name: float(row[name] or math.nan) for name in names}
    except (OSError, ValueError, KeyError, csv.Error):
        return {}
