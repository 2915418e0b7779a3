"""The code in README.md and docs/ works.

A page's blocks run in order, in a temporary folder that holds docs/examples:

- Python blocks share one namespace.
- In a shell block, each `mtp` command composes and checks its config, as with `--cfg`. It runs for
  real if the page's Python names its `runs_dir`. Other programs are not started.
- A block on the line after `<!-- fragment -->` is only a piece of some file, and is left out.
- A block on the line after `<!-- file: PATH -->` is saved there first, and can be imported.
"""

import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from user_package import save_files

from mini_tabpfn.cli.main import main

ROOT = Path(__file__).parents[1]
SWEEP_FLAGS = {"-m", "--multirun", "--finish"}


def code_blocks(page):
    """The language and code of each block. Python is padded so that errors give the page's line."""
    text = (ROOT / page).read_text(encoding="utf-8")
    lines = ["", *text.splitlines()]
    for token in MarkdownIt().parse(text):
        if token.type == "fence" and not lines[token.map[0]].startswith("<!-- f"):
            if token.info == "python":
                yield "python", "\n" * (token.map[0] + 1) + token.content
            elif token.info in ("sh", "bash"):
                yield "shell", token.content


def mtp_commands(code):
    """The arguments of each `mtp` line, as the shell expands them after the block's assignments."""
    assignments = []
    for line in code.replace("\\\n", " ").splitlines():
        if re.fullmatch(r"\w+=\S+", line):
            assignments.append(line)
        elif line.startswith("mtp "):
            script = "\n".join(["mtp() { printf '%s\\n' \"$@\"; }", *assignments, line])
            yield subprocess.check_output(["sh", "-c", script], text=True).splitlines()


def jobs_of(arguments):
    """A command itself, or each job of a sweep: `-m a=1,2` gives `a=1` and `a=2`."""
    if SWEEP_FLAGS.isdisjoint(arguments) or "hydra/sweeper=optuna" in arguments:
        return [arguments]
    choices = []
    for word in arguments:
        key, equals, values = word.partition("=")
        if word not in SWEEP_FLAGS:
            outside_brackets = r",(?![^\[]*\])"
            choices.append([key + equals + value for value in re.split(outside_brackets, values)])
    return itertools.product(*choices)


PAGES = ["README.md", *sorted(f"docs/{file.name}" for file in ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if any(code_blocks(page))])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, forgetting_imports):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    save_files(page, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    blocks, namespace = list(code_blocks(page)), {"__name__": "__main__"}
    python = "".join(code for language, code in blocks if language == "python")
    for language, code in blocks:
        if language == "python":
            exec(compile(code, ROOT / page, "exec"), namespace)
            continue
        for arguments in mtp_commands(code):
            runs_dir = dict(word.partition("=")[::2] for word in arguments).get("runs_dir")
            if runs_dir and runs_dir in python:
                assert main(arguments) == 0, arguments
            else:
                for job in jobs_of(arguments):
                    assert main([*job, "--cfg"]) == 0, job
