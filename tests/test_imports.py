"""The rules about imports that the import-linter contracts in pyproject.toml cannot state."""

import ast
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def imported_names(folder):
    """Every dotted name that the folder's files import: `from a import b` gives `a.b`."""
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)


def declared(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in EXTRAS[extra]]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def test_no_file_is_in_an_import_cycle():
    """Unlike the contracts, this also sees a cycle through a package's `__init__.py`."""
    graph = grimp.build_graph("mini_tabpfn", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_no_script_imports_the_command_line():
    assert [name for name in imported_names("scripts") if name.startswith("mini_tabpfn.cli")] == []


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("mini_tabpfn", ["explain", "hdf5"]),
        ("scripts", ["benchmark"]),
        ("tests", ["dev", "hdf5", "tensorboard"]),
    ],
)
def test_every_imported_package_is_declared(folder, extras):
    own = {"mini_tabpfn", *(file.stem for file in (ROOT / folder).glob("*.py"))}
    modules = {name.split(".")[0] for name in imported_names(folder)}
    providers = packages_distributions()
    needed = {
        canonicalize_name(providers.get(module, [module])[0])
        for module in modules - own - sys.stdlib_module_names
    }
    assert needed - declared(*extras) == set()


def test_every_installed_requirement_is_pinned():
    lines = (ROOT / "scripts/constraints.txt").read_text().splitlines()
    pinned = {canonicalize_name(line.partition("==")[0]) for line in lines}
    assert declared(
        "dev", "explain", "hdf5", "joblib", "optuna", "slurm", "tensorboard"
    ) - pinned == {"mini-tabpfn"}
