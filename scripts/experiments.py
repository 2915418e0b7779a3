"""Run the shipped experiments, and renew their tables and plots in docs/experiments.md.

python scripts/experiments.py                          all of them
python scripts/experiments.py bayes transfer           these two
python scripts/experiments.py train.steps=5 n_tasks=8  a trial, with other settings
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from mini_tabpfn.run_folders.folder import list_runs

ROOT = Path(__file__).parents[1]
MTP = [sys.executable, "-m", "mini_tabpfn"]


@dataclass(frozen=True)
class Scoring:
    """A command that scores the training sweep, and what the docs show of its report."""

    command: str
    tables: tuple[str, ...] = ()  # how their titles start
    figure: str | None = None


CLASSROOM_SHIFTS = "nonlinear_chain,linear_sparse_dag,heteroskedastic_regression"
EXPERIMENTS = {
    "reference": [
        Scoring("eval-heldout run=sweep n_tasks=256", ("Classification", "Regression", "Loss ag")),
        Scoring(
            f"eval-ood run=sweep n_tasks=256 baselines=[mean,linear,mlp] ood=[{CLASSROOM_SHIFTS}]",
            ("Loss on each shift",),
            "gaps",
        ),
    ],
    "fixed_pool": [
        Scoring(
            "eval-heldout run=sweep checkpoint=last n_tasks=256",
            ("New rows", "Unseen tasks:"),
            "pool",
        )
    ],
    "transfer": [Scoring("eval-heldout run=sweep", ("Transfer matrix",), "transfer")],
    "one_axis": [
        Scoring("eval-ood run=sweep ood=axes n_tasks=64 baselines=[mean,linear,mlp]", figure="axes")
    ],
    "generalisation": [Scoring("report", figure="training")],
    "bayes": [
        Scoring(
            "eval-ood run=sweep ood=context_rows n_tasks=128 baselines=linear",
            ("Excess loss",),
            "excess_context_rows",
        )
    ],
}
SEEDS = {"reference": "-m seed.run=0,1,2"}  # the other files hold their sweeps


def training_command(name: str) -> str:
    """Return the words after `mtp` that train an experiment's runs."""
    return f"train experiment={name} {SEEDS.get(name, '')}".strip()


def child_cpu_seconds() -> float:
    """Return the CPU time of all the commands that have ended so far."""
    times = os.times()
    return times.children_user + times.children_system


def mtp(command: str, settings: list[str], runs_dir: Path) -> None:
    """Run a command, with these settings in place of its own for the same keys."""
    keys = {word.partition("=")[0] for word in settings}
    words = [word for word in command.split() if word.partition("=")[0] not in keys]
    if status := subprocess.call([*MTP, *words, *settings, f"runs_dir={runs_dir}"]):
        raise SystemExit(status)


def excerpts(name: str, scoring: Scoring, folder: Path, docs: Path) -> list[str]:
    """Return the chosen tables and the figure of a report as Markdown, and copy the figure."""
    report = (folder / "report.md").read_text(encoding="utf-8")
    blocks = [
        f"{title}\n\n{table}"
        for title, table in re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", report, re.MULTILINE)
        if title.startswith(scoring.tables)
    ]
    if scoring.figure:
        (docs / "images").mkdir(exist_ok=True)
        shutil.copyfile(folder / f"{scoring.figure}.png", docs / f"images/{name}.png")
        blocks.append(f"![The figure of experiment={name}](images/{name}.png)\n")
    return blocks


def run_experiment(name: str, settings: list[str], runs_dir: Path, docs: Path) -> None:
    """Train and score one experiment, and replace its marked block in experiments.md."""
    started, blocks = child_cpu_seconds(), []
    for_scoring = [word for word in settings if word.startswith(("n_tasks=", "baselines="))]
    mtp(training_command(name), [word for word in settings if word not in for_scoring], runs_dir)
    for scoring in EXPERIMENTS[name]:
        mtp(scoring.command, for_scoring, runs_dir)
        blocks += excerpts(name, scoring, list_runs(runs_dir)[-1].path, docs)
    blocks.append(f"These commands took {(child_cpu_seconds() - started) / 60:.1f} core-minutes.\n")

    page = docs / "experiments.md"
    before, rest = page.read_text(encoding="utf-8").split(start := f"<!-- {name} -->\n")
    after = rest[rest.index("<!-- end -->") :]
    page.write_text(before + start + "\n".join(blocks) + after, encoding="utf-8")


def main() -> None:
    """Run the experiments named on the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", help="names of experiments, and key=value settings")
    parser.add_argument("--runs-dir", type=Path, default=ROOT / "runs")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="has experiments.md")
    arguments = parser.parse_intermixed_args()
    settings = [word for word in arguments.words if "=" in word]
    names = [word for word in arguments.words if word not in settings] or list(EXPERIMENTS)
    if unknown := set(names) - set(EXPERIMENTS):
        parser.error(f"no experiment {min(unknown)}; choose from {', '.join(EXPERIMENTS)}")
    for name in names:
        run_experiment(name, settings, arguments.runs_dir, arguments.docs)


if __name__ == "__main__":
    main()
