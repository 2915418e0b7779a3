"""Upgrades of stored checkpoints. They transform data, and import nothing else of the package."""

from typing import Any

# The parts of a weight's dotted name in format 1, and what the network calls them.
RENAMED: dict[str, str] = {}


def upgrade_weights(state_dict: dict[str, Any]) -> dict[str, Any]:
    """Return the weights of a format-1 network under the names that the network has today."""
    return {
        ".".join(RENAMED.get(part, part) for part in name.split(".")): weight
        for name, weight in state_dict.items()
    }
