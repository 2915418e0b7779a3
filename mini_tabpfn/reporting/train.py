"""The report of `mtp train`, from its manifest and metrics alone, and warnings about such runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mini_tabpfn.reporting.curves import add_run_curves
from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report, escape
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.training.outcome import describe_tasks, training_warnings

NOTES = [
    "Loss is the negative log-likelihood of the query targets; lower is better.",
    "Train is the mean since the point before, so it trails the others while they fall.",
    "Held-out is the validation tasks: fixed, from the run's own prior, never trained on.",
    "Pool, with train.monitor_pool=N, is new rows of the first N training tasks.",
    "OOD is a few fixed tasks from shifted priors. They may be harder or easier in "
    "themselves, so read the trend; mtp eval-ood scores each shift beside baselines.",
    CAUSAL_NOTE,
]


def write_training_report(folder: Path) -> None:
    """Write report.md, with the run's curves and a table of its validations."""
    run = Run.read(folder)
    manifest = run.manifest
    history = pd.read_csv(folder / "metrics.csv").dropna(axis="columns", how="all")
    model, prior = manifest["config"]["model"], manifest["config"]["prior"]
    report = Report(folder, f"Training {model['name']} on {prior['name']}")
    for warning in training_warnings(run):
        report.text(warning)
    report.text(
        f"{manifest['n_weights']:,} weights took {manifest['step']:,} steps in "
        f"{manifest['training_seconds']:.0f} seconds. {manifest['skipped_steps']} steps were "
        f"skipped as not finite. {describe_tasks(manifest)} best.pt is from step "
        f"{manifest['best_step']:,}, which has the lowest held-out loss."
    )
    if init := manifest.get("init"):
        report.text(f"It started from the weights of {init['run']}, step {init['step']:,}.")
    if tables := manifest.get("real_tables"):
        report.text(f"These weights were trained or validated on real tables: {', '.join(tables)}.")
    if earlier := manifest.get("earlier_prior"):
        report.text(
            f"Up to step {earlier['until_step']:,} it was trained on version {earlier['version']} "
            f"of the prior, and then on version {manifest['prior_version']}. Losses up to that "
            "step are of other tasks; best.pt was chosen on the later version's alone."
        )
    add_run_curves(report, history.set_index("step"))
    report.bullets(NOTES)
    report.table(history)
    report.save()


def add_run_warnings(folder: Path, warnings: Sequence[str]) -> None:
    """Print the warnings about the runs that a command scored, and open its report with them."""
    for warning in warnings:
        say(warning)
    file = folder / "report.md"
    title, _, rest = file.read_text("utf-8", "surrogateescape").partition("\n")
    bullets = "".join(f"- {escape(warning)}\n" for warning in warnings)
    file.write_text(f"{title}\n\n{bullets}{rest}", "utf-8", "surrogateescape")
