"""Losses on query targets, one for each task. This is the only place where they meet the model."""

import torch
from torch import Tensor

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.models.predictions import ClassPrediction, Prediction


def task_losses(prediction: Prediction, batch: Batch) -> Tensor:
    """The mean negative log-likelihood of the labels, or of the standardised targets: [B]."""
    y_BQ = _real_targets(batch)
    if isinstance(prediction, ClassPrediction):
        return -_task_means(prediction.log_prob(y_BQ), batch)
    return -_task_means(prediction.standard_log_prob(y_BQ), batch)


def objective(prediction: Prediction, batch: Batch) -> Tensor:
    """What pretraining minimises: [B]. It values a relative gain alike on easy and hard tasks."""
    losses_B = task_losses(prediction, batch)
    if isinstance(prediction, ClassPrediction):
        # The weight never looks at the labels, so the loss stays a proper score.
        entropy_BQ = torch.special.entr(prediction.probabilities.detach()).sum(-1)
        return losses_B / (_task_means(entropy_BQ, batch) + 0.2)
    errors_BQ = prediction.standardize(_real_targets(batch)) - prediction.standardize(
        prediction.mean
    )
    return 0.4 * losses_B + 0.4 * (_task_means(errors_BQ.square(), batch) + 1e-3).log()


def _real_targets(batch: Batch) -> Tensor:
    return torch.where(batch.query_mask, batch.y_query, 0)


def _task_means(values_BQ: Tensor, batch: Batch) -> Tensor:
    return torch.where(batch.query_mask, values_BQ, 0).sum(1) / batch.query_mask.sum(1)
