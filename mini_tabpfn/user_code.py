"""A user's classes and functions: how a config names them, and when they may be imported.

A config names one by its dotted path, under Hydra's key `_target_`. A checkpoint stores that path
too, but a checkpoint may come from anyone, and importing a module runs it. So a path is resolved
only if the user has allowed it: by `imports=`, by a config of their own, by `allow_imports`, or by
installing a package with an entry point in the group `mini_tabpfn.plugins`.

This file is free of torch, so that the command line can use it at once.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from mini_tabpfn.errors import UserError

TARGET = "_target_"
PLUGINS = "mini_tabpfn.plugins"

_allowed: list[str] = []


class UserConfig(dict[str, Any]):
    """A `model` or `prior` section that names a user's class.

    Every key but `_target_` and `name` is an argument of that class.
    """

    def __init__(self, section: Any = (), /, **keys: Any) -> None:
        section = dict(section, **keys)
        check_path(TARGET, section[TARGET], min_parts=2)
        super().__init__({"name": section[TARGET].rpartition(".")[2]} | section)

    @property
    def name(self) -> str:
        """Its name in reports, by default that of the class."""
        return str(self["name"])

    @property
    def target(self) -> str:
        """The dotted path of the class."""
        return self[TARGET]

    def instantiate(self, cls: type, *arguments: object) -> Any:
        """Call the class with the positional `arguments` and the section's settings."""
        settings = {key: value for key, value in self.items() if key not in ("name", TARGET)}
        check_call(self.target, cls, arguments, settings)
        return cls(*arguments, **deepcopy(settings))


def allow_imports(*names: str) -> None:
    """Let checkpoints and saved models use your own classes, for the rest of this process.

    Parameters
    ----------
    *names : str
        Packages or modules that you trust, such as "my_lab". Each covers all that is inside it.
    """
    for name in names:
        check_path("imports", name)
    _allowed.extend(names)


@contextmanager
def allowing(names: Iterable[str]) -> Iterator[None]:
    """Allow these imports for the length of the block."""
    allow_imports(*(names := list(names)))
    try:
        yield
    finally:
        for name in names:
            _allowed.remove(name)


def plugin_modules() -> list[str]:
    """Return the modules that installed packages name in their entry points, unimported."""
    return sorted({point.module for point in entry_points(group=PLUGINS)})


def targets_in(tree: object) -> Iterator[str]:
    """Yield every `_target_` of nested settings."""
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from [value] if key == TARGET else targets_in(value)


def resolve(target: str) -> Any:
    """Import and return what a dotted path names, if the user has allowed it."""
    check_path(TARGET, target, min_parts=2)
    allowed = [*_allowed, *plugin_modules()]
    _require_allowed(target, allowed)
    module_name, _, name = target.rpartition(".")
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise UserError(
            f"cannot import {target} ({error}); install what is missing, as with "
            "`pip install -e .`, or add its folder to PYTHONPATH"
        ) from error
    if not hasattr(module, name):
        remedy = "check the name, or put it back there"
        if module_name == "__main__":
            remedy = "it was defined in a notebook or a script, so define it again first"
        raise UserError(f"{module_name} has no {name}; {remedy}")
    found = getattr(module, name)
    if target not in allowed:  # a module also holds what it imported, which nobody has allowed
        _require_allowed(f"{getattr(found, '__module__', 'builtins')}.{name}", allowed)
    return found


def check_path(key: str, path: object, min_parts: int = 1) -> None:
    """Require a dotted name of Python's."""
    parts = path.split(".") if isinstance(path, str) else []
    if len(parts) < min_parts or not all(part.isidentifier() for part in parts):
        example = "my_lab.models.MyModel" if min_parts > 1 else "my_lab"
        raise UserError(f"{key} is {path!r}; give a dotted name, such as {example}")


def check_call(
    target: str, function: Callable[..., Any], arguments: Iterable[object], settings: dict[str, Any]
) -> None:
    """Refuse settings that a user's class or function does not take, or that leave one out."""
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **settings)
    except TypeError as error:
        raise UserError(
            f"{target}({', '.join(signature.parameters)}) does not fit its config: {error}; "
            "change the one or the other"
        ) from None


def _require_allowed(target: str, allowed: Iterable[str]) -> None:
    if not any(f"{target}.".startswith(f"{name}.") for name in allowed):
        package = target.partition(".")[0]
        raise UserError(
            f"this needs {target}, and a stored file never imports code by itself; if you trust "
            f"{package}, add imports={package} to the command, or in Python call "
            f'mini_tabpfn.allow_imports("{package}")'
        )
