"""docs/api.md names every public function and method, with its real parameters."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import mini_tabpfn

PAGE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### `(\S+)`\n(.*?)(?=^#|\Z)", PAGE, re.MULTILINE | re.DOTALL))
ESTIMATORS = [name for name in mini_tabpfn.__all__ if name[0].isupper()]


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def public_methods(cls):
    """Those that this package defines. scikit-learn and torch document their own."""
    return {
        name: method
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("mini_tabpfn")
    }


def test_every_top_level_name_has_a_section():
    assert {f"mini_tabpfn.{name}" for name in mini_tabpfn.__all__} <= SECTIONS.keys()


@pytest.mark.parametrize("path", SECTIONS)
def test_a_section_gives_the_real_signatures(path):
    subject = pkgutil.resolve_name(path)
    calls = re.findall(r"`(\w+)\((.*?)\)`", SECTIONS[path])
    shown = {name: re.findall(r"(?:^|, )(\w+)", arguments) for name, arguments in calls}
    functions = public_methods(subject) if inspect.isclass(subject) else {}
    if subject.__name__ in shown or not functions:
        functions[subject.__name__] = subject
    real = {name: parameters(function) for name, function in functions.items()}
    assert {name: shown.get(name) for name in real} == real
    assert not inspect.isclass(subject) or shown.keys() == real.keys()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimators_docstrings_describe_every_parameter(name):
    cls = getattr(mini_tabpfn, name)
    for function in (cls, *public_methods(cls).values()):
        described = re.findall(r"^(\w+) : ", inspect.getdoc(function), re.MULTILINE)
        assert set(parameters(function)) <= set(described), function
