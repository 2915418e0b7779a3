"""Run the shipped experiments, and renew their tables and plots in docs/experiments.md.

python scripts/experiments.py                          all five
python scripts/experiments.py bayes transfer           these two
python scripts/experiments.py train.steps=5 n_tasks=8  a trial, with other settings
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.run_folders.folder import list_runs
from mini_tabpfn.run_folders.selection import latest_sweep

ROOT = Path(__file__).parents[1]
MTP = [sys.executable, "-m", "mini_tabpfn"]


@dataclass(frozen=True)
class Experiment:
    """The command that follows the training sweep, and what the docs show of its report."""

    command: str
    plot: str
    tables: list[str] = field(default_factory=list)  # how their titles start


EXPERIMENTS = {
    "fixed_pool": Experiment(
        "eval-heldout run=sweep checkpoint=last", "pool", ["New rows", "Unseen tasks:"]
    ),
    "transfer": Experiment("eval-heldout run=sweep", "transfer", ["Transfer matrix"]),
    "one_axis": Experiment("eval-ood run=sweep ood=axes", "axes"),
    "generalisation": Experiment("report", "training"),
    "bayes": Experiment(
        "eval-ood run=sweep ood=context_rows n_tasks=256 baselines=linear",
        "excess_context_rows",
        ["Excess loss"],
    ),
}


def child_cpu_seconds() -> float:
    """Return the CPU time of all the commands that have ended so far."""
    times = os.times()
    return times.children_user + times.children_system


def run_experiment(name: str, settings: list[str], runs_dir: Path, docs: Path) -> None:
    """Train and score one experiment, and replace its marked block in experiments.md."""
    experiment, started = EXPERIMENTS[name], child_cpu_seconds()
    for_scoring = [word for word in settings if word.startswith(("n_tasks=", "baselines="))]
    for_training = [word for word in settings if word not in for_scoring]
    for command in (
        ["train", "-m", f"experiment={name}", *for_training],
        [*experiment.command.split(), *for_scoring],
    ):
        if status := subprocess.call([*MTP, *command, f"runs_dir={runs_dir}"]):
            raise SystemExit(status)

    scored = list_runs(runs_dir)[-1].path
    report = (scored / "report.md").read_text(encoding="utf-8")
    blocks = [
        f"{title}\n\n{table}"
        for title, table in re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", report, re.MULTILINE)
        if title.startswith(tuple(experiment.tables))
    ]
    folders = [scored, *(run.path for run in latest_sweep(runs_dir))]
    plots = [plot for folder in folders for plot in folder.glob(f"{experiment.plot}.png")]
    (docs / "images").mkdir(exist_ok=True)
    for number, plot in enumerate(plots, 1):
        image = f"images/{name}{f'_{number}' if len(plots) > 1 else ''}.png"
        shutil.copyfile(plot, docs / image)
        blocks.append(f"![{name}]({image})\n")
    blocks.append(f"Both commands took {(child_cpu_seconds() - started) / 60:.1f} core-minutes.\n")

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
