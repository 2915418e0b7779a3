"""Score training runs and baselines on the same tasks, and compare them.

The result is one long frame with a row for each task set, model, run and task. Runs that differ
only in their seeds share one `model` label, so every mean and difference below groups them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

import pandas as pd

from mini_tabpfn.data.scm.config import PriorConfig, check_prior_version
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.evaluation.intervals import Estimate, estimate
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.evaluation.synthetic.ood import Shift
from mini_tabpfn.evaluation.synthetic.scores import TaskSet, draw_tasks, score_network
from mini_tabpfn.evaluation.synthetic.task_baselines import has_bayes_predictor, score_baseline
from mini_tabpfn.training.config import available_cores
from mini_tabpfn.training.gradients import thread_pool


def priors_of(entrants: Sequence[EvaluatedRun]) -> dict[str, PriorConfig]:
    return {entrant.prior_label: entrant.checkpoint.prior for entrant in entrants}


@dataclass(frozen=True)
class Evaluation:
    """Who is scored, and on how many tasks. The seeds are its own, so all runs meet the same."""

    entrants: Sequence[EvaluatedRun]
    baselines: Sequence[str]
    n_tasks: int
    seeds: Seeds
    on_scores: Callable[[TaskSet, pd.DataFrame], None]

    def __post_init__(self) -> None:
        for entrant in self.entrants:
            check_prior_version(entrant.checkpoint.prior_version, entrant.run)

    def heldout(self) -> pd.DataFrame:
        """Every run on unseen tasks of every run's prior."""
        sets = (
            draw_tasks(name, prior, self.seeds, "heldout", self.n_tasks)
            for name, prior in priors_of(self.entrants).items()
        )
        return pd.concat([self.score(tasks, self.entrants) for tasks in sets], ignore_index=True)

    def shifted(self, shifts: Sequence[Shift]) -> pd.DataFrame:
        """Every run on the same shifted tasks and, for its gaps, on its own prior.

        All come from one stream of tasks, so a shifted task has an unshifted twin.
        """
        scores = []
        for name, prior in priors_of(self.entrants).items():
            tasks = draw_tasks(name, prior, self.seeds, "ood", self.n_tasks)
            scores.append(self.score(tasks, [e for e in self.entrants if e.prior_label == name]))
        for shift in shifts:
            tasks = draw_tasks(shift.name, shift.prior, self.seeds, "ood", self.n_tasks)
            scores.append(self.score(tasks, self.entrants))
        return pd.concat(scores, ignore_index=True)

    def pools(self) -> list[pd.DataFrame]:
        """Each run with a fixed pool on new rows of those tasks, beside the runs without one."""
        unpooled = [run for run in self.entrants if not run.pool]
        return [self.score(self._pool(run), [run, *unpooled]) for run in self.entrants if run.pool]

    def _pool(self, run: EvaluatedRun) -> TaskSet:
        checkpoint = run.checkpoint
        seen = max(checkpoint.step * checkpoint.config["train"]["batch_size"], 1)
        ids = range(min(run.pool or seen, seen, self.n_tasks))
        # Training counts its visits to a task from 0, and has made fewer than `seen`.
        visits = range(seen, seen + self.n_tasks // len(ids))
        prior = Prior(checkpoint.prior, checkpoint.seeds)
        batches = [batch for visit in visits for batch in prior.batches("train", ids, visit)]
        return TaskSet(run.pool_label, prior.config, [*ids] * len(visits), batches)

    def score(self, tasks: TaskSet, entrants: Sequence[EvaluatedRun]) -> pd.DataFrame:
        starts = {(run.untrained_label, run.checkpoint.seeds.model): run for run in entrants}
        networks = {(run.label, run.run): run.network for run in entrants}
        networks |= {(run.untrained_label, run.run): run.untrained for run in starts.values()}
        baselines = [*self.baselines, *["bayes"] * has_bayes_predictor(tasks.prior)]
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
        self.on_scores(tasks, scores)
        return scores


def mean_of(scores: pd.DataFrame, metric: str = "loss") -> Estimate:
    """Of one model. The interval covers the choice of tasks and, given several, of seeds."""
    return estimate(_by_task(scores, metric), _by_run(scores, metric))


def difference(scores: pd.DataFrame, other: pd.DataFrame, metric: str = "loss") -> Estimate:
    """One model minus another, task by task, so that the tasks' own difficulty cancels."""
    paired = _by_task(scores, metric) - _by_task(other, metric)
    return estimate(paired, _by_run(scores, metric), _by_run(other, metric))


def gap(shifted: pd.DataFrame, heldout: pd.DataFrame) -> Estimate:
    """One model's loss on shifted tasks minus its loss on held-out tasks of the same kinds."""
    if shifted["kind"].tolist() == heldout["kind"].tolist():  # each task has its twin
        twins = shifted.assign(loss=shifted["loss"] - heldout["loss"].to_numpy())
        return mean_of(twins)
    heldout = heldout[heldout["kind"].isin(shifted["kind"])]
    if heldout.empty:
        return estimate([])
    usual = heldout.groupby("kind")["loss"].mean()
    shifted, heldout = (
        part.assign(loss=part["loss"] - part["kind"].map(usual)) for part in (shifted, heldout)
    )
    by_run = _by_run(shifted, "loss") - _by_run(heldout, "loss")
    return estimate(_by_task(shifted, "loss"), _by_task(heldout, "loss"), by_run)


def by(scores: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """The rows of each model or task set, in the order of scoring."""
    return {str(name): rows for name, rows in scores.groupby(column, sort=False)}


def _by_task(scores: pd.DataFrame, metric: str) -> pd.Series:
    return scores.groupby(["tasks", "task_id"])[metric].mean()


def _by_run(scores: pd.DataFrame, metric: str) -> pd.Series:
    return scores.groupby("run")[metric].mean()
