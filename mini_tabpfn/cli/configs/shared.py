"""The keys that several commands share."""

from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.data.config import SourceConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import BASELINES, check_models

MAX_TASKS = 10_000  # a set of tasks is held in memory while every model is scored on it


@dataclass(kw_only=True)
class CommandConfig:
    """The keys that every command has: where its run folder is made, and what it may import."""

    runs_dir: Path = Path("runs")
    imports: list[str] = field(default_factory=list)
    """The packages of the user's own whose classes a checkpoint may name."""

    def claim_outputs(self) -> list[Path]:
        """Return the files that the command writes outside its folder, if it may write them.

        Unlike `__post_init__`, this is asked only of jobs that are about to run.
        """
        return []


@dataclass(kw_only=True)
class TasksConfig(CommandConfig):
    """How many synthetic tasks to score on, and the seeds that choose them."""

    n_tasks: int
    seed: Seeds

    def __post_init__(self) -> None:
        if not 1 <= self.n_tasks <= MAX_TASKS:
            raise UserError(f"n_tasks is {self.n_tasks}; choose from 1 to {MAX_TASKS:,}")


@dataclass(kw_only=True)
class RunsConfig(CommandConfig):
    """Which training runs to score, and beside which baselines."""

    run: str | None = None
    checkpoint: str = "best"
    baselines: list[str]

    def __post_init__(self) -> None:
        check_models(self.baselines, BASELINES)
        if self.checkpoint not in ("best", "last"):
            raise UserError(f"checkpoint is {self.checkpoint!r}; choose best or last")


@dataclass(kw_only=True)
class ScoringConfig(RunsConfig, TasksConfig):
    """The keys of a command that scores training runs on synthetic tasks."""

    prior: SourceConfig | None = None

    def __post_init__(self) -> None:
        RunsConfig.__post_init__(self)
        TasksConfig.__post_init__(self)
