"""Score training runs and baselines on the same synthetic tasks.

Every result is one long frame with a row for each task set, model, run and task. Its columns are
`tasks` (the set's name), `model`, `run` (empty for a baseline), `task_id` and those of
`scores.score_batch`. Runs that differ only in their seeds share one `model` label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

import pandas as pd

from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSource, batches
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.bayes import known_noise
from mini_tabpfn.evaluation.synthetic.scores import TaskSet, draw_tasks, score_network
from mini_tabpfn.evaluation.synthetic.task_baselines import score_baseline
from mini_tabpfn.models.threads import thread_pool
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.config import available_cores


@dataclass(frozen=True)
class Evaluation:
    """The models to score, and the tasks to score them on.

    Parameters
    ----------
    runs : sequence of EvaluatedRun
        Each is scored trained and untrained.
    baselines : sequence of str
        Names from the catalogue. The Bayes predictor joins them on tasks that have one.
    n_tasks : int
        The size of each set of tasks.
    seeds : Seeds
        They choose the tasks. They are not those of any run, so all runs meet the same tasks.
    folder : RunFolder
        Each set's scores go to its metrics.csv as soon as they are known.
    on_progress : callable
        Gets a line for the user after each set.
    """

    runs: Sequence[EvaluatedRun]
    baselines: Sequence[str]
    n_tasks: int
    seeds: Seeds
    folder: RunFolder
    on_progress: Callable[[str], None]

    def heldout(self) -> pd.DataFrame:
        """Score every run on unseen tasks of every run's prior."""
        sets = (draw_tasks(*named, "heldout", self.n_tasks) for named in self._sources().items())
        return pd.concat([self.score(tasks, self.runs) for tasks in sets], ignore_index=True)

    def shifted(self, sources: dict[str, TaskSource]) -> pd.DataFrame:
        """Score every run on its own prior, and on the tasks of each named source.

        All sets have the same split and task ids, so each shifted task has an unshifted twin.
        """
        scores = []
        for name, source in (self._sources() | sources).items():
            runs = [run for run in self.runs if name in sources or name == run.prior_label]
            scores.append(self.score(draw_tasks(name, source, "ood", self.n_tasks), runs))
        return pd.concat(scores, ignore_index=True)

    def pools(self) -> list[pd.DataFrame]:
        """Score each run that had a fixed pool on new rows of it, beside the runs without one."""
        unpooled = [run for run in self.runs if not run.pool]
        return [self.score(self._pool(run), [run, *unpooled]) for run in self.runs if run.pool]

    def score(self, tasks: TaskSet, runs: Sequence[EvaluatedRun]) -> pd.DataFrame:
        """Score the runs, their untrained models and the baselines on one set, and log that."""
        starts = {(run.untrained_label, run.checkpoint.seeds.model): run for run in runs}
        networks = {(run.label, run.run): run.network for run in runs}
        networks |= {(run.untrained_label, run.run): run.untrained for run in starts.values()}
        baselines = [*self.baselines, "bayes"] if known_noise(tasks.source) else self.baselines
        # Tasks are too small to split an operation over cores, so each network gets a core.
        with thread_pool(available_cores()) as pool:
            jobs = pool.map(score_network, networks.values(), repeat(tasks.batches))
            found = {(name, ""): score_baseline(name, tasks) for name in baselines}
            found = dict(zip(networks, jobs, strict=True)) | found
        scores = pd.DataFrame(
            {"tasks": tasks.name, "model": model, "run": run, "task_id": task_id, **task}
            for (model, run), per_task in found.items()
            for task_id, task in zip(tasks.task_ids, per_task, strict=True)
        )
        rows = scores.drop(columns="curve").astype(object)
        self.folder.log(*rows.where(rows.notna(), None).to_dict("records"))
        cells = sum(batch.x_context.numel() + batch.x_query.numel() for batch in tasks.batches)
        self.folder.record(
            prior_version=tasks.source.describe()["version"],
            tasks_seen=self.folder.manifest["tasks_seen"] + len(tasks.task_ids),
            cells_seen=self.folder.manifest["cells_seen"] + cells,
        )
        self.on_progress(f"Scored {len(tasks.task_ids)} tasks: {tasks.name}")
        return scores

    def _sources(self) -> dict[str, TaskSource]:
        return {run.prior_label: run.source(self.seeds) for run in self.runs}

    def _pool(self, run: EvaluatedRun) -> TaskSet:
        """The tasks that a run trained on, with rows that it never saw."""
        checkpoint, source = run.checkpoint, run.source(run.checkpoint.seeds)
        seen = max(checkpoint.step * checkpoint.config["train"]["batch_size"], 1)
        ids = range(min(run.pool or seen, seen, self.n_tasks))
        # Training numbers its episodes of a task from 0, and has drawn fewer than `seen` of each.
        indices = range(seen, seen + self.n_tasks // len(ids))
        drawn = [batch for index in indices for batch in batches(source, "train", ids, index)]
        return TaskSet(run.pool_label, source, [*ids] * len(indices), drawn)
