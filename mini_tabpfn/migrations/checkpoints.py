"""Upgrades of stored checkpoints. They transform data, and import nothing else of the package.

Each function of `UPGRADES` turns one format into the next, so a file of any age passes through the
rest of the chain. To start a new format, append one function.
"""

from typing import Any

# The parts of a weight's dotted name in format 1, and in format 2. The weights keep their order,
# so the optimiser's state, which is one flat vector, needs no upgrade.
RENAMED_IN_FORMAT_2 = {
    "embed_columns": "column_embedding",
    "kinds_2FV": "tokens_2FV",
    "log_weights_2FM": "log_ard_weights_2FR",
    **{level: f"{level}_in" for level in ("feature", "column", "table")},
    **{f"{level}_mixer": f"{level}_mlp" for level in ("feature", "column", "table")},
    **{f"read_{x}": f"{x}_in" for x in ("feature", "column", "table", "row", "errors", "pair")},
    "read_columns": "columns_in",
    "mixer": "mlp",
    "own": "token_in",
    "group": "mean_in",
    "choose": "kernel_head",
    "coordinates": "coordinate_head",
    "heights": "amplitude_head",
    "site": "pseudo_label_mlp",
    "revision": "hyperparameter_update",
    "newton_gain": "step_size_head",
    "mixing": "column_mixing",
    "gains": "step_sizes",
    "temperatures": "scale_head",
    "key": "key_head",
    "classes": "classification",
    "numbers": "regression",
}


def upgrade_weights(state_dict: dict[str, Any]) -> dict[str, Any]:
    """Return the weights of a format-1 network under their names in format 2."""
    return {
        ".".join(RENAMED_IN_FORMAT_2.get(part, part) for part in name.split(".")): weight
        for name, weight in state_dict.items()
    }


def _format_1_to_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Rename the weights, and record the only kind of model and task source that there was."""
    weights = upgrade_weights(stored["weights"])
    if progress := stored.get("progress"):
        # These runs applied `train.shard_work` to each shard, and go on doing so when resumed.
        train = stored["config"]["train"]
        group = min(train["shard_size"], train["batch_size"])
        stored = stored | {"progress": progress | {"budget_group": group}}
    return stored | {"weights": weights, "model_kind": "ridge", "task_source": "scm"}


UPGRADES = [_format_1_to_2]
FORMAT_VERSION = len(UPGRADES) + 1


def upgrade_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a checkpoint, of any format from 1 up, in the newest format."""
    for upgrade in UPGRADES[stored["format_version"] - 1 :]:
        stored = upgrade(stored)
    return stored | {"format_version": FORMAT_VERSION}
