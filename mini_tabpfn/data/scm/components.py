"""From the names in a config to the functions in `axes/` or a user's, with their settings."""

from collections.abc import Callable
from functools import partial
from inspect import getfullargspec, isfunction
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
from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES
from mini_tabpfn.data.scm.config import PriorConfig, Range, check_settings, settings_of
from mini_tabpfn.data.scm.draw import WeightedComponents
from mini_tabpfn.errors import UserError
from mini_tabpfn.user_code import TARGET, check_call, resolve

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


def bind_axes(config: PriorConfig) -> dict[str, WeightedComponents]:
    """Return, for each axis, the components whose weight is above 0, ready to be called."""
    return {axis: _bind_axis(config, axis) for axis in COMPONENT_NAMES}


def _bind_axis(config: PriorConfig, axis: str) -> WeightedComponents:
    entries, drawn, built_in = getattr(config, axis), config.drawn(axis), COMPONENT_NAMES[axis]
    # In the stated order, so that neither a config's order nor a module's changes the tasks.
    names = [name for name in built_in if name in drawn] + sorted(drawn - set(built_in))
    components = {name: _bind(axis, name, entries[name]) for name in names}
    return WeightedComponents(components, names, [entries[name]["weight"] for name in names])


def _bind(axis: str, name: str, entry: dict[str, Any]) -> Callable[..., Any]:
    settings = settings_of(axis, entry)
    if TARGET in entry:
        if not isfunction(function := resolve(entry[TARGET])):
            raise UserError(f"{entry[TARGET]} is not a function; name one in prior.{axis}.{name}")
        model = getattr(MODULES[axis], COMPONENT_NAMES[axis][0])  # all of an axis are called alike
        check_call(entry[TARGET], function, getfullargspec(model).args, settings)
    else:
        function = getattr(MODULES[axis], name)
        # The config was checked against the component's YAML file, which may itself be wrong.
        signature = getfullargspec(function)
        is_range = {key: signature.annotations.get(key) == Range for key in signature.kwonlyargs}
        check_settings(f"prior.{axis}.{name}", settings, is_range)
    return partial(function, **settings)
