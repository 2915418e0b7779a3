"""Sets of synthetic tasks, and the scores of a prediction on each task.

Networks and baselines all answer with a `Prediction` and are scored by the one function here.
Regression scores are in standard deviations of the context's targets, so tasks can be averaged.
Shape letters: B tasks, Q query rows, K classes, L interval levels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mini_tabpfn.data.episode import Batch, Split, kind_of
from mini_tabpfn.data.source import TaskSource, batches, n_distinct
from mini_tabpfn.evaluation import metrics
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture, Prediction
from mini_tabpfn.training.losses import task_losses

LEVELS = np.arange(1, 10) / 10  # of the central intervals whose coverage is measured
TaskScores = dict[str, Any]


@dataclass(frozen=True, eq=False)
class TaskSet:
    """The episodes that every model is scored on. No batch is padded."""

    name: str
    source: TaskSource
    task_ids: Sequence[int]
    batches: list[Batch]


def draw_tasks(name: str, source: TaskSource, split: Split, count: int, every: int = 1) -> TaskSet:
    """Draw an episode of the first `count` tasks in a split, or of one in `every` of those."""
    task_ids = range(0, n_distinct(source, split, count), every)
    return TaskSet(name, source, task_ids, batches(source, split, task_ids))


def draw_pool(name: str, source: TaskSource, size: int, count: int, first_episode: int) -> TaskSet:
    """Draw about `count` episodes of the first `size` training tasks, as many of each."""
    task_ids = range(min(size, count))
    indices = range(first_episode, first_episode + count // len(task_ids))
    drawn = [batch for index in indices for batch in batches(source, "train", task_ids, index)]
    return TaskSet(name, source, [*task_ids] * len(indices), drawn)


@torch.no_grad()
def score_network(network: InContextModel, tasks: Iterable[Batch]) -> list[TaskScores]:
    """Predict the query rows of every batch, and return the scores of each task in order."""
    device = next(network.parameters()).device
    moved = (batch.to(device) for batch in tasks)
    return [task for batch in moved for task in score_batch(network.predict(batch), batch)]


def score_batch(prediction: Prediction, batch: Batch) -> list[TaskScores]:
    """Score a prediction against the query labels.

    Returns
    -------
    list of dict
        For each task: its `kind`, its `loss`, the scores of that kind, and a `curve` for
        calibration plots, which holds the bins of confidence or the coverage at each of `LEVELS`.
    """
    if isinstance(prediction, ClassPrediction):
        tasks = _class_scores(prediction, batch)
    else:
        tasks = _regression_scores(prediction, batch)
    # Means leave NaN out, as a score that a task cannot have. A failed prediction must show.
    losses = task_losses(prediction, batch).nan_to_num(np.inf, np.inf).tolist()
    kind = kind_of(batch.n_classes)
    return [{"kind": kind, "loss": loss, **task} for loss, task in zip(losses, tasks, strict=True)]


def context_loc_and_scale(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean and the standard deviation of each task's context targets, as [B, 1]."""
    scale_B1, loc_B1 = torch.std_mean(batch.y_context.double(), 1, correction=0, keepdim=True)
    return loc_B1, scale_B1


def _class_scores(prediction: ClassPrediction, batch: Batch) -> list[TaskScores]:
    probabilities_BQK = prediction.probabilities.double().cpu().numpy()
    tasks = zip(batch.y_query.cpu().numpy(), probabilities_BQK, strict=True)
    return [
        metrics.classification_metrics(*task) | {"curve": metrics.calibration_bins(*task)}
        for task in tasks
    ]


def _regression_scores(prediction: Mixture, batch: Batch) -> list[TaskScores]:
    y_BQ = batch.y_query
    _, scale_B1 = context_loc_and_scale(batch)
    scale_B1 = scale_B1.masked_fill(scale_B1 == 0, torch.nan)  # so that scaled scores are NaN
    # A target lies in the central interval of level a when its CDF is within a/2 of one half.
    from_median_BQ = (prediction.cdf(y_BQ) - 0.5).cpu().numpy()
    coverage_BL = (2 * np.abs(from_median_BQ[..., None]) <= LEVELS).mean(1)
    unscaled = y_BQ, prediction.mean, prediction.crps(y_BQ)
    scaled = ((part / scale_B1).cpu().numpy() for part in unscaled)
    return [
        metrics.regression_metrics(y_Q, mean_Q)
        | {"crps": float(crps_Q.mean()), "coverage_90": float(coverage_L[-1]), "curve": coverage_L}
        for y_Q, mean_Q, crps_Q, coverage_L in zip(*scaled, coverage_BL, strict=True)
    ]
