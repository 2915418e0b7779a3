"""The settings of a prior: ranges of plain numbers, and axes that mix named components.

An axis maps a component's name to its `weight` and its own settings. There are no defaults here:
configs/prior holds every number. This module loads without numpy, so that help stays instant.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from yaml import safe_load

from mini_tabpfn.errors import UserError
from mini_tabpfn.paths import CONFIGS

PRIOR_VERSION = 1  # raised whenever the same config and seeds would give other tasks

Range = list[float]  # [low, high], both included
Axis = dict[str, dict[str, Any]]

MAX_FEATURES, MAX_ROWS, MAX_CLASSES, MAX_CELLS = 2_000, 100_000, 200, 20_000_000
LIMITS = {
    "features": (1, MAX_FEATURES),
    "context_rows": (2, MAX_ROWS),
    "query_rows": (1, MAX_ROWS),
    "classes": (3, MAX_CLASSES),
    "nodes": (1, MAX_FEATURES),
    "hidden": (0, 3),
    "relevant": (0, 100),
    "node_noise": (0, 100),
    "noise_scale": (0, 100),
    "label_flips": (0, 1),
    "missing": (0, 1),
}
LOG_UNIFORM = ("relevant", "node_noise", "noise_scale")
CHANCES = (
    "small_share",
    "linear_edges",
    "label_flips_chance",
    "missing_chance",
    "informative_missing",
)


@dataclass
class PriorConfig:
    name: str

    # A draw picks one component of each of these axes, in proportion to the weights.
    graph: Axis
    root: Axis
    function: Axis
    combiner: Axis
    noise: Axis
    link: Axis
    target: Axis
    shift: Axis

    features: list[int]
    context_rows: list[int]
    query_rows: list[int]  # a longer context gets more of them
    small_share: float  # of the tasks, which keep to the small, cheap end of those three ranges
    classes: list[int]  # of a multiclass task
    nodes: list[int] | None  # vector-valued nodes; None gives every column a node of its own
    hidden: Range  # values of the graph that no column shows, per column shown
    relevant: Range  # share of the columns that the target reads; above 1 means all
    linear_edges: float  # chance that a feature node is linear, whatever `function` says
    node_noise: Range  # of the feature nodes, beside a signal of variance 1
    noise_scale: Range  # of the target, beside a signal of variance 1
    label_flips: Range  # share of class labels replaced by another class
    label_flips_chance: float  # share of tasks that have flips
    missing: Range  # share of cells that are gaps
    missing_chance: float  # share of tasks that have gaps
    informative_missing: float  # share of those whose gaps depend on the cell or the target

    # These combine freely: a weight is the chance that a task has the component.
    columns: Axis = field(default_factory=dict)
    defect: Axis = field(default_factory=dict)

    def __post_init__(self) -> None:
        from mini_tabpfn.data.scm.components import bind_axes  # needs numpy

        for key, (least, most) in LIMITS.items():
            if getattr(self, key) is not None:
                check_range(f"prior.{key}", getattr(self, key), least, most)
        if (self.context_rows[1] + self.query_rows[1]) * self.features[1] > MAX_CELLS:
            raise UserError(
                f"a task may hold {MAX_CELLS:,} cells: lower prior.features or prior.context_rows."
            )
        for key in LOG_UNIFORM:
            low, high = getattr(self, key)
            if low == 0 < high:
                raise UserError(f"prior.{key} is drawn log-uniformly: start its range above 0.")
        for key in CHANCES:
            check_number(f"prior.{key}", getattr(self, key), most=1)
        bind_axes(self)

    def drawn(self, axis: str) -> set[str]:
        """The components of an axis that a task can have."""
        return {name for name, entry in getattr(self, axis).items() if entry["weight"] > 0}

    def only(self, axis: str, *names: str) -> Self:
        """A copy with just these components on an axis, as `prior/AXIS=[NAMES]` gives.

        Components that this prior already has keep their settings.
        """
        from mini_tabpfn.data.scm.components import check_names

        check_names(axis, names)
        entries: Axis = {}
        for name in names:
            if name in self.drawn(axis):
                entries[name] = getattr(self, axis)[name]
            else:
                entries |= safe_load((CONFIGS / "prior" / axis / f"{name}.yaml").read_text())
        changes: dict[str, Any] = {axis: entries}
        return replace(self, **changes)


def check_prior_version(version: int, source: object) -> None:
    """The settings of a run mean other tasks under another version of the prior."""
    if version != PRIOR_VERSION:
        raise UserError(f"{source} was trained on another version of the prior; train it again")


def _within(value: object, least: float, most: float) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and least <= value <= most


def check_number(key: str, value: object, most: float) -> None:
    if not _within(value, 0, most):
        raise UserError(f"{key}={value} is out of range: give a number from 0 to {most:,}.")


def check_range(key: str, value: Any, least: float, most: float) -> None:
    match value:
        case [low, high] if _within(low, least, most) and _within(high, low, most):
            return
    raise UserError(
        f"{key}={value} is a bad range: give [low,high] with {least} <= low <= high <= {most:,}."
    )
