"""From the names in a config to functions: a component is a public function of its axis's module.

Its keyword-only parameters are the settings in its YAML file. So there is no list to maintain.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any

from mini_tabpfn.data.scm.axes import (
    columns,
    combiners,
    defects,
    functions,
    graphs,
    links,
    noise,
    roots,
    shifts,
    targets,
)
from mini_tabpfn.data.scm.config import LIMITS, PriorConfig, Range, check_number, check_range
from mini_tabpfn.data.scm.draw import WeightedComponents
from mini_tabpfn.errors import UserError

MODULES = {
    "graph": graphs,
    "root": roots,
    "function": functions,
    "combiner": combiners,
    "noise": noise,
    "link": links,
    "target": targets,
    "shift": shifts,
    "columns": columns,
    "defect": defects,
}
FREELY_COMBINED = ("columns", "defect")
MAX_SETTING = 1_000


def available(axis: str) -> dict[str, Callable[..., Any]]:
    """The components of an axis, in the order of their module."""
    module = MODULES[axis]
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    }


def check_names(axis: str, names: Iterable[str]) -> None:
    if axis not in MODULES:
        raise UserError(f"the prior has no axis {axis!r}: choose from {', '.join(MODULES)}.")
    known = available(axis)
    for name in set(names) - known.keys():
        raise UserError(f"prior/{axis} has no component {name!r}: choose from {', '.join(known)}.")


def bind_axes(config: PriorConfig) -> dict[str, WeightedComponents]:
    """Check every axis of the config, and bind each component to its settings."""
    return {axis: _bind_axis(axis, getattr(config, axis)) for axis in MODULES}


def _bind_axis(axis: str, entries: dict[str, dict[str, Any]]) -> WeightedComponents:
    check_names(axis, entries)
    known = available(axis)
    components, weights = {}, []
    for name in filter(entries.__contains__, known):  # the config's order must not change tasks
        key, settings = f"prior.{axis}.{name}", dict(entries[name])
        weight = settings.pop("weight", None)
        check_number(f"{key}.weight", weight, 1 if axis in FREELY_COMBINED else MAX_SETTING)
        if axis == "target":
            _check_kind(key, settings.pop("kind", None), settings.pop("classes", None))
        _check_settings(key, known[name], settings)
        if weight > 0:
            components[name] = partial(known[name], **settings)
            weights.append(weight)
    if not weights and axis not in FREELY_COMBINED:
        raise UserError(f"prior/{axis} is empty: give one of its components a weight above 0.")
    sums = list(accumulate(weights))
    return WeightedComponents(
        components, list(components), weights, [part / sums[-1] for part in sums]
    )


def _check_kind(key: str, kind: object, classes: object) -> None:
    if kind not in ("binary", "multiclass", "regression"):
        raise UserError(f"{key}.kind={kind} is unknown: use binary, multiclass or regression.")
    if classes is not None:
        check_range(f"{key}.classes", classes, *LIMITS["classes"])


def _check_settings(key: str, component: Callable[..., Any], settings: dict[str, Any]) -> None:
    parameters = inspect.signature(component).parameters.values()
    expected = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    for name in settings.keys() ^ expected.keys():
        fault = "missing" if name in expected else "unknown"
        raise UserError(f"{key}.{name} is {fault}: set {', '.join(['weight', *expected])}.")
    for name, value in settings.items():
        if expected[name] == Range:
            check_range(f"{key}.{name}", value, 0, MAX_SETTING)
        else:
            check_number(f"{key}.{name}", value, MAX_SETTING)
