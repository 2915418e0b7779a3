"""The Bayes predictor: exact inference for the one prior that allows it, `gaussian_linear`.

Shape letters: B tasks, C context rows, Q query rows, P columns.
"""

import torch

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.evaluation.synthetic.scores import context_loc_and_scale
from mini_tabpfn.models.predictions import Mixture


def known_noise(source: TaskSource) -> float:
    """Return s if every task is y = w.x + N(0, s^2) with w ~ N(0, I / P), and otherwise 0."""
    if not isinstance(source, Prior):
        return 0
    prior = source.config
    needed = {"link": "gaussian_linear", "noise": "gaussian", "target": "regression"}
    is_linear = all(prior.drawn(axis) == {name} for axis, name in needed.items())
    has_missing = prior.missing[1] * prior.missing_chance > 0
    is_clean = not (prior.drawn("columns") or prior.drawn("defect") or has_missing)
    low, high = prior.noise_scale
    return low if is_linear and is_clean and low == high else 0


def bayes_prediction(batch: Batch, noise: float) -> Mixture:
    """Return the posterior predictive of Bayesian linear regression.

    With context (X, y) and noise s, the weights have covariance S = (X'X / s^2 + P I)^-1 and mean
    m = S X'y / s^2. A query x gets N(x.m, x'Sx + s^2). On average over this prior, no model has a
    lower loss.
    """
    x_BCP, x_BQP = batch.x_context.double(), batch.x_query.double()
    columns = x_BCP.shape[-1]
    covariance_BPP = (x_BCP.mT @ x_BCP / noise**2 + columns * torch.eye(columns)).inverse()
    weights_BP1 = covariance_BPP @ x_BCP.mT @ batch.y_context.double()[..., None] / noise**2
    variances_BQ1 = (x_BQP @ covariance_BPP * x_BQP).sum(-1, keepdim=True) + noise**2
    loc_B1, scale_B1 = context_loc_and_scale(batch)
    means_BQ1 = (x_BQP @ weights_BP1 - loc_B1[..., None]) / scale_B1[..., None]
    scales_BQ1 = variances_BQ1.sqrt() / scale_B1[..., None]
    return Mixture(torch.zeros_like(means_BQ1), means_BQ1, scales_BQ1, loc_B1, scale_B1)
