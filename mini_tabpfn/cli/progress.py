"""What `mtp train` shows: a line for each validation, and on a terminal a live bar below them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from mini_tabpfn.training.trainer import Progress, mean

RECENT_STEPS = 50
NOT_SCORES = ("step", "seconds", "tasks_seen", "learning_rate", "skipped_steps")


def describe(row: Mapping[str, float], progress: Progress, minutes: float | None) -> str:
    scores = [
        f"{name.replace('_', ' ')} {value:.4f}"
        for name, value in row.items()
        if name not in NOT_SCORES
    ]
    skipped = [f"{row['skipped_steps']} steps skipped"] if row["skipped_steps"] else []
    step = f"step {row['step']}/{progress.steps or '?'}"
    return "  ".join([step, *scores, *skipped, time_left(progress, minutes)]).rstrip()


def time_left(progress: Progress, minutes: float | None) -> str:
    if progress.steps is None and minutes:
        seconds = minutes * 60 - progress.seconds
    elif progress.steps and progress.step > 1:
        seconds = progress.pace * (progress.steps - progress.step)
    else:
        return ""
    return f"{timedelta(seconds=max(round(seconds), 0))} left"


@contextmanager
def live_bar(minutes: float | None) -> Iterator[Callable[[Progress], None]]:
    console = Console()
    with bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[left]}"),
        console=console,
        disable=not console.is_terminal,
        refresh_per_second=2,
        transient=True,
    ) as display:
        task = display.add_task("starting", total=1, left="")

        def update(progress: Progress) -> None:
            latest = progress.history[-1]
            loss = mean(progress.losses[-RECENT_STEPS:] or [latest["train_loss"]])
            display.update(
                task,
                description=f"step {progress.step}  loss {loss:.3f}  "
                f"validation {latest['validation_loss']:.3f}",
                completed=progress.step if progress.steps else progress.seconds,
                total=progress.steps or 60 * (minutes or 0),
                left=time_left(progress, minutes),
            )

        yield update
