"""What a network says about query rows: class logits, or a mixture of Gaussians.

A mixture has its density, CDF, mean and CRPS in closed form, and no range to fall out of.
Shape letters: B episodes, Q query rows, K classes, M components, L quantile levels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

BISECTIONS = 40  # narrow a quantile down to 1e-12 of its first bracket
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False)
class ClassPrediction:
    """A categorical distribution for each query row."""

    logits_BQK: Tensor

    @property
    def probabilities(self) -> Tensor:
        """The softmax of the logits, as [B, Q, K]."""
        return self.logits_BQK.softmax(-1)

    def log_prob(self, y_BQ: Tensor) -> Tensor:
        """Return the log probability of each row's label."""
        return self.logits_BQK.log_softmax(-1).gather(-1, y_BQ[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of Gaussians for each query row. The target is `loc + scale * z`, for z from it.

    `loc` and `scale` are float64, so targets such as 1e9 + small steps lose nothing. The scale of a
    constant target is zero: its mean and quantiles are exact, and it has no density.
    """

    log_weights_BQM: Tensor
    means_BQM: Tensor
    stds_BQM: Tensor
    loc_B1: Tensor
    scale_B1: Tensor

    @property
    def mean(self) -> Tensor:
        """Loc + scale * sum(weight * mean), as [B, Q]."""
        return self.loc_B1 + self.scale_B1 * self._average(self.means_BQM)

    def standardize(self, y_BQ: Tensor) -> Tensor:
        """Return z = (y - loc) / scale."""
        scale_B1 = torch.where(self.scale_B1 > 0, self.scale_B1, 1.0)
        return ((y_BQ - self.loc_B1) / scale_B1).to(self.means_BQM.dtype)

    def standard_log_prob(self, y_BQ: Tensor) -> Tensor:
        """Return log sum(weight * N(z; mean, std^2)), which compares across tasks of any scale."""
        residuals_BQM = (self.standardize(y_BQ)[..., None] - self.means_BQM) / self.stds_BQM
        log_densities_BQM = -residuals_BQM.square() / 2 - self.stds_BQM.log() - LOG_ROOT_TWO_PI
        return (self.log_weights_BQM + log_densities_BQM).logsumexp(-1)

    def log_prob(self, y_BQ: Tensor) -> Tensor:
        """Return the log density in the target's own units: that of z, less log(scale)."""
        return self.standard_log_prob(y_BQ) - self.scale_B1.log()

    def cdf(self, y_BQ: Tensor) -> Tensor:
        """Return P(Y <= y) = sum(weight * Phi((z - mean) / std))."""
        offsets_BQM = self.standardize(y_BQ)[..., None] - self.means_BQM
        return self._average(ndtr(offsets_BQM / self.stds_BQM))

    def quantiles(self, levels_L: Tensor) -> Tensor:
        """Return the quantiles as [B, Q, L], by bisection between those of the components."""
        levels_L = levels_L.to(self.loc_B1)
        weights_BQ1M = self.log_weights_BQM.double().softmax(-1)[:, :, None]
        means_BQ1M, stds_BQ1M = self.means_BQM[:, :, None], self.stds_BQM[:, :, None]
        low_BQL, high_BQL = (means_BQ1M + stds_BQ1M * ndtri(levels_L)[:, None]).aminmax(dim=-1)
        for _ in range(BISECTIONS):
            middle_BQL = (low_BQL + high_BQL) / 2
            masses_BQLM = weights_BQ1M * ndtr((middle_BQL[..., None] - means_BQ1M) / stds_BQ1M)
            below_BQL = masses_BQLM.sum(-1) < levels_L
            low_BQL = torch.where(below_BQL, middle_BQL, low_BQL)
            high_BQL = torch.where(below_BQL, high_BQL, middle_BQL)
        return self.loc_B1[..., None] + self.scale_B1[..., None] * (low_BQL + high_BQL) / 2

    def crps(self, y_BQ: Tensor) -> Tensor:
        """Return the continuous ranked probability score, E|Y - y| - E|Y - Y'| / 2."""
        means_BQM, stds_BQM = self.means_BQM, self.stds_BQM
        to_truth_BQM = _mean_absolute(self.standardize(y_BQ)[..., None] - means_BQM, stds_BQM)
        between_BQMM = _mean_absolute(
            means_BQM[..., None] - means_BQM[..., None, :],
            stds_BQM[..., None].hypot(stds_BQM[..., None, :]),
        )
        between_BQM = (between_BQMM * self.log_weights_BQM.exp()[..., None, :]).sum(-1)
        return self.scale_B1 * self._average(to_truth_BQM - between_BQM / 2)

    def _average(self, values_BQM: Tensor) -> Tensor:
        return (self.log_weights_BQM.exp() * values_BQM).sum(-1)


def _mean_absolute(mean: Tensor, scale: Tensor) -> Tensor:
    """Return E|X| = mean (2 Phi(r) - 1) + 2 scale phi(r) for Gaussian X and r = mean / scale."""
    ratio = mean / scale
    return mean * (2 * ndtr(ratio) - 1) + 2 * scale * (-ratio.square() / 2 - LOG_ROOT_TWO_PI).exp()


Prediction = ClassPrediction | Mixture
Answer = TypeVar("Answer", bound=Tensor | Prediction)  # with the query rows along axis 1


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    """Join the predictions for several batches of episodes into one."""
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return parts[0] if len(parts) == 1 else type(parts[0])(*map(torch.cat, fields))


def where(condition_Q: Tensor, first: Answer, second: Answer) -> Answer:
    """Take each query row from `first` or `second`. Both must have the same context's labels."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        condition = condition_Q.view(-1, *[1] * (first.ndim - 2))
        return cast(Answer, torch.where(condition, first, second))
    fields = zip(vars(first).values(), vars(second).values(), strict=True)
    chosen = (where(condition_Q, a, b) if a.ndim > 2 else a for a, b in fields)
    return cast(Answer, type(first)(*chosen))
