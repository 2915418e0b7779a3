"""The report of `mtp train`, from its manifest and metrics alone, and warnings about such runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mini_tabpfn.reporting.markdown import CAUSAL_NOTE, Report, escape
from mini_tabpfn.reporting.plots import COLOURS, GREY
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.training.outcome import describe_tasks, training_warnings

LINE_COLOURS = {"held-out": COLOURS[0], "OOD": COLOURS[1], "train": GREY, "real tables": COLOURS[2]}
# Each panel's title, and the column of metrics.csv behind each of its lines.
PANELS = {
    "Loss": {"train": "train_loss", "held-out": "validation_loss", "OOD": "ood_loss"},
    "Calibration error of classes": {
        "held-out": "calibration_error",
        "OOD": "ood_calibration_error",
    },
    "Coverage of 90% intervals": {"held-out": "coverage_90", "OOD": "ood_coverage_90"},
    "Error ratio": {"real tables": "real_error_ratio"},
}
NOTES = [
    "Loss is the negative log-likelihood of the query targets; lower is better.",
    "Train is the mean since the point before, so it trails the others while they fall.",
    "Held-out is the validation tasks: fixed, from the run's own prior, never trained on.",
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
    panels = {title: lines for title, lines in PANELS.items() if {*lines.values()} & {*history}}
    if panels:
        with report.plot("training", len(panels), columns=4, size=(3.6, 3.0)) as all_axes:
            for axes, (title, lines) in zip(all_axes, panels.items(), strict=True):
                for label, column in lines.items():
                    if column in history:
                        points = history.set_index("step")[column].dropna()
                        axes.plot(points, ".-", color=LINE_COLOURS[label], label=label)
                if "coverage_90" in lines.values():
                    axes.axhline(0.9, color="black", linestyle=":", linewidth=1, label="ideal")
                axes.set(title=title, xlabel="step")
                axes.legend()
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
