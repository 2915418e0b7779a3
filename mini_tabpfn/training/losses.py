"""Losses of predictions on query rows. No other part of training reads the query labels.

Shape letters: B episodes, Q query rows.
"""

import torch
from torch import Tensor

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.models.predictions import ClassPrediction, Prediction

# Hand-set constants of the objective, which docs/model.md explains. The floors bound the weight of
# a task that is already solved, and the factor balances regression tasks against classification.
ENTROPY_FLOOR, SQUARED_ERROR_FLOOR, REGRESSION_WEIGHT = 0.2, 1e-3, 0.4


def task_losses(prediction: Prediction, batch: Batch) -> Tensor:
    """Return each task's negative log-likelihood (NLL), the mean of -log p(y) over its queries.

    A regression target is standardised first, so that tasks of any scale can be averaged.

    Returns
    -------
    Tensor
        One loss for each episode of the batch, as [B].
    """
    y_BQ = _real_targets(batch)
    if isinstance(prediction, ClassPrediction):
        return -_task_means(prediction.log_prob(y_BQ), batch)
    return -_task_means(prediction.standard_log_prob(y_BQ), batch)


def objective(prediction: Prediction, batch: Batch, name: str = "balanced") -> Tensor:
    """Return what pretraining minimises for each task, as [B]. `name` is `train.objective`.

    `nll` is the plain mean query loss, `task_losses`. `balanced` is as follows.

    Classification: NLL / (H + ENTROPY_FLOOR), where H is the mean entropy of the predictions.
    Regression: REGRESSION_WEIGHT (NLL + log(MSE + SQUARED_ERROR_FLOOR)), on standardised targets.
    Both make halving the error of an easy task count about as much as halving that of a hard one.
    """
    losses_B = task_losses(prediction, batch)
    if name == "nll":
        return losses_B
    if isinstance(prediction, ClassPrediction):
        # The weight never looks at the labels, so the loss stays a proper score.
        entropy_BQ = torch.special.entr(prediction.probabilities.detach()).sum(-1)
        return losses_B / (_task_means(entropy_BQ, batch) + ENTROPY_FLOOR)
    y_BQ = prediction.standardize(_real_targets(batch))
    mse_B = _task_means((y_BQ - prediction.standardize(prediction.mean)).square(), batch)
    return REGRESSION_WEIGHT * losses_B + REGRESSION_WEIGHT * (mse_B + SQUARED_ERROR_FLOOR).log()


def _real_targets(batch: Batch) -> Tensor:
    """Return the query targets, with 0 in place of whatever padded rows hold."""
    return torch.where(batch.query_mask, batch.y_query, 0)


def _task_means(values_BQ: Tensor, batch: Batch) -> Tensor:
    """Average over each episode's query rows, without the padded ones."""
    return torch.where(batch.query_mask, values_BQ, 0).sum(1) / batch.query_mask.sum(1)
