"""What `mtp train` shows and records while it runs.

Each validation gives a printed line, a row of metrics.csv and, if asked for, points in TensorBoard.
On a terminal, a live bar stands below the lines.
"""

import math
from contextlib import ExitStack
from datetime import timedelta
from statistics import fmean

from rich import progress as bars
from rich.console import Console

from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.trainer import Progress, Trainer

RECENT_STEPS = 50  # the bar's loss is their mean, since that of one step is too noisy to read
NOT_SCORES = ("step", "seconds", "tasks_seen", "learning_rate", "skipped_steps")
COUNTS = ("step", "steps", "tasks_seen", "cells_seen", "skipped_steps", "best_step")


def train_with_progress(trainer: Trainer, folder: RunFolder, tensorboard: bool) -> None:
    """Run the trainer to its end, and keep the terminal and the run folder up to date."""
    minutes, console = trainer.config.minutes, Console()
    columns = "{task.description}", bars.BarColumn(), "{task.fields[left]}"
    quiet = not console.is_terminal
    bar = bars.Progress(
        *columns, console=console, disable=quiet, refresh_per_second=2, transient=True
    )
    task = bar.add_task("starting", total=1, left="")

    def on_step(progress: Progress) -> None:
        left = _time_left(progress, minutes)
        for row in progress.history[len(folder.rows) :]:
            known = {name: value for name, value in row.items() if not math.isnan(value)}
            folder.log(dict.fromkeys(row) | known)
            _record_progress(trainer, folder)
            if row is progress.history[-1]:  # the others are a resumed run's past
                print(f"{_describe(known, progress.steps)}  {left}".rstrip(), flush=True)
            if tensorboard:
                for name, value in known.items():
                    board.add_scalar(name, value, row["step"])
        latest = progress.history[-1]
        loss = fmean(progress.losses[-RECENT_STEPS:] or [latest["train_loss"]])
        text = f"step {progress.step}  loss {loss:.3f}  validation {latest['validation_loss']:.3f}"
        done = progress.step if progress.steps else progress.seconds
        total = progress.steps or 60 * (minutes or 0)
        bar.update(task, description=text, completed=done, total=total, left=left)

    with bar, ExitStack() as stack:
        stack.callback(_record_progress, trainer, folder)
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter  # an optional extra

            board = stack.enter_context(SummaryWriter(str(folder.path / "tensorboard")))
        trainer.run(on_step, folder.started)


def _record_progress(trainer: Trainer, folder: RunFolder) -> None:
    progress = trainer.progress
    folder.record(
        config=folder.manifest["config"] | {"train": trainer.config_as_run()},
        **{name: getattr(progress, name) for name in COUNTS},
        best_validation_loss=progress.best_loss if progress.best_loss < math.inf else None,
        training_seconds=round(progress.seconds, 3),
        drawing_seconds=round(trainer.drawing_seconds, 3),
        validation_seconds=round(trainer.validation_seconds, 3),
    )


def _describe(row: dict[str, float], steps: int | None) -> str:
    scores = [f"{name.replace('_', ' ')} {row[name]:.4f}" for name in row if name not in NOT_SCORES]
    skipped = [f"{row['skipped_steps']} steps skipped"] if row["skipped_steps"] else []
    return "  ".join([f"step {row['step']}/{steps or '?'}", *scores, *skipped])


def _time_left(progress: Progress, minutes: float | None) -> str:
    if progress.steps is None and minutes:
        seconds = minutes * 60 - progress.seconds
    elif progress.steps and progress.step > 1:
        seconds = progress.pace * (progress.steps - progress.step)
    else:
        return ""
    return f"{timedelta(seconds=max(round(seconds), 0))} left"
