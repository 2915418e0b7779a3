"""Score training runs and baselines on the same synthetic tasks.

Every result is one long frame with a row for each task set, model, run and task, as
`evaluation.paired` reads it. It also has the columns of `scores.score_batch`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import fmean

import pandas as pd
import torch

from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.evaluation.paired import networks_to_score
from mini_tabpfn.evaluation.runs import EvaluatedRun, seen_tasks_warning
from mini_tabpfn.evaluation.synthetic.bayes import known_noise
from mini_tabpfn.evaluation.synthetic.scores import TaskSet, draw_pool, draw_tasks, score_network
from mini_tabpfn.evaluation.synthetic.task_baselines import score_baseline
from mini_tabpfn.evaluation.synthetic.workers import running
from mini_tabpfn.run_folders.folder import RunFolder

LONG_CONTEXT = 1000  # rows; a shift with more on average takes longer than nine others together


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
        sources = self._sources().items()
        found = (seen_tasks_warning(run, *named) for run in self.runs for named in sources)
        self.folder.warn(chain(*found))
        sets = (draw_tasks(*named, "heldout", self.n_tasks) for named in sources)
        return pd.concat([self.score(tasks, self.runs) for tasks in sets], ignore_index=True)

    def shifted(self, sources: Mapping[str, TaskSource], long_every: int = 1) -> pd.DataFrame:
        """Score every run on its own prior, and on the tasks of each named source.

        All sets have the same split and task ids, so each shifted task has an unshifted twin. Of a
        source whose contexts are long, one task in `long_every` is scored.
        """
        scores = []
        for name, source in self._sources().items():
            runs = [run for run in self.runs if run.prior_label == name]
            scores.append(self.score(draw_tasks(name, source, "ood", self.n_tasks), runs))
        for name, source in sources.items():
            rows = fmean(source.size("ood", task_id).n_context for task_id in range(self.n_tasks))
            every = long_every if rows > LONG_CONTEXT else 1
            tasks = draw_tasks(name, source, "ood", self.n_tasks, every)
            scores.append(self.score(tasks, self.runs))
        return pd.concat(scores, ignore_index=True)

    def pools(self) -> list[pd.DataFrame]:
        """Score each run that had a fixed pool on new rows of it, beside the runs without one."""
        unpooled = [run for run in self.runs if not run.pool]
        return [self.score(self._pool(run), [run, *unpooled]) for run in self.runs if run.pool]

    def score(self, tasks: TaskSet, runs: Sequence[EvaluatedRun]) -> pd.DataFrame:
        """Score the runs, their untrained models and the baselines on one set, and log that."""
        networks, score = networks_to_score(runs), torch.inference_mode()(score_network)
        jobs = [
            partial(score, net, [batch]) for net in networks.values() for batch in tasks.batches
        ]
        baselines = [*self.baselines, "bayes"] if known_noise(tasks.source) else self.baselines
        with running(jobs) as results:
            fitted = {(name, ""): score_baseline(name, tasks) for name in baselines}
            found = {key: [t for _ in tasks.batches for t in next(results)] for key in networks}
        found |= fitted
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
        # Training numbers its episodes of a task from 0, and has drawn fewer than `seen` of each.
        seen = max(checkpoint.step * checkpoint.config["train"]["batch_size"], 1)
        # Another task seed gives another pool, whose tasks must not be paired with this one's.
        seeds = [*dict.fromkeys(r.checkpoint.seeds.task for r in self.runs if r.label == run.label)]
        number = f", number {seeds.index(checkpoint.seeds.task) + 1}" if len(seeds) > 1 else ""
        size = min(run.pool or seen, seen)
        return draw_pool(run.pool_label + number, source, size, self.n_tasks, seen)
