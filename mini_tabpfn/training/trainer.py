"""The training loop, for any `InContextModel` on any `TaskSource`.

Tasks are a function of their index in the run, and the built-in networks use no random numbers. So
the weights, the optimiser and `Progress` are the whole state: a resumed run ends with exactly the
weights of one that was never interrupted.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from mini_tabpfn.data.source import TaskSource, batches, n_distinct
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.precision import exact_float32
from mini_tabpfn.models.threads import thread_pool
from mini_tabpfn.training import gradients, schedule
from mini_tabpfn.training.checkpoint import USER_DEFINED, Checkpoint
from mini_tabpfn.training.config import Machine, Recipe, TrainConfig, available_cores
from mini_tabpfn.training.device import choose_device
from mini_tabpfn.training.optimizer import Optimizer
from mini_tabpfn.training.origin import kind_of, model_settings
from mini_tabpfn.training.signals import DeferredSignals
from mini_tabpfn.training.tasks import BUDGET_GROUP, Shard, TrainingTasks, in_shards

# Scores the model at every validation. Its results are logged, and have no effect on the run.
Monitor = Callable[[InContextModel], dict[str, float]]

MAX_SKIPPED_IN_A_ROW = 10  # one bad task can spoil a step, but this many mean bad weights
SAVE_EVERY_SECONDS = 60  # the most that a killed run loses
MAX_WORKERS = 8  # by default; each is a process with its own copy of torch in memory


@dataclass
class Progress:
    """The counters and the history of a run, which every checkpoint stores."""

    steps: int | None  # None until a run with a time budget has fixed its length
    step: int = 0
    seconds: float = 0.0
    start_up_seconds: float = 0.0  # up to the end of the first step, which is slow
    next_task: int = 0  # its index in the run; tasks that the budget skipped count too
    budget_group: int = BUDGET_GROUP  # stored, so that a resumed run keeps its own
    tasks_seen: int = 0
    cells_seen: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    losses: list[float] = field(default_factory=list)  # of the steps since the last validation
    history: list[dict[str, float]] = field(default_factory=list)  # one row for each validation

    @property
    def tasks_skipped(self) -> int:
        """The number of tasks that the work budget has left out."""
        return self.next_task - self.tasks_seen

    @property
    def pace(self) -> float:
        """The seconds that a step takes, validation included. It is known from step 2 on."""
        return (self.seconds - self.start_up_seconds) / (self.step - 1)


class Trainer:
    """Pretrains a model on the tasks of a source.

    Parameters
    ----------
    recipe : Recipe
        `recipe.train` steers the run. Checkpoints also record `recipe.seed`.
    machine : Machine
        The device, threads and workers to use.
    resume : Checkpoint, optional
        A checkpoint whose weights, optimiser state and progress the run goes on from.
    folder : Path, optional
        Where `best.pt` and `last.pt` go. A trainer without a folder neither validates nor saves,
        which suits the ranks above 0 under torchrun.
    monitors : sequence of Monitor
        Further scores for each row of the history.
    source_commit : str, optional
        The commit of the code, for the checkpoints.
    model : InContextModel
        The model, which is trained in place.
    source : TaskSource
        Its `train` split gives the steps' tasks, and its `validation` split picks `best.pt`.
    init : dict, optional
        What identifies the checkpoint that gave the model its first weights, for the checkpoints.
    """

    def __init__(
        self,
        recipe: Recipe,
        machine: Machine,
        resume: Checkpoint | None = None,
        folder: Path | None = None,
        monitors: Sequence[Monitor] = (),
        source_commit: str | None = None,
        *,
        model: InContextModel,
        source: TaskSource,
        init: dict[str, Any] | None = None,
    ) -> None:
        self.init = resume.config.get("init") if resume else init
        self.recipe, self.config, self.monitors = recipe, recipe.train, monitors
        self.folder, self.source_commit = folder, source_commit
        self.rank, ranks = gradients.rank_and_count()
        if self.config.batch_size < ranks:
            raise UserError(f"{ranks} ranks need a task each; raise train.batch_size to {ranks}")
        self.device = choose_device(machine.device)
        on_cpu, cores = self.device.type == "cpu", available_cores()
        self.threads = machine.threads or (cores if on_cpu else 1)
        default_workers = 0 if on_cpu else min(max(cores - 1, 1), MAX_WORKERS)
        self.workers = default_workers if machine.workers is None else machine.workers

        self.model_kind, self.task_source = kind_of(model), kind_of(source)
        if resume:
            if (resume.model_kind, resume.task_source) != (self.model_kind, self.task_source):
                raise UserError(
                    f"the checkpoint is of a {resume.model_kind} model on {resume.task_source} "
                    "tasks; resume with the same, or load its weights and start a new run"
                )
            model.load_state_dict(resume.weights)
        self.network = model.train().to(self.device)
        self.objective = gradients.Objective(
            self.network, self.device, self.config.precision, self.config.objective
        )
        trained = (weight for weight in self.network.parameters() if weight.requires_grad)
        self.optimizer = Optimizer(trained, self.config)
        self.progress = Progress(steps=None)
        if resume and resume.optimizer and resume.progress:
            self.optimizer.load_state_dict(resume.optimizer)
            self.progress = Progress(**resume.progress)
        if self.config.minutes is None:
            self.progress.steps = self.config.steps
        self.source = source
        self.tasks = TrainingTasks(
            source, self.config, self.rank, ranks, self.progress.budget_group
        )
        self.validation: list[Shard] = []  # drawn at the first validation
        self.drawing_seconds = self.validation_seconds = 0.0

    def run(self, on_step: Callable[[Progress], None], started: float) -> None:
        """Train to the end.

        Parameters
        ----------
        on_step : callable
            Receives the progress before the first step and after every step.
        started : float
            The `time.monotonic()` from which a time budget counts.

        Raises
        ------
        KeyboardInterrupt
            After Ctrl-C or SIGTERM, once the step has ended and is saved. If the program has its
            own handler for SIGTERM, SIGUSR1 or SIGUSR2, that is called at this point instead.
        FloatingPointError
            If too many steps in a row have no finite loss and gradient.
        """
        self.zero_time = started - self.progress.seconds
        with (
            self.tasks.steps(self.progress.next_task, self.workers) as stream,
            gradients.process_group(self.device),
            thread_pool(self.threads) as pool,
            exact_float32(),  # for the backward passes; the network sees to its forward passes
            DeferredSignals() as signals,
        ):
            parameters = self.optimizer.parameters
            backend = (
                gradients.Threads(self.objective, parameters, pool)
                if self.tasks.ranks == 1
                else gradients.Ranks(self.objective, parameters)
            )
            progress = self.progress
            if self.folder:
                if not progress.history:
                    self._validate(pool)
                self._save("last.pt")
            on_step(progress)

            upcoming = pool.submit(self._draw, stream)
            while progress.steps is None or progress.step < progress.steps:
                shards = upcoming.result()
                wait = backend.start(shards)
                # Queued last, so the thread that finishes first draws while the others finish.
                upcoming = pool.submit(self._draw, stream)
                interrupted = self._finish_step(wait(), shards, bool(signals.received))
                diverged = progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW
                last = progress.step == progress.steps
                if self.folder:
                    if due := last or progress.step % self.config.validate_every == 0:
                        self._validate(pool)
                    stale = progress.seconds > self.saved_at + SAVE_EVERY_SECONDS
                    if due or stale or interrupted or diverged:
                        self._save("last.pt")
                on_step(progress)
                if diverged:
                    raise FloatingPointError(
                        f"{MAX_SKIPPED_IN_A_ROW} steps in a row had no finite loss and gradient, "
                        f"up to step {progress.step}; lower train.learning_rate"
                    )
                if interrupted and not last:
                    signals.deliver()

    def _draw(self, stream: Iterator[list[Shard]]) -> list[Shard]:
        started = time.thread_time()
        shards = next(stream)
        self.drawing_seconds += time.thread_time() - started
        return shards

    def _finish_step(
        self, sums: gradients.GradientAndLoss, shards: list[Shard], signalled: bool
    ) -> bool:
        """Update the weights and the counters. Return True if any rank was told to stop."""
        config, progress = self.config, self.progress
        own = [batch for shard in shards for batch in shard]
        own_tasks = sum(len(batch.x_query) for batch in own)
        own_cells = sum(batch.x_context.numel() + batch.x_query.numel() for batch in own)
        clock = time.monotonic() - self.zero_time if self.rank == 0 else 0.0
        loss, tasks, cells, progress.seconds, signals = gradients.sum_over_ranks(
            [sums.loss, own_tasks, own_cells, clock, signalled], self.device
        )
        norm = sums.gradient.norm().item() / tasks
        if math.isfinite(loss) and math.isfinite(norm):
            # Average over the tasks, and clip that mean gradient's norm.
            scale = config.clip / max(norm, config.clip) / tasks
            rate = schedule.learning_rate(config, progress.step, progress.steps)
            self.optimizer.step(sums.gradient * scale, rate)
            progress.losses.append(loss / tasks)
            progress.skipped_in_a_row = 0
        else:
            progress.skipped_steps += 1
            progress.skipped_in_a_row += 1
        progress.step += 1
        progress.next_task = next(self.tasks.starts(progress.next_task)) + config.batch_size
        progress.tasks_seen += int(tasks)
        progress.cells_seen += int(cells)
        if progress.step == 1:
            progress.start_up_seconds = progress.seconds
        elif progress.steps is None and config.minutes:
            steps_left = (config.minutes * 60 - progress.seconds) / progress.pace
            progress.steps = schedule.fix_steps(config, progress.step, progress.step + steps_left)
        return signals > 0

    def _validate(self, pool: ThreadPoolExecutor) -> None:
        """Add a row to the history, and save `best.pt` if the validation loss is the lowest yet."""
        config, progress, started = self.config, self.progress, time.monotonic()
        # A user's model may have dropout. The ridge network is validated as it is trained.
        self.network.train(not self.model_kind.startswith(USER_DEFINED))
        jobs = [pool.submit(self._run_monitor, monitor) for monitor in self.monitors]
        loss = self._validation_loss(self.objective, pool)
        scores = {name: float(value) for job in jobs for name, value in job.result().items()}
        self.network.train()

        self.validation_seconds += time.monotonic() - started
        progress.seconds = time.monotonic() - self.zero_time
        row = {
            "step": progress.step,
            "seconds": round(progress.seconds, 3),
            "tasks_seen": progress.tasks_seen,
            "learning_rate": schedule.learning_rate(config, progress.step, progress.steps),
            "skipped_steps": progress.skipped_steps,
            "train_loss": fmean(progress.losses or [math.nan]),
            "validation_loss": loss,
        }
        progress.history.append(row | scores)
        progress.losses = []
        if loss < progress.best_loss or progress.step == 0:
            progress.best_step = progress.step
            progress.best_loss = loss if math.isfinite(loss) else math.inf
            self._save("best.pt")

    def rescore_best(self, best: Checkpoint) -> None:
        """Make the loss to beat that of `best` on this run's validation tasks."""
        network = deepcopy(self.network)
        network.load_state_dict(best.weights)
        objective = gradients.Objective(network, self.device, self.config.precision)
        with thread_pool(self.threads) as pool:
            loss = self._validation_loss(objective, pool)
        self.progress.best_loss = loss if math.isfinite(loss) else math.inf

    def _validation_loss(self, objective: gradients.Objective, pool: ThreadPoolExecutor) -> float:
        n_tasks = n_distinct(self.source, "validation", self.config.validation_tasks)
        if not self.validation:
            shards = in_shards(range(n_tasks), self.config.shard_size)
            self.validation = [batches(self.source, "validation", shard) for shard in shards]

        @torch.no_grad()
        def summed_loss(shard: Shard) -> float:
            _, loss = objective(shard)
            return loss.item()

        return sum(pool.map(summed_loss, self.validation)) / n_tasks

    @torch.no_grad()
    def _run_monitor(self, monitor: Monitor) -> dict[str, float]:
        try:
            return monitor(self.network)
        except torch.linalg.LinAlgError:
            return {}

    def config_as_run(self) -> TrainConfig:
        """Return the `train` settings, with the number of steps that a time budget came to."""
        return replace(self.config, steps=self.progress.steps or self.config.steps)

    def _save(self, name: str) -> None:
        assert self.folder is not None
        self.saved_at, source = self.progress.seconds, self.source.describe()
        Checkpoint(
            weights={key: value.cpu() for key, value in self.network.state_dict().items()},
            step=self.progress.step,
            config={
                "model": model_settings(self.network),
                "prior": source["settings"],
                "seed": asdict(self.recipe.seed),
                "train": asdict(self.config_as_run()),
                **({"init": self.init} if self.init else {}),
            },
            prior_version=source["version"],
            source_commit=self.source_commit,
            torch_version=str(torch.__version__),
            device=str(self.device),
            optimizer=self.optimizer.state_dict(),
            progress=asdict(self.progress),
            model_kind=self.model_kind,
            task_source=self.task_source,
        ).save(self.folder / name)
