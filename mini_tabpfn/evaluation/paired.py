"""Means and paired differences of scores, with 95% intervals that cover both tasks and seeds.

Scores come as one long frame, with a row for each model, run and task. Its columns are `model`,
`run` (empty for a baseline), `tasks` (the name of a set), `task_id` and `loss`. A task may be a
synthetic one or a real table. Runs that differ only in their seeds share one `model` label, and the
variance of the mean over them is added to that over tasks.
"""

from collections.abc import Sequence

import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate, estimate
from mini_tabpfn.evaluation.runs import EvaluatedRun
from mini_tabpfn.models.interface import InContextModel

TASK = ["tasks", "task_id"]  # the columns that identify a task


def networks_to_score(runs: Sequence[EvaluatedRun]) -> dict[tuple[str, str], InContextModel]:
    """Return the trained and the untrained networks, by their `model` and `run`.

    Runs that started from the same random weights have one untrained network between them.
    """
    starts = {(run.untrained_label, run.checkpoint.seeds.of("model")): run for run in runs}
    trained = {(run.label, run.run): run.network for run in runs}
    return trained | {(run.untrained_label, run.run): run.untrained for run in starts.values()}


def group_by(scores: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Return the rows of each model or task set, in the order of scoring."""
    return {str(name): rows for name, rows in scores.groupby(column, sort=False)}


def mean_score(scores: pd.DataFrame, metric: str = "loss") -> Estimate:
    """Average one model's score over tasks and seeds."""
    return estimate(by_task(scores, metric), by_run(scores, metric))


def paired_difference(scores: pd.DataFrame, other: pd.DataFrame) -> Estimate:
    """Return mean_t (loss_t - other's loss_t) over tasks t, so that their difficulty cancels.

    It also cancels between the seeds of `scores`, each of which may have had tasks of its own.
    """
    excess = minus(scores, other)
    return estimate(by_task(excess), by_run(excess), by_run(other))


def minus(scores: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Subtract from each loss the other model's on that task, averaged over its seeds."""
    others = by_task(other).reindex(pd.MultiIndex.from_frame(scores[TASK]))
    return scores.assign(loss=scores["loss"] - others.to_numpy())


def by_task(scores: pd.DataFrame, metric: str = "loss") -> pd.Series:
    """Return one model's score on each task, averaged over its seeds."""
    return scores.groupby(TASK)[metric].mean()


def by_run(scores: pd.DataFrame, metric: str = "loss") -> pd.Series:
    """Return the score of each of one model's seeds, averaged over the tasks."""
    return scores.groupby("run")[metric].mean()
