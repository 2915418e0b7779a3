"""What a reader must know about how a training run went, from its manifest and metrics."""

from typing import Any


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
