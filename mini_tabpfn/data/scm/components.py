"""From the names in a config to the functions in `axes/`, with their settings filled in."""

from functools import partial
from inspect import getfullargspec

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
    entries, components = getattr(config, axis), {}
    # In the stated order, so that neither a config's order nor a module's changes the tasks.
    names = sorted(config.drawn(axis), key=COMPONENT_NAMES[axis].index)
    for name in names:
        function, settings = getattr(MODULES[axis], name), settings_of(axis, entries[name])
        # The config was checked against the component's YAML file, which may itself be wrong.
        signature = getfullargspec(function)
        is_range = {key: signature.annotations.get(key) == Range for key in signature.kwonlyargs}
        check_settings(f"prior.{axis}.{name}", settings, is_range)
        components[name] = partial(function, **settings)
    return WeightedComponents(components, names, [entries[name]["weight"] for name in names])
