"""The command line run in this process, and one tiny training run that all tests share."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from user_package import forget_package, save_files

from mini_tabpfn import user_code
from mini_tabpfn.cli.main import main


@dataclass
class Result:
    status: int
    out: str
    err: str
    folders: list[Path]  # the run folders that the command made, oldest first

    @property
    def folder(self):
        assert self.status == 0, self.err
        (folder,) = self.folders
        return folder

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())


class Mtp:
    """`mtp("train", "train.steps=2")`, with `runs_dir` in a temporary folder."""

    def __init__(self, runs_dir):
        self.runs_dir = runs_dir

    def __call__(self, command, *words):
        before = set(self.runs_dir.glob("[!.]*"))
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main([command, f"runs_dir={self.runs_dir}", *map(str, words)])
        folders = sorted(set(self.runs_dir.glob("[!.]*")) - before)
        return Result(status, out.getvalue(), err.getvalue(), folders)

    def refuses(self, command, *words):
        """Check the answer to a user's mistake, and return its one line."""
        result = self(command, *words)
        assert (result.status, result.folders) == (2, []), result
        (line,) = result.err.splitlines()
        return line


@pytest.fixture
def mtp(tmp_path):
    return Mtp(tmp_path / "runs")


@pytest.fixture
def forgetting_imports(monkeypatch):
    """A test's own package `my_lab`, and the imports that it allows, do not outlive it."""
    monkeypatch.setattr(user_code, "_allowed", [])
    yield
    forget_package()


@pytest.fixture
def lab(tmp_path, monkeypatch, forgetting_imports):
    """A working directory outside the checkout. The package of docs/extending.md is importable."""
    save_files("docs/extending.md", tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "site/my_lab"


@pytest.fixture(scope="session")
def session_mtp(tmp_path_factory):
    """Makes an `mtp` with its own `runs_dir`, for fixtures that outlive one test."""
    return lambda: Mtp(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="session")
def trained_run(session_mtp):
    """The folder of a finished run of a few steps on `linear_chain`. Do not write into it."""
    return session_mtp()("train", "experiment=debug").folder
