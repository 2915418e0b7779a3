"""The settings of a prior: ranges of plain numbers, and axes that mix named components.

An axis maps a component's name to its `weight` and its own settings, as in
`{"mlp": {"weight": 0.5, "units": [8, 8], "gain": [1, 2]}}`. configs/prior holds the values;
the few defaults here switch a part off. This module imports neither numpy nor torch, so the command
line can show its help, and check every job of a sweep, before it loads them.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from yaml import safe_load

from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES, FREELY_COMBINED
from mini_tabpfn.errors import UserError
from mini_tabpfn.paths import CONFIGS
from mini_tabpfn.user_code import TARGET, check_path

PRIOR_VERSION = 2  # raised whenever the same config and seeds would give other tasks

Range = list[float]  # [low, high], both included
Axis = dict[str, dict[str, Any]]

# Upper bounds that refuse a typing mistake before it exhausts the memory.
MAX_SETTING = 1_000
MAX_FEATURES, MAX_ROWS, MAX_CLASSES, MAX_CELLS = 2_000, 100_000, 200, 20_000_000
LIMITS = {  # the lowest and the highest end of each range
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
PROBABILITIES = (
    "small_share",
    "wide_share",
    "linear_edges",
    "label_flips_chance",
    "missing_chance",
    "informative_missing",
)


@dataclass
class PriorConfig:
    """All that decides a prior's tasks, apart from the seeds. A bad value raises `UserError`."""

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
    small_share: float  # share of tasks that keep to the small, cheap end of those three ranges
    classes: list[int]  # of a multiclass task
    nodes: list[int] | None  # vector-valued nodes; None gives every column a node of its own
    hidden: Range  # unobserved values of the graph, per column
    relevant: Range  # share of the columns that the target reads; above 1 means all
    linear_edges: float  # chance that a feature node is linear, whatever `function` says
    node_noise: Range  # standard deviation of a feature node's noise; its signal's is 1
    noise_scale: Range  # the same for the target
    label_flips: Range  # share of class labels replaced by another class
    label_flips_chance: float  # share of tasks that have flips
    missing: Range  # share of cells that are missing
    missing_chance: float  # share of tasks that have missing cells
    informative_missing: float  # share of those where it depends on the cell or the target

    # These combine freely: a weight is the chance that a task has the component.
    columns: Axis = field(default_factory=dict)
    defect: Axis = field(default_factory=dict)

    wide_share: float = 0.0  # share of tasks that trade context rows for `wide_features` columns
    wide_features: list[int] = field(default_factory=lambda: [100, 400])
    group_size: int = 4  # consecutive tasks that share a size and a kind of target

    def __post_init__(self) -> None:
        for key, limits in LIMITS.items():
            if getattr(self, key) is not None:
                check_range(f"prior.{key}", getattr(self, key), *limits)
        if (self.context_rows[1] + self.query_rows[1]) * self.features[1] > MAX_CELLS:
            remedy = "lower prior.features or prior.context_rows"
            raise UserError(f"a task may hold {MAX_CELLS:,} cells: {remedy}.")
        check_range("prior.wide_features", self.wide_features, *LIMITS["features"])
        if self.group_size < 1:
            raise UserError(f"prior.group_size={self.group_size} is out of range: give 1 or more.")
        widest = self.wide_features[1]
        wide_cells = (self.max_wide_context(widest) + self.query_rows[1]) * widest
        if self.wide_share and wide_cells > MAX_CELLS:
            raise UserError(f"a task may hold {MAX_CELLS:,} cells: lower prior.wide_features.")
        for key in LOG_UNIFORM:
            low, high = getattr(self, key)
            if low == 0 < high:
                raise UserError(f"prior.{key} is drawn log-uniformly: start its range above 0.")
        for key in PROBABILITIES:
            check_number(f"prior.{key}", getattr(self, key), maximum=1)
        for axis in COMPONENT_NAMES:
            for name, entry in getattr(self, axis).items():
                _check_entry(axis, name, entry)
            if not self.drawn(axis) and axis not in FREELY_COMBINED:
                raise UserError(f"prior/{axis} is empty: give a component a weight above 0.")

    def max_wide_context(self, n_features: int) -> int:
        """Return the most context rows of a wide task with this many columns.

        Its context holds no more cells than the largest ordinary one, as far as `context_rows`
        allows.
        """
        fewest, most = self.context_rows
        return max(fewest, min(most, most * self.features[1] // n_features))

    def drawn(self, axis: str) -> set[str]:
        """Return the names of an axis's components whose weight is above 0."""
        return {name for name, entry in getattr(self, axis).items() if entry["weight"] > 0}

    def only(self, axis: str, *names: str) -> Self:
        """Return a copy with just these components on an axis, as `prior/AXIS=[NAMES]` gives.

        Components that this prior already has keep their settings. Others take their YAML file's.
        """
        if axis not in COMPONENT_NAMES:
            raise UserError(f"no prior axis is {axis!r}: choose from {', '.join(COMPONENT_NAMES)}.")
        own, drawn = getattr(self, axis), self.drawn(axis)
        entries = {name: own[name] if name in drawn else _yaml_entry(axis, name) for name in names}
        changes: dict[str, Any] = {axis: deepcopy(entries)}
        return replace(self, **changes)


def check_prior_version(version: int, source: object) -> None:
    """Refuse a run from a newer version of the prior, whose tasks this code cannot draw."""
    if version > PRIOR_VERSION:
        raise UserError(
            f"{source} was trained on a newer version of the prior; upgrade mini-tabpfn"
        )


def earlier_prior_note(version: int) -> str | None:
    """Return what to tell the user about a run of this version, if it is an earlier one."""
    if version >= PRIOR_VERSION:
        return None
    return (
        f"trained on version {version} of the prior, and now gets tasks of version {PRIOR_VERSION}"
    )


def settings_of(axis: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a component's entry that its function takes as keyword arguments."""
    for_sampler = ("weight", "kind", "classes") if axis == "target" else ("weight",)
    return {key: value for key, value in entry.items() if key not in (*for_sampler, TARGET)}


@cache
def _yaml_entry(axis: str, name: str) -> dict[str, Any]:
    """Read a component's default weight and settings from its file."""
    if name not in (known := COMPONENT_NAMES[axis]):
        raise UserError(f"prior/{axis} has no component {name!r}: choose from {', '.join(known)}.")
    return safe_load((CONFIGS / "prior" / axis / f"{name}.yaml").read_text())[name]


def _check_entry(axis: str, name: str, entry: dict[str, Any]) -> None:
    """Check one component of a config. Its YAML file shows which settings it has."""
    key = f"prior.{axis}.{name}"
    defaults = {} if TARGET in entry else settings_of(axis, _yaml_entry(axis, name))
    max_weight = 1 if axis in FREELY_COMBINED else MAX_SETTING
    check_number(f"{key}.weight", entry.get("weight"), max_weight)
    if axis == "target":
        if (kind := entry.get("kind")) not in ("binary", "multiclass", "regression"):
            raise UserError(f"{key}.kind={kind} is unknown: use binary, multiclass or regression.")
        if "classes" in entry:
            check_range(f"{key}.classes", entry["classes"], *LIMITS["classes"])
    if TARGET in entry:  # a user's function, whose signature is checked once it is imported
        check_path(f"{key}.{TARGET}", entry[TARGET], min_parts=2)
        if name in COMPONENT_NAMES[axis]:
            raise UserError(f"{key} is a built-in component: give yours another name.")
    else:
        is_range = {setting: isinstance(value, list) for setting, value in defaults.items()}
        check_settings(key, settings_of(axis, entry), is_range)


def check_settings(key: str, settings: dict[str, Any], is_range: dict[str, bool]) -> None:
    """Require exactly the settings that `is_range` names, each a range or a number as it says."""
    for name in settings.keys() ^ is_range.keys():
        fault = "missing" if name in is_range else "unknown"
        raise UserError(f"{key}.{name} is {fault}: set {', '.join(['weight', *is_range])}.")
    for name, value in settings.items():
        if is_range[name]:
            check_range(f"{key}.{name}", value, 0, MAX_SETTING)
        else:
            check_number(f"{key}.{name}", value, MAX_SETTING)


def _within(value: object, minimum: float, maximum: float) -> bool:
    return isinstance(value, int | float) and minimum <= value <= maximum  # NaN is never within


def check_number(key: str, value: object, maximum: float) -> None:
    """Require a number from 0 to `maximum`."""
    if not _within(value, 0, maximum):
        raise UserError(f"{key}={value} is out of range: give a number from 0 to {maximum:,}.")


def check_range(key: str, value: Any, minimum: float, maximum: float) -> None:
    """Require `[low, high]` with minimum <= low <= high <= maximum."""
    match value:
        case [low, high] if _within(low, minimum, maximum) and _within(high, low, maximum):
            return
    rule = f"{minimum} <= low <= high <= {maximum:,}"
    raise UserError(f"{key}={value} is a bad range: give [low,high] with {rule}.")
